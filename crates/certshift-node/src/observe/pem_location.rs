//! The place of a certificate or a key: a file, or a value that a kubeconfig embeds.

use std::path::{Path, PathBuf};

use certshift_core::Problem;
use certshift_core::read::Contents;
use certshift_files::ReadError;
use certshift_runtime::kubeconfig::DataOrPath;
use zeroize::Zeroizing;

use crate::root::NodeRoot;

#[derive(Clone)]
pub(crate) struct PemLocation {
    /// The path of the file, as the node knows it.
    pub(crate) path: PathBuf,
    /// The file that a write replaces, as this machine knows it.
    pub(crate) target: PathBuf,
    /// The link that `path` ends in, if any, as this machine knows it.
    pub(crate) link: Option<PathBuf>,
    /// The path, for messages.
    pub(crate) source: String,
    /// The whole file.
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    /// The base64 text, if a kubeconfig embeds the certificate or the key.
    pub(super) embedded_data: Option<Zeroizing<String>>,
}

impl PemLocation {
    pub(super) fn of_file(root: &NodeRoot, path: &Path) -> Result<Self, ReadError> {
        Ok(Self::with_content(root, path, root.try_read(path)?))
    }

    pub(super) fn with_content(root: &NodeRoot, path: &Path, bytes: Zeroizing<Vec<u8>>) -> Self {
        Self {
            path: path.to_owned(),
            target: root.resolve(path),
            link: Some(root.resolve_parent(path)).filter(|link| link.is_symlink()),
            source: root.display(path),
            bytes,
            embedded_data: None,
        }
    }

    pub(crate) fn is_embedded(&self) -> bool {
        self.embedded_data.is_some()
    }

    pub(crate) fn pem(&self) -> Result<Zeroizing<Vec<u8>>, Problem> {
        match &self.embedded_data {
            Some(data) => DataOrPath::decode(data, &self.source),
            None => Ok(self.bytes.clone()),
        }
    }

    /// Returns `file` with `pem` in this location, or `None` if the location cannot be found in it.
    pub(crate) fn fill(&self, file: &[u8], pem: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        match &self.embedded_data {
            Some(data) => DataOrPath::replace_in(file, data, pem),
            None => Some(pem.to_vec().into()),
        }
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.target == other.target && self.embedded_data == other.embedded_data
    }

    pub(crate) fn contents(&self) -> Result<Contents, Problem> {
        Contents::parse(&self.source, &self.pem()?, None)
    }
}
