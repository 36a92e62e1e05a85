//! Keeps a consumer's fingerprint in its annotation or, in a dry run, in memory.

use certshift_kube::annotations::FINGERPRINT;
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError};

use crate::on_change::fingerprint::{ConsumerFingerprint, FingerprintKey};
use crate::on_change::observe::Consumer;

#[derive(Default)]
pub(crate) struct FingerprintStore {
    /// What a dry run would have written.
    unwritten: Option<ConsumerFingerprint>,
}

impl FingerprintStore {
    pub(crate) fn load(
        &self,
        consumer: &Consumer,
        key: &FingerprintKey,
    ) -> Option<ConsumerFingerprint> {
        self.unwritten.clone().or_else(|| key.parse(consumer.metadata().annotation(FINGERPRINT)?))
    }

    /// Writes `fingerprint`, or removes the stored one, in one patch with the changes of `with`. So a
    /// restart and its record cannot be torn apart. The patch fails if the consumer has changed.
    pub(crate) async fn save(
        &mut self,
        writer: Option<&ApiClient>,
        consumer: &Consumer,
        fingerprint: Option<&ConsumerFingerprint>,
        with: MergePatch,
    ) -> Result<(), ApiError> {
        let Some(client) = writer else {
            self.unwritten = fingerprint.cloned();
            return Ok(());
        };
        let (metadata, text) = (consumer.metadata(), fingerprint.map(ToString::to_string));
        if metadata.annotation(FINGERPRINT) == text.as_deref() {
            return Ok(());
        }
        client
            .merge_patch(
                &consumer.object,
                with.if_unchanged(metadata).annotation(FINGERPRINT, text.as_deref()),
            )
            .await
    }
}
