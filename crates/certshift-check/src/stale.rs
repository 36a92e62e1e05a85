//! Deciding whether a `--served` endpoint serves what is stored.

use certshift_core::path::IssuerIndex;
use certshift_core::{Certificate, Problem};
use certshift_runtime::Endpoint;
use certshift_runtime::listing::Origin;
use certshift_runtime::probe::{Answer, Difference, ExpectedChain, KeyType, ServedChain};

use crate::inventory::{CertificateGroup, KeyStatus};

type Stored<'a> = (&'a CertificateGroup, &'a Certificate);

/// The certificates that a `--served` endpoint is compared with.
pub(crate) struct StoredChains<'a> {
    groups: &'a [CertificateGroup],
    /// Whether the user named CAs, which may complete a chain that the server does not.
    has_anchors: bool,
}

impl<'a> StoredChains<'a> {
    pub(crate) fn new(groups: &'a [CertificateGroup], has_anchors: bool) -> Self {
        Self { groups, has_anchors }
    }

    /// The CAs with which the scanned kubeconfigs verify `endpoint`.
    pub(crate) fn cas_for(&self, endpoint: &Endpoint) -> IssuerIndex {
        let clusters = self.groups.iter().filter(|it| it.trusted_for.as_ref() == Some(endpoint));
        IssuerIndex::new(clusters.flat_map(|group| &group.certificates))
    }

    pub(crate) fn holds(&self, certificate: &Certificate) -> bool {
        self.all().any(|(_, stored)| stored == certificate)
    }

    pub(crate) fn likeliest_leaf(&self) -> Option<&'a Certificate> {
        likeliest(self.all()).map(|(_, leaf)| leaf)
    }

    /// Judges `served`, which is one of the `answers` of a server, each for another type of key.
    pub(crate) fn stale_problem(
        &self,
        server: &Origin,
        served: &ServedChain,
        answers: &[Answer],
    ) -> Option<Problem> {
        let (group, difference) = if self.holds(&served.leaf) {
            self.other_intermediates(served)?
        } else {
            let (group, stored) = self.replacement(&served.leaf, answers)?;
            (group, Difference::Leaf { served: served.leaf.clone(), stored: stored.clone() })
        };
        Some(difference.problem(server, &group.origin))
    }

    /// Returns the stored leaf that should be served in place of `served`. There is none if `served`
    /// is the server's other certificate, whose file was not named.
    fn replacement(&self, served: &Certificate, answers: &[Answer]) -> Option<Stored<'a>> {
        let leaves = || answers.iter().map(|answer| &answer.chain.leaf);
        let has_same_type = |(_, stored): &Stored<'_>| KeyType::of(stored) == KeyType::of(served);
        let namesakes = || self.all().filter(|(_, stored)| stored.shares_a_name_with(served));
        if let Some(successor) = likeliest(namesakes().filter(has_same_type)) {
            return Some(successor);
        }
        if leaves().any(|leaf| self.holds(leaf)) {
            return None;
        }
        // Of the server's certificates, the one with the stored leaf's type of key is the stale one.
        let (group, stored) = likeliest(namesakes()).or_else(|| likeliest(self.all()))?;
        let counterpart = leaves().find(|leaf| KeyType::of(leaf) == KeyType::of(stored));
        (counterpart.or(leaves().next()) == Some(served)).then_some((group, stored))
    }

    /// Without anchors, a server that sends no intermediate at all is `chain-incomplete` instead.
    fn other_intermediates(
        &self,
        served: &ServedChain,
    ) -> Option<(&'a CertificateGroup, Difference)> {
        let leaf = &served.leaf;
        let holders = self.groups.iter().filter(|group| group.certificates.contains(leaf));
        let chains: Vec<_> =
            holders.map(|group| (group, ExpectedChain::new(leaf, &group.certificates))).collect();
        let mut full =
            chains.iter().filter(|(_, chain)| !chain.intermediates.is_empty()).peekable();
        if served.others.is_empty() && !self.has_anchors {
            return None;
        }
        if full.peek().is_some() {
            let differences = full.map(|(group, chain)| Some((*group, chain.difference(served)?)));
            return differences.collect::<Option<Vec<_>>>()?.into_iter().next();
        }
        // The intermediates may be in a file of their own, as with certbot's `chain.pem`.
        let sent = IssuerIndex::new(&served.others).intermediates_of(leaf);
        sent.into_iter().filter(|each| !self.holds(each)).find_map(|each| {
            let is_successor = |(_, stored): &Stored<'_>| {
                stored.subject() == each.subject() && !stored.is_self_issued()
            };
            Some((self.all().find(is_successor)?.0, Difference::OtherIntermediate(each)))
        })
    }

    fn all(&self) -> impl Iterator<Item = Stored<'a>> + use<'a> {
        self.groups
            .iter()
            .flat_map(|group| group.certificates.iter().map(move |each| (group, each)))
    }
}

/// The certificate that a server most likely uses: not a CA, and with a key, if there is one.
fn likeliest<'a>(stored: impl Iterator<Item = Stored<'a>>) -> Option<Stored<'a>> {
    stored.min_by_key(|(group, certificate)| (certificate.is_ca(), group.key == KeyStatus::Absent))
}
