//! Finds the control plane's certificates: by the manifests' flags, or else where kubeadm puts them.

use std::path::{Path, PathBuf};

use super::certificate_file::{AuthorityFiles, CertificateFile};
use super::container::{self, Container};
use crate::names::{CertificateName, Component};
use crate::node::KUBERNETES_DIR;
use crate::root::NodeRoot;

/// A certificate and key that kubeadm makes for a component.
struct KeyPair {
    name: CertificateName,
    component: Component,
    flags: KeyPairFlags,
}

struct KeyPairFlags {
    certificate: &'static str,
    key: &'static str,
}

static KEY_PAIRS: [KeyPair; 7] = [
    KeyPair {
        name: CertificateName::ApiServer,
        component: Component::ApiServer,
        flags: KeyPairFlags { certificate: "tls-cert-file", key: "tls-private-key-file" },
    },
    KeyPair {
        name: CertificateName::ApiServerEtcdClient,
        component: Component::ApiServer,
        flags: KeyPairFlags { certificate: "etcd-certfile", key: "etcd-keyfile" },
    },
    KeyPair {
        name: CertificateName::ApiServerKubeletClient,
        component: Component::ApiServer,
        flags: KeyPairFlags {
            certificate: "kubelet-client-certificate",
            key: "kubelet-client-key",
        },
    },
    KeyPair {
        name: CertificateName::FrontProxyClient,
        component: Component::ApiServer,
        flags: KeyPairFlags { certificate: "proxy-client-cert-file", key: "proxy-client-key-file" },
    },
    KeyPair {
        name: CertificateName::EtcdServer,
        component: Component::Etcd,
        flags: KeyPairFlags { certificate: "cert-file", key: "key-file" },
    },
    KeyPair {
        name: CertificateName::EtcdPeer,
        component: Component::Etcd,
        flags: KeyPairFlags { certificate: "peer-cert-file", key: "peer-key-file" },
    },
    KeyPair {
        name: CertificateName::EtcdHealthcheckClient,
        component: Component::Etcd,
        // Only an etcd on the host has settings for its clients.
        flags: KeyPairFlags { certificate: "etcdctl-cert", key: "etcdctl-key" },
    },
];

/// The kubeconfigs, each with the component whose `--kubeconfig` may name another path for it.
static KUBECONFIGS: [(CertificateName, Option<Component>); 4] = [
    (CertificateName::AdminConf, None),
    (CertificateName::SuperAdminConf, None),
    (CertificateName::ControllerManagerConf, Some(Component::ControllerManager)),
    (CertificateName::SchedulerConf, Some(Component::Scheduler)),
];

/// Which parts of a control plane the node has, and the folders of their certificates.
pub(super) struct ControlPlane<'a> {
    root: &'a NodeRoot,
    containers: &'a [Container],
    pki_dir: PathBuf,
    etcd_pki_dir: PathBuf,
    has_api_server: bool,
    has_etcd: bool,
    /// Whether the API server calls etcd, here or elsewhere, with a client certificate.
    has_etcd_client: bool,
}

impl<'a> ControlPlane<'a> {
    pub(super) fn new(root: &'a NodeRoot, containers: &'a [Container]) -> Self {
        let api_server = container::find(containers, &Component::ApiServer);
        let etcd = container::find(containers, &Component::Etcd);
        let folder_of = |container: Option<&Container>, flag| {
            Some(container?.host_path(flag)?.parent()?.to_owned())
        };
        let pki_dir = folder_of(api_server, "tls-cert-file")
            .unwrap_or_else(|| Path::new(KUBERNETES_DIR).join("pki"));
        let etcd_pki_dir = folder_of(etcd, "cert-file").unwrap_or_else(|| pki_dir.join("etcd"));

        // Where a manifest is missing, the files that exist show what the node has.
        let has_files = |stem: PathBuf| {
            root.exists(stem.with_extension("crt")) || root.exists(stem.with_extension("key"))
        };
        let has_api_server = api_server.is_some() || has_files(pki_dir.join("apiserver"));
        let has_etcd = etcd.is_some()
            || has_files(etcd_pki_dir.join("server"))
            || has_files(etcd_pki_dir.join("peer"));
        let has_etcd_client = match api_server {
            Some(container) => container.host_path("etcd-certfile").is_some(),
            None => has_etcd || has_files(pki_dir.join("apiserver-etcd-client")),
        };
        Self { root, containers, pki_dir, etcd_pki_dir, has_api_server, has_etcd, has_etcd_client }
    }

    pub(super) fn key_pairs(&self) -> impl Iterator<Item = CertificateFile> {
        KEY_PAIRS.iter().filter(|pair| self.expects(pair)).map(|pair| self.locate(pair))
    }

    pub(super) fn kubeconfigs(&self) -> impl Iterator<Item = CertificateFile> {
        KUBECONFIGS.iter().filter_map(|(name, component)| {
            let path = component
                .as_ref()
                .and_then(|component| self.path_in_flag(component, "kubeconfig"))
                .unwrap_or_else(|| Path::new(KUBERNETES_DIR).join(name.as_str()));
            // Only the first node of a cluster has super-admin.conf.
            let is_required = self.has_api_server && *name != CertificateName::SuperAdminConf;
            (is_required || self.root.exists(&path))
                .then(|| CertificateFile::kubeconfig(*name, path))
        })
    }

    /// `kubelet_ca` is the CA by which the kubelet knows its clients. A worker has no other.
    pub(super) fn authorities(&self, kubelet_ca: Option<&Path>) -> Vec<AuthorityFiles> {
        let mut authorities = Vec::new();
        let worker_ca = kubelet_ca.filter(|path| !self.has_api_server && self.root.exists(path));
        let default_ca = worker_ca.map_or_else(|| self.pki_dir.join("ca.crt"), Path::to_owned);
        if self.has_api_server || self.root.exists(&default_ca) {
            let configured = self.path_in_flag(&Component::ApiServer, "client-ca-file");
            let mut files = authority_files(CertificateName::Ca, configured, &default_ca);
            files.keys.extend(
                self.path_in_flag(&Component::ControllerManager, "cluster-signing-key-file"),
            );
            authorities.push(files);
        }
        if self.has_api_server {
            let configured =
                self.path_in_flag(&Component::ApiServer, "requestheader-client-ca-file");
            let default = self.pki_dir.join("front-proxy-ca.crt");
            authorities.push(authority_files(CertificateName::FrontProxyCa, configured, &default));
        }
        if self.has_etcd || self.has_etcd_client {
            let configured = self
                .path_in_flag(&Component::Etcd, "trusted-ca-file")
                .or_else(|| self.path_in_flag(&Component::ApiServer, "etcd-cafile"));
            let default = self.etcd_pki_dir.join("ca.crt");
            authorities.push(authority_files(CertificateName::EtcdCa, configured, &default));
        }
        authorities
    }

    fn expects(&self, pair: &KeyPair) -> bool {
        if pair.component == Component::Etcd {
            // kubeadm's defaults say nothing about an etcd on the host.
            match container::find(self.containers, &Component::Etcd) {
                Some(etcd) if etcd.pod.is_none() => etcd.flag(pair.flags.certificate).is_some(),
                _ => self.has_etcd,
            }
        } else if pair.name == CertificateName::ApiServerEtcdClient {
            self.has_api_server && self.has_etcd_client
        } else {
            self.has_api_server
        }
    }

    fn locate(&self, pair: &KeyPair) -> CertificateFile {
        let name = pair.name.as_str();
        let default_stem = match pair.component {
            Component::Etcd => self.etcd_pki_dir.join(name.strip_prefix("etcd-").unwrap_or(name)),
            _ => self.pki_dir.join(name),
        };
        let path = |flag, extension| {
            self.path_in_flag(&pair.component, flag)
                .unwrap_or_else(|| default_stem.with_extension(extension))
        };
        let (certificate, key) = (path(pair.flags.certificate, "crt"), path(pair.flags.key, "key"));
        CertificateFile::key_pair(pair.name, certificate, key)
    }

    fn path_in_flag(&self, component: &Component, flag: &str) -> Option<PathBuf> {
        container::find(self.containers, component)?.host_path(flag)
    }
}

fn authority_files(
    name: CertificateName,
    configured: Option<PathBuf>,
    default: &Path,
) -> AuthorityFiles {
    let certificate = configured.unwrap_or_else(|| default.to_owned());
    let stem = certificate.file_stem().unwrap_or_default().to_string_lossy();
    let cfssl_key = certificate.with_file_name(format!("{stem}-key.pem"));
    let keys = vec![certificate.with_extension("key"), cfssl_key, default.with_extension("key")];
    AuthorityFiles { name, certificate, keys }
}
