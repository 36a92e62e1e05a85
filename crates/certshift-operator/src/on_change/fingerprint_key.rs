//! The Secret that holds the key of the fingerprints.

use std::sync::Arc;

use certshift_core::{Code, Problem, issue};
use certshift_kube::objects::{SecretOrConfigMap, state_secret};
use certshift_kube::{ApiClient, Kind, ListFilter};
use tokio::sync::Mutex;
use zeroize::Zeroizing;

use super::fingerprint::FingerprintKey;
use crate::context::Context;
use crate::reconcile::ReconcileError;

const SECRET_NAME: &str = "certshift-fingerprint-key";
const DATA_KEY: &str = "key";
const KEY_BYTES: usize = 32;

/// Reads the operator's key once, and creates it if there is none.
#[derive(Default)]
pub(super) struct FingerprintKeyCache(Mutex<Option<Arc<FingerprintKey>>>);

impl FingerprintKeyCache {
    pub(super) async fn get(
        &self,
        context: &Context,
    ) -> Result<Arc<FingerprintKey>, ReconcileError> {
        let mut cached = self.0.lock().await;
        if let Some(key) = &*cached {
            return Ok(key.clone());
        }
        Ok(cached.insert(Arc::new(read_or_create(context).await?)).clone())
    }

    pub(super) async fn clear(&self) {
        *self.0.lock().await = None;
    }
}

/// The keys of all operators in the cluster, as far as this user may read them.
pub(super) async fn readable_keys(client: &ApiClient) -> Vec<FingerprintKey> {
    let filter = ListFilter::default().fields(format!("metadata.name={SECRET_NAME}"));
    client.list(Kind::Secret, &filter).await.unwrap_or_default().iter().filter_map(key_in).collect()
}

/// A dry run keeps a new key in memory only.
async fn read_or_create(context: &Context) -> Result<FingerprintKey, ReconcileError> {
    let object = Kind::Secret.named(&context.state_namespace, SECRET_NAME);
    if let Some(secret) = context.client.get(&object).await? {
        let fix = "delete it: a new key is made, and nothing restarts";
        return Ok(key_in(&secret)
            .ok_or_else(|| Problem::new(Code::DamagedState, object, "holds no key", fix))?);
    }
    let bytes = Zeroizing::new(issue::random::<KEY_BYTES>()?);
    if let Some(client) = context.writer() {
        client.create(&object, state_secret(DATA_KEY, &*bytes)).await?;
    }
    Ok(FingerprintKey::new(&*bytes))
}

fn key_in(secret: &SecretOrConfigMap) -> Option<FingerprintKey> {
    secret
        .bytes(DATA_KEY)
        .filter(|bytes| bytes.len() >= KEY_BYTES)
        .map(|bytes| FingerprintKey::new(&bytes))
}
