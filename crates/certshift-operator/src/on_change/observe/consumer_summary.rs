//! What a watch keeps of a workload or KEDA object.

use std::hash::{DefaultHasher, Hash, Hasher};

use certshift_kube::annotations::{DELIVERY, FINGERPRINT, NUDGING, ON_CHANGE, ON_CHANGE_FOR};
use certshift_kube::objects::{ManagedFieldsExt, ObjectMetaExt, Workload};
use certshift_kube::watch::Topic;
use certshift_kube::{FromObject, Kind, ObjectRef};
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde_json::Value;

use crate::delivery::RELOADER_DOMAIN;

/// Only annotations with these parts in their names can change a plan.
const READ_ANNOTATIONS: [&str; 3] =
    ["certshift.dev/", RELOADER_DOMAIN, "autoscaling.keda.sh/paused"];

pub(super) struct ConsumerSummary {
    /// Whether it has an annotation of certshift's or, if they count, of Reloader's.
    pub(super) is_annotated: bool,
    /// Whether it is new, or `is_annotated` has changed with this summary.
    changes_membership: bool,
    /// A hash that changes with its spec and the annotations that are read, but not with its
    /// status or its scale.
    change_hash: u64,
    template_hash: u64,
    pub(super) template_write: Option<TemplateWrite>,
}

/// The first version of a workload in which the watch saw its present Pod template.
#[derive(Clone, Copy)]
pub(crate) struct TemplateWrite {
    /// The `resourceVersion`. The template was written in this version, or in an earlier one.
    pub(crate) version: u64,
    /// When a manager of the template had last written, by the API server's clock.
    pub(crate) time: Timestamp,
    /// Whether this is the write itself, and every Pod was on the template before. Then each Pod
    /// of the present template was created after this version.
    pub(crate) precedes_its_pods: bool,
}

/// A consumer of any kind. Its spec is only hashed, so one that fits no type is followed too.
pub(super) struct UntypedConsumer(pub(super) DynamicObject);

/// The topic that is notified of every write to `consumer`, also to its status.
pub(crate) fn progress_topic(consumer: &ObjectRef) -> Topic {
    Topic::of(("progress", consumer))
}

/// The topic that is notified when the set of consumers that have opted in may have changed.
pub(crate) fn membership_topic() -> Topic {
    Topic::of("on-change consumers")
}

impl ConsumerSummary {
    pub(super) fn of(
        kind: Kind,
        object: DynamicObject,
        previous: Option<&Self>,
        honours_reloader: bool,
    ) -> Self {
        let (metadata, spec) =
            (&object.metadata, object.data.get("spec").and_then(Value::as_object));
        let template = spec.and_then(|spec| spec.get("template"));
        let in_template = template.and_then(|it| it.pointer("/metadata/annotations")?.as_object());
        let mut names =
            metadata.annotations().keys().chain(in_template.into_iter().flat_map(|it| it.keys()));
        let is_annotated = names.any(|name| {
            [ON_CHANGE, ON_CHANGE_FOR, FINGERPRINT, DELIVERY, NUDGING].contains(&name.as_str())
                || (honours_reloader && name.contains(RELOADER_DOMAIN))
        });

        let mut hasher = DefaultHasher::new();
        (metadata.uid(), template).hash(&mut hasher);
        let template_hash = hasher.finish();
        let annotations = metadata.annotations().iter();
        annotations
            .filter(|(name, _)| READ_ANNOTATIONS.iter().any(|part| name.contains(part)))
            .for_each(|annotation| annotation.hash(&mut hasher));
        spec.into_iter()
            .flatten()
            .filter(|(name, _)| !matches!(name.as_str(), "replicas" | "template"))
            .for_each(|field| field.hash(&mut hasher));

        let template_write = match previous {
            Some(previous) if previous.template_hash == template_hash => previous.template_write,
            _ => Workload::from_object(kind, object)
                .and_then(|workload| TemplateWrite::of(&workload, previous.is_some())),
        };
        Self {
            is_annotated,
            changes_membership: previous.is_none_or(|it| it.is_annotated != is_annotated),
            change_hash: hasher.finish(),
            template_hash,
            template_write,
        }
    }

    pub(super) fn topics(&self) -> Vec<Topic> {
        self.changes_membership.then(membership_topic).into_iter().collect()
    }
}

/// The hash covers what the other fields are derived from.
impl PartialEq for ConsumerSummary {
    fn eq(&self, other: &Self) -> bool {
        self.change_hash == other.change_hash
    }
}

impl TemplateWrite {
    /// `was_watched` says whether the watch saw the workload with another template before.
    pub(crate) fn of(workload: &Workload, was_watched: bool) -> Option<Self> {
        let Workload { metadata, pods, .. } = workload;
        let managers = metadata.managed_fields().iter().filter(|entry| entry.owns("template"));
        Some(Self {
            version: metadata.resource_version.as_ref()?.parse().ok()?,
            time: managers.map(ManagedFieldsExt::time).max()?,
            // After a gap in the watch, the controller has seen the template already.
            precedes_its_pods: was_watched
                && !workload.is_observed
                && pods.updated >= pods.existing,
        })
    }
}

impl FromObject for UntypedConsumer {
    fn from_object(_: Kind, object: DynamicObject) -> Option<Self> {
        Some(Self(object))
    }
}
