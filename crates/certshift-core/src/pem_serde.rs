//! Certificates and public keys as PEM strings in stored records.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::read::Contents;
use crate::{Certificate, PublicKey};

impl Serialize for Certificate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_pem())
    }
}

impl<'de> Deserialize<'de> for Certificate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let contents = Contents::parse("", String::deserialize(deserializer)?.as_bytes(), None);
        let certificate = contents.ok().and_then(|mut it| it.certificates.pop());
        certificate.ok_or_else(|| Error::custom("expected a certificate"))
    }
}

impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_pem())
    }
}

impl<'de> Deserialize<'de> for PublicKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let key = Self::all_in(String::deserialize(deserializer)?.as_bytes()).pop();
        key.ok_or_else(|| Error::custom("expected a public key"))
    }
}
