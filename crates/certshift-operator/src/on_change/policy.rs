//! What a consumer wants done when something that it uses changes.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use serde_json::Value;

use super::reloader::Rules;
use crate::operator::Context;
use certshift_kube::legacy::api::{ApiError, Kind, ObjectRef, decode};
use certshift_kube::legacy::objects::{
    Header, Meta, Owner, Pod, Strings, Use, Via, WORKLOAD_KINDS,
};

pub(super) const ON_CHANGE: &str = "certshift.dev/on-change";
const DELAY: &str = "certshift.dev/delay";
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 3600);

/// What a change to one thing leads to. The greatest of several covers the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    /// The kubelet updates the volume.
    Refresh,
    /// It was read at the start, and restarts are not allowed.
    CannotUpdate,
    Restart,
    /// KEDA rebuilds the scalers.
    Nudge,
}

pub(super) struct Policy {
    pub(super) rule: Rule,
    pub(super) delay: Duration,
}

pub(super) enum Rule {
    Restart,
    Reload,
    Auto,
    Reloader(Box<Rules>),
}

/// The annotations of a Namespace that stand in for its objects' own.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Defaults(Strings);

impl Defaults {
    pub(super) fn of(namespace: Value) -> Option<Self> {
        let mut annotations = decode::<Header>(namespace)?.metadata.annotations;
        annotations.retain(|name, _| name == ON_CHANGE || name == DELAY);
        (!annotations.is_empty()).then_some(Self(annotations))
    }
}

impl Policy {
    /// `None` when nothing is to be done. The object's own word comes first, then its Pod
    /// template's, then Reloader's annotations, then the Namespace's.
    pub(super) fn of(
        object: &ObjectRef,
        [own, template]: [&Strings; 2],
        Defaults(defaults): &Defaults,
        honours_reloader: bool,
    ) -> Result<Option<Self>, Problem> {
        let invalid = |name: &str, value: &str, fix: &str| {
            let message = format!(
                "has, or inherits from its Namespace, {name}: {value:?}, so nothing is done for it"
            );
            Problem::new(Code::InvalidConfig, object, message, fix)
        };
        let stated = own.get(ON_CHANGE).or(template.get(ON_CHANGE));
        let is_reloaders =
            honours_reloader && stated.is_none() && WORKLOAD_KINDS.contains(&object.kind);
        let rule = match (
            is_reloaders.then(|| Rules::of(own, template)).flatten(),
            stated.or(defaults.get(ON_CHANGE)),
        ) {
            (Some(rules), _) => Rule::Reloader(Box::new(rules)),
            (None, None) => return Ok(None),
            (None, Some(value)) => match value.trim() {
                "restart" => Rule::Restart,
                "reload" => Rule::Reload,
                "auto" => Rule::Auto,
                "ignore" => return Ok(None),
                _ => {
                    return Err(invalid(ON_CHANGE, value, "write restart, reload, auto or ignore"));
                }
            },
        };
        let delay = match [own, template, defaults].into_iter().find_map(|each| each.get(DELAY)) {
            Some(value) => duration::parse(value.trim())
                .ok()
                .filter(|delay| *delay <= LONGEST_DELAY)
                .ok_or_else(|| invalid(DELAY, value, "write it like 30s; the limit is 1d"))?,
            None => Duration::ZERO,
        };
        Ok(Some(Self { rule, delay }))
    }

    /// `source` is the metadata of the Secret or ConfigMap, if it exists.
    pub(super) fn effect(&self, each: &Use, source: Option<&Meta>) -> Option<Effect> {
        match (&self.rule, each.via) {
            (Rule::Restart, _) | (Rule::Auto, Via::Start) => Some(Effect::Restart),
            (Rule::Reload | Rule::Auto, Via::Volume) => Some(Effect::Refresh),
            (Rule::Reload, Via::Start) => Some(Effect::CannotUpdate),
            (Rule::Reloader(rules), _) => {
                rules.reloads(&each.source, source).then_some(Effect::Restart)
            }
        }
    }
}

/// Finds the policies of the Pods of one namespace, reading each object once.
pub(crate) struct PodPolicies<'a> {
    context: &'a Context,
    read: BTreeMap<ObjectRef, Option<Value>>,
}

impl<'a> PodPolicies<'a> {
    pub(crate) fn new(context: &'a Context) -> Self {
        Self { context, read: BTreeMap::new() }
    }

    /// What becomes of `pod` when `source` changes.
    pub(crate) async fn effect(
        &mut self,
        pod: &Pod,
        source: &ObjectRef,
        metadata: Option<&Meta>,
    ) -> Result<Option<Effect>, ApiError> {
        let namespace = &pod.object.namespace;
        let mut workload = None;
        let mut owner = pod.controller.clone();
        for _ in 0..2 {
            let Some(object) = owner.and_then(|owner| {
                known_kind(&owner).map(|kind| kind.named(namespace, &owner.name))
            }) else {
                break;
            };
            let Some(Header { metadata }) = self.metadata(&object).await?.and_then(decode) else {
                break;
            };
            owner = metadata.controller().cloned().filter(|_| object.kind == Kind::ReplicaSet);
            workload = Some((object, metadata.annotations));
        }
        let defaults =
            self.metadata(&Kind::Namespace.named("", namespace)).await?.and_then(Defaults::of);
        let (object, own) = workload.unwrap_or_else(|| (pod.object.clone(), Strings::new()));
        let honours_reloader = self.context.settings.on_change.reloader_annotations;
        let policy = Policy::of(
            &object,
            [&own, &pod.annotations],
            &defaults.unwrap_or_default(),
            honours_reloader,
        );
        let Ok(Some(policy)) = policy else { return Ok(None) };
        let effect = pod.uses_of(source).map(|each| policy.effect(each, metadata)).max().flatten();
        // Nothing restarts a Pod that has no workload.
        Ok(effect
            .filter(|effect| *effect != Effect::Restart || WORKLOAD_KINDS.contains(&object.kind)))
    }

    async fn metadata(&mut self, object: &ObjectRef) -> Result<Option<Value>, ApiError> {
        if !self.read.contains_key(object) {
            self.read.insert(object.clone(), self.context.cluster.get_metadata(object).await?);
        }
        Ok(self.read.get(object).cloned().flatten())
    }
}

/// The workload or ReplicaSet that a reference names.
pub(super) fn known_kind(reference: &Owner) -> Option<Kind> {
    let group = reference.api_version.split_once('/').map(|(group, _)| group);
    WORKLOAD_KINDS.into_iter().chain([Kind::ReplicaSet]).find(|kind| {
        kind.name() == reference.kind
            && group.is_none_or(|group| group == kind.group_and_version().0)
    })
}
