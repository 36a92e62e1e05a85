//! Checking the signature on a certificate or a CRL, with the algorithms that TLS accepts.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

use crate::asn1::Element;

/// Named outright, because rustls's default panics in a program that enables both providers.
pub fn provider() -> &'static Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    &PROVIDER
}

/// Whether the key in `spki` signed `signed`. `None` when that cannot be told, as with SHA-1.
pub(crate) fn verify(signed: &[u8], spki: &[u8]) -> Option<bool> {
    let (signed, spki) = (Element::first(signed)?, Element::first(spki)?);
    let (message, algorithm, signature) =
        (signed.child(0)?, signed.child(1)?, signed.child(2)?.bits()?);
    let (key_algorithm, key) = (spki.child(0)?, spki.child(1)?.bits()?);

    let algorithms = provider().signature_verification_algorithms.all;
    let mut candidates = algorithms
        .iter()
        .filter(|known| known.signature_alg_id().as_ref() == algorithm.content)
        .peekable();
    candidates.peek()?;
    Some(
        candidates
            .filter(|known| known.public_key_alg_id().as_ref() == key_algorithm.content)
            .any(|known| known.verify_signature(key, message.encoded, signature).is_ok()),
    )
}

/// The three methods that every rustls verifier has alike: they check that the peer holds its key.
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
