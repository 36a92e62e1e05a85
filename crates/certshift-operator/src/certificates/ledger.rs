//! What the operator remembers of one certificate, in a Secret in its own namespace. It is found
//! by the name of the users' Secret, so it outlives a `ServiceCertificate` that is made anew.

use certshift_core::Problem;
use certshift_core::record::{self, Record};
use certshift_core::rotation::CaStore;
use serde_json::json;

use certshift_kube::legacy::api::{ApiError, Cluster, Kind, ObjectRef};
use certshift_kube::legacy::objects::{Data, OWN_LABEL, encode_data};

pub(super) const STATE: &str = "state.json";
const DAMAGE_FIX: &str = "restore that Secret from a backup, or delete it to have a new CA made";

pub(super) struct Ledger {
    object: ObjectRef,
    stored: Option<Data>,
}

impl Ledger {
    /// A namespace's name has no dot, so no two Secrets share a ledger.
    pub(super) fn place(state_namespace: &str, secret: &ObjectRef) -> ObjectRef {
        Kind::Secret.named(state_namespace, &format!("ca.{}.{}", secret.namespace, secret.name))
    }

    pub(super) async fn read(cluster: &Cluster, object: ObjectRef) -> Result<Self, ApiError> {
        Ok(Self { stored: cluster.get(&object).await?, object })
    }

    pub(super) fn store(&self) -> Result<Option<CaStore>, Problem> {
        self.entry(STATE, CaStore::decode)
    }

    pub(super) fn get<T: Record>(&self, key: &str) -> Result<Option<T>, Problem> {
        self.entry(key, record::decode)
    }

    /// Fails if the ledger has changed since it was read.
    pub(super) async fn put(
        &self,
        cluster: &Cluster,
        key: &str,
        record: &impl Record,
    ) -> Result<(), ApiError> {
        let data = json!({ key: encode_data(record::encode(record)) });
        let labels = json!({ OWN_LABEL.0: OWN_LABEL.1 });
        let Some(stored) = &self.stored else {
            let secret = json!({ "metadata": { "labels": labels }, "type": "certshift.dev/state", "data": data });
            return cluster.create(&self.object, secret).await;
        };
        let metadata =
            json!({ "resourceVersion": stored.metadata.resource_version, "labels": labels });
        cluster.merge(&self.object, &json!({ "metadata": metadata, "data": data })).await.map(drop)
    }

    fn entry<T>(
        &self,
        key: &str,
        decode: impl Fn(String, &[u8], &str) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        let bytes = self.stored.as_ref().and_then(|stored| stored.bytes(key));
        bytes
            .map(|bytes| decode(format!("{} ({key})", self.object), &bytes, DAMAGE_FIX))
            .transpose()
    }
}
