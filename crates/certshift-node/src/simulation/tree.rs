//! Writes a node's files as kubeadm does. Paths are relative to the node's root.

use std::path::Path;

use certshift_core::issue::{self, Issued, Reissue};
use certshift_core::read::Contents;
use certshift_core::{PublicKey, duration};
use jiff::Timestamp;
use testkit::{Ca, Leaf, Spec, forms};

use crate::names::Component;

pub(super) const CLUSTER_CA: &str = "etc/kubernetes/pki/ca.crt";
pub(super) const CLUSTER_CA_KEY: &str = "etc/kubernetes/pki/ca.key";
pub(super) const ETCD_CA: &str = "etc/kubernetes/pki/etcd/ca.crt";
pub(super) const FRONT_PROXY_CA: &str = "etc/kubernetes/pki/front-proxy-ca.crt";
pub(super) const TOKEN_KEY: &str = "etc/kubernetes/pki/sa.key";
pub(super) const TOKEN_PUBLIC_KEYS: &str = "etc/kubernetes/pki/sa.pub";

pub(super) const API_SERVER: &str = "etc/kubernetes/pki/apiserver.crt";
pub(super) const API_KUBELET_CLIENT: &str = "etc/kubernetes/pki/apiserver-kubelet-client.crt";
pub(super) const API_ETCD_CLIENT: &str = "etc/kubernetes/pki/apiserver-etcd-client.crt";
pub(super) const FRONT_PROXY_CLIENT: &str = "etc/kubernetes/pki/front-proxy-client.crt";
pub(super) const ETCD_SERVER: &str = "etc/kubernetes/pki/etcd/server.crt";
pub(super) const ETCD_PEER: &str = "etc/kubernetes/pki/etcd/peer.crt";
pub(super) const ETCD_HEALTHCHECK: &str = "etc/kubernetes/pki/etcd/healthcheck-client.crt";

pub(super) const ADMIN_CONF: &str = "etc/kubernetes/admin.conf";
pub(super) const CONTROLLER_MANAGER_CONF: &str = "etc/kubernetes/controller-manager.conf";
pub(super) const SCHEDULER_CONF: &str = "etc/kubernetes/scheduler.conf";
pub(super) const KUBELET_CONF: &str = "etc/kubernetes/kubelet.conf";
pub(super) const KUBELET_CLIENT: &str = "var/lib/kubelet/pki/kubelet-client-current.pem";

/// Each leaf that has a key file beside it, with its CA's file.
pub(super) const KEY_PAIRS: [(&str, &str); 7] = [
    (API_SERVER, CLUSTER_CA),
    (API_KUBELET_CLIENT, CLUSTER_CA),
    (API_ETCD_CLIENT, ETCD_CA),
    (FRONT_PROXY_CLIENT, FRONT_PROXY_CA),
    (ETCD_SERVER, ETCD_CA),
    (ETCD_PEER, ETCD_CA),
    (ETCD_HEALTHCHECK, ETCD_CA),
];
pub(super) const CA_FILES: [&str; 3] = [CLUSTER_CA, ETCD_CA, FRONT_PROXY_CA];
pub(super) const KUBECONFIGS: [&str; 3] = [ADMIN_CONF, CONTROLLER_MANAGER_CONF, SCHEDULER_CONF];
pub(super) const STATIC_PODS: [Component; 4] =
    [Component::Etcd, Component::ApiServer, Component::ControllerManager, Component::Scheduler];

/// The CAs expire before a new leaf would, so they cap the kubelets' certificates.
const CA_DAYS_LEFT: i64 = 100;
const KUBELET_CONFIG: &str =
    "authentication:\n  x509:\n    clientCAFile: /etc/kubernetes/pki/ca.crt\n";

/// The signers with which the cluster begins.
pub(super) struct Pki {
    cas: [(&'static str, Ca); 3],
    token_key: Leaf,
}

impl Pki {
    pub(super) fn new() -> Self {
        let ca = |name| Ca::from_spec(&Ca::spec(name).days(-800, CA_DAYS_LEFT), None);
        let names =
            [(CLUSTER_CA, "kubernetes"), (ETCD_CA, "etcd-ca"), (FRONT_PROXY_CA, "front-proxy-ca")];
        Self { cas: names.map(|(file, name)| (file, ca(name))), token_key: ca("tokens").own }
    }

    pub(super) fn write_worker(&self, root: &Path, name: &str) {
        let (ca, link) = (self.ca(CLUSTER_CA), format!("/{KUBELET_CLIENT}"));
        write(root, CLUSTER_CA, ca.pem());
        write(root, "var/lib/kubelet/config.yaml", KUBELET_CONFIG);
        let user = format!("client-certificate: {link}\n    client-key: {link}");
        write(root, KUBELET_CONF, &kubeconfig(ca, &user));
        write_kubelet_client(root, &self.kubelet_certificate(name, &issued(&ca.own)));
    }

    pub(super) fn write_control_plane(&self, root: &Path, name: &str) {
        self.write_worker(root, name);
        let leaves = KEY_PAIRS.map(|(file, ca)| (file, self.leaf(file, ca)));
        let cas = self.cas.iter().map(|(file, ca)| (*file, ca.own.clone()));
        for (file, leaf) in cas.chain(leaves) {
            write(root, file, &leaf.pem);
            write(root, &key_of(file), &leaf.key);
        }
        for file in KUBECONFIGS {
            let leaf = self.leaf(file, CLUSTER_CA);
            let [certificate, key] = [leaf.pem, leaf.key].map(forms::base64);
            let user =
                format!("client-certificate-data: {certificate}\n    client-key-data: {key}");
            write(root, file, &kubeconfig(self.ca(CLUSTER_CA), &user));
        }
        let public_key = PublicKey::of(&issued(&self.token_key).key).unwrap();
        write(root, TOKEN_KEY, &self.token_key.key);
        write(root, TOKEN_PUBLIC_KEYS, &public_key.to_pem());
        for component in &STATIC_PODS {
            write(root, &manifest_of(component), &manifest(component));
        }
    }

    /// Returns what a controller-manager with this `signer` makes of a kubelet's request.
    pub(super) fn kubelet_certificate(&self, node_name: &str, signer: &Issued) -> Issued {
        let ca = self.ca(CLUSTER_CA);
        let request = issued(&ca.issue(&Spec::new(&format!("system:node:{node_name}")).names(&[])));
        let issuer = &issued(&ca.own).certificate;
        let old = Reissue { old: &request.certificate, issuer, new_key: None };
        let certificate = issue::reissue(old, signer, duration::days(365), Timestamp::now());
        Issued { certificate: certificate.unwrap(), key: request.key }
    }

    fn leaf(&self, file: &str, ca_file: &str) -> Leaf {
        let name = Path::new(file).file_stem().unwrap().to_str().unwrap();
        self.ca(ca_file).issue(&Spec::new(name).days(-1, 364))
    }

    fn ca(&self, file: &str) -> &Ca {
        &self.cas.iter().find(|(known, _)| *known == file).unwrap().1
    }
}

/// Writes a new file and moves the link to it, as the kubelet does.
pub(super) fn write_kubelet_client(root: &Path, Issued { certificate, key }: &Issued) {
    let (link, name) =
        (root.join(KUBELET_CLIENT), format!("kubelet-client-{}.pem", certificate.serial_decimal()));
    let pem = certificate.to_pem() + &key.to_pem();
    testkit::replace(&link.with_file_name(&name), pem.as_bytes());
    certshift_runtime::durable::replace_link(&link, Path::new(&name)).unwrap();
}

pub(super) fn write(root: &Path, file: &str, text: &str) {
    testkit::replace(&root.join(file), text.as_bytes());
}

pub(super) fn key_of(certificate_file: &str) -> String {
    certificate_file.replace(".crt", ".key")
}

pub(super) fn manifest_of(component: &Component) -> String {
    format!("etc/kubernetes/manifests/{component}.yaml")
}

fn issued(leaf: &Leaf) -> Issued {
    let mut contents = Contents::parse("", leaf.combined().as_bytes(), None).unwrap();
    Issued { certificate: contents.certificates.remove(0), key: contents.keys.remove(0) }
}

fn kubeconfig(ca: &Ca, user: &str) -> String {
    let cas = forms::base64(ca.pem());
    format!(
        "clusters:\n- cluster:\n    certificate-authority-data: {cas}\n    server: https://localhost:1\n  name: k\n\
         contexts:\n- context: {{cluster: k, user: u}}\n  name: c\ncurrent-context: c\n\
         users:\n- name: u\n  user:\n    {user}\n"
    )
}

/// Has only the flags and mounts that concern certificates and keys.
fn manifest(component: &Component) -> String {
    const PKI: &str = "etc/kubernetes/pki";
    let file = |flag: &str, path: &str| format!("    - --{flag}=/{path}\n");
    let pair = |flag, key_flag, path| file(flag, path) + &file(key_flag, &key_of(path));
    let (flags, mounts) = match component {
        Component::Etcd => (
            vec![
                pair("cert-file", "key-file", ETCD_SERVER),
                pair("peer-cert-file", "peer-key-file", ETCD_PEER),
                file("peer-trusted-ca-file", ETCD_CA),
                file("trusted-ca-file", ETCD_CA),
            ],
            vec!["etc/kubernetes/pki/etcd"],
        ),
        Component::ApiServer => (
            vec![
                file("client-ca-file", CLUSTER_CA),
                file("etcd-cafile", ETCD_CA),
                pair("etcd-certfile", "etcd-keyfile", API_ETCD_CLIENT),
                pair("kubelet-client-certificate", "kubelet-client-key", API_KUBELET_CLIENT),
                pair("proxy-client-cert-file", "proxy-client-key-file", FRONT_PROXY_CLIENT),
                file("requestheader-client-ca-file", FRONT_PROXY_CA),
                "    - --service-account-issuer=https://kubernetes.default.svc\n".to_owned(),
                file("service-account-key-file", TOKEN_PUBLIC_KEYS),
                file("service-account-signing-key-file", TOKEN_KEY),
                pair("tls-cert-file", "tls-private-key-file", API_SERVER),
            ],
            vec![PKI],
        ),
        Component::ControllerManager => (
            vec![
                file("client-ca-file", CLUSTER_CA),
                pair("cluster-signing-cert-file", "cluster-signing-key-file", CLUSTER_CA),
                file("kubeconfig", CONTROLLER_MANAGER_CONF),
                file("requestheader-client-ca-file", FRONT_PROXY_CA),
                file("root-ca-file", CLUSTER_CA),
                file("service-account-private-key-file", TOKEN_KEY),
            ],
            vec![PKI, CONTROLLER_MANAGER_CONF],
        ),
        _ => (vec![file("kubeconfig", SCHEDULER_CONF)], vec![SCHEDULER_CONF]),
    };
    let (mut mounted, mut volumes) = (String::new(), String::new());
    for (index, path) in mounts.iter().enumerate() {
        mounted += &format!("    - {{name: v{index}, mountPath: /{path}}}\n");
        volumes += &format!("  - {{name: v{index}, hostPath: {{path: /{path}}}}}\n");
    }
    format!(
        "metadata: {{name: {component}, namespace: kube-system}}\nspec:\n  containers:\n  - command:\n    - {component}\n{}    \
         name: {component}\n    volumeMounts:\n{mounted}  volumes:\n{volumes}",
        flags.concat()
    )
}
