//! Encrypting a secret to one recipient, by HPKE (RFC 9180) with X25519, HKDF-SHA256 and AES-256-GCM.
//! It does not prove who sent the secret, so the result must be signed.

use rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as SUITE;
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePublicKey};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Code, Problem, text};

/// A recipient's key pair, in hexadecimal.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecipientKey {
    pub public: String,
    secret: Zeroizing<String>,
}

/// An encrypted secret, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed {
    /// The public key that it is sealed to.
    pub recipient: String,
    encapsulated_key: String,
    ciphertext: String,
}

impl RecipientKey {
    pub fn generate() -> Result<Self, Problem> {
        let (public, secret) = SUITE.generate_key_pair().map_err(|_| failed("made"))?;
        Ok(Self { public: text::hex(&public.0), secret: text::hex(secret.secret_bytes()).into() })
    }

    /// Returns `None` unless `sealed` was made for this key and this `context`.
    pub fn open(&self, sealed: &Sealed, context: &str) -> Option<Zeroizing<Vec<u8>>> {
        let encapsulated = EncapsulatedSecret(text::unhex(&sealed.encapsulated_key)?);
        let (ciphertext, secret) = (text::unhex(&sealed.ciphertext)?, text::unhex(&self.secret)?);
        let opened =
            SUITE.open(&encapsulated, context.as_bytes(), &[], &ciphertext, &secret.into());
        opened.ok().map(Zeroizing::new)
    }
}

impl Sealed {
    pub fn new(recipient: &str, context: &str, secret: &[u8]) -> Result<Self, Problem> {
        let key = HpkePublicKey(text::unhex(recipient).ok_or_else(|| failed("read"))?);
        let (encapsulated, ciphertext) =
            SUITE.seal(context.as_bytes(), &[], secret, &key).map_err(|_| failed("used"))?;
        Ok(Self {
            recipient: recipient.to_owned(),
            encapsulated_key: text::hex(&encapsulated.0),
            ciphertext: text::hex(&ciphertext),
        })
    }
}

fn failed(verb: &str) -> Problem {
    let fix = "check the node's source of randomness, and its version of certshift";
    Problem::new(Code::CannotIssue, "a one-time key", format!("could not be {verb}"), fix)
}
