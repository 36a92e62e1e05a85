//! A control-plane node's files, laid out as kubeadm lays them out, with any dates.

use crate::{Ca, Dir, Leaf, Spec, forms};

pub const PKI: &str = "etc/kubernetes/pki";
/// What `kubeadm certs renew all` covers.
pub const RENEWED: usize = 11;

pub struct Tree {
    pub dir: Dir,
    pub ca: Ca,
    pub front_proxy_ca: Ca,
    pub etcd_ca: Ca,
}

impl Tree {
    /// Leaves that are good from and until so many days from now, under ten-year CAs.
    pub fn new(from: i64, until: i64) -> Self {
        Self::with_ca(Ca::from_spec(&Ca::spec("kubernetes").days(-800, 3650), None), from, until)
    }

    pub fn with_ca(ca: Ca, from: i64, until: i64) -> Self {
        let tree = Self {
            dir: Dir::new(),
            ca,
            front_proxy_ca: Ca::new("front-proxy-ca"),
            etcd_ca: Ca::new("etcd-ca"),
        };
        let issue = |ca: &Ca, name: &str| ca.issue(&Spec::new(name).names(&[]).days(from, until));
        let by_ca: [(&Ca, &str, &[&str]); 3] = [
            (&tree.ca, "ca", &["apiserver", "apiserver-kubelet-client"]),
            (&tree.front_proxy_ca, "front-proxy-ca", &["front-proxy-client"]),
            (
                &tree.etcd_ca,
                "etcd/ca",
                &["apiserver-etcd-client", "etcd/server", "etcd/peer", "etcd/healthcheck-client"],
            ),
        ];
        for (ca, own_name, leaves) in by_ca {
            tree.put(own_name, &ca.own);
            leaves.iter().for_each(|name| tree.put(name, &issue(ca, name)));
        }
        for name in ["admin", "super-admin", "controller-manager", "scheduler"] {
            tree.dir.write(
                &format!("etc/kubernetes/{name}.conf"),
                tree.kubeconfig(&issue(&tree.ca, name)),
            );
        }
        tree
    }

    pub fn put(&self, name: &str, leaf: &Leaf) {
        self.dir.write(&format!("{PKI}/{name}.crt"), &leaf.chain);
        self.dir.write(&format!("{PKI}/{name}.key"), &leaf.key);
    }

    /// Gives it a kubelet that rotates its own certificate.
    pub fn add_kubelet(&self, leaf: &Leaf) {
        const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        self.dir.write("var/lib/kubelet/pki/kubelet-client-old.pem", leaf.pem.clone() + &leaf.key);
        std::os::unix::fs::symlink(
            "/var/lib/kubelet/pki/kubelet-client-old.pem",
            self.dir.join(&CURRENT[1..]),
        )
        .unwrap();
        self.dir.write(
            "etc/kubernetes/kubelet.conf",
            format!(
                "users:\n- user:\n    client-certificate: {CURRENT}\n    client-key: {CURRENT}\n"
            ),
        );
    }

    pub fn kubeconfig(&self, user: &Leaf) -> String {
        let [cas, certificate, key] =
            [&(self.ca.pem().to_owned() + self.etcd_ca.pem()), &user.chain, &user.key]
                .map(forms::base64);
        format!(
            "# managed by hand\napiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: {cas}\n    server: https://127.0.0.1:1\n  name: k\n\
             contexts:\n- context: {{cluster: k, user: main}}\n  name: c\ncurrent-context: c\nkind: Config\n\
             users:\n- name: other\n  user: {{token: x}}\n- name: main\n  user:\n    client-certificate-data: {certificate}\n    client-key-data: {key}\n"
        )
    }
}
