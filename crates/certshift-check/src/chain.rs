//! Building the chain from a certificate up to a root, out of everything that a scan has found.

use certshift_core::{Certificate, Signature};

use crate::issuers::IssuerIndex;

const MAX_ISSUERS: usize = 8;

/// The issuers above one certificate.
pub(crate) struct Chain<'a> {
    /// The issuers that were found, nearest first.
    pub(crate) issuers: Vec<&'a Certificate>,
    /// How many of the issuers, from the first on, are in the certificate's own group.
    pub(crate) supplied: usize,
    /// Whether the group's own certificates lead to one of the CAs that the user named.
    pub(crate) reaches_anchor: bool,
    /// The first certificate in the chain whose signature could not be checked.
    pub(crate) unverifiable: Option<&'a Certificate>,
}

impl<'a> Chain<'a> {
    /// The last issuer that the certificate's own group supplies.
    pub(crate) fn last_supplied(&self) -> Option<&'a Certificate> {
        self.issuers.iter().take(self.supplied).next_back().copied()
    }
}

pub(crate) struct ChainBuilder<'a> {
    /// The CAs that the user named, if any.
    anchors: Option<&'a [Certificate]>,
    anchor_index: IssuerIndex<'a>,
    scan_index: IssuerIndex<'a>,
}

impl<'a> ChainBuilder<'a> {
    pub(crate) fn new(
        anchors: Option<&'a [Certificate]>,
        scanned: impl IntoIterator<Item = &'a Certificate>,
    ) -> Self {
        Self {
            anchors,
            anchor_index: IssuerIndex::new(anchors.into_iter().flatten()),
            scan_index: IssuerIndex::new(scanned),
        }
    }

    /// Looks for each issuer among the anchors, then in the certificate's own `group`, and then in
    /// the whole scan.
    pub(crate) fn build(&self, certificate: &'a Certificate, group: &IssuerIndex<'a>) -> Chain<'a> {
        let mut chain = Chain {
            issuers: Vec::new(),
            supplied: 0,
            reaches_anchor: self.anchors.is_some_and(|anchors| anchors.contains(certificate)),
            unverifiable: None,
        };
        let mut child = certificate;
        while !chain.reaches_anchor && !child.is_self_issued() && chain.issuers.len() < MAX_ISSUERS
        {
            let is_all_supplied = chain.supplied == chain.issuers.len();
            if let Some(anchor) = self.issuer_in(&self.anchor_index, child, &mut chain) {
                chain.reaches_anchor = is_all_supplied;
                chain.issuers.push(anchor);
                break;
            }
            child = if let Some(issuer) = self.issuer_in(group, child, &mut chain) {
                chain.supplied += usize::from(is_all_supplied);
                issuer
            } else if let Some(issuer) = self.scan_index.likely_issuer(child) {
                issuer
            } else {
                break;
            };
            chain.issuers.push(child);
        }
        chain
    }

    /// Finds the issuer of `child` in `index`. Signatures are checked only if the user named
    /// anchors, and one that cannot be checked is noted in `chain`.
    fn issuer_in(
        &self,
        index: &IssuerIndex<'a>,
        child: &'a Certificate,
        chain: &mut Chain<'a>,
    ) -> Option<&'a Certificate> {
        if self.anchors.is_none() {
            return index.likely_issuer(child);
        }
        let (issuer, signature) = index.checked_issuer(child)?;
        if signature == Signature::Unverifiable {
            chain.unverifiable.get_or_insert(child);
        }
        Some(issuer)
    }
}
