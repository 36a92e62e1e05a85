//! The place of a certificate or a key: a file, or a value that a kubeconfig embeds.

use std::path::PathBuf;

use certshift_core::Problem;
use certshift_core::read::Contents;
use certshift_runtime::kubeconfig::DataOrPath;
use zeroize::Zeroizing;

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

    pub(super) fn contents(&self) -> Result<Contents, Problem> {
        Contents::parse(&self.source, &self.pem()?, None)
    }
}
