//! What the operator stores about one `ClusterAuthority`, in a Secret in its own namespace.
//!
//! That Secret is named after the resource, so it outlives one that is deleted and made again.

use std::collections::BTreeSet;

use certshift_core::record::{self, Record};
use certshift_core::rotation::CaStore;
use certshift_core::{Fingerprint, Problem};
use certshift_kube::objects::{ObjectMetaExt, SecretOrConfigMap};
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::secret_writes::StateEntry;
use crate::shared_ca::STATE_PREFIX;

const CA_STORE_KEY: &str = "state.json";
const ISSUER_KEY: &str = "issuer.json";
const DAMAGE_FIX: &str =
    "restore that Secret from a backup, or delete it to have a rotation replace the CA";

/// The state Secret as it was read.
pub(super) struct AuthorityState {
    pub(super) object: ObjectRef,
    /// This is `None` if it does not exist.
    pub(super) version: Option<String>,
    pub(super) uid: String,
    pub(super) created: Timestamp,
    pub(super) records: Result<Option<AuthorityRecords>, Problem>,
}

#[derive(Clone)]
pub(super) struct AuthorityRecords {
    pub(super) store: CaStore,
    pub(super) issuer: Option<IssuerRecord>,
}

/// What cert-manager has been given. It is stored before that happens.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct IssuerRecord {
    /// The issuer's Secret, which is certshift's to write from then on.
    pub(super) secret: String,
    /// The CAs whose keys cert-manager has had.
    pub(super) keys: BTreeSet<Fingerprint>,
}

impl AuthorityState {
    pub(super) fn object_for(state_namespace: &str, authority: &str) -> ObjectRef {
        Kind::Secret.named(state_namespace, &format!("{STATE_PREFIX}{authority}"))
    }

    pub(super) fn new(object: ObjectRef, stored: Option<&SecretOrConfigMap>) -> Self {
        let metadata = stored.map(|stored| stored.metadata.clone()).unwrap_or_default();
        Self {
            version: metadata.resource_version.clone(),
            uid: metadata.uid().to_owned(),
            created: metadata.created(),
            records: stored.map(|it| AuthorityRecords::decode(&object, it)).transpose(),
            object,
        }
    }
}

impl AuthorityRecords {
    pub(super) fn encode(&self) -> [StateEntry; 2] {
        [
            (CA_STORE_KEY, Some(record::encode(&self.store.record()))),
            (ISSUER_KEY, self.issuer.as_ref().map(record::encode)),
        ]
    }

    /// Whether cert-manager has had the key of one of the CAs.
    pub(super) fn has_shared_a_key(&self) -> bool {
        self.issuer.iter().flat_map(|issuer| &issuer.keys).any(|id| self.store.find(*id).is_some())
    }

    fn decode(object: &ObjectRef, stored: &SecretOrConfigMap) -> Result<Self, Problem> {
        let source = |key| format!("{object} ({key})");
        let store = stored.bytes(CA_STORE_KEY).unwrap_or_default();
        let issuer =
            stored.bytes(ISSUER_KEY).map(|it| record::decode(source(ISSUER_KEY), &it, DAMAGE_FIX));
        Ok(Self {
            store: CaStore::decode(source(CA_STORE_KEY), &store, DAMAGE_FIX)?,
            issuer: issuer.transpose()?,
        })
    }
}

impl Record for IssuerRecord {
    const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_issuers_record_opens() {
        let key = Fingerprint::of(b"a CA");
        let stored =
            format!(r#"{{"version":1,"secret":"secret/cert-manager/signer","keys":["{key}"]}}"#);
        let record: IssuerRecord = record::decode_line(&stored).unwrap();
        assert_eq!((record::encode_line(&record), record.keys), (stored, [key].into()));
    }
}
