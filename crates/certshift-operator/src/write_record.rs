//! What a certificate's Secret holds, and since when. A Pod that was created later has loaded it.

use std::collections::BTreeSet;
use std::ops::Not;

use certshift_core::record::Record;
use certshift_core::{Certificate, Fingerprint};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::x509::fingerprints;

/// The leaf and the CAs in a Secret, and when each changed. It is stored in that Secret's annotation
/// `certshift.dev/written` or, if an external issuer owns that Secret, in certshift's state Secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SecretWriteRecord {
    /// When the chain or the CAs last changed. This and the two `since` are by the operator's
    /// clock, so they only name a change, and are compared with nothing.
    pub(crate) at: Timestamp,
    pub(crate) leaf: Option<Fingerprint>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    intermediates: BTreeSet<Fingerprint>,
    /// The CA that the leaf is from.
    pub(crate) issuer: Option<Fingerprint>,
    issuer_since: Timestamp,
    /// The CAs in `ca.crt`.
    pub(crate) authorities: BTreeSet<Fingerprint>,
    authorities_since: Timestamp,
    #[serde(default)]
    pub(crate) stored: StoredTimes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    leaf_expiry: Option<Timestamp>,
    /// When the leaf that the last change replaced expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) replaced_leaf_expiry: Option<Timestamp>,
    /// Whether the Secret took the place of an immutable one, whose content a kubelet may keep.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) replaces_immutable: bool,
}

/// When the API server stored each part, by its own clock. A writer cannot know that time, so it is
/// absent for what the Secret's last write changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredTimes {
    /// The last change of any part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) content: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) leaf: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) issuer: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) authorities: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub(crate) struct SecretContent<'a> {
    /// The leaf comes first.
    pub(crate) chain: &'a [Certificate],
    pub(crate) issuer: Option<Fingerprint>,
    pub(crate) authorities: &'a [Certificate],
}

impl SecretWriteRecord {
    /// The record that follows `old`. Each time of `old` is kept if its content has not changed.
    pub(crate) fn after(old: Option<&Self>, content: SecretContent<'_>, now: Timestamp) -> Self {
        let SecretContent { chain, issuer, authorities } = content;
        let (leaf, authorities) = (chain.first(), fingerprints(authorities));
        let intermediates = fingerprints(chain.get(1..).unwrap_or_default());
        let same_leaf = |old: &&Self| old.leaf == leaf.map(Certificate::fingerprint);
        let same_issuer = old.filter(|old| old.issuer == issuer);
        let same_trust = old.filter(|old| old.authorities == authorities);
        let same_chain = old.filter(same_leaf).filter(|old| old.intermediates == intermediates);
        let same = same_trust.and(same_chain);
        Self {
            at: same.map_or(now, |old| old.at),
            issuer_since: same_issuer.map_or(now, |old| old.issuer_since),
            authorities_since: same_trust.map_or(now, |old| old.authorities_since),
            stored: StoredTimes {
                content: same.and_then(|old| old.stored.content),
                leaf: same_chain.and_then(|old| old.stored.leaf),
                issuer: same_issuer.and_then(|old| old.stored.issuer),
                authorities: same_trust.and_then(|old| old.stored.authorities),
            },
            leaf_expiry: leaf.map(|leaf| leaf.validity().not_after),
            replaced_leaf_expiry: match same {
                Some(old) => old.replaced_leaf_expiry,
                None => old.filter(|old| !same_leaf(old)).and_then(|old| old.leaf_expiry),
            },
            replaces_immutable: old.is_some_and(|old| old.replaces_immutable),
            leaf: leaf.map(Certificate::fingerprint),
            intermediates,
            issuer,
            authorities,
        }
    }

    /// Fills the absent times in with that of the Secret's last write.
    #[must_use]
    pub(crate) fn stored_at(mut self, last_written: Option<Timestamp>) -> Self {
        let StoredTimes { content, leaf, issuer, authorities } = &mut self.stored;
        for time in [content, leaf, issuer, authorities] {
            *time = time.or(last_written);
        }
        self
    }

    /// Marks the content as the first that any Pod can have seen, however early it was created.
    #[must_use]
    pub(crate) fn stored_before_any_pod(self) -> Self {
        self.stored_at(Some(Timestamp::UNIX_EPOCH))
    }

    /// Whether the two differ in more than times, so that storing one in place of the other is needed.
    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        (self.content_id(), self.issuer, self.replaces_immutable)
            != (other.content_id(), other.issuer, other.replaces_immutable)
    }

    /// Changes exactly when the Secret's certificates do.
    pub(crate) fn content_id(&self) -> Fingerprint {
        let ids = self.leaf.iter().chain(&self.intermediates).map(ToString::to_string);
        let cas = self.authorities.iter().map(|ca| format!("ca:{ca}"));
        Fingerprint::of(ids.chain(cas).collect::<String>().as_bytes())
    }
}

impl Record for SecretWriteRecord {
    const VERSION: u32 = 1;
}
