//! Writes an expiry reset to a KubeadmConfig.

use certshift_core::record;
use certshift_kube::annotations::RENEWAL_SEEN;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError};

use super::objects::EXPIRY_ANNOTATION;
use super::plan::ExpiryReset;

/// Fails with a conflict if the KubeadmConfig has changed since it was read.
pub(super) async fn reset_expiry(
    client: &ApiClient,
    reset: &ExpiryReset<'_>,
) -> Result<(), ApiError> {
    let patch = MergePatch::default()
        .if_unchanged(reset.metadata)
        .annotation(EXPIRY_ANNOTATION, None)
        .annotation(RENEWAL_SEEN, Some(&record::encode_line(&reset.renewal)));
    client.merge_patch(reset.kubeadm_config, patch).await
}
