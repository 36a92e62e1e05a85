//! The content of a Secret or ConfigMap.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certshift_core::Problem;
use certshift_core::read::Contents;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use zeroize::Zeroizing;

use super::{ObjectMetaExt, state_metadata};
use crate::Kind;

pub const STATE_SECRET_TYPE: &str = "certshift.dev/state";

/// Unlike k8s-openapi's `Secret`, this has no `Debug`, so it cannot reach a log, and its values are
/// wiped when it is dropped.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretOrConfigMap {
    pub metadata: ObjectMeta,
    /// A ConfigMap has none.
    #[serde(rename = "type")]
    pub secret_type: Option<String>,
    /// The kubelet stops watching an immutable object.
    pub immutable: bool,
    data: BTreeMap<String, Zeroizing<String>>,
    binary_data: BTreeMap<String, Zeroizing<String>>,
}

impl SecretOrConfigMap {
    /// Each key with its value as the API encodes it, in a fixed order. Stored fingerprints depend on both.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.data.iter().chain(&self.binary_data);
        all.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn has(&self, key: &str) -> bool {
        self.data.contains_key(key) || self.binary_data.contains_key(key)
    }

    /// The decoded value of a Secret's key. A value that is only white space counts as missing.
    pub fn bytes(&self, key: &str) -> Option<Zeroizing<Vec<u8>>> {
        let bytes = Zeroizing::new(STANDARD.decode(self.data.get(key)?.as_bytes()).ok()?);
        (!bytes.trim_ascii().is_empty()).then_some(bytes)
    }

    /// Each key with its decoded value. A ConfigMap's `data` is plain text, and all else is base64.
    pub fn values(&self, kind: Kind) -> impl Iterator<Item = (&str, Zeroizing<Vec<u8>>)> {
        let data = self.data.iter().map(move |entry| (entry, kind == Kind::ConfigMap));
        let all = data.chain(self.binary_data.iter().map(|entry| (entry, false)));
        all.filter_map(|((key, value), is_text)| {
            let bytes = if is_text {
                value.as_bytes().to_vec()
            } else {
                STANDARD.decode(value.as_bytes()).ok()?
            };
            Some((key.as_str(), Zeroizing::new(bytes)))
        })
    }

    /// The certificates and keys under a Secret's key, or `None` if that key is missing.
    pub fn contents(&self, key: &str) -> Option<Result<Contents, Problem>> {
        let source =
            format!("secret/{}/{} ({key})", self.metadata.namespace(), self.metadata.name());
        Some(Contents::parse(&source, &self.bytes(key)?, None))
    }

    /// The same, but empty if the value is missing or unreadable.
    pub fn contents_or_empty(&self, key: &str) -> Contents {
        self.contents(key).and_then(Result::ok).unwrap_or_default()
    }
}

/// A new Secret in which certshift keeps its own state, with one key.
pub fn state_secret(key: &str, value: &[u8]) -> Secret {
    Secret {
        metadata: state_metadata(),
        type_: Some(STATE_SECRET_TYPE.to_owned()),
        data: Some([(key.to_owned(), ByteString(value.to_vec()))].into()),
        ..Secret::default()
    }
}
