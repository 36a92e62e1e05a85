//! The Secret and ConfigMap keys that a Pod's spec uses.

use std::path::Path;

use k8s_openapi::api::core::v1::{
    Container, EnvFromSource, EnvVar, KeyToPath, PodSpec, Volume, VolumeMount,
};

use crate::{Kind, ObjectRef};

/// One way in which a consumer depends on a Secret or ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DataReference {
    pub source: ObjectRef,
    /// `None` stands for all keys of the source.
    pub key: Option<String>,
    pub read_mode: ReadMode,
    pub is_optional: bool,
    /// The container that reads it. This is empty for what KEDA or Reloader reads.
    pub container: String,
    /// The path to the source, for a person: "env PASSWORD of app".
    pub through: String,
}

/// Whether a running container can see a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReadMode {
    /// The kubelet updates the file in the volume.
    Volume,
    /// The value is read once, when the container starts. This holds for `env`, `subPath` and the
    /// volumes of an init container.
    AtStart,
}

impl DataReference {
    /// Whether it is the cluster's own CA, which nearly every Pod gets with its token.
    pub fn is_cluster_ca(&self) -> bool {
        self.source.kind == Kind::ConfigMap && self.source.name == "kube-root-ca.crt"
    }

    /// A volume that no container mounts does not count.
    pub fn all_in(spec: &PodSpec, namespace: &str) -> Vec<Self> {
        // An init container that always restarts is a sidecar, and keeps running.
        let init = spec.init_containers.iter().flatten().map(|container| {
            let is_sidecar = container.restart_policy.as_deref() == Some("Always");
            (container, if is_sidecar { ReadMode::Volume } else { ReadMode::AtStart })
        });
        let main = spec.containers.iter().map(|container| (container, ReadMode::Volume));
        let mut references = Vec::new();
        for (container, read_mode) in init.chain(main) {
            let Container { name, env, env_from, volume_mounts, .. } = container;
            references
                .extend(env.iter().flatten().filter_map(|env| Self::of_env(env, namespace, name)));
            references.extend(
                env_from.iter().flatten().filter_map(|env| Self::of_env_from(env, namespace, name)),
            );
            for mount in volume_mounts.iter().flatten() {
                let volumes =
                    spec.volumes.iter().flatten().filter(|volume| volume.name == mount.name);
                for source in volumes.flat_map(|volume| VolumeSource::all_in(volume, namespace)) {
                    references.extend(source.references(mount, name, read_mode));
                }
            }
        }
        references
    }

    pub fn of_env(variable: &EnvVar, namespace: &str, container: &str) -> Option<Self> {
        let from = variable.value_from.as_ref()?;
        let (source, key, optional) = match (&from.secret_key_ref, &from.config_map_key_ref) {
            (Some(secret), _) => {
                (Kind::Secret.named(namespace, &secret.name), &secret.key, secret.optional)
            }
            (_, Some(map)) => (Kind::ConfigMap.named(namespace, &map.name), &map.key, map.optional),
            _ => return None,
        };
        Some(Self {
            source,
            key: Some(key.clone()),
            read_mode: ReadMode::AtStart,
            is_optional: optional == Some(true),
            container: container.to_owned(),
            through: format!("env {} of {container}", variable.name),
        })
    }

    pub fn of_env_from(
        variables: &EnvFromSource,
        namespace: &str,
        container: &str,
    ) -> Option<Self> {
        let (source, optional) = match (&variables.secret_ref, &variables.config_map_ref) {
            (Some(secret), _) => (Kind::Secret.named(namespace, &secret.name), secret.optional),
            (_, Some(map)) => (Kind::ConfigMap.named(namespace, &map.name), map.optional),
            _ => return None,
        };
        Some(Self {
            source,
            key: None,
            read_mode: ReadMode::AtStart,
            is_optional: optional == Some(true),
            container: container.to_owned(),
            through: format!("envFrom of {container}"),
        })
    }
}

/// A Secret or ConfigMap in a volume. A projected volume may have several.
struct VolumeSource<'a> {
    object: ObjectRef,
    /// The keys that become files. With none, every key does.
    items: &'a [KeyToPath],
    is_optional: bool,
}

impl<'a> VolumeSource<'a> {
    fn all_in(volume: &'a Volume, namespace: &str) -> Vec<Self> {
        let source = |kind: Kind, name: &str, items: &'a Option<Vec<KeyToPath>>, optional| Self {
            object: kind.named(namespace, name),
            items: items.as_deref().unwrap_or_default(),
            is_optional: optional == Some(true),
        };
        let mut sources = Vec::new();
        for part in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten())
        {
            sources.extend(
                part.secret.iter().map(|it| source(Kind::Secret, &it.name, &it.items, it.optional)),
            );
            sources.extend(
                part.config_map
                    .iter()
                    .map(|it| source(Kind::ConfigMap, &it.name, &it.items, it.optional)),
            );
        }
        sources.extend(volume.secret.iter().map(|it| {
            source(
                Kind::Secret,
                it.secret_name.as_deref().unwrap_or_default(),
                &it.items,
                it.optional,
            )
        }));
        sources.extend(
            volume
                .config_map
                .iter()
                .map(|it| source(Kind::ConfigMap, &it.name, &it.items, it.optional)),
        );
        sources
    }

    /// `read_mode` is how the container reads a volume that it mounts whole.
    fn references(
        &self,
        mount: &VolumeMount,
        container: &str,
        read_mode: ReadMode,
    ) -> Vec<DataReference> {
        let has_sub_path = [&mount.sub_path, &mount.sub_path_expr]
            .into_iter()
            .flatten()
            .any(|path| !path.is_empty());
        let sub_path = mount
            .sub_path
            .as_deref()
            .map(|path| path.trim_start_matches("./").trim_end_matches('/'));
        let sub_path = sub_path.filter(|path| !matches!(*path, "" | "."));
        let keys = match self.items {
            [] => vec![sub_path.map(str::to_owned)],
            items => items
                .iter()
                .filter(|item| sub_path.is_none_or(|path| Path::new(&item.path).starts_with(path)))
                .map(|item| Some(item.key.clone()))
                .collect(),
        };
        let what = if has_sub_path { "subPath of volume" } else { "volume" };
        let reference = |key| DataReference {
            source: self.object.clone(),
            key,
            read_mode: if has_sub_path { ReadMode::AtStart } else { read_mode },
            // In a projected volume, the file that a subPath names may come from another source.
            is_optional: self.is_optional || (sub_path.is_some() && self.items.is_empty()),
            container: container.to_owned(),
            through: format!("{what} {} of {container}", mount.name),
        };
        keys.into_iter().map(reference).collect()
    }
}
