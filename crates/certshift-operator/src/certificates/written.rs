//! What a Secret holds, and since when. A Pod that started later has loaded it.

use std::collections::BTreeSet;

use certshift_core::record::Record;
use certshift_core::{Certificate, Fingerprint};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(super) const WRITTEN: &str = "certshift.dev/written";
const LONGEST_CHAIN: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Written {
    pub(super) at: Timestamp,
    pub(super) leaf: Option<Fingerprint>,
    pub(super) issuer: Option<Fingerprint>,
    pub(super) issuer_since: Timestamp,
    pub(super) authorities: BTreeSet<Fingerprint>,
    pub(super) authorities_since: Timestamp,
}

impl Record for Written {
    const VERSION: u32 = 1;
}

impl Written {
    /// Keeps each time of `old` that still holds.
    pub(super) fn after(
        old: Option<&Self>,
        leaf: Option<&Certificate>,
        issuer: Option<Fingerprint>,
        authorities: &[Certificate],
    ) -> Self {
        let now = Timestamp::now();
        let (leaf, authorities) = (leaf.map(Certificate::fingerprint), ids(authorities));
        let same_issuer = old.filter(|old| old.issuer == issuer);
        let same_trust = old.filter(|old| old.authorities == authorities);
        Self {
            at: same_trust.filter(|old| old.leaf == leaf).map_or(now, |old| old.at),
            issuer_since: same_issuer.map_or(now, |old| old.issuer_since),
            authorities_since: same_trust.map_or(now, |old| old.authorities_since),
            leaf,
            issuer,
            authorities,
        }
    }

    /// What a Pod is annotated with once the kubelet has been asked for this content.
    pub(super) fn stamp(&self) -> String {
        format!("{:.3}", self.at)
    }
}

pub(super) fn ids(certificates: &[Certificate]) -> BTreeSet<Fingerprint> {
    certificates.iter().map(Certificate::fingerprint).collect()
}

/// The one of `authorities` that `chain`, leaf first, leads up to.
pub(super) fn root_of<'a>(
    chain: &[Certificate],
    authorities: impl IntoIterator<Item = &'a Certificate>,
) -> Option<Fingerprint> {
    // Each link costs a signature check against every other.
    let chain = chain.get(..LONGEST_CHAIN).unwrap_or(chain);
    let mut path = vec![chain.first()?];
    while let Some(last) = path.last()
        && let Some(next) =
            chain.iter().find(|each| !path.contains(each) && last.is_issued_by(each))
    {
        path.push(next);
    }
    let leads_to = |ca: &&Certificate| path.iter().any(|link| link == ca || link.is_issued_by(ca));
    authorities.into_iter().find(leads_to).map(Certificate::fingerprint)
}
