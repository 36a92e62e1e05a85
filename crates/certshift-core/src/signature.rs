//! Checking the signature on a certificate or a CRL.

use std::sync::{Arc, LazyLock};

use aws_lc_rs::signature::{self as aws, UnparsedPublicKey, VerificationAlgorithm};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{AlgorithmIdentifier, alg_id};

use crate::KeyAlgorithm;
use crate::asn1::Element;

/// The result of checking who signed a certificate or a CRL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    Valid,
    Invalid,
    /// The algorithm or the key is one that certshift cannot check, such as MD5. Anyone can make
    /// such a signature, so it must never lead to signing or to trust.
    Unverifiable,
}

/// The crypto provider. It is named explicitly, because rustls's default panics in a program that
/// enables both providers.
pub fn provider() -> &'static Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    &PROVIDER
}

/// Checks whether the key in `spki` signed `signed`, which is a certificate or a CRL.
pub(crate) fn verify(signed: &[u8], spki: &[u8]) -> Signature {
    let Some(parts) = Parts::of(signed, spki) else { return Signature::Invalid };
    let Parts { message, algorithm, signature, key_algorithm, key } = parts;
    let tls = || {
        let all = provider().signature_verification_algorithms.all.iter();
        all.filter(|known| known.signature_alg_id().as_ref() == algorithm)
    };
    let legacy = || {
        LEGACY
            .iter()
            .filter(|known| known.signature.as_ref() == algorithm)
            .filter(|known| known.key.as_ref() == key_algorithm)
    };
    let is_valid = tls()
        .filter(|known| known.public_key_alg_id().as_ref() == key_algorithm)
        .any(|known| known.verify_signature(key, message, signature).is_ok())
        || legacy().any(|known| {
            UnparsedPublicKey::new(known.verifier, key).verify(message, signature).is_ok()
        });
    if is_valid {
        return Signature::Valid;
    }
    let was_checked = match KeyAlgorithm::of_public_key(spki) {
        KeyAlgorithm::Rsa { bits: 1024..2048 } => legacy().next().is_some(),
        key if key.is_supported() => tls().next().is_some() || legacy().next().is_some(),
        _ => false,
    };
    if was_checked { Signature::Invalid } else { Signature::Unverifiable }
}

/// The inputs of a signature check, as they are encoded.
struct Parts<'a> {
    message: &'a [u8],
    algorithm: &'a [u8],
    signature: &'a [u8],
    key_algorithm: &'a [u8],
    key: &'a [u8],
}

impl<'a> Parts<'a> {
    fn of(signed: &'a [u8], spki: &'a [u8]) -> Option<Self> {
        let (signed, spki) = (Element::first(signed)?, Element::first(spki)?);
        Some(Self {
            message: signed.child(0)?.encoded,
            algorithm: signed.child(1)?.content,
            // A signature is whole bytes, so it may have no unused bits.
            signature: signed.child(2).filter(|bits| bits.content.first() == Some(&0))?.bits()?,
            key_algorithm: spki.child(0)?.content,
            key: spki.child(1)?.bits()?,
        })
    }
}

/// An algorithm that TLS refuses, but whose signatures still show which CA issued a certificate.
struct Legacy {
    signature: AlgorithmIdentifier,
    key: AlgorithmIdentifier,
    verifier: &'static dyn VerificationAlgorithm,
}

/// sha1WithRSAEncryption and ecdsa-with-SHA1, for which rustls has no constants.
const RSA_PKCS1_SHA1: AlgorithmIdentifier =
    AlgorithmIdentifier::from_slice(&[6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 5, 5, 0]);
const ECDSA_SHA1: AlgorithmIdentifier =
    AlgorithmIdentifier::from_slice(&[6, 7, 0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 1]);

static LEGACY: [Legacy; 5] = [
    Legacy {
        signature: RSA_PKCS1_SHA1,
        key: alg_id::RSA_ENCRYPTION,
        verifier: &aws::RSA_PKCS1_1024_8192_SHA1_FOR_LEGACY_USE_ONLY,
    },
    Legacy {
        signature: alg_id::RSA_PKCS1_SHA256,
        key: alg_id::RSA_ENCRYPTION,
        verifier: &aws::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
    },
    Legacy {
        signature: alg_id::RSA_PKCS1_SHA512,
        key: alg_id::RSA_ENCRYPTION,
        verifier: &aws::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY,
    },
    Legacy { signature: ECDSA_SHA1, key: alg_id::ECDSA_P256, verifier: &aws::ECDSA_P256_SHA1_ASN1 },
    Legacy { signature: ECDSA_SHA1, key: alg_id::ECDSA_P521, verifier: &aws::ECDSA_P521_SHA1_ASN1 },
];

/// Implements the three methods that all rustls verifiers share, which check that the peer holds
/// its key.
#[macro_export]
macro_rules! verify_handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &rustls::pki_types::CertificateDer<'_>,
            signature: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            let algorithms = &$crate::provider().signature_verification_algorithms;
            rustls::crypto::verify_tls12_signature(message, leaf, signature, algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &rustls::pki_types::CertificateDer<'_>,
            signature: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            let algorithms = &$crate::provider().signature_verification_algorithms;
            rustls::crypto::verify_tls13_signature(message, leaf, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
            $crate::provider().signature_verification_algorithms.supported_schemes()
        }
    };
}
