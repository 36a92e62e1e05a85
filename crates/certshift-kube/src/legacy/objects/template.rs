//! The Secret and ConfigMap keys that a Pod's spec uses.

use serde::Deserialize;

use super::Meta;
use crate::legacy::api::{Kind, ObjectRef};

/// One way in which a consumer depends on a Secret or ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Use {
    pub source: ObjectRef,
    /// `None` for all of its keys.
    pub key: Option<String>,
    pub via: Via,
    pub is_optional: bool,
    /// For a person: "env PASSWORD of app".
    pub through: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Via {
    /// The kubelet updates the file.
    Volume,
    /// It is read once, when a container starts: `env`, `subPath`, or an init container's volume.
    Start,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub metadata: Meta,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    init_containers: Vec<Container>,
    volumes: Vec<Volume>,
    pub(super) node_name: String,
    pub(super) host_network: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub env: Vec<Variable>,
    pub env_from: Vec<Variables>,
    volume_mounts: Vec<Mount>,
    restart_policy: String,
    pub(super) ports: Vec<ContainerPort>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerPort {
    pub(super) name: String,
    pub(super) container_port: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Variable {
    pub name: String,
    pub value: String,
    value_from: ValueFrom,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ValueFrom {
    secret_key_ref: Option<Reference>,
    config_map_key_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Variables {
    pub prefix: String,
    secret_ref: Option<Reference>,
    config_map_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Reference {
    #[serde(alias = "secretName")]
    name: String,
    key: Option<String>,
    items: Vec<Item>,
    optional: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Item {
    key: String,
    path: String,
}

/// A volume, or one source of a projected volume.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    secret: Option<Reference>,
    config_map: Option<Reference>,
    projected: Projected,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Projected {
    sources: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    sub_path: String,
    sub_path_expr: String,
}

impl PodSpec {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// A volume that no container mounts is not used.
    pub fn uses(&self, namespace: &str) -> Vec<Use> {
        let mut uses = Vec::new();
        for (index, container) in self.all_containers().enumerate() {
            let name = &container.name;
            uses.extend(container.env.iter().filter_map(|each| each.source(namespace, name)));
            uses.extend(container.env_from.iter().filter_map(|each| each.source(namespace, name)));
            let runs_once =
                index < self.init_containers.len() && container.restart_policy != "Always";
            for mount in &container.volume_mounts {
                let volumes = self.volumes.iter().filter(|volume| volume.name == mount.name);
                for part in
                    volumes.flat_map(|volume| volume.projected.sources.iter().chain([volume]))
                {
                    uses.extend(part.uses(namespace, mount, name, runs_once));
                }
            }
        }
        uses
    }
}

impl Variable {
    pub fn source(&self, namespace: &str, container: &str) -> Option<Use> {
        let ValueFrom { secret_key_ref, config_map_key_ref } = &self.value_from;
        let (kind, reference) = either(secret_key_ref.as_ref(), config_map_key_ref.as_ref())?;
        Some(reference.at_start(kind, namespace, format!("env {} of {container}", self.name)))
    }
}

impl Variables {
    pub fn source(&self, namespace: &str, container: &str) -> Option<Use> {
        let (kind, reference) = either(self.secret_ref.as_ref(), self.config_map_ref.as_ref())?;
        Some(reference.at_start(kind, namespace, format!("envFrom of {container}")))
    }
}

impl Reference {
    fn at_start(&self, kind: Kind, namespace: &str, through: String) -> Use {
        let source = kind.named(namespace, &self.name);
        Use { source, key: self.key.clone(), via: Via::Start, is_optional: self.optional, through }
    }
}

impl Volume {
    fn uses(&self, namespace: &str, mount: &Mount, container: &str, runs_once: bool) -> Vec<Use> {
        let Some((kind, reference)) = either(self.secret.as_ref(), self.config_map.as_ref()) else {
            return Vec::new();
        };
        let part = mount.sub_path.trim_start_matches("./").trim_end_matches('/');
        let is_part = !mount.sub_path.is_empty() || !mount.sub_path_expr.is_empty();
        let is_whole = matches!(part, "" | ".");
        let keys = match reference.items.as_slice() {
            [] => vec![(!is_whole).then(|| part.to_owned())],
            items => items
                .iter()
                .filter(|item| is_whole || std::path::Path::new(&item.path).starts_with(part))
                .map(|item| Some(item.key.clone()))
                .collect(),
        };
        let what = if is_part { "subPath of volume" } else { "volume" };
        let whole =
            reference.at_start(kind, namespace, format!("{what} {} of {container}", mount.name));
        let via = if is_part || runs_once { Via::Start } else { Via::Volume };
        // In a projected volume, the file that a subPath names may come from another source.
        let is_optional = reference.optional || (!is_whole && reference.items.is_empty());
        keys.into_iter().map(|key| Use { key, via, is_optional, ..whole.clone() }).collect()
    }
}

fn either<'a>(
    secret: Option<&'a Reference>,
    config_map: Option<&'a Reference>,
) -> Option<(Kind, &'a Reference)> {
    secret.map(|found| (Kind::Secret, found)).or(config_map.map(|found| (Kind::ConfigMap, found)))
}
