//! The static pods: their flags, and which of the node's files they mount.

use std::path::{Path, PathBuf};

use certshift_core::text::{self, shell_word};
use certshift_core::{Code, Problem};
use serde::Deserialize;

use crate::Root;

/// One container of a static pod.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub(crate) namespace: String,
    pub(crate) pod: String,
    pub(crate) name: String,
    /// The command and its arguments, split at spaces too, in case a shell wraps them.
    words: Vec<String>,
    environment: Vec<String>,
    pub(crate) mounts: Vec<Mount>,
    /// Whether the kubelet starts it again however it ends.
    pub(crate) always_restarts: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Mount {
    pub(crate) inside: PathBuf,
    pub(crate) host: PathBuf,
}

impl Container {
    /// The last value of `--name`, which is the one that counts.
    pub(crate) fn flag(&self, name: &str) -> Option<&str> {
        let values = self.words.iter().enumerate().filter_map(|(index, word)| {
            match word.strip_prefix("--")?.strip_prefix(name)? {
                "" => self
                    .words
                    .get(index + 1)
                    .map(String::as_str)
                    .filter(|next| !next.starts_with('-')),
                rest => rest.strip_prefix('='),
            }
        });
        values
            .map(|value| value.trim_matches(['"', '\'']))
            .next_back()
            .filter(|value| !value.is_empty())
    }

    /// Where the node keeps the file that `--name` gives.
    pub(crate) fn file(&self, name: &str) -> Option<PathBuf> {
        let inside = Path::new(self.flag(name)?);
        let mount = self
            .mounts
            .iter()
            .filter(|mount| inside.starts_with(&mount.inside))
            .max_by_key(|mount| mount.inside.as_os_str().len());
        Some(mount.map_or_else(
            || inside.to_owned(),
            |mount| {
                mount
                    .host
                    .iter()
                    .chain(inside.strip_prefix(&mount.inside).unwrap_or(inside))
                    .collect()
            },
        ))
    }

    /// The mount through which it uses the node's `file`: that very file, or a folder that holds
    /// it if the container also names it.
    pub(crate) fn mount_of(&self, root: &Root, file: &Path) -> Option<&Mount> {
        let name = file.file_name()?.to_string_lossy();
        let is_named = self
            .words
            .iter()
            .chain(&self.environment)
            .any(|word| word.ends_with(&format!("/{name}")));
        let file = root.real(file);
        self.mounts.iter().find(|mount| {
            let mounted = root.real(&mount.host);
            file == mounted || (is_named && file.starts_with(mounted))
        })
    }
}

/// The containers that the kubelet runs from `folder`, and what should not be there.
pub(crate) fn read_all(root: &Root, folder: &Path) -> (Vec<Container>, Vec<Problem>) {
    let is_read = |path: &PathBuf| {
        !path.file_name().unwrap_or_default().to_string_lossy().starts_with('.')
            && root.real(path).is_file()
    };
    let mut pods: Vec<_> = root
        .list(folder)
        .into_iter()
        .filter(is_read)
        .map(|path| (read(root, &path), path))
        .collect();
    // Of two files for one pod, the one with the pod's own name is taken for the real one.
    pods.sort_by_key(|(pod, path)| {
        (
            !has_manifest_extension(path),
            pod.as_ref().is_ok_and(|pod| path.file_stem() != Some(pod.metadata.name.as_ref())),
        )
    });

    let (mut containers, mut problems) = (Vec::<Container>::new(), Vec::new());
    for (pod, path) in pods {
        let shown = root.show(&path);
        let stray = |message: &str| {
            let outside = root.show(folder.parent().unwrap_or(folder));
            Problem::new(
                Code::StrayManifest,
                &shown,
                message,
                format!("move it out: mv {} {}/", shell_word(&shown), shell_word(&outside)),
            )
            .warning()
        };
        match pod {
            Ok(pod)
                if containers.iter().any(|known| {
                    (&known.namespace, &known.pod) == (&pod.metadata.namespace, &pod.metadata.name)
                }) =>
            {
                problems.push(stray(&format!(
                    "defines the pod {} a second time, and the kubelet may run either",
                    pod.metadata.name
                )));
            }
            Ok(pod) => {
                problems.extend(
                    (!has_manifest_extension(&path))
                        .then(|| stray("is run by the kubelet, whatever its name")),
                );
                containers.extend(pod.containers());
            }
            // It may be a pod that is owed a restart, so this is no mere warning.
            Err(problem) if has_manifest_extension(&path) => problems.push(problem),
            Err(_) => problems.push(stray("is no pod, but the kubelet reads every file here")),
        }
    }
    (containers, problems)
}

fn has_manifest_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
}

fn read(root: &Root, path: &Path) -> Result<Pod, Problem> {
    parse_yaml(&root.show(path), &root.read(path)?, "a pod's manifest")
}

/// Reads as the kubelet does: the first document alone, in which the last of two like keys wins.
pub(crate) fn parse_yaml<T: serde::de::DeserializeOwned>(
    source: &str,
    bytes: &[u8],
    what: &str,
) -> Result<T, Problem> {
    let text = text::decode(bytes);
    let lines = text.split_inclusive('\n');
    let preamble = lines
        .clone()
        .take_while(|line| {
            line.trim().is_empty() || line.starts_with(['#', '%']) || line.starts_with("---")
        })
        .count();
    let first: String = lines
        .enumerate()
        .take_while(|(index, line)| *index < preamble || !line.starts_with("---"))
        .map(|(_, line)| line)
        .collect();

    // The parser's own message may quote a line, and the line may be a secret.
    let wrong = |place: String| {
        Problem::new(
            Code::Unreadable,
            source,
            format!("does not parse as {what}{place}"),
            "correct it, or restore it",
        )
    };
    let options =
        serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let value: serde_json::Value =
        serde_saphyr::from_str_with_options(&first, options).map_err(|error| {
            wrong(error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default())
        })?;
    serde_json::from_value(value).map_err(|_| wrong(String::new()))
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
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
struct Spec {
    restart_policy: Option<String>,
    containers: Vec<ContainerSpec>,
    volumes: Option<Vec<Volume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    command: Option<Vec<String>>,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    volume_mounts: Option<Vec<VolumeMount>>,
}

#[derive(Deserialize)]
struct Variable {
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
    fn containers(self) -> impl Iterator<Item = Container> {
        let (metadata, volumes) = (self.metadata, self.spec.volumes.unwrap_or_default());
        let always_restarts = self.spec.restart_policy.is_none_or(|policy| policy == "Always");
        self.spec.containers.into_iter().map(move |container| {
            let mounts = container.volume_mounts.into_iter().flatten().filter_map(|mount| {
                let volume = &volumes
                    .iter()
                    .find(|volume| volume.name == mount.name)?
                    .host_path
                    .as_ref()?
                    .path;
                Some(Mount {
                    inside: mount.mount_path,
                    host: volume.iter().chain(&mount.sub_path.unwrap_or_default()).collect(),
                })
            });
            let arguments = container.command.iter().chain(&container.args).flatten();
            Container {
                namespace: metadata.namespace.clone(),
                pod: metadata.name.clone(),
                name: container.name,
                words: arguments
                    .flat_map(|argument| argument.split_whitespace())
                    .map(str::to_owned)
                    .collect(),
                environment: container
                    .env
                    .into_iter()
                    .flatten()
                    .filter_map(|variable| variable.value)
                    .collect(),
                mounts: mounts.collect(),
                always_restarts,
            }
        })
    }
}
