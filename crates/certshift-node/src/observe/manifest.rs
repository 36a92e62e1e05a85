//! Reads the static Pod manifests.

use std::path::{Path, PathBuf};

use certshift_core::text::shell_word;
use certshift_core::{Code, Problem};
use serde::Deserialize;

use super::arguments::Arguments;
use super::container::{Container, HostMount, PodName};
use super::yaml;
use crate::names::Component;
use crate::root::NodeRoot;

/// What a manifests folder holds.
pub(super) struct StaticPods {
    pub(super) containers: Vec<Container>,
    /// The manifests that do not parse, and the files that should not be in the folder.
    pub(super) problems: Vec<Problem>,
}

/// Reads every file that the kubelet reads in `folder`.
pub(super) fn read_all(root: &NodeRoot, folder: &Path) -> StaticPods {
    let is_read_by_kubelet = |path: &PathBuf| {
        let is_hidden = path.file_name().unwrap_or_default().to_string_lossy().starts_with('.');
        !is_hidden && root.resolve(path).is_file()
    };
    let mut manifests: Vec<(Result<Pod, Problem>, PathBuf)> = root
        .list(folder)
        .into_iter()
        .filter(is_read_by_kubelet)
        .map(|path| (yaml::read(root, &path, "a pod's manifest"), path))
        .collect();
    // Of two files for one Pod, the first counts as the real one. Prefer a manifest's extension,
    // and then the Pod's own name.
    manifests.sort_by_key(|(pod, path)| {
        let has_other_name =
            pod.as_ref().is_ok_and(|pod| path.file_stem() != Some(pod.metadata.name.as_ref()));
        (!has_manifest_extension(path), has_other_name)
    });

    let (mut containers, mut problems) = (Vec::new(), Vec::new());
    for (pod, path) in manifests {
        let stray = |message: &str| stray_manifest(root, folder, &path, message);
        match pod {
            Ok(pod) if containers.iter().any(|known| pod.owns(known)) => {
                problems.push(stray(&format!(
                    "defines the pod {} a second time, and the kubelet may run either",
                    pod.metadata.name
                )));
            }
            Ok(pod) => {
                if !has_manifest_extension(&path) {
                    problems.push(stray("is run by the kubelet, whatever its name"));
                }
                containers.extend(pod.into_containers(path));
            }
            // The file may define a Pod that needs a restart, so this is an error.
            Err(problem) if has_manifest_extension(&path) => problems.push(problem),
            Err(_) => problems.push(stray("is no pod, but the kubelet reads every file here")),
        }
    }
    StaticPods { containers, problems }
}

fn has_manifest_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
}

fn stray_manifest(root: &NodeRoot, folder: &Path, path: &Path, message: &str) -> Problem {
    let (source, outside) = (root.display(path), root.display(folder.parent().unwrap_or(folder)));
    let fix = format!("move it out: mv {} {}/", shell_word(&source), shell_word(&outside));
    Problem::new(Code::StrayManifest, source, message, fix).warning()
}

/// The fields of a Pod that certshift needs. These structs stand in for k8s-openapi's, because
/// manifests are edited by hand, so a fault in any other field must not matter, and because this
/// crate has no Kubernetes client.
#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    #[serde(default = "default_namespace")]
    namespace: String,
}

fn default_namespace() -> String {
    "default".to_owned()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    restart_policy: Option<String>,
    containers: Vec<ContainerSpec>,
    volumes: Option<Vec<Volume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    image: Option<String>,
    command: Option<Vec<String>>,
    args: Option<Vec<String>>,
    env: Option<Vec<EnvVar>>,
    volume_mounts: Option<Vec<VolumeMount>>,
}

#[derive(Deserialize)]
struct EnvVar {
    name: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeMount {
    name: String,
    mount_path: PathBuf,
    sub_path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: Option<HostPath>,
}

#[derive(Deserialize)]
struct HostPath {
    path: PathBuf,
}

impl Pod {
    fn owns(&self, container: &Container) -> bool {
        container.pod == Some(self.name())
    }

    fn name(&self) -> PodName {
        PodName { namespace: self.metadata.namespace.clone(), name: self.metadata.name.clone() }
    }

    fn into_containers(self, manifest: PathBuf) -> impl Iterator<Item = Container> {
        let (pod, volumes) = (self.name(), self.spec.volumes.unwrap_or_default());
        let always_restarts = self.spec.restart_policy.is_none_or(|policy| policy == "Always");
        self.spec.containers.into_iter().map(move |container| {
            let command_line = container.command.iter().chain(&container.args).flatten();
            let variables = container.env.into_iter().flatten();
            let mounts = container.volume_mounts.into_iter().flatten();
            Container {
                pod: Some(pod.clone()),
                manifest: Some(manifest.clone()),
                component: Component::of_container(container.name),
                image: container.image.unwrap_or_default(),
                arguments: Arguments::split(command_line.map(String::as_str)),
                environment: variables.filter_map(|it| Some((it.name?, it.value?))).collect(),
                mounts: mounts.filter_map(|mount| mount.into_host_mount(&volumes)).collect(),
                always_restarts,
            }
        })
    }
}

impl VolumeMount {
    /// Returns `None` unless the volume is a `hostPath`.
    fn into_host_mount(self, volumes: &[Volume]) -> Option<HostMount> {
        let volume = volumes.iter().find(|volume| volume.name == self.name)?;
        let sub_path = self.sub_path.unwrap_or_default();
        let host_path = volume.host_path.as_ref()?.path.iter().chain(&sub_path).collect();
        Some(HostMount { container_path: self.mount_path, host_path })
    }
}
