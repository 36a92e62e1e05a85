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

pub(crate) use self::pod::Pod;
pub(crate) use self::secret::{Data, encode_data};
pub(crate) use self::selector::Selector;
pub(crate) use self::service::{Port, Service};
pub(crate) use self::site::{SITE_KINDS, Site, Target};
pub(crate) use self::template::{Container, Template, Use, Via};
pub(crate) use self::workload::{WORKLOAD_KINDS, Workload};
use crate::api::MANAGER;

pub(crate) const OWN_LABEL: (&str, &str) = ("app.kubernetes.io/name", "certshift");

pub(crate) type Strings = BTreeMap<String, String>;

/// An object of which only the metadata matters.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    pub(crate) metadata: Meta,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) generation: i64,
    pub(crate) creation_timestamp: Timestamp,
    pub(crate) deletion_timestamp: Option<Timestamp>,
    pub(crate) labels: Strings,
    pub(crate) annotations: Strings,
    pub(crate) owner_references: Vec<Owner>,
    pub(crate) managed_fields: Vec<Managed>,
}

impl Meta {
    pub(crate) fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str)
    }

    pub(crate) fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// Whoever else last wrote a field of this name or, failing that, anything.
    pub(crate) fn other_manager(&self, field: &str) -> Option<&str> {
        let others = self.managed_fields.iter();
        let others = others.filter(|each| each.manager != MANAGER && each.subresource.is_empty());
        others.max_by_key(|each| (each.owns(field), each.time)).map(|each| each.manager.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Owner {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Managed {
    pub(crate) manager: String,
    pub(crate) operation: String,
    pub(crate) subresource: String,
    pub(crate) time: Timestamp,
    pub(crate) fields_v1: serde_json::Value,
}

impl Managed {
    /// What it owns in the admission webhook of this name or, with none, in `spec`.
    pub(crate) fn fields_of(&self, webhook: Option<&str>) -> Option<&serde_json::Value> {
        match webhook {
            Some(name) => {
                self.fields_v1.get("f:webhooks")?.get(format!(r#"k:{{"name":"{name}"}}"#))
            }
            None => self.fields_v1.get("f:spec"),
        }
    }

    /// Whether it owns a field of this name, at any depth.
    pub(crate) fn owns(&self, field: &str) -> bool {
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
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
}

pub(crate) fn is_true(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|condition| condition.kind == kind && condition.status == "True")
}

/// The text at a JSON pointer, or else none.
pub(crate) fn text_at<'a>(value: &'a serde_json::Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(serde_json::Value::as_str).unwrap_or_default()
}
