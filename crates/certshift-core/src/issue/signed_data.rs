//! Signing with a CA's key, in the form that X.509 uses: the data, the algorithm and the signature.

use rustls::SignatureScheme;
use rustls::pki_types::{AlgorithmIdentifier, alg_id};
use rustls::sign::Signer;

use super::failed;
use crate::asn1::{BIT_STRING, OCTET_STRING, SEQUENCE};
use crate::{Certificate, PrivateKey, Problem, Signature, signature};

const ALGORITHMS: [(SignatureScheme, AlgorithmIdentifier); 8] = [
    (SignatureScheme::RSA_PKCS1_SHA256, alg_id::RSA_PKCS1_SHA256),
    (SignatureScheme::ECDSA_NISTP256_SHA256, alg_id::ECDSA_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, alg_id::ECDSA_SHA384),
    (SignatureScheme::ECDSA_NISTP521_SHA512, alg_id::ECDSA_SHA512),
    (SignatureScheme::ED25519, alg_id::ED25519),
    (SignatureScheme::ML_DSA_44, alg_id::ML_DSA_44),
    (SignatureScheme::ML_DSA_65, alg_id::ML_DSA_65),
    (SignatureScheme::ML_DSA_87, alg_id::ML_DSA_87),
];

/// Signs a message that is not a certificate. It is signed as an octet string, so the signature can
/// never pass for that of a certificate or a CRL.
pub fn sign_message(key: &PrivateKey, message: &[u8]) -> Result<Vec<u8>, Problem> {
    DataSigner::new(key)?.trailer(&encode(OCTET_STRING, message))
}

/// Whether [`sign_message`] made `signature` with the key of `certificate`.
pub fn is_message_signed_by(certificate: &Certificate, message: &[u8], signature: &[u8]) -> bool {
    let signed = encode(SEQUENCE, &[&encode(OCTET_STRING, message), signature].concat());
    signature::verify(&signed, certificate.spki()) == Signature::Valid
}

pub(super) struct DataSigner {
    signer: Box<dyn Signer>,
    /// The encoded algorithm identifier.
    pub(super) algorithm: Vec<u8>,
}

impl DataSigner {
    pub(super) fn new(key: &PrivateKey) -> Result<Self, Problem> {
        let key = key.signer("the CA's key")?;
        let mut usable = ALGORITHMS.iter().filter_map(|(scheme, id)| {
            Some(Self { signer: key.choose_scheme(&[*scheme])?, algorithm: encode(SEQUENCE, id) })
        });
        usable.next().ok_or_else(|| failed("the CA's key has no usable algorithm"))
    }

    /// Returns what follows `data` in a signed structure.
    pub(super) fn trailer(&self, data: &[u8]) -> Result<Vec<u8>, Problem> {
        let bits = [&[0], &*self.signer.sign(data).map_err(failed)?].concat();
        Ok([self.algorithm.clone(), encode(BIT_STRING, &bits)].concat())
    }
}

pub(super) fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    let length: Vec<_> =
        content.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
    match u8::try_from(content.len()) {
        Ok(short @ ..0x80) => [&[tag, short], content].concat(),
        _ => [&[tag, 0x80 | length.len() as u8], &*length, content].concat(),
    }
}
