//! Public keys that come without a certificate, as those for service-account tokens do.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;

use crate::{Certificate, Code, PrivateKey, Problem, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    pub fn of(key: &PrivateKey) -> Result<Self, Problem> {
        let public = key.signer("a key")?.public_key().map(|it| Self(it.to_vec()));
        public.ok_or_else(|| Problem::new(Code::Unreadable, "a key", "is malformed", "restore it"))
    }

    pub fn in_certificate(certificate: &Certificate) -> Self {
        Self(certificate.spki().to_vec())
    }

    /// Returns the keys of the `PUBLIC KEY` blocks.
    pub fn all_in(pem: &[u8]) -> Vec<Self> {
        let blocks = SubjectPublicKeyInfoDer::pem_slice_iter(pem).map_while(Result::ok);
        blocks.map(|key| Self(key.to_vec())).collect()
    }

    pub fn der(&self) -> &[u8] {
        &self.0
    }

    pub fn to_pem(&self) -> String {
        text::to_pem("PUBLIC KEY", &self.0).to_string()
    }

    /// The `kid` by which Kubernetes names this key in tokens and in its key set.
    pub fn id(&self) -> String {
        URL_SAFE_NO_PAD.encode(digest(&SHA256, &self.0))
    }
}

/// Returns the `kid` in the header of a JSON Web Token. The token is not verified.
#[cfg(feature = "serde")]
pub fn token_key_id(token: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Header {
        kid: String,
    }
    let header = URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').next()?).ok()?;
    Some(serde_json::from_slice::<Header>(&header).ok()?.kid)
}
