//! All the certificates and CAs in the node's files, as read at one moment.

use std::path::PathBuf;
use std::time::Duration;

use certshift_core::path::{IssuerIndex, Path, PathVerifier};
use certshift_core::{Certificate, Problem};
use certshift_files::ReadError;
use jiff::Timestamp;

use super::admin_copies::{self, HomeKubeconfig};
use super::authority::Authority;
use super::backup::BackupDir;
use super::certificate_file::CertificateFile;
use super::credential::Credential;
use super::kubeconfig_server::KubeconfigServer;
use super::layout::Layout;
use super::pem_file::{PemFile, SNI_FLAG};
use super::saved_copy::SavedCopy;
use super::{kubeadm_config, kubelet};
use crate::names::{CertificateName, Component};
use crate::node::KubeadmNode;

/// Begins the common name of a kubelet's client certificate. The rest is the name of its Node.
pub(crate) const NODE_USER_PREFIX: &str = "system:node:";

pub(crate) struct Inventory {
    pub(crate) layout: Layout,
    pub(crate) authorities: Vec<Authority>,
    pub(crate) certificates: Vec<StoredCertificate>,
    pub(crate) unreadable: Vec<UnreadableFile>,
    pub(crate) pem_files: Vec<PemFile>,
    pub(crate) servers: Vec<KubeconfigServer>,
    pub(crate) home_kubeconfigs: Vec<HomeKubeconfig>,
    /// kubeadm's `certificateValidityPeriod`, if the node has a file that says it.
    pub(crate) configured_lifetime: Option<Duration>,
    /// The layout's problems, and the CAs that are missing or corrupt.
    pub(crate) problems: Vec<Problem>,
}

/// A leaf certificate that was read from disk, with its key.
pub(crate) struct StoredCertificate {
    pub(crate) file: CertificateFile,
    /// The path of the file that holds the certificate, for messages.
    pub(crate) source: String,
    pub(crate) credential: Credential,
}

/// A leaf certificate that is missing or corrupt, or whose key is.
pub(crate) struct UnreadableFile {
    pub(crate) file: CertificateFile,
    pub(crate) error: ReadError,
    /// The backups' copies of it, oldest first.
    pub(crate) copies: Vec<SavedCopy>,
    /// The files that are there and would keep kubeadm from making it anew.
    pub(crate) leftovers: Vec<PathBuf>,
}

/// The certificate that issued a leaf, and the CA file that holds it.
pub(crate) struct Issuer<'a> {
    pub(crate) authority: &'a Authority,
    pub(crate) certificate: &'a Certificate,
}

impl Inventory {
    pub(crate) fn read(node: &KubeadmNode) -> Result<Self, Problem> {
        let (root, layout) = (&node.root, Layout::discover(node)?);
        let (mut authorities, mut problems) = (Vec::new(), layout.problems.clone());
        for files in &layout.authorities {
            match Authority::read(root, files) {
                Ok(authority) => authorities.push(authority),
                Err(problem) => problems.push(problem),
            }
        }
        let (mut certificates, mut unreadable) = (Vec::new(), Vec::new());
        for file in layout.files.iter().cloned() {
            match Credential::read(root, &file) {
                Ok(credential) => {
                    let source = credential.certificate.source.clone();
                    certificates.push(StoredCertificate { file, source, credential });
                }
                Err(error) => unreadable.push(UnreadableFile::new(node, &layout, file, error)),
            }
        }
        Ok(Self {
            pem_files: PemFile::read_all(root, &layout),
            servers: KubeconfigServer::read_all(root, &layout),
            home_kubeconfigs: admin_copies::read_all(root),
            configured_lifetime: kubeadm_config::lifetime_on_node(root),
            layout,
            authorities,
            certificates,
            unreadable,
            problems,
        })
    }

    /// Returns the certificate for this purpose, which may be listed under another name.
    pub(crate) fn certificate(&self, name: CertificateName) -> Option<&StoredCertificate> {
        let path = &self.layout.uses.iter().find(|file| file.name == name)?.path;
        self.certificates.iter().find(|stored| stored.file.path == *path)
    }

    /// The kubelet prefers the certificate that it rotates to the one in its kubeconfig.
    pub(crate) fn kubelet_client(&self) -> Option<&StoredCertificate> {
        self.certificate(CertificateName::KubeletClient)
            .or_else(|| self.certificate(CertificateName::KubeletConf))
    }

    /// The name of the Node, as the kubelet's certificate has it.
    pub(super) fn node_name(&self) -> Option<String> {
        let mut names = self.kubelet_client()?.leaf().subject().values("CN");
        names.find_map(|name| name.strip_prefix(NODE_USER_PREFIX).map(str::to_owned))
    }

    /// Returns the certificate that the program with this kubeconfig presents.
    pub(crate) fn client_of(&self, kubeconfig: CertificateName) -> Option<&StoredCertificate> {
        match kubeconfig {
            CertificateName::KubeletConf => self.kubelet_client(),
            _ => self.certificate(kubeconfig),
        }
    }

    pub(crate) fn server_of(&self, kubeconfig: CertificateName) -> Option<&KubeconfigServer> {
        self.servers.iter().find(|server| server.kubeconfig == kubeconfig)
    }

    pub(crate) fn pem_file(&self, component: &Component, flag: &str) -> Option<&PemFile> {
        self.pem_files.iter().find(|file| file.component == *component && file.flag == flag)
    }

    /// Whether the API server has further certificates, for the names that clients ask for.
    pub(crate) fn has_sni_certificates(&self) -> bool {
        self.layout.container(&Component::ApiServer).is_some_and(|it| it.flag(SNI_FLAG).is_some())
    }

    pub(crate) fn authority(&self, name: CertificateName) -> Option<&Authority> {
        self.authorities.iter().find(|authority| authority.name == name)
    }

    /// Returns the certificates in all of the node's CA files.
    pub(crate) fn cas(&self) -> impl Iterator<Item = &Certificate> {
        self.authorities.iter().flat_map(|authority| &authority.certificates)
    }

    /// Returns `None` if none of the node's CAs issued `leaf`.
    pub(crate) fn issuer_of(&self, leaf: &Certificate) -> Option<Issuer<'_>> {
        self.authorities.iter().find_map(|authority| {
            Some(Issuer { authority, certificate: authority.issuer_of(leaf)? })
        })
    }

    /// Returns the earliest expiry among the CAs above `stored`. They are taken from the node's CA
    /// file or, if none of those issued it, from the certificate's own file.
    pub(crate) fn issuers_expiry(&self, stored: &StoredCertificate) -> Option<Timestamp> {
        let cas = match self.issuer_of(stored.leaf()) {
            Some(issuer) => IssuerIndex::new(&issuer.authority.certificates),
            None => IssuerIndex::new(stored.credential.identity.chain().skip(1)),
        };
        let path = PathVerifier::among(&[&cas]).verify(stored.leaf());
        path.issuers.iter().map(|ca| ca.validity().not_after).min()
    }
}

impl StoredCertificate {
    pub(crate) fn name(&self) -> CertificateName {
        self.file.name
    }

    pub(crate) fn leaf(&self) -> &Certificate {
        self.credential.leaf()
    }

    /// Whether this is a serving certificate that the kubelet rotates, and not a self-signed one.
    pub(crate) fn is_rotated_kubelet_server(&self) -> bool {
        self.name() == CertificateName::KubeletServer && kubelet::is_rotated_server(&self.file.path)
    }
}

impl UnreadableFile {
    fn new(node: &KubeadmNode, layout: &Layout, file: CertificateFile, error: ReadError) -> Self {
        let backups = BackupDir::of(node).list();
        let copies = backups.iter().filter_map(|it| SavedCopy::read(&node.root, it, &file));
        let kubeconfig = (file.name == CertificateName::KubeletClient)
            .then(|| kubelet::kubeconfig_path(&layout.kubelet));
        let paths = file.paths().cloned().chain(kubeconfig);
        let leftovers = paths.filter(|path| node.root.exists(path)).collect();
        Self { copies: copies.collect(), leftovers, file, error }
    }
}

impl Issuer<'_> {
    /// Returns the best path from the issuing certificate, within its file. Only its dates are used,
    /// so a CA counts even if its signature cannot be checked.
    pub(crate) fn path(&self, now: Timestamp) -> Path {
        let cas = [&IssuerIndex::new(&self.authority.certificates)];
        PathVerifier { now: Some(now), ..PathVerifier::among(&cas) }.verify(self.certificate)
    }
}
