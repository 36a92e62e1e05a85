//! Finds the on-change policy of a Pod, by following its owners up to a workload.

use std::cell::RefCell;
use std::collections::BTreeSet;

use certshift_core::Problem;
use certshift_kube::objects::{PodSummary, StringMap, Workload};
use certshift_kube::{Kind, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::facts::{OwnerFacts, owner_named};
use super::inputs::PodInputs;
use crate::delivery::{NamespaceDefaults, OnChangePolicy, PolicyAnnotations, RequiredAction};

/// What happens to a Pod when the Secret changes.
pub(super) struct PodPolicy {
    pub(super) action: Option<RequiredAction>,
    /// The workload that certshift could restart for it.
    pub(super) workload: Option<ObjectRef>,
    pub(super) restarts_if_stale: bool,
    pub(super) on_change: Option<OnChangePolicy>,
}

/// Why a Pod's policy is not known.
#[derive(Clone)]
pub(super) enum PolicyGap {
    NotReadYet,
    Unreadable(Problem),
}

/// Reads the lookups that were gathered, and notes each that was asked for.
pub(super) struct PodPolicies<'a> {
    inputs: PodInputs<'a>,
    used: RefCell<BTreeSet<ObjectRef>>,
}

impl<'a> PodPolicies<'a> {
    pub(super) fn new(inputs: PodInputs<'a>) -> Self {
        Self { inputs, used: RefCell::default() }
    }

    pub(super) fn into_used(self) -> BTreeSet<ObjectRef> {
        self.used.into_inner()
    }

    pub(super) fn of(&self, pod: &PodSummary) -> Result<PodPolicy, PolicyGap> {
        let PodInputs { source, metadata, settings, .. } = self.inputs;
        // Both are asked for before either may fail, so that one inquiry brings both.
        let namespace = self.lookup(&Kind::Namespace.named("", &pod.object.namespace));
        let (owner, namespace) = (self.workload_of(pod)?, namespace?);
        let defaults = ObjectMeta {
            annotations: namespace.map(|it| it.annotations.clone()),
            ..ObjectMeta::default()
        };
        let none = StringMap::new();
        let (consumer, object) =
            owner.as_ref().map_or((&pod.object, &none), |(it, facts)| (it, &facts.annotations));
        let annotations = PolicyAnnotations {
            object,
            pod_template: &pod.annotations,
            honours_reloader: settings.honours_reloader,
            namespace: &NamespaceDefaults::of(defaults).unwrap_or_default(),
        };
        let on_change = OnChangePolicy::of(consumer, annotations).ok().flatten();
        let workload = Some(consumer.clone()).filter(|it| Workload::KINDS.contains(&it.kind));
        let references = pod.references_to(source);
        let action =
            references.filter_map(|it| on_change.as_ref()?.required_action(it, metadata)).max();
        Ok(PodPolicy {
            // Nothing restarts a Pod that has no workload.
            action: action
                .filter(|action| *action != RequiredAction::Restart || workload.is_some()),
            restarts_if_stale: action.is_some()
                && workload.is_some()
                && on_change.as_ref().is_some_and(|it| it.restarts_if_stale(source)),
            workload,
            on_change,
        })
    }

    /// The controller of `pod` or, if that is a ReplicaSet with a controller, the one above it.
    pub(super) fn workload_of(
        &self,
        pod: &PodSummary,
    ) -> Result<Option<(ObjectRef, &'a OwnerFacts)>, PolicyGap> {
        let with_facts = |object: Option<ObjectRef>| match object {
            Some(object) => Ok(self.lookup(&object)?.map(|facts| (object, facts))),
            None => Ok(None),
        };
        match with_facts(
            pod.controller.as_ref().and_then(|it| owner_named(&pod.object.namespace, it)),
        )? {
            Some((set, facts)) if set.kind == Kind::ReplicaSet => {
                Ok(with_facts(facts.controller.clone())?.or(Some((set, facts))))
            }
            owner => Ok(owner),
        }
    }

    fn lookup(&self, object: &ObjectRef) -> Result<Option<&'a OwnerFacts>, PolicyGap> {
        self.used.borrow_mut().insert(object.clone());
        let lookup = self.inputs.facts.lookups.get(object).ok_or(PolicyGap::NotReadYet)?;
        lookup.result.as_ref().map(Option::as_ref).map_err(|it| PolicyGap::Unreadable(it.clone()))
    }
}
