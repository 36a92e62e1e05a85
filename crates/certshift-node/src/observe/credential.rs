//! Reads a leaf certificate with its key, from a pair of files or from a kubeconfig.

use std::path::Path;

use certshift_core::{Certificate, Code, Identity, Problem, text};
use certshift_files::ReadError;
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};

use super::certificate_file::{CertificateFile, FileFormat};
use super::combined_key::PairContent;
use super::pem_location::PemLocation;
use crate::root::NodeRoot;

/// A leaf certificate with its key, and the places of both.
#[derive(Clone)]
pub(crate) struct Credential {
    pub(crate) identity: Identity,
    /// For a kubeconfig that points to a certificate file, this is that file.
    pub(crate) certificate: PemLocation,
    pub(crate) key: PemLocation,
    /// Whether a run was killed while it replaced the key. The locations then show the two files as they
    /// will be once that is finished.
    pub(crate) is_changing_key: bool,
}

impl Credential {
    pub(crate) fn read(root: &NodeRoot, file: &CertificateFile) -> Result<Self, ReadError> {
        CredentialReader { root, replaced: &[] }.read(file)
    }

    /// Returns what [`Self::read`] would return if the files at these paths held these bytes.
    pub(super) fn read_as_if(
        root: &NodeRoot,
        file: &CertificateFile,
        replaced: &[(&Path, &[u8])],
    ) -> Result<Self, Problem> {
        CredentialReader { root, replaced }.read(file).map_err(|error| error.problem)
    }

    pub(crate) fn leaf(&self) -> &Certificate {
        self.identity.leaf()
    }

    pub(crate) fn has_key_file(&self) -> bool {
        self.key.target != self.certificate.target && !self.key.is_embedded()
    }
}

struct CredentialReader<'a> {
    root: &'a NodeRoot,
    replaced: &'a [(&'a Path, &'a [u8])],
}

impl CredentialReader<'_> {
    fn read(&self, file: &CertificateFile) -> Result<Credential, ReadError> {
        let (mut certificate, mut key) = match &file.format {
            FileFormat::KeyPair { key } => {
                let certificate = self.file(&file.path)?;
                // If both files are broken, the certificate's problem is the one to report.
                certificate.contents()?;
                (certificate, self.file(key)?)
            }
            FileFormat::Kubeconfig => self.locations_in_kubeconfig(&file.path)?,
        };
        let combined = PairContent::split(&key.bytes);
        let is_changing_key = combined.is_some();
        if let Some(pair) = combined {
            key.bytes = pair.key;
            if certificate.target == key.target {
                certificate.target = self.root.last_link(&certificate.path);
                certificate.bytes = PairContent::split(&certificate.bytes)
                    .map_or(certificate.bytes, |pair| pair.certificate);
            }
        }
        let identity = Identity::assemble(&certificate.contents()?, &key.contents()?)?;
        Ok(Credential { identity, certificate, key, is_changing_key })
    }

    fn locations_in_kubeconfig(
        &self,
        path: &Path,
    ) -> Result<(PemLocation, PemLocation), ReadError> {
        let file = self.file(path)?;
        let kubeconfig = Kubeconfig::parse(&file.source, &text::decode(&file.bytes))?;
        let user = kubeconfig.current_user();
        let Some((certificate, key)) =
            user.and_then(|user| user.certificate.as_ref().zip(user.key.as_ref()))
        else {
            let message = "has no client certificate and key";
            return Err(Problem::new(Code::Unreadable, file.source, message, "restore it").into());
        };
        let location = |value: &DataOrPath| match value {
            DataOrPath::Embedded(data) => {
                Ok(PemLocation { embedded_data: Some(data.clone()), ..file.clone() })
            }
            DataOrPath::File(other) => self.file(&path.with_file_name("").join(other)),
        };
        Ok((location(certificate)?, location(key)?))
    }

    fn file(&self, path: &Path) -> Result<PemLocation, ReadError> {
        match self.replaced.iter().find(|(replaced, _)| *replaced == path) {
            Some((_, bytes)) => {
                Ok(PemLocation::with_content(self.root, path, bytes.to_vec().into()))
            }
            None => PemLocation::of_file(self.root, path),
        }
    }
}
