//! Private keys.

use std::fmt;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use zeroize::Zeroizing;

use crate::asn1::{Element, INTEGER, OCTET_STRING, SEQUENCE};
use crate::key_algorithm::{integer, public_modulus};
use crate::{Certificate, Code, KeyAlgorithm, Problem, text};

const NEW_KEY: &str = "make a new key (RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519) and a certificate for it";

/// A decrypted private key, wiped when dropped.
#[derive(Clone, PartialEq, Eq)]
pub struct PrivateKey {
    der: Zeroizing<Vec<u8>>,
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Pkcs1,
    Sec1,
    Pkcs8,
}

impl PrivateKey {
    /// Reads PKCS#1, SEC1 or PKCS#8. The DER structure decides which, because PEM labels are often
    /// wrong.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let key = Element::first(der).filter(|key| key.tag == SEQUENCE)?;
        let format = match key.shape().as_slice() {
            [INTEGER, SEQUENCE, OCTET_STRING, ..] => Format::Pkcs8,
            [INTEGER, OCTET_STRING, ..] => Format::Sec1,
            [INTEGER, INTEGER, INTEGER, INTEGER, INTEGER, INTEGER] if key.child(8).is_some() => {
                Format::Pkcs1
            }
            _ => return None,
        };
        Some(Self { der: Zeroizing::new(key.encoded.to_vec()), format })
    }

    pub fn to_pem(&self) -> Zeroizing<String> {
        let label = match self.format {
            Format::Pkcs1 => "RSA PRIVATE KEY",
            Format::Sec1 => "EC PRIVATE KEY",
            Format::Pkcs8 => "PRIVATE KEY",
        };
        text::to_pem(label, &self.der)
    }

    pub fn der(&self) -> PrivateKeyDer<'_> {
        match self.format {
            Format::Pkcs1 => PrivateKeyDer::Pkcs1(self.der.as_slice().into()),
            Format::Sec1 => PrivateKeyDer::Sec1(self.der.as_slice().into()),
            Format::Pkcs8 => PrivateKeyDer::Pkcs8(self.der.as_slice().into()),
        }
    }

    pub fn algorithm(&self) -> KeyAlgorithm {
        let key = Element::first(&self.der);
        match self.format {
            Format::Pkcs1 => KeyAlgorithm::rsa(self.rsa_modulus()),
            Format::Sec1 => KeyAlgorithm::curve(key.and_then(|key| key.child(2)?.child(0))),
            Format::Pkcs8 => {
                KeyAlgorithm::identify(key.and_then(|key| key.child(1)), self.rsa_modulus())
            }
        }
    }

    /// Loads the key for signing TLS handshakes, or says why TLS cannot use it.
    pub fn signer(&self, source: &str) -> Result<Arc<dyn SigningKey>, Problem> {
        self.load().ok_or_else(|| {
            let algorithm = self.algorithm();
            let (message, fix) = if algorithm.is_supported() {
                (format!("holds a damaged {algorithm} key"), "restore the file")
            } else {
                (format!("holds a key of an unsupported type ({algorithm})"), NEW_KEY)
            };
            self.weakness(source)
                .unwrap_or_else(|| Problem::new(Code::Unreadable, source, message, fix))
        })
    }

    pub fn weakness(&self, source: &str) -> Option<Problem> {
        Some(Problem::new(
            Code::WeakKey,
            source,
            format!("holds {}", self.algorithm().weakness()?),
            NEW_KEY,
        ))
    }

    /// Returns a test for whether a certificate is for this key, or `None` if the key's type is
    /// unsupported.
    pub fn matcher(&self) -> Option<impl Fn(&Certificate) -> bool + use<>> {
        // RSA keys are compared without loading them, which is slow and refuses the weak ones.
        let public = match self.rsa_modulus() {
            Some(modulus) => modulus.to_vec(),
            None => public_part(&self.load()?.public_key()?)?.to_vec(),
        };
        Some(move |certificate: &Certificate| public_part(certificate.spki()) == Some(&public))
    }

    pub fn belongs_to(&self, certificate: &Certificate) -> bool {
        self.matcher().is_some_and(|matches| matches(certificate))
    }

    fn load(&self) -> Option<Arc<dyn SigningKey>> {
        rustls::crypto::aws_lc_rs::sign::any_supported_type(&self.der()).ok()
    }

    fn rsa_modulus(&self) -> Option<&[u8]> {
        let key = Element::first(&self.der)?;
        let pkcs1 = match self.format {
            Format::Pkcs1 => key,
            Format::Pkcs8 => {
                Element::first(key.child(2)?.content).filter(|inner| inner.tag == SEQUENCE)?
            }
            Format::Sec1 => return None,
        };
        integer(pkcs1.child(1)?)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey({})", self.algorithm())
    }
}

/// Returns the bytes that identify a public key: the modulus for RSA, and otherwise the whole key.
fn public_part(spki: &[u8]) -> Option<&[u8]> {
    public_modulus(spki).or_else(|| Element::first(spki)?.child(1)?.bits())
}
