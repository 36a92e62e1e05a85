//! Carries out one step of an authority's plan. Each write is conditional on what was read.

use certshift_core::issue::Issued;
use certshift_kube::annotations::{AUTHORITY_LABEL, UNUSED_SINCE};
use certshift_kube::events::EventTarget;
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::patch::{JsonPatch, MergePatch};
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use certshift_runtime::RotationCounters;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::cert_manager::{CertificateObject, ISSUING, is_issuing};
use super::step::Step;
use crate::reconcile::StepFailure;
use crate::secret_writes::{new_secret, write_state};

pub(super) struct Applier<'a> {
    pub(super) client: &'a ApiClient,
    pub(super) counters: &'a RotationCounters,
    /// The `ClusterAuthority`.
    pub(super) resource: &'a EventTarget,
}

impl Applier<'_> {
    pub(super) async fn apply(&self, step: &Step) -> Result<(), StepFailure> {
        match step {
            Step::StoreState { object, version, records, announcement } => {
                let written = write_state(
                    self.client,
                    object,
                    version,
                    &[(UNUSED_SINCE, None)],
                    &records.encode(),
                )
                .await;
                written.map_err(|error| StepFailure::of(error, version.is_some()))?;
                if let Some(announcement) = announcement {
                    announcement.publish(self.client, self.resource, self.counters).await;
                }
                Ok(())
            }
            Step::FeedIssuer { object, version, signer } => self
                .feed_issuer(object, version, signer)
                .await
                .map_err(|error| StepFailure::of(error, version.is_some())),
            Step::Reissue(object) => {
                self.reissue(object).await.map_err(|error| StepFailure::of(error, true))
            }
        }
    }

    /// cert-manager appends the first certificate of `ca.crt` to its chain, so that is the signer too.
    async fn feed_issuer(
        &self,
        object: &ObjectRef,
        version: &Option<String>,
        signer: &Issued,
    ) -> Result<(), ApiError> {
        let (certificate, key, name) =
            (signer.certificate.to_pem(), signer.key.to_pem(), &self.resource.object.name);
        let data = [
            ("tls.crt", certificate.as_bytes()),
            ("tls.key", key.as_bytes()),
            ("ca.crt", certificate.as_bytes()),
        ];
        if version.is_some() {
            let patch = MergePatch::default().if_version(version).label(AUTHORITY_LABEL, name);
            let patch =
                data.into_iter().fold(patch, |patch, (key, bytes)| patch.data(key, Some(bytes)));
            self.client.merge_patch(object, patch).await?;
        } else {
            let labels = Some([(AUTHORITY_LABEL.to_owned(), name.clone())].into());
            let metadata = ObjectMeta { labels, ..ObjectMeta::default() };
            self.client
                .create(object, new_secret(metadata, "kubernetes.io/tls", data.into_iter()))
                .await?;
        }
        let line = format!(
            "cert-manager now signs with {}, from {object}",
            signer.certificate.subject().short()
        );
        tracing::info!("{}: {line}", self.resource.object);
        self.resource.emit(self.client, "IssuerUpdated", &line).await;
        Ok(())
    }

    async fn reissue(&self, object: &ObjectRef) -> Result<(), ApiError> {
        let Some(CertificateObject { metadata, status, .. }) = self.client.get(object).await?
        else {
            return Ok(());
        };
        let mut conditions = status.conditions;
        conditions.retain(|condition| !is_issuing(condition));
        conditions.push(json!({
            "type": ISSUING,
            "status": "True",
            "reason": "CARotated",
            "message": format!("{} has a new CA", self.resource.object),
            "observedGeneration": metadata.generation(),
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        }));
        let patch = JsonPatch::default()
            .test(&["metadata", "resourceVersion"], &metadata.resource_version)
            .add(&["status", "conditions"], &conditions);
        self.client.json_patch_status(object, patch).await?;
        tracing::info!("{object}: asked cert-manager for a leaf from the new CA");
        Ok(())
    }
}
