//! The content of a Secret or ConfigMap.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certshift_core::Problem;
use certshift_core::read::Contents;
use serde::Deserialize;
use zeroize::Zeroizing;

use super::Meta;

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Data {
    pub metadata: Meta,
    pub immutable: bool,
    #[serde(rename = "type")]
    pub kind: String,
    data: BTreeMap<String, Zeroizing<String>>,
    binary_data: BTreeMap<String, Zeroizing<String>>,
}

impl Data {
    /// Each key with its value as the API gives it, in a fixed order.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.data.iter().chain(&self.binary_data);
        all.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn has(&self, key: &str) -> bool {
        self.data.contains_key(key) || self.binary_data.contains_key(key)
    }

    /// A Secret's value. One that is only white space counts as missing.
    pub fn bytes(&self, key: &str) -> Option<Zeroizing<Vec<u8>>> {
        let bytes = Zeroizing::new(STANDARD.decode(self.data.get(key)?.as_bytes()).ok()?);
        (!bytes.trim_ascii().is_empty()).then_some(bytes)
    }

    pub fn contents(&self, key: &str) -> Option<Result<Contents, Problem>> {
        let Meta { namespace, name, .. } = &self.metadata;
        let source = format!("secret/{namespace}/{name} ({key})");
        Some(Contents::parse(&source, &self.bytes(key)?, None))
    }

    /// Nothing, if the value is missing or unreadable.
    pub fn readable(&self, key: &str) -> Contents {
        self.contents(key).and_then(Result::ok).unwrap_or_default()
    }
}

pub fn encode_data(bytes: impl AsRef<[u8]>) -> serde_json::Value {
    STANDARD.encode(bytes).into()
}
