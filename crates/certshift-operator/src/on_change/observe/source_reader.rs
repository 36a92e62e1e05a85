//! Lets the consumers of one Secret or ConfigMap share one read of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_files::lock;
use certshift_kube::objects::SecretOrConfigMap;
use certshift_kube::{ApiClient, ApiError, ObjectRef};

/// An object may be a megabyte, so only a few are kept, and briefly.
const MAX_KEPT: usize = 8;
const KEEP_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct SourceReader {
    recent: Arc<Mutex<BTreeMap<ObjectRef, Arc<SecretOrConfigMap>>>>,
}

impl SourceReader {
    /// Reuses a recent read if it has `watched_version`. If the watch lags, its next event wakes
    /// the caller again.
    pub(super) async fn get(
        &self,
        client: &ApiClient,
        object: &ObjectRef,
        watched_version: Option<&str>,
    ) -> Result<Option<Arc<SecretOrConfigMap>>, ApiError> {
        let recent = lock(&self.recent).get(object).cloned();
        if let Some(data) =
            recent.filter(|it| it.metadata.resource_version.as_deref() == watched_version)
        {
            return Ok(Some(data));
        }
        let data = client.get::<SecretOrConfigMap>(object).await?.map(Arc::new);
        if let Some(data) = &data {
            self.keep(object, data);
        }
        Ok(data)
    }

    fn keep(&self, object: &ObjectRef, data: &Arc<SecretOrConfigMap>) {
        let mut recent = lock(&self.recent);
        if let Some(kept) = recent.get_mut(object) {
            *kept = data.clone();
        } else if recent.len() < MAX_KEPT {
            recent.insert(object.clone(), data.clone());
            let (recent, object) = (self.recent.clone(), object.clone());
            tokio::spawn(async move {
                tokio::time::sleep(KEEP_TIME).await;
                lock(&recent).remove(&object);
            });
        }
    }
}
