//! All the certificates and CAs in the node's files, as read at one moment.

use certshift_core::path::{IssuerIndex, Path, PathVerifier};
use certshift_core::{Certificate, Problem};
use certshift_files::ReadError;
use jiff::Timestamp;

use super::authority::Authority;
use super::certificate_file::CertificateFile;
use super::credential::Credential;
use super::kubelet;
use super::layout::Layout;
use crate::names::CertificateName;
use crate::root::NodeRoot;

pub(crate) struct Inventory {
    pub(crate) layout: Layout,
    pub(crate) authorities: Vec<Authority>,
    pub(crate) certificates: Vec<StoredCertificate>,
    pub(crate) unreadable: Vec<UnreadableFile>,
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
}

/// The certificate that issued a leaf, and the CA file that holds it.
pub(crate) struct Issuer<'a> {
    pub(crate) authority: &'a Authority,
    pub(crate) certificate: &'a Certificate,
}

impl Inventory {
    pub(crate) fn read(root: &NodeRoot) -> Result<Self, Problem> {
        let layout = Layout::discover(root)?;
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
                    let source = root.display(&credential.path);
                    certificates.push(StoredCertificate { file, source, credential });
                }
                Err(error) => unreadable.push(UnreadableFile { file, error }),
            }
        }
        Ok(Self { layout, authorities, certificates, unreadable, problems })
    }

    pub(crate) fn certificate(&self, name: CertificateName) -> Option<&StoredCertificate> {
        self.certificates.iter().find(|stored| stored.name() == name)
    }

    pub(crate) fn authority(&self, name: CertificateName) -> Option<&Authority> {
        self.authorities.iter().find(|authority| authority.name == name)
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
        self.name() == CertificateName::KubeletServer
            && kubelet::is_rotated_server(&self.credential.path)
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
