//! A component of the control plane: its flags, and which of the node's files it can see.

use std::path::{Path, PathBuf};

use certshift_runtime::Endpoint;

use super::arguments::Arguments;
use crate::names::Component;
use crate::root::NodeRoot;

/// One container of a static Pod, or an etcd that runs on the host.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    /// This is `None` for an etcd on the host.
    pub(crate) pod: Option<PodName>,
    /// The path of the Pod's manifest.
    pub(crate) manifest: Option<PathBuf>,
    /// The container's name.
    pub(crate) component: Component,
    pub(super) image: String,
    pub(crate) arguments: Arguments,
    pub(super) environment: Vec<(String, String)>,
    pub(crate) mounts: Vec<HostMount>,
    /// Whether the kubelet starts the container again, however it exits.
    pub(crate) always_restarts: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodName {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

/// A `hostPath` volume, as one container mounts it.
#[derive(Clone, Debug)]
pub(crate) struct HostMount {
    pub(crate) container_path: PathBuf,
    pub(crate) host_path: PathBuf,
}

impl Container {
    pub(crate) fn on_host(component: Component) -> Self {
        Self {
            pod: None,
            manifest: None,
            component,
            image: String::new(),
            arguments: Arguments::default(),
            environment: Vec::new(),
            mounts: Vec::new(),
            always_restarts: false,
        }
    }

    pub(crate) fn flag(&self, name: &str) -> Option<&str> {
        self.arguments.flag(name)
    }

    /// Returns where the node keeps the file that `--flag` names.
    pub(crate) fn host_path(&self, flag: &str) -> Option<PathBuf> {
        self.flag(flag).map(|path| self.on_node(Path::new(path)))
    }

    /// Returns the node's path for a path in the container.
    pub(super) fn on_node(&self, path: &Path) -> PathBuf {
        let innermost_mount = self
            .mounts
            .iter()
            .filter(|mount| path.starts_with(&mount.container_path))
            .max_by_key(|mount| mount.container_path.as_os_str().len());
        let Some(mount) = innermost_mount else { return path.to_owned() };
        let below_mount = path.strip_prefix(&mount.container_path).unwrap_or(path);
        // `join` would add a trailing slash for a file that is mounted by itself.
        mount.host_path.iter().chain(below_mount).collect()
    }

    /// Whether the file at `host_path` is the node's, and not one in the container's image.
    pub(super) fn sees(&self, host_path: &Path) -> bool {
        self.pod.is_none() || self.mounts.iter().any(|it| host_path.starts_with(&it.host_path))
    }

    /// Returns the mount through which the container uses the node's `file`. That is a mount of the
    /// file itself, or of a folder above it if an argument or a variable also names the file.
    pub(super) fn mount_of(&self, root: &NodeRoot, file: &Path) -> Option<&HostMount> {
        let suffix = format!("/{}", file.file_name()?.to_string_lossy());
        let variables = self.environment.iter().map(|(_, value)| value);
        let is_named = self.arguments.words().chain(variables).any(|it| it.ends_with(&suffix));
        let file = root.resolve(file);
        self.mounts.iter().find(|mount| {
            let mounted = root.resolve(&mount.host_path);
            file == mounted || (is_named && file.starts_with(mounted))
        })
    }

    /// Returns the address that this container gives to the API, if it is kube-vip.
    pub(crate) fn virtual_address(&self) -> Option<Endpoint> {
        let variable = |name: &str| {
            let found = self.environment.iter().rfind(|(known, _)| known == name);
            found.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
        };
        let is_kube_vip =
            [self.component.as_str(), &self.image].iter().any(|it| it.contains("kube-vip"));
        if !is_kube_vip || variable("cp_enable") == Some("false") {
            return None;
        }
        // With dual stack there are two addresses, which come and go together.
        let host = variable("address").or(variable("vip_address"))?.split(',').next()?;
        let port = variable("port").and_then(|port| port.parse().ok());
        Some(Endpoint { host: host.to_owned(), port: port.unwrap_or(DEFAULT_API_SERVER_PORT) })
    }
}

pub(super) const DEFAULT_API_SERVER_PORT: u16 = 6443;

pub(super) fn find<'a>(
    containers: &'a [Container],
    component: &Component,
) -> Option<&'a Container> {
    containers.iter().find(|container| container.component == *component)
}
