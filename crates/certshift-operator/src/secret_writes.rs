//! Writes of Secrets that more than one controller makes.

use certshift_kube::annotations::STATE_LABEL;
use certshift_kube::objects::{STATE_SECRET_TYPE, state_metadata};
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, ObjectRef};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use zeroize::Zeroizing;

/// A key of a state Secret with its content, or with `None` if it is to be absent.
pub(crate) type StateEntry = (&'static str, Option<Zeroizing<Vec<u8>>>);

/// Writes a state Secret if it is still at `version`, or creates it if that is `None`.
pub(crate) async fn write_state(
    client: &ApiClient,
    object: &ObjectRef,
    version: &Option<String>,
    annotations: &[(&str, Option<&str>)],
    entries: &[StateEntry],
) -> Result<(), ApiError> {
    let data = entries.iter().map(|(key, bytes)| (*key, bytes.as_ref().map(|it| it.as_slice())));
    if version.is_some() {
        let (label, value) = STATE_LABEL;
        let patch = MergePatch::default().if_version(version).label(label, value);
        let patch =
            annotations.iter().fold(patch, |patch, (name, value)| patch.annotation(name, *value));
        let patch = data.fold(patch, |patch, (key, bytes)| patch.data(key, bytes));
        return client.merge_patch(object, patch).await;
    }
    let present = annotations.iter().filter_map(|(name, it)| Some(((*name).into(), (*it)?.into())));
    let metadata = ObjectMeta { annotations: Some(present.collect()), ..state_metadata() };
    let data = data.filter_map(|(key, bytes)| Some((key, bytes?)));
    client.create(object, new_secret(metadata, STATE_SECRET_TYPE, data)).await
}

pub(crate) fn new_secret<'a>(
    metadata: ObjectMeta,
    secret_type: &str,
    data: impl Iterator<Item = (&'a str, &'a [u8])>,
) -> Secret {
    let data = data.map(|(key, bytes)| (key.to_owned(), ByteString(bytes.to_vec()))).collect();
    Secret { metadata, type_: Some(secret_type.to_owned()), data: Some(data), ..Secret::default() }
}
