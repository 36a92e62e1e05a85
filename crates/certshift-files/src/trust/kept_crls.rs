//! Deciding which revocation lists stay in force after their file has lost them.
//!
//! A list is kept beside the file's new lists, and not in their place, so that no new revocation
//! waits for the mistake to be corrected.

use std::collections::HashSet;

use certshift_core::{Certificate, Code, Crl, CrlStatus, NewestCrls, Problem, Revocations};
use jiff::Timestamp;

pub(super) struct KeptCrl {
    pub(super) crl: Crl,
    reason: ReplacedBy,
}

/// What took the place of the list.
#[derive(Clone, Copy)]
enum ReplacedBy {
    OtherKey,
    OlderList,
    OtherCa,
}

/// A file held `previous`, with `kept` still in force from before, and now holds `new`.
pub(super) fn kept_crls(
    previous: &[Crl],
    kept: &[KeptCrl],
    new: &[Crl],
    trusted: &[Certificate],
    now: Timestamp,
) -> Vec<KeptCrl> {
    if previous == new && kept.is_empty() {
        return Vec::new();
    }
    let old = previous.iter().map(|crl| (crl, false)).chain(kept.iter().map(|it| (&it.crl, true)));
    let together = Revocations::new(trusted, old.clone().map(|it| it.0).chain(new).cloned());
    let statuses = together.statuses();
    let is = |crl: &Crl, status| statuses.get(crl) == Some(&status);

    let in_file: HashSet<_> = new.iter().collect();
    let named: HashSet<_> = new.iter().map(Crl::issuer).collect();
    let signed: HashSet<_> =
        new.iter().filter(|crl| !is(crl, CrlStatus::Foreign)).map(Crl::issuer).collect();
    let outdated = NewestCrls::among(new.iter().filter(|crl| is(crl, CrlStatus::Superseded)));
    let trusted: HashSet<_> = trusted.iter().map(Certificate::subject).collect();
    // Taking some lists out of a file is a choice. Replacing all by other CAs' is likely a mistake.
    let is_all_other = !previous.iter().any(|crl| named.contains(crl.issuer()));

    let reason = |crl: &Crl, was_kept: bool| match crl.issuer() {
        _ if in_file.contains(crl) || !is(crl, CrlStatus::Current) => None,
        issuer if !named.contains(issuer) => {
            ((was_kept || is_all_other) && trusted.contains(issuer)).then_some(ReplacedBy::OtherCa)
        }
        issuer if !signed.contains(issuer) => Some(ReplacedBy::OtherKey),
        // A list that is dated in the future would block its successors.
        _ => (crl.this_update() <= now && outdated.has_older_than(crl))
            .then_some(ReplacedBy::OlderList),
    };
    old.filter(|(crl, _)| !crl.is_empty())
        .filter_map(|(crl, was_kept)| {
            Some(KeptCrl { crl: crl.clone(), reason: reason(crl, was_kept)? })
        })
        .collect()
}

impl KeptCrl {
    pub(super) fn problem(&self, path: &str) -> Problem {
        let issuer = self.crl.issuer().short();
        let (code, message) = match self.reason {
            ReplacedBy::OtherKey => {
                (Code::KeyMismatch, format!("has a CRL that the trusted {issuer} did not sign"))
            }
            ReplacedBy::OlderList => {
                (Code::Stale, format!("has an older CRL from {issuer} than before"))
            }
            ReplacedBy::OtherCa => {
                (Code::Stale, format!("no longer has a CRL from the trusted {issuer}"))
            }
        };
        let fix =
            "write that CA's current CRL, or restart; its previous CRL stays in force until then";
        Problem::new(code, path, message, fix).warning()
    }
}
