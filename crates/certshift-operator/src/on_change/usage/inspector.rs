//! Finds out whether one consumer uses a Secret or ConfigMap, and whether it has the latest content.

use std::sync::Arc;

use certshift_core::Problem;
use certshift_kube::annotations::FINGERPRINT;
use certshift_kube::objects::{DataReference, ObjectMetaExt, PodSummary, SecretOrConfigMap};
use certshift_kube::{ApiError, Kind, ObjectRef};
use jiff::Timestamp;
use kube::core::SelectorExt;

use super::Freshness::{Current, Unknown};
use super::freshness::{self, FreshnessWithReason, STARTED_AFTER};
use super::{ConsumerUsage, OnChangeSetting};
use crate::delivery::{NamespaceDefaults, OnChangeMode, OnChangePolicy, PolicyAnnotations};
use crate::on_change::fingerprint::FingerprintKey;
use crate::on_change::observe::{
    Consumer, KedaDetector, Observation, ObservedPod, Pods, SubscribingReader, TemplateWrite,
};
use crate::on_change::record::{Immutable, StoredAnnotations};

const NOT_OPTED_IN: FreshnessWithReason =
    (Unknown, "may have an older content: certshift.dev/on-change is not set, or is ignore");
const UNDER_EVICT: FreshnessWithReason =
    (Unknown, "may have an older content until it is evicted; see the Events of its Pods");

pub(super) struct UsageInspector<'a> {
    pub(super) reader: SubscribingReader<'a>,
    pub(super) keda: &'a KedaDetector,
    pub(super) source: &'a ObjectRef,
    /// The source, if it exists and may be read.
    pub(super) data: Option<SecretOrConfigMap>,
    pub(super) may_read: bool,
    pub(super) keys: Vec<Arc<FingerprintKey>>,
    /// The unfinished Pods of the source's namespace.
    pub(super) pods: &'a [PodSummary],
    /// The defaults of that namespace.
    pub(super) defaults: NamespaceDefaults,
}

impl UsageInspector<'_> {
    /// Returns `None` if `consumer` does not use the source. The problem is an invalid annotation.
    pub(super) async fn consumer(
        &self,
        consumer: Consumer,
    ) -> Result<Option<(ConsumerUsage, Option<Problem>)>, ApiError> {
        let namespace = self
            .reader
            .client
            .get_metadata(&Kind::Namespace.named("", &consumer.object.namespace))
            .await;
        let defaults = namespace.ok().flatten().and_then(NamespaceDefaults::of).unwrap_or_default();
        // The operator's flags are not known here, so Reloader's annotations are always shown.
        let honours_reloader = true;
        let (policy, invalid) = match consumer.policy(&defaults, honours_reloader) {
            Ok(policy) => (policy, None),
            Err(problem) => (None, Some(problem)),
        };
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
        let on_change = match policy.as_ref().map(|policy| policy.mode_for(self.source)) {
            Some(OnChangeMode::Restart) => OnChangeSetting::Restart,
            Some(OnChangeMode::Reload) => OnChangeSetting::Reload,
            Some(OnChangeMode::Auto) => OnChangeSetting::Auto,
            Some(OnChangeMode::ReloadOrRestart) => OnChangeSetting::ReloadOrRestart,
            Some(OnChangeMode::Evict) => OnChangeSetting::Evict,
            Some(OnChangeMode::Reloader(_)) => OnChangeSetting::Reloader,
            Some(OnChangeMode::Ignore) | None => OnChangeSetting::Ignore,
        };
        let (name, by_start_time) = (consumer.object.to_string(), self.by_start_time(&pods));
        let records = StoredAnnotations::of(consumer.metadata()).record().inputs;
        let has_replaced = records.values().any(|it| it.immutable == Some(Immutable::Replaced));
        let finding = match policy {
            Some(_) if on_change == OnChangeSetting::Evict && consumer.workload().is_some() => {
                Err(UNDER_EVICT.1)
            }
            Some(policy) if on_change != OnChangeSetting::Ignore => {
                self.by_fingerprint(consumer, policy, &references, &pods)
            }
            Some(_) => Err("may have an older content: it ignores this source"),
            None if invalid.is_some() => {
                Err("is not followed: one of its certshift.dev annotations is invalid")
            }
            None => Err(NOT_OPTED_IN.1),
        };
        let (state, detail) = finding.unwrap_or_else(|why| {
            by_start_time.filter(|_| !has_replaced).unwrap_or((Unknown, why))
        });
        Ok(Some((ConsumerUsage { name, on_change, state, detail, through }, invalid)))
    }

    /// The same for a Pod that belongs to none of the consumers.
    pub(super) fn pod(&self, pod: &PodSummary) -> Option<ConsumerUsage> {
        let through: Vec<_> = pod.references_to(self.source).map(describe).collect();
        let (own, honours_reloader) = (&pod.annotations, false);
        let annotations = PolicyAnnotations {
            object: own,
            pod_template: own,
            honours_reloader,
            namespace: &self.defaults,
        };
        let policy = OnChangePolicy::of(&pod.object, annotations).ok().flatten();
        let (on_change, otherwise) =
            match policy.as_ref().map(|policy| policy.mode_for(self.source)) {
                Some(OnChangeMode::Evict) => (OnChangeSetting::Evict, UNDER_EVICT),
                _ => (OnChangeSetting::Ignore, NOT_OPTED_IN),
            };
        let (state, detail) = self.by_start_time(&[pod]).unwrap_or(otherwise);
        let name = pod.object.to_string();
        (!through.is_empty()).then_some(ConsumerUsage { name, on_change, state, detail, through })
    }

    /// This is all that can be said without a fingerprint.
    fn by_start_time(&self, pods: &[&PodSummary]) -> Option<FreshnessWithReason> {
        let data = self.data.as_ref()?;
        let written = data.metadata.last_written()?;
        if pods.is_empty() || !pods.iter().all(|pod| pod.created_after(written)) {
            None
        } else if data.immutable {
            Some((Unknown, "may have a kubelet's copy of an earlier immutable object of this name"))
        } else {
            Some((Current, STARTED_AFTER))
        }
    }

    /// The error says why the fingerprint tells nothing.
    fn by_fingerprint(
        &self,
        consumer: Consumer,
        policy: OnChangePolicy,
        references: &[DataReference],
        pods: &[&PodSummary],
    ) -> Result<FreshnessWithReason, &'static str> {
        let annotation = consumer.metadata().annotation(FINGERPRINT);
        let annotation = annotation.ok_or(match policy.reloader_rules() {
            Some(_) => "has no fingerprint: no operator runs with --reloader-annotations",
            None => "has no fingerprint: no operator has reconciled it",
        })?;
        let (key, stored) = (self.keys.iter())
            .find_map(|key| Some((key, key.parse(annotation)?)))
            .ok_or("has a fingerprint whose key you cannot read")?;
        if !self.may_read {
            return Err("cannot be compared without reading the content");
        }
        let listed = pods.iter().map(|pod| ObservedPod::of(pod, &consumer)).collect();
        let mut observation = Observation::new(consumer, Ok(Some(policy)), key.clone());
        observation.add_source(references, self.data.as_ref(), None);
        let workload = observation.consumer.workload();
        observation.template_write = workload.and_then(|it| TemplateWrite::of(it, false));
        observation.pods = Pods::Listed(listed);
        if !observation.is_incomplete()
            && (observation.inputs.is_empty()
                || observation.inputs.iter().any(|it| stored.content_of(&it.fingerprint).is_none()))
        {
            return Err("has no fingerprint of this content");
        }
        let created = self.data.as_ref().map(|data| data.metadata.created());
        Ok(freshness::of(&observation, pods, created, Timestamp::now()))
    }
}

fn describe(reference: &DataReference) -> String {
    format!("{}: {}", reference.key.as_deref().unwrap_or("all keys"), reference.through)
}
