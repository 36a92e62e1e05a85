//! Finds out whether one consumer uses a Secret or ConfigMap, and whether it has the latest content.

use certshift_kube::annotations::FINGERPRINT;
use certshift_kube::objects::{DataReference, ManagedFieldsExt, ObjectMetaExt, PodSummary};
use certshift_kube::{ApiError, Kind, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::SelectorExt;

use super::Freshness::{Current, Stale, Unknown};
use super::{ConsumerUsage, Freshness, OnChangeSetting};
use crate::delivery::{NamespaceDefaults, OnChangeMode, OnChangePolicy, RequiredAction};
use crate::on_change::fingerprint::{Comparison, FingerprintKey};
use crate::on_change::observe::{
    Consumer, Dependencies, KedaDetector, SubscribingReader, read_inputs,
};

/// A freshness with the reason for it.
type FreshnessWithReason = (Freshness, &'static str);

const NOT_OPTED_IN: FreshnessWithReason =
    (Unknown, "may have an older content: certshift.dev/on-change is not set");

pub(super) struct UsageInspector<'a> {
    pub(super) reader: SubscribingReader<'a>,
    pub(super) keda: &'a KedaDetector,
    pub(super) source: &'a ObjectRef,
    /// The metadata of the source, if it exists and may be read.
    pub(super) metadata: Option<ObjectMeta>,
    pub(super) keys: Vec<FingerprintKey>,
    /// The unfinished Pods of the source's namespace.
    pub(super) pods: &'a [PodSummary],
}

impl UsageInspector<'_> {
    /// Returns `None` if `consumer` does not use the source.
    pub(super) async fn consumer(
        &self,
        consumer: &Consumer,
    ) -> Result<Option<ConsumerUsage>, ApiError> {
        let namespace = self
            .reader
            .client
            .get_metadata(&Kind::Namespace.named("", &consumer.object.namespace))
            .await;
        let defaults = namespace.ok().flatten().and_then(NamespaceDefaults::of).unwrap_or_default();
        // The operator's flags are not known here, so Reloader's annotations are always shown.
        let honours_reloader = true;
        let policy = consumer.policy(&defaults, honours_reloader);
        let (is_invalid, policy) = (policy.is_err(), policy.ok().flatten());
        let existing =
            |kind| Some(self.source.clone()).filter(|it| it.kind == kind).into_iter().collect();
        let mut references = consumer
            .dependencies(self.reader, self.keda, policy.as_ref(), &existing)
            .await?
            .references;
        references.retain(|reference| reference.source == *self.source);
        if references.is_empty() {
            return Ok(None);
        }

        let through = references.iter().map(describe).collect();
        let selects = |pod: &&PodSummary| {
            consumer.workload().is_some_and(|it| it.selector.matches(&pod.labels))
        };
        let pods: Vec<_> = self.pods.iter().filter(selects).collect();
        let (state, detail) = match (self.by_start_time(&pods), &policy) {
            (Some(finding), _) => finding,
            (None, Some(policy)) => self.by_fingerprint(consumer, policy, references).await,
            (None, None) if is_invalid => (
                Unknown,
                "is not followed: its certshift.dev/on-change or certshift.dev/delay is invalid",
            ),
            (None, None) => NOT_OPTED_IN,
        };
        let on_change = policy.map_or(OnChangeSetting::Ignore, |policy| match policy.mode {
            OnChangeMode::Restart => OnChangeSetting::Restart,
            OnChangeMode::Reload => OnChangeSetting::Reload,
            OnChangeMode::Auto | OnChangeMode::ReloadOrRestart => OnChangeSetting::Auto,
            OnChangeMode::Reloader(_) => OnChangeSetting::Reloader,
        });
        Ok(Some(ConsumerUsage {
            name: consumer.object.to_string(),
            on_change,
            state,
            detail,
            through,
        }))
    }

    /// The same for a Pod that belongs to none of the consumers.
    pub(super) fn pod(&self, pod: &PodSummary) -> Option<ConsumerUsage> {
        let through: Vec<_> = pod.references_to(self.source).map(describe).collect();
        let (state, detail) = self.by_start_time(&[pod]).unwrap_or(NOT_OPTED_IN);
        let name = pod.object.to_string();
        (!through.is_empty()).then_some(ConsumerUsage {
            name,
            on_change: OnChangeSetting::Ignore,
            state,
            detail,
            through,
        })
    }

    fn by_start_time(&self, pods: &[&PodSummary]) -> Option<FreshnessWithReason> {
        let written =
            self.metadata.as_ref()?.managed_fields().iter().map(ManagedFieldsExt::time).max()?;
        let all_are_newer = !pods.is_empty() && pods.iter().all(|pod| pod.created_after(written));
        all_are_newer.then_some((Current, "started after the last write"))
    }

    async fn by_fingerprint(
        &self,
        consumer: &Consumer,
        policy: &OnChangePolicy,
        references: Vec<DataReference>,
    ) -> FreshnessWithReason {
        let Some(annotation) = consumer.metadata().annotation(FINGERPRINT) else {
            return match policy.mode {
                OnChangeMode::Reloader(_) => {
                    (Unknown, "has no fingerprint: no operator runs with --reloader-annotations")
                }
                _ => (Unknown, "has no fingerprint: no operator has taken it up"),
            };
        };
        let Some((key, stored)) =
            self.keys.iter().find_map(|key| Some((key, key.parse(annotation)?)))
        else {
            return (Unknown, "has a fingerprint whose key you cannot read");
        };
        let mut dependencies = Dependencies::of(references);
        let Ok(inputs) = read_inputs(self.reader, consumer, policy, key, &mut dependencies).await
        else {
            return (Unknown, "cannot be compared without reading the content");
        };
        let comparisons: Vec<_> =
            inputs.iter().map(|input| stored.compare(&input.fingerprint)).collect();
        let requires =
            |required_action| inputs.iter().any(|input| input.required_action == required_action);
        if dependencies.is_incomplete() {
            (Stale, "needs a key that is missing")
        } else if comparisons.contains(&Comparison::Changed) {
            (Stale, "has not been given the last change")
        } else if comparisons.is_empty() || comparisons.contains(&Comparison::NotRecorded) {
            (Unknown, "has no fingerprint of this content")
        } else if requires(RequiredAction::CannotUpdate) {
            (
                Unknown,
                "reads it only at its start, and is never restarted: its Events say if it has missed a change",
            )
        } else if requires(RequiredAction::Restart)
            && consumer.workload().is_some_and(|it| !it.is_rolled_out)
        {
            (Unknown, "is in the middle of a rollout")
        } else {
            (Current, "was given every change since it opted in")
        }
    }
}

fn describe(reference: &DataReference) -> String {
    format!("{}: {}", reference.key.as_deref().unwrap_or("all keys"), reference.through)
}
