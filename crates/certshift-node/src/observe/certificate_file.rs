//! Where a certificate or a CA is expected to be.

use std::path::PathBuf;

use crate::names::CertificateName;

/// The file of a leaf certificate that the node should have.
#[derive(Clone, Debug)]
pub(crate) struct CertificateFile {
    pub(crate) name: CertificateName,
    pub(crate) path: PathBuf,
    pub(crate) format: FileFormat,
}

impl CertificateFile {
    pub(crate) fn key_pair(name: CertificateName, path: PathBuf, key: PathBuf) -> Self {
        Self { name, path, format: FileFormat::KeyPair { key } }
    }

    pub(crate) fn kubeconfig(name: CertificateName, path: PathBuf) -> Self {
        Self { name, path, format: FileFormat::Kubeconfig }
    }

    /// Returns the certificate's path, and the key's if that is given apart from it.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let key = match &self.format {
            FileFormat::KeyPair { key } => Some(key).filter(|key| **key != self.path),
            FileFormat::Kubeconfig => None,
        };
        [&self.path].into_iter().chain(key)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum FileFormat {
    /// A certificate file with its key at `key`, which may be the same file.
    KeyPair {
        key: PathBuf,
    },
    Kubeconfig,
}

/// The files of a CA that the node should have.
pub(crate) struct AuthorityFiles {
    pub(crate) name: CertificateName,
    pub(crate) certificate: PathBuf,
    /// The places where the CA's key may be, likeliest first.
    pub(crate) keys: Vec<PathBuf>,
}
