//! What the operator stores about one certificate, in a Secret in its own namespace.
//!
//! That Secret is named after the certificate's Secret, so it outlives a `ServiceCertificate` that
//! is deleted and made again.

use std::collections::BTreeSet;

use certshift_core::read::Contents;
use certshift_core::record::{self, Record};
use certshift_core::rotation::CaStore;
use certshift_core::{Certificate, Problem};
use certshift_kube::annotations::STATE_LABEL;
use certshift_kube::objects::{InjectionTarget, SecretOrConfigMap, state_secret};
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, Kind, ObjectRef};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::write_record::SecretWriteRecord;

const CA_STORE_KEY: &str = "state.json";
const EXTERNAL_KEY: &str = "external.json";
const OWNED_TARGETS_KEY: &str = "bundles.json";
const DAMAGE_FIX: &str = "restore that Secret from a backup, or delete it to have a new CA made";

/// The state Secret as it was read. Every write fails with a conflict if it has changed since.
pub(super) struct StateSecret {
    object: ObjectRef,
    stored: Option<SecretOrConfigMap>,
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
}

/// The caBundles that certshift manages. One stays on this list even if another tool overwrites it,
/// so that certshift repairs it and does not take it for that tool's.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OwnedTargets {
    /// The UID of each object, with the name of the webhook in it.
    #[serde(rename = "sites")]
    targets: BTreeSet<(String, Option<String>)>,
}

impl StateSecret {
    /// A namespace's name has no dot, so no two certificates share a state Secret.
    pub(super) fn object_for(state_namespace: &str, secret: &ObjectRef) -> ObjectRef {
        Kind::Secret.named(state_namespace, &format!("ca.{}.{}", secret.namespace, secret.name))
    }

    pub(super) async fn read(client: &ApiClient, object: ObjectRef) -> Result<Self, ApiError> {
        Ok(Self { stored: client.get(&object).await?, object })
    }

    pub(super) fn ca_store(&self) -> Result<Option<CaStore>, Problem> {
        self.decode(CA_STORE_KEY, CaStore::decode)
    }

    pub(super) fn external(&self) -> Result<Option<ExternalState>, Problem> {
        self.decode(EXTERNAL_KEY, record::decode)
    }

    pub(super) fn owned_targets(&self) -> Result<OwnedTargets, Problem> {
        Ok(self.decode(OWNED_TARGETS_KEY, record::decode)?.unwrap_or_default())
    }

    pub(super) async fn write_ca_store(
        &self,
        client: &ApiClient,
        store: &CaStore,
    ) -> Result<(), ApiError> {
        self.write(client, CA_STORE_KEY, &record::encode(&store.record())).await
    }

    pub(super) async fn write_external(
        &self,
        client: &ApiClient,
        state: &ExternalState,
    ) -> Result<(), ApiError> {
        self.write(client, EXTERNAL_KEY, &record::encode(state)).await
    }

    pub(super) async fn write_owned_targets(
        &self,
        client: &ApiClient,
        owned: &OwnedTargets,
    ) -> Result<(), ApiError> {
        self.write(client, OWNED_TARGETS_KEY, &record::encode(owned)).await
    }

    fn decode<T>(
        &self,
        key: &str,
        decode: impl Fn(String, &[u8], &str) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        let bytes = self.stored.as_ref().and_then(|stored| stored.bytes(key));
        bytes
            .map(|bytes| decode(format!("{} ({key})", self.object), &bytes, DAMAGE_FIX))
            .transpose()
    }

    async fn write(&self, client: &ApiClient, key: &str, bytes: &[u8]) -> Result<(), ApiError> {
        let Some(stored) = &self.stored else {
            return client.create(&self.object, state_secret(key, bytes)).await;
        };
        let (label, value) = STATE_LABEL;
        let patch = MergePatch::default()
            .if_unchanged(&stored.metadata)
            .label(label, value)
            .data(key, Some(bytes));
        client.merge_patch(&self.object, patch).await
    }
}

impl ExternalState {
    pub(super) fn authorities(&self) -> Vec<Certificate> {
        Contents::parse("", self.authorities.as_bytes(), None).unwrap_or_default().certificates
    }
}

impl Record for ExternalState {
    const VERSION: u32 = 1;
}

impl OwnedTargets {
    pub(super) fn of(targets: &[InjectionTarget]) -> Self {
        Self { targets: targets.iter().map(identity).collect() }
    }

    pub(super) fn contains(&self, target: &InjectionTarget) -> bool {
        self.targets.contains(&identity(target))
    }
}

impl Record for OwnedTargets {
    const VERSION: u32 = 1;
}

fn identity(target: &InjectionTarget) -> (String, Option<String>) {
    (target.uid.clone(), target.webhook_name().map(str::to_owned))
}
