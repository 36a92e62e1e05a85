//! Where this node keeps each certificate: by its manifests, or else where kubeadm would.

use std::path::{Path, PathBuf};

use certshift_core::{Code, Problem, text};
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use serde::Deserialize;

use crate::Root;
use crate::observe::manifest::{self, Container};

pub(crate) const API_SERVER: &str = "kube-apiserver";
pub(crate) const ETCD: &str = "etcd";
pub(crate) const SCHEDULER: &str = "kube-scheduler";
pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const KUBERNETES: &str = "/etc/kubernetes";
const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// kubeadm's, then kubespray's.
const KUBELET_CONFIGS: [&str; 2] =
    ["/var/lib/kubelet/config.yaml", "/etc/kubernetes/kubelet-config.yaml"];

pub(crate) struct Layout {
    pub(crate) manifests: PathBuf,
    pub(crate) containers: Vec<Container>,
    pub(crate) kubelet: KubeletConfig,
    pub(crate) authorities: Vec<AuthorityFiles>,
    pub(crate) slots: Vec<Slot>,
    pub(crate) problems: Vec<Problem>,
}

#[derive(Clone, Debug)]
pub(crate) struct AuthorityFiles {
    pub(crate) name: &'static str,
    pub(crate) certificate: PathBuf,
    /// The places where its key may be, likeliest first.
    pub(crate) keys: Vec<PathBuf>,
}

/// A certificate that the node should have.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    /// As `kubeadm certs check-expiration` has it.
    pub(crate) name: &'static str,
    pub(crate) path: PathBuf,
    pub(crate) form: Form,
    pub(crate) keeper: Keeper,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Pair { key: PathBuf },
    Kubeconfig,
}

/// Who normally renews it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keeper {
    Administrator,
    /// The kubelet rotates its client certificate, unless it was kept from doing so in time.
    Kubelet,
    /// Its serving certificate is self-signed or comes from a request, so certshift only lists it.
    KubeletServing,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KubeletConfig {
    static_pod_path: Option<PathBuf>,
    tls_cert_file: Option<PathBuf>,
    tls_private_key_file: Option<PathBuf>,
    pub(crate) address: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) healthz_bind_address: Option<String>,
    pub(crate) healthz_port: Option<u16>,
}

impl Layout {
    pub(crate) fn discover(root: &Root) -> Result<Self, Problem> {
        let folder = root.real(Path::new(KUBERNETES));
        std::fs::read_dir(&folder).map_err(|error| {
            certshift_files::io_problem(&folder, &error)
                .with_fix("run this as root on a kubeadm node, or give --root")
        })?;
        let config = KUBELET_CONFIGS.map(Path::new).into_iter().find(|path| root.has(path));
        let config = config
            .map(|path| {
                manifest::parse_yaml(
                    &root.show(path),
                    &root.read(path)?,
                    "the kubelet's configuration",
                )
            })
            .transpose();
        let (kubelet, unreadable): (KubeletConfig, _) = config.map_or_else(
            |problem| (Default::default(), Some(problem.warning())),
            |config| (config.unwrap_or_default(), None),
        );

        let manifests = kubelet
            .static_pod_path
            .clone()
            .filter(|path| path.is_absolute())
            .unwrap_or_else(|| Path::new(KUBERNETES).join("manifests"));
        let (containers, mut problems) = manifest::read_all(root, &manifests);
        problems.extend(unreadable);
        let mut layout = Self {
            manifests,
            containers,
            kubelet,
            authorities: Vec::new(),
            slots: Vec::new(),
            problems,
        };
        layout.add_control_plane(root);
        layout.add_kubelet(root);
        if layout.slots.is_empty() {
            return Err(Problem::new(
                Code::Unreadable,
                folder.display(),
                "holds no certificate of a kubeadm node",
                "run this on a node, or give --root",
            ));
        }
        Ok(layout)
    }

    pub(crate) fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }

    fn add_control_plane(&mut self, root: &Root) {
        let containers = self.containers.clone();
        let given = |component: &str, flag: &str| {
            containers.iter().find(|container| container.name == component)?.file(flag)
        };
        let runs = |component: &str| containers.iter().any(|container| container.name == component);
        let pki = given(API_SERVER, "tls-cert-file")
            .and_then(|path| Some(path.parent()?.to_owned()))
            .unwrap_or_else(|| Path::new(KUBERNETES).join("pki"));
        let etcd_pki = given(ETCD, "cert-file")
            .and_then(|path| Some(path.parent()?.to_owned()))
            .unwrap_or_else(|| pki.join("etcd"));
        // A tree with no manifests is judged by the files that it has.
        let has_either = |stem: PathBuf| {
            ["crt", "key"].iter().any(|extension| root.has(stem.with_extension(extension)))
        };
        let has_api = runs(API_SERVER) || has_either(pki.join("apiserver"));
        let has_etcd =
            runs(ETCD) || has_either(etcd_pki.join("server")) || has_either(etcd_pki.join("peer"));
        let calls_etcd = given(API_SERVER, "etcd-certfile").is_some()
            || (!runs(API_SERVER) && (has_etcd || has_either(pki.join("apiserver-etcd-client"))));

        let pairs = [
            ("apiserver", has_api, API_SERVER, "tls-cert-file", "tls-private-key-file", &pki),
            (
                "apiserver-etcd-client",
                has_api && calls_etcd,
                API_SERVER,
                "etcd-certfile",
                "etcd-keyfile",
                &pki,
            ),
            (
                "apiserver-kubelet-client",
                has_api,
                API_SERVER,
                "kubelet-client-certificate",
                "kubelet-client-key",
                &pki,
            ),
            (
                "front-proxy-client",
                has_api,
                API_SERVER,
                "proxy-client-cert-file",
                "proxy-client-key-file",
                &pki,
            ),
            ("etcd-server", has_etcd, ETCD, "cert-file", "key-file", &etcd_pki),
            ("etcd-peer", has_etcd, ETCD, "peer-cert-file", "peer-key-file", &etcd_pki),
            ("etcd-healthcheck-client", has_etcd, "", "", "", &etcd_pki),
        ];
        for (name, _, component, certificate_flag, key_flag, folder) in
            pairs.into_iter().filter(|(_, is_expected, ..)| *is_expected)
        {
            let usual = |extension| {
                folder.join(name.strip_prefix("etcd-").unwrap_or(name)).with_extension(extension)
            };
            let path = given(component, certificate_flag).unwrap_or_else(|| usual("crt"));
            self.add(
                name,
                path,
                Form::Pair { key: given(component, key_flag).unwrap_or_else(|| usual("key")) },
                Keeper::Administrator,
            );
        }
        for (name, component) in [
            ("admin.conf", ""),
            ("super-admin.conf", ""),
            ("controller-manager.conf", CONTROLLER_MANAGER),
            ("scheduler.conf", SCHEDULER),
        ] {
            let path =
                given(component, "kubeconfig").unwrap_or_else(|| Path::new(KUBERNETES).join(name));
            // Only the first node of a cluster has super-admin.conf.
            if root.has(&path) || (has_api && name != "super-admin.conf") {
                self.add(name, path, Form::Kubeconfig, Keeper::Administrator);
            }
        }

        let authorities = [
            (
                "ca",
                has_api || root.has(pki.join("ca.crt")),
                given(API_SERVER, "client-ca-file"),
                pki.join("ca.crt"),
            ),
            (
                "front-proxy-ca",
                has_api,
                given(API_SERVER, "requestheader-client-ca-file"),
                pki.join("front-proxy-ca.crt"),
            ),
            (
                "etcd-ca",
                has_etcd || calls_etcd,
                given(ETCD, "trusted-ca-file").or_else(|| given(API_SERVER, "etcd-cafile")),
                etcd_pki.join("ca.crt"),
            ),
        ];
        for (name, _, given_path, usual) in
            authorities.into_iter().filter(|(_, is_expected, ..)| *is_expected)
        {
            let certificate = given_path.unwrap_or_else(|| usual.clone());
            let cfssl = certificate.with_file_name(format!(
                "{}-key.pem",
                certificate.file_stem().unwrap_or_default().to_string_lossy()
            ));
            let mut keys =
                vec![certificate.with_extension("key"), cfssl, usual.with_extension("key")];
            keys.extend(
                given(CONTROLLER_MANAGER, "cluster-signing-key-file").filter(|_| name == "ca"),
            );
            self.authorities.push(AuthorityFiles { name, certificate, keys });
        }
    }

    fn add_kubelet(&mut self, root: &Root) {
        let kubeconfig = Path::new(KUBERNETES).join("kubelet.conf");
        let read =
            root.read(&kubeconfig).and_then(|bytes| Kubeconfig::parse("", &text::decode(&bytes)));
        let pointed_at =
            read.ok().and_then(|read| match read.current_user()?.certificate.as_ref()? {
                DataOrPath::File(path)
                    if path.file_name() == Path::new(KUBELET_CLIENT).file_name() =>
                {
                    Some(Path::new(KUBERNETES).join(path))
                }
                _ => None,
            });
        if root.has(&kubeconfig) && pointed_at.is_none() {
            self.add("kubelet.conf", kubeconfig, Form::Kubeconfig, Keeper::Administrator);
        }
        let rotated = pointed_at.clone().unwrap_or_else(|| KUBELET_CLIENT.into());
        // A copy of /etc/kubernetes alone has none of the kubelet's own files, and lacks nothing.
        if root.has(&rotated)
            || (pointed_at.is_some()
                && rotated.ancestors().nth(2).is_some_and(|folder| root.has(folder)))
        {
            self.add(
                "kubelet-client",
                rotated.clone(),
                Form::Pair { key: rotated.clone() },
                Keeper::Kubelet,
            );
        }

        let beside = |name| rotated.with_file_name(name);
        let configured =
            self.kubelet.tls_cert_file.clone().zip(self.kubelet.tls_private_key_file.clone());
        let usual = [
            ("kubelet-server-current.pem", "kubelet-server-current.pem"),
            ("kubelet.crt", "kubelet.key"),
        ];
        let found = usual
            .into_iter()
            .map(|(certificate, key)| (beside(certificate), beside(key)))
            .find(|(path, _)| root.has(path));
        if let Some((path, key)) = configured.or(found) {
            self.add("kubelet-server", path, Form::Pair { key }, Keeper::KubeletServing);
        }
    }

    fn add(&mut self, name: &'static str, path: PathBuf, form: Form, keeper: Keeper) {
        // One file may serve two purposes, and must be renewed only once.
        if self.slots.iter().all(|slot| slot.path != path) {
            self.slots.push(Slot { name, path, form, keeper });
        }
    }
}
