//! The old and the new private keys of a rotation, and how they travel between control-plane nodes.

use certshift_core::issue::Issued;
use certshift_core::read::Contents;
use certshift_core::sealing::{RecipientKey, Sealed};
use certshift_core::{Certificate, PrivateKey, Problem, PublicKey};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRing(Vec<PrivateKey>);

impl KeyRing {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Seals the keys to the one-time key that `node` has published for the rotation `id`.
    pub fn seal(&self, id: &str, node: &str, recipient: &str) -> Result<Sealed, Problem> {
        Sealed::new(recipient, &context(id, node), self.to_pem().as_bytes())
    }

    pub(super) fn open(id: &str, node: &str, key: &RecipientKey, sealed: &Sealed) -> Option<Self> {
        Self::from_pem(&key.open(sealed, &context(id, node))?)
    }

    pub(crate) fn issuer(&self, ca: &Certificate) -> Option<Issued> {
        let key = self.0.iter().find(|key| key.belongs_to(ca))?;
        Some(Issued { certificate: ca.clone(), key: key.clone() })
    }

    pub(crate) fn private_half(&self, public: &PublicKey) -> Option<&PrivateKey> {
        self.0.iter().find(|key| PublicKey::of(key).is_ok_and(|it| it == *public))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &PrivateKey> {
        self.0.iter()
    }

    fn to_pem(&self) -> Zeroizing<String> {
        let blocks: Vec<_> = self.0.iter().map(PrivateKey::to_pem).collect();
        Zeroizing::new(blocks.iter().map(|block| block.as_str()).collect::<Vec<_>>().concat())
    }

    fn from_pem(pem: &[u8]) -> Option<Self> {
        match pem {
            [] => Some(Self::default()),
            _ => Some(Self(Contents::parse("", pem, None).ok()?.keys)),
        }
    }
}

impl FromIterator<PrivateKey> for KeyRing {
    fn from_iter<I: IntoIterator<Item = PrivateKey>>(keys: I) -> Self {
        Self(keys.into_iter().collect())
    }
}

impl Serialize for KeyRing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_pem())
    }
}

impl<'de> Deserialize<'de> for KeyRing {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pem = Zeroizing::<String>::deserialize(deserializer)?;
        Self::from_pem(pem.as_bytes()).ok_or_else(|| serde::de::Error::custom("expected keys"))
    }
}

fn context(id: &str, node: &str) -> String {
    format!("certshift cluster keys\n{id}\n{node}")
}
