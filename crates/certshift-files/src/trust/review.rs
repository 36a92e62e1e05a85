//! The warnings about loaded CAs and revocation lists.

use std::collections::HashMap;
use std::path::Path;

use certshift_core::{Certificate, Code, Crl, CrlStatus, MAX_NAMESAKES, Name, Problem, Trust};
use jiff::Timestamp;

/// The part of a review that does not depend on the time. It costs signature checks, so it is done
/// once for each load, and not for each request for the status.
pub(super) struct TrustReview {
    /// The lists that no later one replaces, each with its file.
    crls: Vec<(String, Crl, CrlStatus)>,
    /// The name that most CAs share, and their number, if that is past the limit.
    too_many_namesakes: Option<(Name, usize)>,
}

impl TrustReview {
    pub(super) fn of<'a>(
        trust: &Trust,
        crl_files: impl Iterator<Item = (&'a Path, &'a [Crl])>,
    ) -> Self {
        let statuses = trust.revocations().statuses();
        let mut crls = Vec::new();
        for (path, crl) in crl_files.flat_map(|(path, crls)| crls.iter().map(move |it| (path, it)))
        {
            let status = statuses.get(crl).filter(|it| **it != CrlStatus::Superseded);
            crls.extend(status.map(|it| (path.display().to_string(), crl.clone(), *it)));
        }

        let mut counts = HashMap::<_, usize>::new();
        trust.roots().iter().for_each(|root| *counts.entry(root.subject()).or_default() += 1);
        let most = counts.into_iter().max_by_key(|(_, count)| *count);
        let too_many = most.filter(|(_, count)| *count > MAX_NAMESAKES);
        Self { crls, too_many_namesakes: too_many.map(|(name, count)| (name.clone(), count)) }
    }

    /// `source` names the files of `roots`.
    pub(super) fn problems(
        &self,
        source: &str,
        roots: &[Certificate],
        now: Timestamp,
    ) -> Vec<Problem> {
        let mut problems = Vec::new();
        if roots.is_empty() {
            let message = "holds no CA, so every peer is refused";
            problems.push(Problem::new(Code::NoTrust, source, message, "add a CA certificate"));
        } else if roots.iter().all(|root| !root.validity().contains(now)) {
            problems.extend(roots.first().and_then(|root| root.date_problem(source, now)));
        }
        if let Some((name, count)) = &self.too_many_namesakes {
            let message = format!(
                "holds {count} CAs named {}, over the limit of {MAX_NAMESAKES}, so peers of the later ones are refused",
                name.short()
            );
            let fix = "remove those that are no longer in use, or give each its own name";
            problems.push(Problem::new(Code::Unverified, source, message, fix));
        }
        let crls = self.crls.iter();
        problems.extend(crls.filter_map(|(file, crl, it)| crl_problem(file, crl, *it, now)));
        problems.into_iter().map(Problem::warning).collect()
    }
}

fn crl_problem(file: &str, crl: &Crl, status: CrlStatus, now: Timestamp) -> Option<Problem> {
    if status == CrlStatus::Foreign {
        return Some(foreign_crl(file, crl));
    }
    let due = crl.next_update().filter(|due| *due < now)?;
    let message = format!("has a CRL that was due for an update at {due}; it still applies");
    Some(Problem::new(Code::Expired, file, message, "fetch the current CRL"))
}

fn foreign_crl(file: &str, crl: &Crl) -> Problem {
    let issuer = crl.issuer().short();
    let message =
        format!("has a CRL that the trusted {issuer} did not sign, so it revokes nothing");
    Problem::new(Code::KeyMismatch, file, message, "replace it with that CA's own CRL")
}
