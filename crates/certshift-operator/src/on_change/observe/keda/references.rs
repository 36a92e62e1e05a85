//! Follows the references of a ScaledObject or ScaledJob to Secrets and ConfigMaps, as KEDA does.

use std::collections::BTreeSet;
use std::fmt::Display;

use certshift_core::{Code, Problem};
use certshift_kube::objects::{DataReference, ReadMode, SecretOrConfigMap, Workload};
use certshift_kube::{ApiError, Kind, ObjectRef};
use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};

use super::installation::KedaInstallation;
use super::objects::{Trigger, TriggerAuthentication};
use super::{KedaDetector, ScaledSpec};
use crate::on_change::observe::dependencies::{ScalerSetting, missing};
use crate::on_change::observe::{Dependencies, SubscribingReader};

pub(crate) async fn dependencies_of(
    reader: SubscribingReader<'_>,
    detector: &KedaDetector,
    object: &ObjectRef,
    spec: &ScaledSpec,
) -> Result<Dependencies, ApiError> {
    let mut resolver = ReferenceResolver {
        reader,
        object,
        spec,
        keda: detector.detect(reader.client).await?,
        is_confined: detector.confined_to.is_some(),
        found: Dependencies::default(),
    };
    for trigger in &spec.triggers {
        resolver.follow_trigger(trigger).await?;
    }
    Ok(resolver.found)
}

/// Collects the dependencies of one KEDA object.
struct ReferenceResolver<'a> {
    reader: SubscribingReader<'a>,
    object: &'a ObjectRef,
    spec: &'a ScaledSpec,
    keda: KedaInstallation,
    /// Whether the operator may read only one namespace.
    is_confined: bool,
    found: Dependencies,
}

impl ReferenceResolver<'_> {
    async fn follow_trigger(&mut self, trigger: &Trigger) -> Result<(), ApiError> {
        let container = match self.object.kind {
            Kind::ScaledJob => &self.spec.env_source_container_name,
            _ => &self.spec.scale_target_ref.env_source_container_name,
        };
        for (setting, variable) in &trigger.metadata {
            if setting.ends_with("FromEnv") && !variable.is_empty() {
                self.follow_variable(container, variable, setting).await?;
            }
        }
        let Some(reference) = trigger.authentication_ref.as_ref().filter(|it| !it.name.is_empty())
        else {
            return Ok(());
        };
        let is_cluster_wide = reference.kind == Kind::ClusterTriggerAuthentication.name();
        let kind = if is_cluster_wide {
            Kind::ClusterTriggerAuthentication
        } else {
            Kind::TriggerAuthentication
        };
        self.follow_authentication(&kind.named(&self.object.namespace, &reference.name)).await
    }

    async fn follow_authentication(&mut self, object: &ObjectRef) -> Result<(), ApiError> {
        let is_cluster_wide = object.kind == Kind::ClusterTriggerAuthentication;
        if is_cluster_wide && self.is_confined {
            self.report_unsupported(object, "run the operator without --namespace");
            return Ok(());
        }
        let name = object.to_string();
        let Some(authentication) = self.reader.get::<TriggerAuthentication>(object).await? else {
            missing(self.object, &name).add_if_new(&mut self.found.problems);
            return Ok(());
        };
        self.found
            .scaler_settings
            .push(ScalerSetting { name: name.clone(), content: authentication.canonical_spec() });

        let sources = authentication.sources();
        for (kind, selectors) in [
            (Kind::Secret, sources.secret_target_ref),
            (Kind::ConfigMap, sources.config_map_target_ref),
        ] {
            let is_in_kedas_namespace =
                is_cluster_wide || (kind == Kind::Secret && self.keda.restricts_secrets);
            let namespace =
                if is_in_kedas_namespace { &self.keda.namespace } else { &self.object.namespace };
            self.found.references.extend(selectors.into_iter().map(|selector| DataReference {
                source: kind.named(namespace, &selector.name),
                key: Some(selector.key),
                read_mode: ReadMode::AtStart,
                // KEDA takes an absent Secret or key as an empty value.
                is_optional: true,
                container: String::new(),
                through: name.clone(),
            }));
        }
        for variable in &sources.env {
            self.follow_variable(&variable.container_name, &variable.name, &name).await?;
        }
        Ok(())
    }

    /// Follows a variable of the target's Pod template, and each `$(NAME)` in its value. As in a
    /// container, `env` wins over `envFrom`, and a later entry over an earlier one.
    async fn follow_variable(
        &mut self,
        container: &str,
        name: &str,
        through: &str,
    ) -> Result<(), ApiError> {
        let Some(container) = self.target_container(container).await? else { return Ok(()) };
        let (namespace, env) =
            (&self.object.namespace, container.env.as_deref().unwrap_or_default());
        let mut definition = String::new();
        // Each name comes with the number of entries of `env` that are visible where it is used.
        let mut unresolved = vec![(name.to_owned(), env.len())];
        let mut visited = BTreeSet::new();
        while let Some((name, visible)) = unresolved.pop() {
            let entry =
                env.iter().enumerate().take(visible).rfind(|(_, variable)| variable.name == name);
            let reference = match entry {
                Some((index, _)) if !visited.insert(index) => continue,
                Some((index, variable)) => {
                    let value = variable.value.as_deref().unwrap_or_default();
                    definition += &format!("{name}={value:?};");
                    let expanded =
                        value.split("$(").skip(1).filter_map(|rest| rest.split_once(')'));
                    unresolved.extend(expanded.map(|(name, _)| (name.to_owned(), index)));
                    DataReference::of_env(variable, namespace, &container.name)
                }
                None => self.find_in_env_from(&container, &name).await?,
            };
            let Some(reference) = reference.filter(|it| self.keda_may_read(&it.source)) else {
                continue;
            };
            definition += &format!(
                "{name}<{} {:?};",
                reference.source,
                reference.key.as_deref().unwrap_or_default()
            );
            self.found.references.push(DataReference {
                through: format!("{through}, {}", reference.through),
                ..reference
            });
        }
        self.found.scaler_settings.push(ScalerSetting {
            name: format!("env {name} of {}", container.name),
            content: definition,
        });
        Ok(())
    }

    /// With restricted access, KEDA skips the Secrets of containers in other namespaces than its own.
    fn keda_may_read(&self, source: &ObjectRef) -> bool {
        source.kind != Kind::Secret
            || !self.keda.restricts_secrets
            || self.object.namespace == self.keda.namespace
    }

    /// The `envFrom` source that has the variable `name` or, if none does, the last one that could.
    async fn find_in_env_from(
        &self,
        container: &Container,
        name: &str,
    ) -> Result<Option<DataReference>, ApiError> {
        let mut fallback = None;
        for variables in container.env_from.iter().flatten().rev() {
            let reference =
                DataReference::of_env_from(variables, &self.object.namespace, &container.name);
            let key = name.strip_prefix(variables.prefix.as_deref().unwrap_or_default());
            let Some((reference, key)) = reference.zip(key) else { continue };
            let candidate = DataReference { key: Some(key.to_owned()), ..reference };
            if self
                .reader
                .get::<SecretOrConfigMap>(&candidate.source)
                .await?
                .is_some_and(|data| data.has(key))
            {
                return Ok(Some(candidate));
            }
            fallback.get_or_insert(candidate);
        }
        Ok(fallback)
    }

    /// An empty `name` means the first container.
    async fn target_container(&mut self, name: &str) -> Result<Option<Container>, ApiError> {
        let Some(spec) = self.target_template().await?.and_then(|template| template.spec) else {
            return Ok(None);
        };
        Ok(spec.containers.into_iter().find(|container| name.is_empty() || container.name == name))
    }

    async fn target_template(&mut self) -> Result<Option<PodTemplateSpec>, ApiError> {
        if self.object.kind == Kind::ScaledJob {
            return Ok(Some(self.spec.job_target_ref.template.clone()));
        }
        let target = &self.spec.scale_target_ref.workload;
        let kind_name = if target.kind.is_empty() { Kind::Deployment.name() } else { &target.kind };
        let Some(kind) = Workload::kind_named(&target.api_version, kind_name) else {
            self.report_unsupported(
                format!("the variables of a {kind_name}"),
                "use a TriggerAuthentication",
            );
            return Ok(None);
        };
        let object = kind.named(&self.object.namespace, &target.name);
        let Some(workload) = self.reader.get::<Workload>(&object).await? else {
            missing(self.object, &object.to_string()).add_if_new(&mut self.found.problems);
            return Ok(None);
        };
        let owner = self.reader.template_owner(&workload).await?;
        Ok(Some(owner.map_or(workload, |(_, owner)| owner).template))
    }

    fn report_unsupported(&mut self, what: impl Display, fix: &str) {
        let message = format!("uses {what}, which certshift cannot follow");
        Problem::new(Code::Unverified, self.object, message, fix)
            .warning()
            .add_if_new(&mut self.found.problems);
    }
}
