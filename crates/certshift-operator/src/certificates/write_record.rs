//! What a certificate's Secret holds, and since when. A Pod that started later has loaded it.

use std::collections::BTreeSet;

use certshift_core::record::Record;
use certshift_core::{Certificate, Fingerprint};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::x509::fingerprints;

/// The leaf and the CAs in a Secret, and when each changed. It is stored in that Secret's annotation
/// `certshift.dev/written` or, if an external issuer owns that Secret, in certshift's state Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SecretWriteRecord {
    /// When the leaf or the CAs last changed.
    pub(super) at: Timestamp,
    pub(super) leaf: Option<Fingerprint>,
    /// The CA that the leaf is from.
    pub(super) issuer: Option<Fingerprint>,
    pub(super) issuer_since: Timestamp,
    /// The CAs in `ca.crt`.
    pub(super) authorities: BTreeSet<Fingerprint>,
    pub(super) authorities_since: Timestamp,
}

impl SecretWriteRecord {
    /// The record that follows `old`. Each time of `old` is kept if its content has not changed.
    pub(super) fn after(
        old: Option<&Self>,
        leaf: Option<&Certificate>,
        issuer: Option<Fingerprint>,
        authorities: &[Certificate],
        now: Timestamp,
    ) -> Self {
        let (leaf, authorities) = (leaf.map(Certificate::fingerprint), fingerprints(authorities));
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
}

impl Record for SecretWriteRecord {
    const VERSION: u32 = 1;
}
