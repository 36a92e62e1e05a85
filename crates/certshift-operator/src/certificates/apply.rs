//! Carries out one step of a plan. Each write is conditional on what was read.

use certshift_core::{record, text};
use certshift_kube::annotations::{MANAGED_LABEL, STATE_LABEL, WRITTEN};
use certshift_kube::events::EventTarget;
use certshift_kube::objects::{STATE_SECRET_TYPE, state_metadata};
use certshift_kube::patch::{JsonPatch, MergePatch};
use certshift_kube::{ApiClient, ApiError};
use certshift_runtime::RotationCounters;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use zeroize::Zeroizing;

use super::memory::StepFailure;
use super::step::{Injection, SecretUpdate, StateUpdate, Step};
use crate::delivery::annotate_pods;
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
        result.map_err(|error| {
            if error.is_conflict() || (was_read && error.is_not_found()) {
                StepFailure::Conflict
            } else {
                StepFailure::Refused(error.into())
            }
        })
    }

    async fn store_state(&self, update: &StateUpdate) -> Result<(), ApiError> {
        let StateUpdate { object, version, records, announcement, .. } = update;
        let annotations = update.annotations();
        let data = records.encode();
        if version.is_some() {
            let (label, value) = STATE_LABEL;
            let patch = MergePatch::default().if_version(version).label(label, value);
            let patch = (annotations.into_iter())
                .fold(patch, |patch, (name, value)| patch.annotation(name, value));
            let with_key =
                |patch: MergePatch, (key, bytes): &(&str, Option<Zeroizing<Vec<u8>>>)| {
                    patch.data(key, bytes.as_ref().map(|bytes| bytes.as_slice()))
                };
            self.client.merge_patch(object, data.iter().fold(patch, with_key)).await?;
        } else {
            let present =
                annotations.into_iter().filter_map(|(name, it)| Some((name.into(), it?.into())));
            let metadata = ObjectMeta { annotations: Some(present.collect()), ..state_metadata() };
            let data =
                data.iter().filter_map(|(key, bytes)| Some((*key, bytes.as_ref()?.as_slice())));
            self.client.create(object, new_secret(metadata, STATE_SECRET_TYPE, data)).await?;
        }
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

fn new_secret<'a>(
    metadata: ObjectMeta,
    secret_type: &str,
    data: impl Iterator<Item = (&'a str, &'a [u8])>,
) -> Secret {
    let data = data.map(|(key, bytes)| (key.to_owned(), ByteString(bytes.to_vec()))).collect();
    Secret { metadata, type_: Some(secret_type.to_owned()), data: Some(data), ..Secret::default() }
}
