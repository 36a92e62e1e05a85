//! The algorithm and strength of a public or private key.

use std::fmt;

use x509_parser::asn1_rs::Oid;

use crate::asn1::{self, Element, INTEGER, SEQUENCE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyAlgorithm {
    Rsa { bits: usize },
    P256,
    P384,
    P521,
    Ed25519,
    MlDsa44,
    MlDsa65,
    MlDsa87,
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
        match self {
            Self::Rsa { bits } => (2048..=8192).contains(&bits),
            Self::Weak(_) | Self::Unsupported(_) => false,
            _ => true,
        }
    }

    pub(crate) fn identify(identifier: Option<Element<'_>>, modulus: Option<&[u8]>) -> Self {
        match dotted(identifier.and_then(|identifier| identifier.child(0))).as_str() {
            "1.2.840.113549.1.1.1" => Self::rsa(modulus),
            "1.2.840.113549.1.1.10" => Self::Unsupported("RSA restricted to PSS"),
            "1.2.840.10045.2.1" => {
                Self::curve(identifier.and_then(|identifier| identifier.child(1)))
            }
            "1.2.840.10040.4.1" => Self::Weak("DSA"),
            "1.3.101.112" => Self::Ed25519,
            "2.16.840.1.101.3.4.3.17" => Self::MlDsa44,
            "2.16.840.1.101.3.4.3.18" => Self::MlDsa65,
            "2.16.840.1.101.3.4.3.19" => Self::MlDsa87,
            "1.3.101.113" => Self::Unsupported("Ed448"),
            _ => Self::Unsupported("unknown"),
        }
    }

    pub(crate) fn rsa(modulus: Option<&[u8]>) -> Self {
        let bits = match modulus {
            Some([first, rest @ ..]) => rest.len() * 8 + (8 - first.leading_zeros() as usize),
            _ => 0,
        };
        Self::Rsa { bits }
    }

    pub(crate) fn curve(parameters: Option<Element<'_>>) -> Self {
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
            Self::MlDsa44 => f.write_str("ML-DSA-44"),
            Self::MlDsa65 => f.write_str("ML-DSA-65"),
            Self::MlDsa87 => f.write_str("ML-DSA-87"),
            Self::Weak(name) | Self::Unsupported(name) => f.write_str(name),
        }
    }
}

fn dotted(oid: Option<Element<'_>>) -> String {
    let oid = oid.filter(|oid| oid.tag == asn1::OID && oid.content.len() <= 32);
    oid.map(|oid| Oid::new(oid.content.into()).to_id_string()).unwrap_or_default()
}

pub(crate) fn integer(element: Element<'_>) -> Option<&[u8]> {
    (element.tag == INTEGER).then(|| asn1::without_leading_zeros(element.content))
}

pub(crate) fn public_modulus(spki: &[u8]) -> Option<&[u8]> {
    let bits = Element::first(spki)?.child(1)?.bits()?;
    let (key, []) = Element::split(bits)? else { return None };
    (key.tag == SEQUENCE && key.shape() == [INTEGER, INTEGER]).then(|| integer(key.child(0)?))?
}
