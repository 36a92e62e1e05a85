//! Generating a key to take the place of another tool's.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rsa::{KeyPair as RsaKeyPair, KeySize};
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, PqdsaKeyPair};
use rustls::pki_types::PrivateKeyDer;

use super::failed;
use crate::asn1::Element;
use crate::{KeyAlgorithm, PrivateKey, Problem};

/// Generates a key with the algorithm and the encoding of `old`, so that whatever read the old key
/// can read the new one. An unusual RSA size is rounded up.
pub fn key_like(old: &PrivateKey) -> Result<PrivateKey, Problem> {
    generate(old)
        .ok()
        .flatten()
        .ok_or_else(|| failed(format!("no {} key was made", old.algorithm())))
}

fn generate(old: &PrivateKey) -> Result<Option<PrivateKey>, Unspecified> {
    let is_pkcs8 = matches!(old.der(), PrivateKeyDer::Pkcs8(_));
    let ecdsa = |curve| {
        let key = EcdsaKeyPair::generate(curve)?;
        Ok(if is_pkcs8 {
            PrivateKey::from_der(key.to_pkcs8v1()?.as_ref())
        } else {
            PrivateKey::from_der(key.private_key().as_der()?.as_ref())
        })
    };
    let ml_dsa =
        |size| Ok(PrivateKey::from_der(PqdsaKeyPair::generate(size)?.to_pkcs8v1()?.as_ref()));
    match old.algorithm() {
        KeyAlgorithm::Rsa { bits } => rsa(bits, is_pkcs8),
        KeyAlgorithm::P256 => ecdsa(&signature::ECDSA_P256_SHA256_ASN1_SIGNING),
        KeyAlgorithm::P384 => ecdsa(&signature::ECDSA_P384_SHA384_ASN1_SIGNING),
        KeyAlgorithm::P521 => ecdsa(&signature::ECDSA_P521_SHA512_ASN1_SIGNING),
        KeyAlgorithm::Ed25519 => {
            Ok(PrivateKey::from_der(Ed25519KeyPair::generate()?.to_pkcs8v1()?.as_ref()))
        }
        KeyAlgorithm::MlDsa44 => ml_dsa(&signature::ML_DSA_44_SIGNING),
        KeyAlgorithm::MlDsa65 => ml_dsa(&signature::ML_DSA_65_SIGNING),
        KeyAlgorithm::MlDsa87 => ml_dsa(&signature::ML_DSA_87_SIGNING),
        KeyAlgorithm::Weak(_) | KeyAlgorithm::Unsupported(_) => Ok(None),
    }
}

fn rsa(bits: usize, is_pkcs8: bool) -> Result<Option<PrivateKey>, Unspecified> {
    let size = match bits {
        ..=2048 => KeySize::Rsa2048,
        2049..=3072 => KeySize::Rsa3072,
        3073..=4096 => KeySize::Rsa4096,
        _ => KeySize::Rsa8192,
    };
    let pkcs8 = RsaKeyPair::generate(size)?.as_der()?;
    let pkcs8: &[u8] = pkcs8.as_ref();
    // The third field of PKCS#8 is the key as PKCS#1.
    let pkcs1 = || Some(Element::first(pkcs8)?.child(2)?.content);
    Ok(if is_pkcs8 { Some(pkcs8) } else { pkcs1() }.and_then(PrivateKey::from_der))
}
