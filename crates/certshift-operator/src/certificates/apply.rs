//! Carries out one step of a plan. Each write is conditional on what was read.

use certshift_core::{record, text};
use certshift_kube::annotations::{MANAGED_LABEL, WRITTEN};
use certshift_kube::events::EventTarget;
use certshift_kube::patch::{JsonPatch, MergePatch};
use certshift_kube::{ApiClient, ApiError};
use certshift_runtime::RotationCounters;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use zeroize::Zeroizing;

use super::step::{Injection, SecretUpdate, StateUpdate, Step};
use crate::delivery::annotate_pods;
use crate::reconcile::StepFailure;
use crate::secret_writes::{new_secret, write_state};
use crate::x509::to_pem;

pub(super) struct Applier<'a> {
    pub(super) client: &'a ApiClient,
    pub(super) counters: &'a RotationCounters,
    /// The `ServiceCertificate`.
    pub(super) resource: &'a EventTarget,
}

impl Applier<'_> {
    pub(super) async fn apply(&self, step: &Step) -> Result<(), StepFailure> {
        let (result, was_read) = match step {
            Step::StoreState(update) => (self.store_state(update).await, update.version.is_some()),
            Step::Inject(injection) => (self.inject(injection).await, true),
            Step::WriteSecret(update) => {
                (self.write_secret(update).await, update.version.is_some())
            }
            Step::ForgetWrite { secret, version } => {
                let patch = MergePatch::default().if_version(version).annotation(WRITTEN, None);
                (self.client.merge_patch(secret, patch).await, true)
            }
            Step::AnnotatePods(step) => {
                (annotate_pods(self.client, &step.name, &step.pods).await, false)
            }
        };
        result.map_err(|error| StepFailure::of(error, was_read))
    }

    async fn store_state(&self, update: &StateUpdate) -> Result<(), ApiError> {
        let StateUpdate { object, version, records, announcement, .. } = update;
        write_state(self.client, object, version, &update.annotations(), &records.encode()).await?;
        if let Some(announcement) = announcement {
            announcement.publish(self.client, self.resource, self.counters).await;
        }
        Ok(())
    }

    /// The patch touches nothing but the caBundles.
    async fn inject(&self, Injection { object, bundles }: &Injection) -> Result<(), ApiError> {
        let patch = (bundles.iter())
            .fold(JsonPatch::default(), |patch, (it, cas)| it.add_injection(patch, &to_pem(cas)));
        self.client.json_patch(object, patch).await?;
        let count = bundles.iter().map(|(_, cas)| cas.len()).max().unwrap_or(0);
        tracing::info!("{object}: caBundle now holds {}", text::count(count, "CA"));
        Ok(())
    }

    async fn write_secret(&self, update: &SecretUpdate) -> Result<(), ApiError> {
        let mut pems: Vec<(&str, Zeroizing<String>)> = Vec::new();
        if let Some(issued) = update.new_leaf.as_ref().map(|leaf| &leaf.issued) {
            pems.push(("tls.crt", issued.certificate.to_pem().into()));
            pems.push(("tls.key", issued.key.to_pem()));
        }
        pems.extend(update.cas.as_ref().map(|cas| ("ca.crt", to_pem(cas).into())));
        let data = pems.iter().map(|(key, pem)| (*key, pem.as_bytes()));
        let write_record = record::encode_line(&update.write_record);

        if update.version.is_some() {
            let mut patch = MergePatch::default()
                .if_version(&update.version)
                .label(MANAGED_LABEL, "true")
                .annotation(WRITTEN, Some(&write_record));
            if update.removes_ca_key {
                patch = patch.data("ca.key", None);
            }
            let patch = data.fold(patch, |patch, (key, bytes)| patch.data(key, Some(bytes)));
            self.client.merge_patch(&update.object, patch).await?;
        } else {
            let metadata = ObjectMeta {
                labels: Some([(MANAGED_LABEL.to_owned(), "true".to_owned())].into()),
                annotations: Some([(WRITTEN.to_owned(), write_record)].into()),
                ..ObjectMeta::default()
            };
            self.client
                .create(&update.object, new_secret(metadata, "kubernetes.io/tls", data))
                .await?;
        }
        if let Some(leaf) = &update.new_leaf {
            self.counters.count_leaf();
            tracing::info!("{}: {}", update.object, leaf.summary);
            self.resource.emit(self.client, "Issued", &leaf.summary).await;
        }
        Ok(())
    }
}
