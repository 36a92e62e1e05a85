//! Writes a certificate's Secret.

use certshift_core::record;
use certshift_kube::annotations::{MANAGED_LABEL, WRITTEN};
use certshift_kube::objects::SecretOrConfigMap;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use zeroize::Zeroizing;

use crate::certificates::plan::own_ca::{NewLeaf, SecretUpdate};
use crate::certificates::x509::to_pem;

/// Creates the Secret, or patches it if it is still as `existing` shows it.
pub(crate) async fn write_secret(
    client: &ApiClient,
    object: &ObjectRef,
    existing: Option<&SecretOrConfigMap>,
    update: &SecretUpdate,
) -> Result<(), ApiError> {
    let mut data: Vec<(&str, Zeroizing<String>)> = Vec::new();
    if let Some(NewLeaf { issued, .. }) = &update.new_leaf {
        data.extend([
            ("tls.crt", issued.certificate.to_pem().into()),
            ("tls.key", issued.key.to_pem()),
        ]);
    }
    data.extend(update.cas.as_ref().map(|cas| ("ca.crt", to_pem(cas).into())));
    let write_record = record::encode_line(&update.write_record);

    let Some(existing) = existing else {
        let secret = Secret {
            metadata: ObjectMeta {
                labels: Some([(MANAGED_LABEL.to_owned(), "true".to_owned())].into()),
                annotations: Some([(WRITTEN.to_owned(), write_record)].into()),
                ..ObjectMeta::default()
            },
            type_: Some("kubernetes.io/tls".to_owned()),
            data: Some(
                data.iter()
                    .map(|(key, pem)| ((*key).to_owned(), ByteString(pem.as_bytes().to_vec())))
                    .collect(),
            ),
            ..Secret::default()
        };
        return client.create(object, secret).await;
    };
    let mut patch = MergePatch::default()
        .if_unchanged(&existing.metadata)
        .label(MANAGED_LABEL, "true")
        .annotation(WRITTEN, Some(&write_record));
    for (key, pem) in &data {
        patch = patch.data(key, Some(pem.as_bytes()));
    }
    // cert-controller makes a new CA when its `ca.key` goes, so that key stays as long as its leaf does.
    if update.new_leaf.is_some() && existing.has("ca.key") {
        patch = patch.data("ca.key", None);
    }
    client.merge_patch(object, patch).await
}
