//! What the operator stores about one certificate, in a Secret in its own namespace.
//!
//! That Secret is named after the certificate's Secret, so it outlives a `ServiceCertificate` that
//! is deleted and made again.

use std::collections::BTreeSet;

use certshift_core::read::Contents;
use certshift_core::record::{self, Record};
use certshift_core::rotation::{CaStore, RetiredCa};
use certshift_core::{Certificate, Problem};
use certshift_kube::annotations::{IMMUTABLE_UID, NAMESPACE_UID};
use certshift_kube::objects::{InjectionTarget, ObjectMetaExt, SecretOrConfigMap};
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::secret_writes::StateEntry;
use crate::write_record::SecretWriteRecord;

const NAME_PREFIX: &str = "ca.";
const CA_STORE_KEY: &str = "state.json";
const EXTERNAL_KEY: &str = "external.json";
const MEMBER_KEY: &str = "member.json";
const OWNED_TARGETS_KEY: &str = "bundles.json";
const DAMAGE_FIX: &str = "restore that Secret from a backup, or delete it to have a new CA made";

/// The state Secret as it was read.
pub(super) struct StateSecret {
    pub(super) object: ObjectRef,
    /// This is `None` if it does not exist.
    pub(super) version: Option<String>,
    pub(super) created: Timestamp,
    /// The UID that the certificate's Namespace had at the last write.
    pub(super) namespace_uid: Option<String>,
    /// The UID that the certificate's Secret had when it was last known to be immutable.
    pub(super) immutable_uid: Option<String>,
    pub(super) records: Result<StateRecords, Problem>,
}

/// Only an older release leaves both `store` and `external` behind.
#[derive(Clone, Default, PartialEq)]
pub(super) struct StateRecords {
    /// For a member, this is only its move onto the shared CA: the phase, and the CAs that it had.
    pub(super) store: Option<CaStore>,
    pub(super) member: Option<Membership>,
    pub(super) external: Option<ExternalState>,
    pub(super) owned_targets: OwnedTargets,
}

/// Says that the certificate takes its CA from a `ClusterAuthority`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Membership {
    /// The UID of the authority's state Secret, which outlives a resource that is made again.
    pub(super) state_uid: String,
}

/// The CAs that certshift has seen from an external issuer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ExternalState {
    /// The CAs in the Secret and those that a Pod may still need, as PEM, oldest first.
    pub(super) authorities: String,
    #[serde(rename = "written")]
    pub(super) write_record: SecretWriteRecord,
    /// When `authorities` last changed.
    pub(super) since: Timestamp,
    /// Whether the leaf changed to a CA that no caBundle had yet.
    pub(super) was_unannounced: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) retired: Vec<RetiredCa>,
}

/// The caBundles that certshift manages. One stays on this list even if another tool overwrites it,
/// so that certshift repairs it and does not take it for that tool's.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OwnedTargets {
    /// The UID of each object, with the name of the webhook in it.
    #[serde(rename = "sites")]
    targets: BTreeSet<(String, Option<String>)>,
    /// The UID of the `ServiceCertificate` that the list was made for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
}

impl StateSecret {
    /// A namespace's name has no dot, so no two certificates share a state Secret.
    pub(super) fn object_for(state_namespace: &str, secret: &ObjectRef) -> ObjectRef {
        let name = format!("{NAME_PREFIX}{}.{}", secret.namespace, secret.name);
        Kind::Secret.named(state_namespace, &name)
    }

    /// The inverse of [`Self::object_for`].
    pub(super) fn certificate_secret_of(state: &ObjectRef) -> Option<ObjectRef> {
        let (namespace, name) = state.name.strip_prefix(NAME_PREFIX)?.split_once('.')?;
        Some(Kind::Secret.named(namespace, name))
    }

    pub(super) fn new(object: ObjectRef, stored: Option<&SecretOrConfigMap>) -> Self {
        let metadata = stored.map(|stored| &stored.metadata);
        let annotation = |name| Some(metadata?.annotation(name)?.to_owned());
        Self {
            version: metadata.and_then(|it| it.resource_version.clone()),
            created: metadata.map(ObjectMetaExt::created).unwrap_or_default(),
            namespace_uid: annotation(NAMESPACE_UID),
            immutable_uid: annotation(IMMUTABLE_UID),
            records: stored
                .map_or(Ok(StateRecords::default()), |it| StateRecords::decode(&object, it)),
            object,
        }
    }
}

impl StateRecords {
    pub(super) fn encode(&self) -> [StateEntry; 4] {
        [
            (CA_STORE_KEY, self.store.as_ref().map(|store| record::encode(&store.record()))),
            (MEMBER_KEY, self.member.as_ref().map(record::encode)),
            (EXTERNAL_KEY, self.external.as_ref().map(record::encode)),
            (OWNED_TARGETS_KEY, Some(record::encode(&self.owned_targets))),
        ]
    }

    /// The CAs that the bundles were last meant to hold, other than those of a `ClusterAuthority`.
    pub(super) fn trusted(&self) -> Vec<Certificate> {
        let mut own = self.store.as_ref().map(CaStore::bundle).unwrap_or_default();
        if self.member.is_some() {
            own.pop();
        }
        let own = own.into_iter();
        own.chain(self.external.iter().flat_map(ExternalState::authorities)).collect()
    }

    pub(super) fn retired(&self) -> Vec<RetiredCa> {
        let own = self.store.iter().flat_map(|store| &store.retired);
        own.chain(self.external.iter().flat_map(|external| &external.retired)).cloned().collect()
    }

    fn decode(object: &ObjectRef, stored: &SecretOrConfigMap) -> Result<Self, Problem> {
        fn field<T>(
            (object, stored): (&ObjectRef, &SecretOrConfigMap),
            key: &str,
            decode: impl Fn(String, &[u8], &str) -> Result<T, Problem>,
        ) -> Result<Option<T>, Problem> {
            let bytes = stored.bytes(key);
            bytes.map(|bytes| decode(format!("{object} ({key})"), &bytes, DAMAGE_FIX)).transpose()
        }
        let secret = (object, stored);
        Ok(Self {
            store: field(secret, CA_STORE_KEY, CaStore::decode)?,
            member: field(secret, MEMBER_KEY, record::decode)?,
            external: field(secret, EXTERNAL_KEY, record::decode)?,
            owned_targets: field(secret, OWNED_TARGETS_KEY, record::decode)?.unwrap_or_default(),
        })
    }
}

impl ExternalState {
    pub(super) fn authorities(&self) -> Vec<Certificate> {
        Contents::parse("", self.authorities.as_bytes(), None).unwrap_or_default().certificates
    }
}

impl Record for Membership {
    const VERSION: u32 = 1;
}

impl Record for ExternalState {
    const VERSION: u32 = 1;
}

impl OwnedTargets {
    /// The list for `targets`. If `is_complete` is false, some may not have been seen, and so none
    /// is taken off.
    #[must_use]
    pub(super) fn updated<'a>(
        &self,
        resource_uid: &str,
        targets: impl Iterator<Item = &'a InjectionTarget>,
        is_complete: bool,
    ) -> Self {
        let kept = self.targets.iter().filter(|_| !is_complete).cloned();
        let targets = targets.map(identity).chain(kept).collect();
        if targets == self.targets && self.is_for(resource_uid) {
            return self.clone();
        }
        Self { targets, resource: Some(resource_uid.to_owned()) }
    }

    pub(super) fn contains(&self, target: &InjectionTarget) -> bool {
        self.targets.contains(&identity(target))
    }

    pub(super) fn is_for(&self, resource_uid: &str) -> bool {
        self.resource.as_ref().is_none_or(|uid| uid == resource_uid)
    }
}

impl Record for OwnedTargets {
    const VERSION: u32 = 1;
}

fn identity(target: &InjectionTarget) -> (String, Option<String>) {
    (target.uid.clone(), target.webhook_name().map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_a_membership_opens() {
        let stored = r#"{"version":1,"state_uid":"1234"}"#;
        assert_eq!(
            record::encode_line(&record::decode_line::<Membership>(stored).unwrap()),
            stored
        );
    }
}
