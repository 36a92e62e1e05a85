//! Reads a leaf certificate with its key, from a pair of files or from a kubeconfig.

use std::path::{Path, PathBuf};

use certshift_core::read::{Contents, replace_certificate};
use certshift_core::{Certificate, Code, Identity, Problem, text};
use certshift_files::ReadError;
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use zeroize::Zeroizing;

use super::certificate_file::{CertificateFile, FileFormat};
use crate::root::NodeRoot;

/// A leaf certificate with its key, and the bytes of the file that holds the certificate.
pub(crate) struct Credential {
    pub(crate) identity: Identity,
    /// The file that a renewal replaces. For a kubeconfig that points to a certificate file, it is
    /// that file.
    pub(crate) path: PathBuf,
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    /// The CAs that a kubeconfig embeds, which no renewal changes.
    pub(crate) embedded_cas: Vec<Certificate>,
    /// The base64 text that holds the certificate, if a kubeconfig embeds it.
    embedded_data: Option<Zeroizing<String>>,
}

impl Credential {
    pub(crate) fn read(root: &NodeRoot, file: &CertificateFile) -> Result<Self, ReadError> {
        CredentialReader { root, replaced: None }.read(file)
    }

    /// Returns what [`Self::read`] would return if the file at `path` held `bytes`.
    pub(crate) fn read_as_if(
        root: &NodeRoot,
        file: &CertificateFile,
        path: &Path,
        bytes: &[u8],
    ) -> Result<Self, Problem> {
        let reader = CredentialReader { root, replaced: Some((path, bytes)) };
        reader.read(file).map_err(|error| error.problem)
    }

    pub(crate) fn leaf(&self) -> &Certificate {
        self.identity.leaf()
    }

    /// Whether a kubeconfig embeds the certificate. Programs keep such a one until they restart.
    pub(crate) fn is_embedded(&self) -> bool {
        self.embedded_data.is_some()
    }

    /// Returns the file with `new_leaf` in place of the leaf, and every other byte unchanged.
    pub(crate) fn bytes_with_leaf(
        &self,
        root: &NodeRoot,
        new_leaf: &Certificate,
    ) -> Result<Zeroizing<Vec<u8>>, Problem> {
        let source = root.display(&self.path);
        let rewritten = match &self.embedded_data {
            None => replace_certificate(&self.bytes, self.leaf(), new_leaf),
            Some(data) => {
                replace_certificate(&DataOrPath::decode(data, &source)?, self.leaf(), new_leaf)
                    .and_then(|pem| DataOrPath::replace_in(&self.bytes, data, &pem))
            }
        };
        rewritten.ok_or_else(|| {
            Problem::new(
                Code::Unreadable,
                source,
                "holds its certificate in a form that cannot be edited in place",
                "save it as UTF-8, with the certificate as PEM or as base64 on one line",
            )
        })
    }
}

struct CredentialReader<'a> {
    root: &'a NodeRoot,
    /// A path, and the bytes to use in place of that file's.
    replaced: Option<(&'a Path, &'a [u8])>,
}

impl CredentialReader<'_> {
    fn read(&self, file: &CertificateFile) -> Result<Credential, ReadError> {
        match &file.format {
            FileFormat::KeyPair { key } => {
                // If both files are broken, the certificate's problem is the one to report.
                self.contents(&file.path)?;
                self.read_certificate_file(&file.path, &self.contents(key)?)
            }
            FileFormat::Kubeconfig => self.read_kubeconfig(&file.path),
        }
    }

    fn read_certificate_file(&self, path: &Path, keys: &Contents) -> Result<Credential, ReadError> {
        let bytes = self.bytes(path)?;
        let certificates = Contents::parse(self.root.display(path), &bytes, None)?;
        Ok(Credential {
            identity: Identity::assemble(&certificates, keys)?,
            path: path.to_owned(),
            bytes,
            embedded_cas: Vec::new(),
            embedded_data: None,
        })
    }

    fn read_kubeconfig(&self, path: &Path) -> Result<Credential, ReadError> {
        let (source, bytes) = (self.root.display(path), self.bytes(path)?);
        let kubeconfig = Kubeconfig::parse(&source, &text::decode(&bytes))?;
        let user = kubeconfig.current_user();
        let Some((certificate, key)) =
            user.and_then(|user| user.certificate.as_ref().zip(user.key.as_ref()))
        else {
            let message = "has no client certificate and key";
            return Err(Problem::new(Code::Unreadable, source, message, "restore it").into());
        };
        let folder = path.with_file_name("");
        let keys = match key {
            DataOrPath::Embedded(data) => decode(data, &source)?,
            DataOrPath::File(key_path) => self.contents(&folder.join(key_path))?,
        };
        let embedded_cas = embedded_cas(&kubeconfig, &source);
        match certificate {
            DataOrPath::File(certificate_path) => {
                let credential =
                    self.read_certificate_file(&folder.join(certificate_path), &keys)?;
                Ok(Credential { embedded_cas, ..credential })
            }
            DataOrPath::Embedded(data) => Ok(Credential {
                identity: Identity::assemble(&decode(data, &source)?, &keys)?,
                path: path.to_owned(),
                bytes,
                embedded_cas,
                embedded_data: Some(data.clone()),
            }),
        }
    }

    fn contents(&self, path: &Path) -> Result<Contents, ReadError> {
        Ok(Contents::parse(self.root.display(path), &self.bytes(path)?, None)?)
    }

    fn bytes(&self, path: &Path) -> Result<Zeroizing<Vec<u8>>, ReadError> {
        match self.replaced {
            Some((replaced, bytes)) if replaced == path => Ok(bytes.to_vec().into()),
            _ => self.root.try_read(path),
        }
    }
}

/// Returns the CAs of all the kubeconfig's clusters, leaving out any that does not parse.
fn embedded_cas(kubeconfig: &Kubeconfig, source: &str) -> Vec<Certificate> {
    let mut cas = Vec::new();
    for cluster in &kubeconfig.clusters {
        if let Some(DataOrPath::Embedded(data)) = &cluster.authority
            && let Ok(contents) = decode(data, source)
        {
            cas.extend(contents.certificates);
        }
    }
    cas
}

/// Parses the base64 `data` that the kubeconfig `source` embeds.
fn decode(data: &str, source: &str) -> Result<Contents, Problem> {
    Contents::parse(source, &DataOrPath::decode(data, source)?, None)
}
