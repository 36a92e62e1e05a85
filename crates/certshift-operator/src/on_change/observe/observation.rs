//! All that the plan for one consumer rests on, as plain data.

use std::sync::Arc;

use certshift_core::{Problem, Severity};
use certshift_kube::ObjectRef;
use certshift_kube::annotations::FINGERPRINT;
use certshift_kube::objects::{
    DataReference, ObjectMetaExt, PodSummary, ReadMode, SecretOrConfigMap,
};
use jiff::Timestamp;
use kube::core::SelectorExt;

use super::dependencies::ScalerSetting;
use super::inputs::{CERTIFICATE_KEY, expiry_of};
use super::{Consumer, Input, Source, TemplateWrite, missing};
use crate::delivery::{CertificateNeeds, OnChangeMode, OnChangePolicy, RequiredAction};
use crate::keda_version::KedaVersion;
use crate::on_change::fingerprint::{Comparison, FingerprintKey};
use crate::on_change::record::StoredAnnotations;

pub(crate) struct Observation {
    pub(crate) consumer: Consumer,
    /// This is `None` if the consumer has opted out, or if its annotations are invalid.
    pub(crate) policy: Option<OnChangePolicy>,
    /// The policy of the workload whose Pod template a Rollout runs.
    pub(crate) template_owner_policy: Option<OnChangePolicy>,
    pub(crate) key: Arc<FingerprintKey>,
    pub(crate) stored: StoredAnnotations,
    pub(crate) sources: Vec<Arc<Source>>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) problems: Vec<Problem>,
    pub(crate) template_write: Option<TemplateWrite>,
    pub(crate) pods: Pods,
    pub(crate) keda_version: Option<KedaVersion>,
}

/// Pods are listed only when the plan asks for them, and always after all else was read.
pub(crate) enum Pods {
    NotListed,
    /// The list is forbidden, or the workload has no selector.
    Unknown(Option<Problem>),
    Listed(Vec<ObservedPod>),
}

/// A Pod that has not finished.
#[derive(Clone)]
pub(crate) struct ObservedPod {
    pub(crate) object: ObjectRef,
    pub(crate) created: Timestamp,
    pub(crate) is_terminating: bool,
    /// Whether a container has started again, and so has read its sources at some later time.
    pub(crate) has_restarted: bool,
    /// Whether the workload's selector matches it.
    pub(crate) is_selected: bool,
    pub(crate) sources: Vec<ObjectRef>,
}

impl Observation {
    /// Returns an observation that has no inputs yet.
    pub(crate) fn new(
        consumer: Consumer,
        policy: Result<Option<OnChangePolicy>, Problem>,
        key: Arc<FingerprintKey>,
    ) -> Self {
        Self {
            stored: StoredAnnotations::of(consumer.metadata()),
            problems: policy.as_ref().err().cloned().into_iter().collect(),
            policy: policy.ok().flatten(),
            template_owner_policy: None,
            sources: Vec::new(),
            inputs: Vec::new(),
            template_write: None,
            pods: Pods::NotListed,
            keda_version: None,
            consumer,
            key,
        }
    }

    /// Whether the policy is invalid, or something is missing without which a restart would fail.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.problems.iter().any(|problem| problem.severity == Severity::Error)
    }

    pub(super) fn add_scaler_setting(&mut self, ScalerSetting { name, content }: &ScalerSetting) {
        let uid = self.consumer.metadata().uid();
        self.inputs.push(Input {
            name: name.clone(),
            fingerprint: self.key.entry(uid, &[name], [(name.as_str(), content.as_str())]),
            required_action: RequiredAction::Nudge,
            source: None,
            exists: true,
            takes_all_keys: false,
            absent_key: None,
            key_tags: None,
            expires: None,
            at_template_owner: None,
        });
    }

    /// Adds an input for each of `references`, which all name the source whose content is `data`.
    pub(crate) fn add_source(
        &mut self,
        references: &[DataReference],
        data: Option<&SecretOrConfigMap>,
        needs: Option<Arc<CertificateNeeds>>,
    ) {
        let (Some(policy), Some(first)) = (&self.policy, references.first()) else { return };
        let (object, metadata) = (&first.source, data.map(|data| &data.metadata));
        let source = Arc::new(Source::new(object, data, needs));
        let (uid, is_workload) =
            (self.consumer.metadata().uid(), self.consumer.workload().is_some());
        let mode = policy.mode_for(object);
        // Reloader acts on changes only, and not when a source is created or deleted.
        let is_ignored =
            mode.is_ignore() || (data.is_none() && matches!(mode, OnChangeMode::Reloader(_)));
        for reference in references {
            let key = reference.key.as_deref();
            let name = key.map_or_else(|| object.to_string(), |key| format!("{object} ({key})"));
            let exists = data.is_some_and(|data| key.is_none_or(|key| data.has(key)));
            // KEDA takes an absent key as empty, even where a Pod could not start without it.
            if !exists && !reference.is_optional && (is_workload || data.is_none()) {
                missing(&self.consumer.object, &name).add_if_new(&mut self.problems);
            }
            let required_action = if is_workload {
                policy.required_action(reference, metadata)
            } else {
                Some(RequiredAction::Nudge)
            };
            // Evictions are decided for each Pod, and not for its workload.
            let is_ours = |action: &_| !is_ignored && *action != RequiredAction::Evict;
            let Some(required_action) = required_action.filter(is_ours) else { continue };

            let entries = data.into_iter().flat_map(SecretOrConfigMap::entries);
            let used: Vec<_> =
                entries.filter(|(name, _)| key.is_none_or(|it| it == *name)).collect();
            let label = fingerprint_label(reference.read_mode);
            let entry = |uid| self.key.entry(uid, &[&name, label], used.iter().copied());
            let at_template_owner = || {
                let action =
                    self.template_owner_policy.as_ref()?.required_action(reference, metadata);
                let (_, owner) = self.consumer.template_owner.as_ref()?;
                let stored = owner.annotation(FINGERPRINT).and_then(|it| self.key.parse(it));
                (action == Some(RequiredAction::Restart)).then(|| {
                    stored.map_or(Comparison::NotRecorded, |it| it.compare(&entry(owner.uid())))
                })
            };
            let keys: Vec<_> = used.iter().map(|(key, _)| *key).collect();
            let needs_start =
                matches!(required_action, RequiredAction::Restart | RequiredAction::CannotUpdate);
            self.inputs.push(Input {
                fingerprint: entry(uid),
                at_template_owner: at_template_owner(),
                takes_all_keys: key.is_none(),
                absent_key: key
                    .filter(|_| !exists && !is_workload)
                    .and_then(|key| self.key.key_tags(uid, &[key]).pop_first()),
                key_tags: (needs_start && key.is_none()).then(|| self.key.key_tags(uid, &keys)),
                expires: data
                    .filter(|_| needs_start && keys.contains(&CERTIFICATE_KEY))
                    .and_then(|data| expiry_of(object.kind, data)),
                name: name.clone(),
                required_action,
                source: Some(source.clone()),
                exists,
            });
        }
        self.sources.push(source);
    }
}

impl ObservedPod {
    pub(crate) fn of(pod: &PodSummary, consumer: &Consumer) -> Self {
        Self {
            object: pod.object.clone(),
            created: pod.created,
            is_terminating: pod.is_terminating,
            has_restarted: (pod.containers.iter().filter_map(|container| container.run))
                .any(|run| run.restart_count > 0),
            is_selected: consumer.workload().is_some_and(|it| it.selector.matches(&pod.labels)),
            sources: pod.references.iter().map(|reference| reference.source.clone()).collect(),
        }
    }
}

/// These words go into stored fingerprints, so they must not change.
fn fingerprint_label(read_mode: ReadMode) -> &'static str {
    match read_mode {
        ReadMode::Volume => "volume",
        ReadMode::AtStart => "start",
    }
}
