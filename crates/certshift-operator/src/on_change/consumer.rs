//! A workload or KEDA object, and all that it depends on.

use certshift_core::{Code, Problem};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::KEDA_KINDS;
use super::fingerprint::{Entry, Key};
use super::keda::{self, Finder};
use super::policy::{Defaults, Effect, Policy, Rule, known_kind};
use certshift_kube::legacy::MANAGED_LABEL;
use certshift_kube::legacy::api::{Alarm, ApiError, Cluster, Kind, ObjectRef, decode};
use certshift_kube::legacy::objects::{Data, Header, Meta, Use, Via, Workload};

/// Reads from the API server itself, and has `alarm` ring when any of it changes.
pub(super) struct Reader<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) alarm: Option<&'a Alarm>,
    pub(super) keda: &'a Finder,
}

impl Reader<'_> {
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<T>, ApiError> {
        self.listen(object);
        self.cluster.get(object).await
    }

    fn listen(&self, topic: &ObjectRef) {
        self.alarm.inspect(|alarm| alarm.listen(topic));
    }

    /// With the Pod template that it runs, which a Rollout may borrow.
    pub(super) async fn complete(&self, mut workload: Workload) -> Result<Workload, ApiError> {
        if let Some(reference) = &workload.spec.workload_ref
            && let Some(kind) = known_kind(reference)
            && let Some(lender) = self
                .get::<Workload>(&kind.named(&workload.metadata.namespace, &reference.name))
                .await?
        {
            workload.spec.template = lender.spec.template;
            workload.lender_annotations = lender.metadata.annotations;
        }
        Ok(workload)
    }
}

pub(super) struct Consumer {
    pub(super) object: ObjectRef,
    pub(super) metadata: Meta,
    pub(super) shape: Shape,
}

pub(super) enum Shape {
    Workload(Box<Workload>),
    /// The spec of a ScaledObject or ScaledJob.
    Scaled(Value),
}

/// What a consumer's spec leads to.
#[derive(Default)]
pub(super) struct References {
    pub(super) uses: Vec<Use>,
    /// What KEDA reads besides: a name for a person, and the content.
    pub(super) definitions: Vec<(String, String)>,
    /// An error among them means that something required is missing.
    pub(super) problems: Vec<Problem>,
}

/// One thing that a consumer depends on, as it is now.
pub(super) struct Input {
    pub(super) entry: Entry,
    pub(super) effect: Effect,
    /// For a person.
    pub(super) name: String,
    pub(super) source: Option<ObjectRef>,
    pub(super) version: String,
    /// It is the Secret of a `ServiceCertificate`.
    pub(super) is_certificate: bool,
}

impl Consumer {
    pub(super) async fn of(
        reader: &Reader<'_>,
        kind: Kind,
        mut value: Value,
    ) -> Result<Option<Self>, ApiError> {
        let Some(Header { metadata }) = decode(value.clone()) else { return Ok(None) };
        let shape = if KEDA_KINDS.contains(&kind) {
            Shape::Scaled(value.get_mut("spec").map(Value::take).unwrap_or_default())
        } else {
            let Some(workload) = decode(value) else { return Ok(None) };
            Shape::Workload(Box::new(reader.complete(workload).await?))
        };
        Ok(Some(Self { object: kind.named(&metadata.namespace, &metadata.name), metadata, shape }))
    }

    pub(super) fn workload(&self) -> Option<&Workload> {
        if let Shape::Workload(workload) = &self.shape { Some(workload) } else { None }
    }

    pub(super) fn policy(
        &self,
        defaults: &Defaults,
        honours_reloader: bool,
    ) -> Result<Option<Policy>, Problem> {
        let own = &self.metadata.annotations;
        let template =
            self.workload().map_or(own, |workload| &workload.spec.template.metadata.annotations);
        Policy::of(&self.object, [own, template], defaults, honours_reloader)
    }

    /// `existing` gives the Secrets or ConfigMaps that a Reloader pattern may name.
    pub(super) async fn references(
        &self,
        reader: &Reader<'_>,
        policy: Option<&Policy>,
        existing: &(dyn Fn(Kind) -> Vec<ObjectRef> + Sync),
    ) -> Result<References, ApiError> {
        let namespace = &self.object.namespace;
        let uses = match &self.shape {
            Shape::Scaled(spec) => return keda::references(reader, &self.object, spec).await,
            Shape::Workload(workload) => workload.spec.template.spec.uses(namespace),
        };
        let mut references = References { uses, ..References::default() };
        let Some(Policy { rule: Rule::Reloader(rules), .. }) = policy else {
            return Ok(references);
        };
        for kind in [Kind::Secret, Kind::ConfigMap]
            .into_iter()
            .filter(|kind| rules.patterns(*kind).next().is_some())
        {
            for (pattern, is_valid) in rules.patterns(kind) {
                let is_plain = certshift_kube::legacy::api::object_name(pattern).is_ok();
                reader.listen(&kind.named(namespace, if is_plain { pattern } else { "" }));
                if !is_valid {
                    let message = format!(
                        "has {pattern:?} in a Reloader list, which is no regular expression"
                    );
                    references.problems.push(
                        Problem::new(
                            Code::InvalidConfig,
                            &self.object,
                            message,
                            "mend or remove that item",
                        )
                        .warning(),
                    );
                }
            }
            references.uses.extend(
                existing(kind).into_iter().filter(|source| rules.names(source)).map(|source| Use {
                    source,
                    key: None,
                    via: Via::Start,
                    is_optional: true,
                    through: "a Reloader annotation".to_owned(),
                }),
            );
        }
        Ok(references)
    }

    /// Reads one source at a time and keeps only fingerprints. Adds what is missing to `references`.
    pub(super) async fn inputs(
        &self,
        reader: &Reader<'_>,
        policy: &Policy,
        key: &Key,
        references: &mut References,
    ) -> Result<Vec<Input>, ApiError> {
        let uid = &self.metadata.uid;
        let mut inputs = Vec::new();
        for (name, content) in &references.definitions {
            let entry = key.entry(uid, &[name], [(name.as_str(), content.as_str())]);
            inputs.push(Input {
                entry,
                effect: Effect::Nudge,
                name: name.clone(),
                source: None,
                version: String::new(),
                is_certificate: false,
            });
        }
        references.uses.sort_by(|a, b| a.source.cmp(&b.source));
        for group in references.uses.chunk_by(|a, b| a.source == b.source) {
            let Some(Use { source, .. }) = group.first() else { continue };
            let data: Option<Data> = reader.get(source).await?;
            let metadata = data.as_ref().map(|data| &data.metadata);
            for each in group {
                let name = each
                    .key
                    .as_ref()
                    .map_or_else(|| source.to_string(), |key| format!("{source} ({key})"));
                let is_there = data
                    .as_ref()
                    .is_some_and(|data| each.key.as_ref().is_none_or(|key| data.has(key)));
                if !is_there && !each.is_optional {
                    missing(&self.object, &name).add_if_new(&mut references.problems);
                }
                let effect = if self.workload().is_some() {
                    policy.effect(each, metadata)
                } else {
                    Some(Effect::Nudge)
                };
                let Some(effect) = effect else { continue };
                // Reloader acts on changes only, not when what a list names comes or goes.
                if data.is_none() && matches!(policy.rule, Rule::Reloader(_)) {
                    continue;
                }
                let used = data
                    .iter()
                    .flat_map(Data::entries)
                    .filter(|(key, _)| each.key.as_ref().is_none_or(|it| it == key));
                let via = if each.via == Via::Volume { "volume" } else { "start" };
                inputs.push(Input {
                    entry: key.entry(uid, &[&name, via], used),
                    effect,
                    name,
                    source: Some(source.clone()),
                    version: metadata.map(|it| it.resource_version.clone()).unwrap_or_default(),
                    is_certificate: metadata
                        .is_some_and(|it| it.labels.contains_key(MANAGED_LABEL)),
                });
            }
        }
        Ok(inputs)
    }
}

pub(super) fn missing(consumer: &ObjectRef, what: &str) -> Problem {
    let message = format!("needs {what}, which is missing, so certshift holds still");
    Problem::new(Code::MissingReference, consumer, message, "create it, or take the reference out")
}
