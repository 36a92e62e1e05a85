//! The form of a key file while its key is being replaced: the key, a separator and the certificate.

use certshift_core::read::position;
use zeroize::Zeroizing;

/// PEM readers skip this line. A run that finds it knows that another was killed.
const SEPARATOR: &[u8] =
    b"\n# certshift is replacing this key. If this line stays: certshift node renew\n";

/// The content of a certificate file and of its key file.
#[derive(Clone)]
pub(crate) struct PairContent {
    pub(crate) certificate: Zeroizing<Vec<u8>>,
    pub(crate) key: Zeroizing<Vec<u8>>,
}

impl PairContent {
    /// Returns `None` for an ordinary key file.
    pub(crate) fn split(key_file: &[u8]) -> Option<Self> {
        let (key, rest) = key_file.split_at_checked(position(key_file, SEPARATOR)?)?;
        let certificate = rest.strip_prefix(SEPARATOR)?;
        Some(Self { certificate: certificate.to_vec().into(), key: key.to_vec().into() })
    }

    pub(crate) fn combined(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new([&self.key, SEPARATOR, &self.certificate].concat())
    }
}
