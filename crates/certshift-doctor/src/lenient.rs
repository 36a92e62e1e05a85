//! Parsing of JSON that may be malformed, where a value of the wrong type counts as absent.
//!
//! Doctor must say what is wrong with a reply, so one bad field must not hide the others.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Returns `None` only if `json` is not JSON at all.
pub(crate) fn parse<T: DeserializeOwned + Default>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json).ok().map(or_default)
}

/// For `#[serde(deserialize_with)]`, on a field that is not a list.
pub(crate) fn field<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    Value::deserialize(deserializer).map(or_default)
}

fn or_default<T: DeserializeOwned + Default>(value: Value) -> T {
    // serde would fill a struct from a list, field by field.
    if value.is_array() { T::default() } else { T::deserialize(value).unwrap_or_default() }
}
