//! Reads what a server trusts from the CAs that it names when it asks for a client certificate.
//!
//! The list holds only subjects, so a subject counts only if no other CA of the rotation has it. A
//! list that names none of them shows nothing: the server may hide its CAs, or use other ones for
//! its clients.

use std::collections::BTreeSet;

use super::RetiredCa;
use crate::gate::{Evidence, Seen, Verdict};
use crate::{Certificate, Code, Fingerprint, NameId, Problem};

/// The CAs that a list may name.
#[derive(Clone, Copy)]
pub struct KnownCas<'t, 'a> {
    /// The CA that every consumer must trust.
    pub newest: Fingerprint,
    /// The CAs that the bundles should hold.
    pub trusted: &'t [Certificate],
    pub retired: &'a [RetiredCa],
}

/// What the lists of one server show, with one list for each of its ports or addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcceptedCas<'a> {
    /// The trusted CAs that every list names, and the retired ones that any list names.
    pub trust: Seen<BTreeSet<Fingerprint>>,
    pub retired: Vec<&'a RetiredCa>,
}

impl<'a> KnownCas<'_, 'a> {
    pub fn accepted_by<'l>(
        &self,
        lists: impl IntoIterator<Item = &'l BTreeSet<NameId>>,
    ) -> AcceptedCas<'a> {
        let names = |list: &BTreeSet<NameId>, ca: &Certificate| list.contains(&ca.subject().id());
        let all = || self.trusted.iter().chain(self.retired.iter().map(|ca| &ca.certificate));
        let lists: Vec<_> =
            lists.into_iter().filter(|list| all().any(|ca| names(list, ca))).collect();

        let is_retired_name = |ca: &Certificate| {
            self.trusted.iter().all(|trusted| !trusted.subject().matches(ca.subject()))
        };
        let retired: Vec<_> = (self.retired.iter())
            .filter(|ca| is_retired_name(&ca.certificate))
            .filter(|ca| lists.iter().any(|list| names(list, &ca.certificate)))
            .collect();
        let in_every_list = self.trusted.iter().filter(|ca| lists.iter().all(|it| names(it, ca)));
        let ids: BTreeSet<_> = in_every_list
            .chain(retired.iter().map(|ca| &ca.certificate))
            .map(Certificate::fingerprint)
            .collect();

        let newest = self.trusted.iter().find(|ca| ca.fingerprint() == self.newest);
        let has_namesake = newest.is_none_or(|newest| {
            all().any(|other| other != newest && other.subject().matches(newest.subject()))
        });
        // A subject that is absent proves that the CA is, however many others share it.
        let shows_nothing = lists.is_empty() || (has_namesake && ids.contains(&self.newest));
        AcceptedCas { trust: if shows_nothing { Seen::Unused } else { Seen::Is(ids) }, retired }
    }
}

impl AcceptedCas<'_> {
    /// Completes a sentence that begins with the consumer, if it still trusts a retired CA.
    pub fn describe_retired(&self) -> Option<String> {
        let subjects = self.retired_subjects();
        let what = match (self.includes_compromised(), subjects.len()) {
            (_, 0) => return None,
            (false, 1) => "a retired CA",
            (true, 1) => "a compromised CA",
            (false, _) => "retired CAs",
            (true, _) => "retired CAs, a compromised one among them",
        };
        Some(format!("still trusts {what} ({})", subjects.join(", ")))
    }

    /// Adds the retired CAs to the consumer's verdict, so that `current` never stands alone beside one.
    pub fn note_in(&self, verdict: &mut Verdict) {
        verdict.still_trusts = self.retired_subjects();
        if let Some(note) =
            self.describe_retired().filter(|_| verdict.evidence == Evidence::Current)
        {
            verdict.detail = format!("{note}, but {}", verdict.detail);
        }
    }

    pub fn includes_compromised(&self) -> bool {
        self.retired.iter().any(|ca| ca.was_compromised)
    }

    /// This is an error for a compromised CA, and otherwise a warning.
    pub fn problem(&self, consumer: &str, fix: &str) -> Option<Problem> {
        let problem = Problem::new(Code::StillTrusts, consumer, self.describe_retired()?, fix);
        Some(if self.includes_compromised() { problem } else { problem.warning() })
    }

    fn retired_subjects(&self) -> Vec<String> {
        let subjects = self.retired.iter().map(|ca| ca.certificate.subject().short());
        subjects.collect::<BTreeSet<_>>().into_iter().collect()
    }
}
