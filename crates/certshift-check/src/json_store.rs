//! Finding base64-encoded PEM in JSON, which is how k3s and Traefik store certificates.

use serde_json::{Map, Value};

/// How `-----BEGIN CERTIFICATE` starts in base64.
const ENCODED_CERTIFICATE: &str = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FU";

/// The fields that hold a certificate's key, in a Secret and in the two formats of Traefik.
const KEY_FIELDS: [(&str, &str); 3] =
    [("tls.crt", "tls.key"), ("certificate", "key"), ("Certificate", "Key")];

pub(crate) struct JsonEntry<'a> {
    /// Its domain, or else the name of its field.
    pub(crate) name: &'a str,
    pub(crate) certificate: &'a str,
    pub(crate) key: Option<&'a str>,
}

/// This quick test avoids parsing every JSON file in a folder.
pub(crate) fn may_be(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
        && (text.contains(ENCODED_CERTIFICATE) || text.contains("\"Certificates\""))
}

pub(crate) fn entries(store: &Value) -> Vec<JsonEntry<'_>> {
    match store {
        Value::Array(items) => items.iter().flat_map(entries).collect(),
        Value::Object(fields) => {
            let own =
                fields.iter().filter_map(|(name, value)| entry(fields, name, value.as_str()?));
            own.chain(fields.values().flat_map(entries)).collect()
        }
        _ => Vec::new(),
    }
}

fn entry<'a>(
    fields: &'a Map<String, Value>,
    name: &'a str,
    value: &'a str,
) -> Option<JsonEntry<'a>> {
    let certificate = Some(value).filter(|value| value.starts_with(ENCODED_CERTIFICATE))?;
    let key_field = KEY_FIELDS.iter().find(|(field, _)| *field == name);
    let key = key_field.and_then(|(_, field)| fields.get(*field)?.as_str());
    let domain = [("domain", "main"), ("Domain", "Main")]
        .into_iter()
        .find_map(|(outer, inner)| fields.get(outer)?.get(inner)?.as_str());
    Some(JsonEntry {
        name: domain.unwrap_or(name),
        certificate,
        key: key.filter(|it| !it.is_empty()),
    })
}
