//! Reads which server a kubeconfig calls, and by which CAs it knows that server.

use std::path::{Path, PathBuf};

use certshift_core::{Certificate, Code, Problem, text};
use certshift_runtime::Endpoint;
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use jiff::Timestamp;

use super::certificate_file::FileFormat;
use super::kubelet;
use super::layout::Layout;
use super::pem_file::changed_at;
use crate::names::CertificateName;
use crate::root::NodeRoot;

/// The current cluster of one of the node's kubeconfigs.
#[derive(Clone)]
pub(crate) struct KubeconfigServer {
    pub(crate) kubeconfig: CertificateName,
    pub(super) path: PathBuf,
    /// The path of the kubeconfig, for messages.
    pub(crate) source: String,
    /// This is `None` if the server is reached through a proxy, or not by HTTPS.
    pub(crate) endpoint: Option<Endpoint>,
    tls_server_name: Option<String>,
    /// Where the CAs are, for messages.
    pub(crate) ca_source: String,
    /// When the kubeconfig, its CA file or a link to either was last written or moved into place.
    pub(crate) cas_changed: Option<Timestamp>,
    pub(crate) embeds_cas: bool,
    pub(crate) skips_verification: bool,
    /// This is empty if the kubeconfig trusts the system's CAs, or any. It is an error if the
    /// kubeconfig cannot be used.
    pub(crate) cas: Result<Vec<Certificate>, Problem>,
}

impl KubeconfigServer {
    /// A kubeconfig that cannot be read is left out, since its certificate is reported.
    pub(super) fn read_all(root: &NodeRoot, layout: &Layout) -> Vec<Self> {
        let others = layout.files.iter().filter(|file| {
            matches!(file.format, FileFormat::Kubeconfig)
                && file.name != CertificateName::KubeletConf
        });
        let kubelet = (CertificateName::KubeletConf, kubelet::kubeconfig_path(&layout.kubelet));
        let paths = others.map(|file| (file.name, file.path.clone())).chain([kubelet]);
        paths.filter_map(|(name, path)| Self::read(root, name, &path)).collect()
    }

    /// The name that the server's certificate must have.
    pub(crate) fn server_name(&self) -> Option<&str> {
        let host = self.endpoint.as_ref().map(|endpoint| endpoint.host.as_str());
        self.tls_server_name.as_deref().or(host)
    }

    pub(crate) fn trusted_cas(&self) -> &[Certificate] {
        self.cas.as_deref().unwrap_or_default()
    }

    fn read(root: &NodeRoot, name: CertificateName, path: &Path) -> Option<Self> {
        let source = root.display(path);
        let kubeconfig = Kubeconfig::parse(&source, &text::decode(&root.read(path).ok()?)).ok()?;
        let cluster = kubeconfig.current_cluster()?;
        let authority = cluster.authority.as_ref().filter(|_| !cluster.skips_verification);
        let on_node = |file: &Path| path.with_file_name("").join(file);
        let (ca_source, ca_path) = match authority {
            Some(DataOrPath::File(file)) => (root.display(&on_node(file)), on_node(file)),
            _ => (format!("the CA inside {source}"), path.to_owned()),
        };
        let cas = authority.map_or(Ok(Vec::new()), |authority| {
            let contents = authority.read(&ca_source, None, |file| root.resolve(&on_node(file)))?;
            Ok(contents.require_certificates()?.to_vec())
        });
        let cas = match kubeconfig.named_cluster().and_then(|cluster| cluster.server.as_ref()) {
            Some(_) => cas,
            None => Err(Problem::new(
                Code::Unreadable,
                &source,
                "has no current context that leads to a server",
                "correct its current-context, and the cluster that this context names",
            )),
        };
        let url = cluster.server.as_deref().filter(|_| !cluster.has_proxy);
        Some(Self {
            kubeconfig: name,
            path: path.to_owned(),
            endpoint: url.and_then(Endpoint::of_url),
            tls_server_name: cluster.tls_server_name.clone(),
            embeds_cas: matches!(authority, Some(DataOrPath::Embedded(_))),
            skips_verification: cluster.skips_verification,
            source,
            ca_source,
            cas_changed: [path, &ca_path]
                .into_iter()
                .flat_map(|file| [root.resolve(file), root.resolve_parent(file)])
                .filter_map(|file| changed_at(&file))
                .max(),
            cas,
        })
    }
}
