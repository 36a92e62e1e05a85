//! Follows a ScaledObject's or ScaledJob's references as KEDA does.

use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use serde_json::Value;

use super::consumer::{Reader, References, missing};
use super::policy::known_kind;
use super::reloader::go_bool;
use certshift_kube::legacy::api::{ApiError, Cluster, Filter, Kind, ObjectRef, decode};
use certshift_kube::legacy::objects::{
    Container, Data, Owner, Template, Use, Via, Workload, text_at,
};

const REMEMBER_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub(super) u32, pub(super) u32);

impl Version {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut numbers = text.trim_start_matches('v').split(['.', '-']).map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self(major, minor)),
            _ => Err("write it like 2.17".to_owned()),
        }
    }
}

#[derive(Clone)]
pub(super) struct Installation {
    pub(super) version: Option<Version>,
    /// Where the Secrets of a ClusterTriggerAuthentication are.
    pub(super) namespace: String,
    /// Every Secret is looked up there.
    restricts_secrets: bool,
}

/// Learns how KEDA is set up from its operator's Deployment.
#[derive(Default)]
pub(super) struct Finder {
    version: Option<Version>,
    namespace: Option<String>,
    confined_to: Option<String>,
    found: tokio::sync::Mutex<Option<(Instant, Installation)>>,
}

impl Finder {
    pub(super) fn new(
        version: Option<Version>,
        namespace: Option<String>,
        confined_to: Option<String>,
    ) -> Self {
        Self { version, namespace, confined_to, found: tokio::sync::Mutex::default() }
    }

    pub(super) async fn find(&self, cluster: &Cluster) -> Result<Installation, ApiError> {
        let mut found = self.found.lock().await;
        if let Some((_, known)) = found.as_ref().filter(|(at, _)| at.elapsed() < REMEMBER_FOR) {
            return Ok(known.clone());
        }
        let filter = Filter::within(self.confined_to.as_deref()).labels("app=keda-operator");
        let operators: Vec<Workload> = match cluster.list(Kind::Deployment, &filter).await {
            Err(error) if error.is_forbidden() => Vec::new(),
            result => result?,
        };
        // Anyone can give a Deployment that label, so one elsewhere counts only if it is the only one.
        let home = self.namespace.as_deref().unwrap_or("keda");
        let at_home = operators.iter().find(|operator| operator.metadata.namespace == home);
        let operator = at_home.or(operators.first().filter(|_| operators.len() == 1));
        let container =
            operator.and_then(|operator| operator.spec.template.spec.containers.first());
        let variable = |name| {
            container?
                .env
                .iter()
                .find(|it| it.name == name && !it.value.is_empty())
                .map(|it| it.value.clone())
        };
        let tag = container
            .and_then(|it| it.image.split('@').next()?.rsplit('/').next()?.split_once(':'));
        let namespace =
            self.namespace.clone().or_else(|| variable("KEDA_CLUSTER_OBJECT_NAMESPACE"));
        let installation = Installation {
            version: self.version.or_else(|| Version::parse(tag?.1).ok()),
            namespace: namespace
                .or(operator.map(|it| it.metadata.namespace.clone()))
                .unwrap_or_else(|| "keda".to_owned()),
            restricts_secrets: variable("KEDA_RESTRICT_SECRET_ACCESS").and_then(|it| go_bool(&it))
                == Some(true),
        };
        *found = Some((Instant::now(), installation.clone()));
        Ok(installation)
    }
}

pub(super) async fn references(
    reader: &Reader<'_>,
    object: &ObjectRef,
    spec: &Value,
) -> Result<References, ApiError> {
    let keda = reader.keda.find(reader.cluster).await?;
    let mut walk = Walk { reader, object, spec, keda, found: References::default() };
    let default_container = text_at(
        spec,
        match object.kind {
            Kind::ScaledJob => "/envSourceContainerName",
            _ => "/scaleTargetRef/envSourceContainerName",
        },
    );
    for trigger in items(spec, "/triggers") {
        for (name, value) in
            trigger.get("metadata").and_then(Value::as_object).into_iter().flatten()
        {
            if let Some(variable) =
                value.as_str().filter(|it| name.ends_with("FromEnv") && !it.is_empty())
            {
                walk.variable(default_container, variable, name).await?;
            }
        }
        let kind = match text_at(trigger, "/authenticationRef/kind") {
            "ClusterTriggerAuthentication" => Kind::ClusterAuthentication,
            _ => Kind::Authentication,
        };
        match text_at(trigger, "/authenticationRef/name") {
            "" => {}
            name => walk.authentication(&kind.named(&object.namespace, name)).await?,
        }
    }
    Ok(walk.found)
}

struct Walk<'a> {
    reader: &'a Reader<'a>,
    object: &'a ObjectRef,
    spec: &'a Value,
    keda: Installation,
    found: References,
}

impl Walk<'_> {
    async fn authentication(&mut self, authentication: &ObjectRef) -> Result<(), ApiError> {
        let is_global = authentication.kind == Kind::ClusterAuthentication;
        if is_global && self.reader.keda.confined_to.is_some() {
            self.cannot_follow(authentication, "run the operator without --namespace");
            return Ok(());
        }
        let Some(value) = self.reader.get::<Value>(authentication).await? else {
            missing(self.object, &authentication.to_string()).add_if_new(&mut self.found.problems);
            return Ok(());
        };
        let spec = value.get("spec").unwrap_or(&Value::Null);
        let mut sorted = spec.clone();
        sorted.sort_all_objects();
        self.found.definitions.push((authentication.to_string(), sorted.to_string()));

        let mut secrets: Vec<_> = items(spec, "/secretTargetRef").collect();
        nested_secrets(spec, &mut secrets);
        let config_maps = items(spec, "/configMapTargetRef").map(|each| (Kind::ConfigMap, each));
        for (kind, reference) in
            secrets.into_iter().map(|each| (Kind::Secret, each)).chain(config_maps)
        {
            let is_kedas = is_global || (kind == Kind::Secret && self.keda.restricts_secrets);
            let namespace = if is_kedas { &self.keda.namespace } else { &self.object.namespace };
            self.found.uses.push(Use {
                source: kind.named(namespace, text_at(reference, "/name")),
                key: Some(text_at(reference, "/key").to_owned()),
                via: Via::Start,
                is_optional: false,
                through: authentication.to_string(),
            });
        }
        for each in items(spec, "/env") {
            self.variable(
                text_at(each, "/containerName"),
                text_at(each, "/name"),
                &authentication.to_string(),
            )
            .await?;
        }
        Ok(())
    }

    /// A variable of the target's Pod template. `env` beats `envFrom`, and later beats earlier.
    async fn variable(
        &mut self,
        container: &str,
        name: &str,
        through: &str,
    ) -> Result<(), ApiError> {
        let Some(container) = self.container(container).await? else { return Ok(()) };
        let namespace = &self.object.namespace;
        let mut definition = String::new();
        let mut open = vec![(name.to_owned(), container.env.len())];
        let mut visited = std::collections::BTreeSet::new();
        while let Some((name, before)) = open.pop() {
            let mut earlier = container.env.iter().enumerate().take(before).rev();
            let source = match earlier.find(|(_, variable)| variable.name == name) {
                Some((index, _)) if !visited.insert(index) => continue,
                Some((index, variable)) => {
                    definition += &format!("{name}={:?};", variable.value);
                    let inner =
                        variable.value.split("$(").skip(1).filter_map(|rest| rest.split_once(')'));
                    open.extend(inner.map(|(name, _)| (name.to_owned(), index)));
                    variable.source(namespace, &container.name)
                }
                None => self.among_all_keys(&container, &name).await?,
            };
            let Some(source) = source else { continue };
            // KEDA then skips the Secrets of containers in other namespaces.
            if source.source.kind == Kind::Secret
                && self.keda.restricts_secrets
                && *namespace != self.keda.namespace
            {
                continue;
            }
            definition += &format!(
                "{name}<{} {:?};",
                source.source,
                source.key.as_deref().unwrap_or_default()
            );
            self.found
                .uses
                .push(Use { through: format!("{through}, {}", source.through), ..source });
        }
        self.found.definitions.push((format!("env {name} of {}", container.name), definition));
        Ok(())
    }

    /// The `envFrom` source that has `name` or, if none does, the last that could.
    async fn among_all_keys(
        &self,
        container: &Container,
        name: &str,
    ) -> Result<Option<Use>, ApiError> {
        let mut fallback = None;
        for each in container.env_from.iter().rev() {
            let source = each.source(&self.object.namespace, &container.name);
            let Some((source, key)) = source.zip(name.strip_prefix(&each.prefix)) else { continue };
            let candidate = Use { key: Some(key.to_owned()), ..source };
            if self.reader.get::<Data>(&candidate.source).await?.is_some_and(|data| data.has(key)) {
                return Ok(Some(candidate));
            }
            fallback.get_or_insert(candidate);
        }
        Ok(fallback)
    }

    /// The first, if `name` is empty.
    async fn container(&mut self, name: &str) -> Result<Option<Container>, ApiError> {
        let template: Option<Template> = if self.object.kind == Kind::ScaledJob {
            self.spec.pointer("/jobTargetRef/template").cloned().and_then(decode)
        } else {
            let mut target: Owner =
                self.spec.get("scaleTargetRef").cloned().and_then(decode).unwrap_or_default();
            if target.kind.is_empty() {
                Kind::Deployment.name().clone_into(&mut target.kind);
            }
            let Some(kind) = known_kind(&target) else {
                self.cannot_follow(
                    &format!("the variables of a {}", target.kind),
                    "use a TriggerAuthentication",
                );
                return Ok(None);
            };
            let target = kind.named(&self.object.namespace, &target.name);
            let Some(workload) = self.reader.get(&target).await? else {
                missing(self.object, &target.to_string()).add_if_new(&mut self.found.problems);
                return Ok(None);
            };
            Some(self.reader.complete(workload).await?.spec.template)
        };
        let mut containers = template.unwrap_or_default().spec.containers.into_iter();
        Ok(containers.find(|container| name.is_empty() || container.name == name))
    }

    fn cannot_follow(&mut self, what: &dyn std::fmt::Display, fix: &str) {
        let message = format!("uses {what}, which certshift cannot follow");
        Problem::new(Code::Unverified, self.object, message, fix)
            .warning()
            .add_if_new(&mut self.found.problems);
    }
}

fn items<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// The credentials of the cloud vaults and of OAuth2, and whatever KEDA adds in the same form.
fn nested_secrets<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    match value {
        Value::Object(fields) => {
            found.extend(fields.get("secretKeyRef"));
            fields.values().for_each(|field| nested_secrets(field, found));
        }
        Value::Array(items) => items.iter().for_each(|item| nested_secrets(item, found)),
        _ => {}
    }
}
