//! Private keys, and the algorithms of keys.

use std::fmt;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use x509_parser::asn1_rs::Oid;
use zeroize::Zeroizing;

use crate::asn1::{self, Element, INTEGER, OCTET_STRING, SEQUENCE};
use crate::{Certificate, Code, Problem, read};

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
    /// Reads PKCS#1, SEC1 or PKCS#8. The structure decides, because PEM labels are often wrong.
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
        read::to_pem(label, &self.der)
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

    /// The key, ready to sign handshakes; or why TLS cannot use it.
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

    /// The test for whether a certificate is for this key; `None` when its type is unsupported.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyAlgorithm {
    Rsa { bits: usize },
    P256,
    P384,
    P521,
    Ed25519,
    Weak(&'static str),
    Unsupported(&'static str),
}

impl KeyAlgorithm {
    /// Why the key is too weak to use, as a noun phrase.
    pub fn weakness(self) -> Option<String> {
        match self {
            Self::Rsa { bits } if bits < 2048 => {
                Some(format!("an RSA key of only {bits} bits, where 2048 is the least"))
            }
            Self::Weak(name) => Some(format!("a {name} key, which is too weak")),
            _ => None,
        }
    }

    pub(crate) fn of_public_key(spki: &[u8]) -> Self {
        Self::identify(Element::first(spki).and_then(|spki| spki.child(0)), public_modulus(spki))
    }

    pub(crate) fn is_supported(self) -> bool {
        matches!(
            self,
            Self::Rsa { bits: 2048..=8192 } | Self::P256 | Self::P384 | Self::P521 | Self::Ed25519
        )
    }

    fn identify(identifier: Option<Element<'_>>, modulus: Option<&[u8]>) -> Self {
        match dotted(identifier.and_then(|identifier| identifier.child(0))).as_str() {
            "1.2.840.113549.1.1.1" => Self::rsa(modulus),
            "1.2.840.113549.1.1.10" => Self::Unsupported("RSA restricted to PSS"),
            "1.2.840.10045.2.1" => {
                Self::curve(identifier.and_then(|identifier| identifier.child(1)))
            }
            "1.2.840.10040.4.1" => Self::Weak("DSA"),
            "1.3.101.112" => Self::Ed25519,
            "1.3.101.113" => Self::Unsupported("Ed448"),
            _ => Self::Unsupported("unknown"),
        }
    }

    fn rsa(modulus: Option<&[u8]>) -> Self {
        let bits = match modulus {
            Some([first, rest @ ..]) => rest.len() * 8 + (8 - first.leading_zeros() as usize),
            _ => 0,
        };
        Self::Rsa { bits }
    }

    fn curve(parameters: Option<Element<'_>>) -> Self {
        match dotted(parameters).as_str() {
            "1.2.840.10045.3.1.7" => Self::P256,
            "1.3.132.0.34" => Self::P384,
            "1.3.132.0.35" => Self::P521,
            "1.2.840.10045.3.1.1" => Self::Weak("P-192"),
            "1.3.132.0.33" => Self::Weak("P-224"),
            "1.3.132.0.10" => Self::Unsupported("secp256k1"),
            _ => Self::Unsupported("EC on an uncommon or unnamed curve"),
        }
    }
}

impl fmt::Display for KeyAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rsa { bits } => write!(f, "RSA-{bits}"),
            Self::P256 => f.write_str("P-256"),
            Self::P384 => f.write_str("P-384"),
            Self::P521 => f.write_str("P-521"),
            Self::Ed25519 => f.write_str("Ed25519"),
            Self::Weak(name) | Self::Unsupported(name) => f.write_str(name),
        }
    }
}

fn dotted(oid: Option<Element<'_>>) -> String {
    let oid = oid.filter(|oid| oid.tag == asn1::OID && oid.content.len() <= 32);
    oid.map(|oid| Oid::new(oid.content.into()).to_id_string()).unwrap_or_default()
}

fn integer(element: Element<'_>) -> Option<&[u8]> {
    (element.tag == INTEGER).then(|| asn1::without_leading_zeros(element.content))
}

fn public_modulus(spki: &[u8]) -> Option<&[u8]> {
    let bits = Element::first(spki)?.child(1)?.bits()?;
    let (key, []) = Element::split(bits)? else { return None };
    (key.tag == SEQUENCE && key.shape() == [INTEGER, INTEGER]).then(|| integer(key.child(0)?))?
}

/// What identifies a public key: RSA's modulus, or else all its bits.
fn public_part(spki: &[u8]) -> Option<&[u8]> {
    public_modulus(spki).or_else(|| Element::first(spki)?.child(1)?.bits())
}
