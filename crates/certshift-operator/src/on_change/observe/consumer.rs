//! A workload or KEDA object, with its policy and its dependencies.

use certshift_core::{Code, Problem};
use certshift_kube::names::object_name;
use certshift_kube::objects::{DataReference, ObjectMetaExt, ReadMode, Workload};
use certshift_kube::{ApiError, FromObject, Kind, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::DynamicObject;

use super::{Dependencies, KedaDetector, ScaledResource, SubscribingReader, keda};
use crate::delivery::{NamespaceDefaults, OnChangePolicy, PolicyAnnotations, ReloaderRules};

pub(crate) struct Consumer {
    pub(crate) object: ObjectRef,
    pub(crate) content: ConsumerObject,
    /// The workload whose Pod template a Rollout runs, with that workload's metadata.
    pub(crate) template_owner: Option<(ObjectRef, ObjectMeta)>,
}

pub(crate) enum ConsumerObject {
    Workload(Box<Workload>),
    Keda(Box<ScaledResource>),
}

impl Consumer {
    pub(crate) fn kinds() -> impl Iterator<Item = Kind> {
        Workload::KINDS.into_iter().chain(ScaledResource::KINDS)
    }

    /// Gives a Rollout that has a `workloadRef` the Pod template that it really runs.
    pub(crate) async fn new(
        reader: SubscribingReader<'_>,
        kind: Kind,
        mut content: ConsumerObject,
    ) -> Result<Self, ApiError> {
        let mut template_owner = None;
        if let ConsumerObject::Workload(workload) = &mut content
            && let Some((object, owner)) = reader.template_owner(workload).await?
        {
            workload.template = owner.template;
            // Argo takes the selector from there too, unless the Rollout has one.
            if workload.selector.selects_all() {
                workload.selector = owner.selector;
            }
            template_owner = Some((object, owner.metadata));
        }
        Ok(Self { object: kind.object(content.metadata()), content, template_owner })
    }

    pub(crate) fn metadata(&self) -> &ObjectMeta {
        self.content.metadata()
    }

    pub(crate) fn workload(&self) -> Option<&Workload> {
        if let ConsumerObject::Workload(workload) = &self.content { Some(workload) } else { None }
    }

    pub(crate) fn policy(
        &self,
        namespace: &NamespaceDefaults,
        honours_reloader: bool,
    ) -> Result<Option<OnChangePolicy>, Problem> {
        let object = self.metadata().annotations();
        let pod_template = self.workload().map_or(object, Workload::template_annotations);
        OnChangePolicy::of(
            &self.object,
            PolicyAnnotations { object, pod_template, honours_reloader, namespace },
        )
    }

    /// The policy of the workload whose Pod template a Rollout runs, if that has a valid one.
    pub(crate) fn template_owner_policy(
        &self,
        namespace: &NamespaceDefaults,
        honours_reloader: bool,
    ) -> Option<OnChangePolicy> {
        let (owner, metadata) = self.template_owner.as_ref()?;
        let (object, pod_template) =
            (metadata.annotations(), self.workload()?.template_annotations());
        let annotations = PolicyAnnotations { object, pod_template, honours_reloader, namespace };
        OnChangePolicy::of(owner, annotations).ok().flatten()
    }

    /// `existing` lists the Secrets, or the ConfigMaps, that a Reloader pattern may name.
    pub(crate) async fn dependencies(
        &self,
        reader: SubscribingReader<'_>,
        keda: &KedaDetector,
        policy: Option<&OnChangePolicy>,
        existing: &(dyn Fn(Kind) -> Vec<ObjectRef> + Sync),
    ) -> Result<Dependencies, ApiError> {
        let workload = match &self.content {
            ConsumerObject::Keda(scaled) => {
                return keda::dependencies_of(reader, keda, &self.object, &scaled.spec).await;
            }
            ConsumerObject::Workload(workload) => workload,
        };
        let references = workload
            .template
            .spec
            .as_ref()
            .map(|spec| DataReference::all_in(spec, &self.object.namespace));
        let mut dependencies = Dependencies::of(references.unwrap_or_default());
        if let Some(rules) = policy.and_then(OnChangePolicy::reloader_rules) {
            for kind in [Kind::Secret, Kind::ConfigMap]
                .into_iter()
                .filter(|kind| !rules.patterns(*kind).is_empty())
            {
                self.subscribe_to_patterns(reader, rules, kind, &mut dependencies.problems);
                let listed = existing(kind).into_iter().filter(|source| rules.lists(source));
                dependencies.references.extend(listed.map(listed_by_reloader));
            }
        }
        Ok(dependencies)
    }

    /// A pattern may match an object that is created later. Invalid patterns are added to `problems`.
    fn subscribe_to_patterns(
        &self,
        reader: SubscribingReader<'_>,
        rules: &ReloaderRules,
        kind: Kind,
        problems: &mut Vec<Problem>,
    ) {
        let namespace = &self.object.namespace;
        for pattern in rules.patterns(kind) {
            let is_plain_name = object_name(&pattern.text).is_ok();
            reader.subscribe(&if is_plain_name {
                kind.named(namespace, &pattern.text)
            } else {
                kind.all_in(namespace)
            });
            if !pattern.is_valid() {
                let message = format!(
                    "has {:?} in a Reloader list, which is no regular expression",
                    pattern.text
                );
                problems.push(
                    Problem::new(
                        Code::InvalidConfig,
                        &self.object,
                        message,
                        "correct or remove that item",
                    )
                    .warning(),
                );
            }
        }
    }
}

impl ConsumerObject {
    fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Workload(workload) => &workload.metadata,
            Self::Keda(scaled) => &scaled.metadata,
        }
    }
}

impl FromObject for ConsumerObject {
    fn from_object(kind: Kind, object: DynamicObject) -> Option<Self> {
        if ScaledResource::KINDS.contains(&kind) {
            FromObject::from_object(kind, object).map(Self::Keda)
        } else {
            Workload::from_object(kind, object).map(Box::new).map(Self::Workload)
        }
    }
}

fn listed_by_reloader(source: ObjectRef) -> DataReference {
    let through = "a Reloader annotation".to_owned();
    DataReference {
        source,
        key: None,
        read_mode: ReadMode::AtStart,
        is_optional: true,
        container: String::new(),
        through,
    }
}
