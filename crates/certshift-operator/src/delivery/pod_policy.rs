//! Finds the policy that applies to a Pod, by following its owners up to a workload.

use std::collections::BTreeMap;

use certshift_kube::objects::{ObjectMetaExt, PodSummary, StringMap, Workload};
use certshift_kube::{ApiError, Kind, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::{NamespaceDefaults, OnChangePolicy, PolicyAnnotations, RequiredAction};
use crate::context::Context;

/// Looks up the policies of many Pods, and reads each owner and Namespace only once.
pub(crate) struct PodPolicyLookup<'a> {
    context: &'a Context,
    fetched: BTreeMap<ObjectRef, Option<ObjectMeta>>,
}

impl<'a> PodPolicyLookup<'a> {
    pub(crate) fn new(context: &'a Context) -> Self {
        Self { context, fetched: BTreeMap::new() }
    }

    /// What happens to `pod` when `source` changes. `metadata` is that of `source`, if it exists.
    pub(crate) async fn required_action(
        &mut self,
        pod: &PodSummary,
        source: &ObjectRef,
        metadata: Option<&ObjectMeta>,
    ) -> Result<Option<RequiredAction>, ApiError> {
        let (consumer, own) = match self.workload_of(pod).await? {
            Some((workload, metadata)) => (workload, metadata.annotations.unwrap_or_default()),
            None => (pod.object.clone(), StringMap::new()),
        };
        let namespace = self.metadata(&Kind::Namespace.named("", &pod.object.namespace)).await?;
        let annotations = PolicyAnnotations {
            object: &own,
            pod_template: &pod.annotations,
            honours_reloader: self.context.settings.on_change.reloader_annotations,
            namespace: &namespace.and_then(NamespaceDefaults::of).unwrap_or_default(),
        };
        let Ok(Some(policy)) = OnChangePolicy::of(&consumer, annotations) else { return Ok(None) };
        let required_action = pod
            .references_to(source)
            .filter_map(|reference| policy.required_action(reference, metadata))
            .max();
        // Nothing restarts a Pod that has no workload.
        Ok(required_action.filter(|required_action| {
            *required_action != RequiredAction::Restart || Workload::KINDS.contains(&consumer.kind)
        }))
    }

    /// The controller of `pod` or, if that is a ReplicaSet with a controller, the one above it.
    async fn workload_of(
        &mut self,
        pod: &PodSummary,
    ) -> Result<Option<(ObjectRef, ObjectMeta)>, ApiError> {
        let namespace = &pod.object.namespace;
        match self.owner(namespace, pod.controller.as_ref()).await? {
            Some((object, metadata)) if object.kind == Kind::ReplicaSet => {
                Ok(self.owner(namespace, metadata.controller()).await?.or(Some((object, metadata))))
            }
            owner => Ok(owner),
        }
    }

    async fn owner(
        &mut self,
        namespace: &str,
        owner: Option<&OwnerReference>,
    ) -> Result<Option<(ObjectRef, ObjectMeta)>, ApiError> {
        let object = owner.and_then(|it| {
            Some(Workload::kind_named(&it.api_version, &it.kind)?.named(namespace, &it.name))
        });
        let Some(object) = object else { return Ok(None) };
        Ok(self.metadata(&object).await?.map(|metadata| (object, metadata)))
    }

    async fn metadata(&mut self, object: &ObjectRef) -> Result<Option<ObjectMeta>, ApiError> {
        if !self.fetched.contains_key(object) {
            self.fetched.insert(object.clone(), self.context.client.get_metadata(object).await?);
        }
        Ok(self.fetched.get(object).cloned().flatten())
    }
}
