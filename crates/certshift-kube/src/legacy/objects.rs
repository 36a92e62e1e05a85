//! The few fields that certshift reads of Kubernetes objects. All else is dropped when parsing.

mod pod;
mod secret;
mod selector;
mod service;
mod site;
mod template;
mod workload;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

pub use self::pod::Pod;
pub use self::secret::{Data, encode_data};
pub use self::selector::Selector;
pub use self::service::{Port, Service};
pub use self::site::{SITE_KINDS, Site, Target};
pub use self::template::{Container, Template, Use, Via};
pub use self::workload::{WORKLOAD_KINDS, Workload};
use crate::legacy::api::MANAGER;

pub const OWN_LABEL: (&str, &str) = ("app.kubernetes.io/name", "certshift");

pub type Strings = BTreeMap<String, String>;

/// An object of which only the metadata matters.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Header {
    pub metadata: Meta,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: Strings,
    pub annotations: Strings,
    pub owner_references: Vec<Owner>,
    pub managed_fields: Vec<Managed>,
}

impl Meta {
    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str)
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// Whoever else last wrote a field of this name or, failing that, anything.
    pub fn other_manager(&self, field: &str) -> Option<&str> {
        let others = self.managed_fields.iter();
        let others = others.filter(|each| each.manager != MANAGER && each.subresource.is_empty());
        others.max_by_key(|each| (each.owns(field), each.time)).map(|each| each.manager.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Managed {
    pub manager: String,
    pub operation: String,
    pub subresource: String,
    pub time: Timestamp,
    pub fields_v1: serde_json::Value,
}

impl Managed {
    /// What it owns in the admission webhook of this name or, with none, in `spec`.
    pub fn fields_of(&self, webhook: Option<&str>) -> Option<&serde_json::Value> {
        match webhook {
            Some(name) => {
                self.fields_v1.get("f:webhooks")?.get(format!(r#"k:{{"name":"{name}"}}"#))
            }
            None => self.fields_v1.get("f:spec"),
        }
    }

    /// Whether it owns a field of this name, at any depth.
    pub fn owns(&self, field: &str) -> bool {
        has_key(&self.fields_v1, &format!("f:{field}"))
    }
}

fn has_key(value: &serde_json::Value, key: &str) -> bool {
    value.as_object().is_some_and(|fields| {
        fields.contains_key(key) || fields.values().any(|field| has_key(field, key))
    })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|condition| condition.kind == kind && condition.status == "True")
}

/// The text at a JSON pointer, or else none.
pub fn text_at<'a>(value: &'a serde_json::Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(serde_json::Value::as_str).unwrap_or_default()
}
