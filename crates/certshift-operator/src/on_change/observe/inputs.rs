//! Reads the present content of a consumer's dependencies, and keeps only its fingerprints.

use certshift_kube::annotations::MANAGED_LABEL;
use certshift_kube::objects::{DataReference, ObjectMetaExt, ReadMode, SecretOrConfigMap};
use certshift_kube::{ApiError, ObjectRef};

use super::dependencies::{ScalerSetting, missing};
use super::{Consumer, Dependencies, SubscribingReader};
use crate::delivery::{OnChangePolicy, RequiredAction};
use crate::on_change::fingerprint::{FingerprintKey, InputFingerprint};

/// One thing that a consumer depends on, as it is now.
pub(crate) struct Input {
    /// How messages name it.
    pub(crate) name: String,
    pub(crate) fingerprint: InputFingerprint,
    /// What its change leads to.
    pub(crate) required_action: RequiredAction,
    /// The Secret or ConfigMap that it is from, and that object's `resourceVersion`.
    pub(crate) source: Option<ObjectRef>,
    pub(crate) source_version: Option<String>,
    /// Whether the source is the Secret of a `ServiceCertificate`.
    pub(crate) is_certificate: bool,
}

/// Holds one source in memory at a time. What is missing is added to the problems of `dependencies`.
pub(crate) async fn read_inputs(
    reader: SubscribingReader<'_>,
    consumer: &Consumer,
    policy: &OnChangePolicy,
    key: &FingerprintKey,
    dependencies: &mut Dependencies,
) -> Result<Vec<Input>, ApiError> {
    let uid = consumer.metadata().uid();
    let Dependencies { references, scaler_settings, problems } = dependencies;
    let of_setting = |ScalerSetting { name, content }: &ScalerSetting| Input {
        name: name.clone(),
        fingerprint: key.entry(uid, &[name], [(name.as_str(), content.as_str())]),
        required_action: RequiredAction::Nudge,
        source: None,
        source_version: None,
        is_certificate: false,
    };
    let mut inputs: Vec<_> = scaler_settings.iter().map(of_setting).collect();

    references.sort_by(|a, b| a.source.cmp(&b.source));
    for group in references.chunk_by(|a, b| a.source == b.source) {
        let Some(DataReference { source, .. }) = group.first() else { continue };
        let data: Option<SecretOrConfigMap> = reader.get(source).await?;
        let metadata = data.as_ref().map(|data| &data.metadata);
        // Reloader acts on changes only, and not when a source is created or deleted.
        let is_ignored = data.is_none() && policy.reloader_rules().is_some();
        for reference in group {
            let name = reference
                .key
                .as_ref()
                .map_or_else(|| source.to_string(), |key| format!("{source} ({key})"));
            let exists = data
                .as_ref()
                .is_some_and(|data| reference.key.as_ref().is_none_or(|key| data.has(key)));
            if !exists && !reference.is_optional {
                missing(&consumer.object, &name).add_if_new(problems);
            }
            let required_action = if consumer.workload().is_some() {
                policy.required_action(reference, metadata)
            } else {
                Some(RequiredAction::Nudge)
            };
            let Some(required_action) = required_action.filter(|_| !is_ignored) else { continue };
            let entries = data.iter().flat_map(SecretOrConfigMap::entries);
            let used = entries.filter(|(key, _)| reference.key.as_ref().is_none_or(|it| it == key));
            inputs.push(Input {
                fingerprint: key.entry(uid, &[&name, fingerprint_label(reference.read_mode)], used),
                name,
                required_action,
                source: Some(source.clone()),
                source_version: metadata.and_then(|it| it.resource_version.clone()),
                is_certificate: metadata.is_some_and(|it| it.labels().contains_key(MANAGED_LABEL)),
            });
        }
    }
    Ok(inputs)
}

/// These words go into stored fingerprints, so they must not change.
fn fingerprint_label(read_mode: ReadMode) -> &'static str {
    match read_mode {
        ReadMode::Volume => "volume",
        ReadMode::AtStart => "start",
    }
}
