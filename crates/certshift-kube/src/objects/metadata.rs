//! Reading an object's metadata without unwrapping each optional field.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    ManagedFieldsEntry, ObjectMeta, OwnerReference,
};
use serde_json::Value;

use crate::annotations::{FIELD_MANAGER, STATE_LABEL};

/// Labels or annotations.
pub type StringMap = BTreeMap<String, String>;

static EMPTY: StringMap = StringMap::new();

/// A field that is absent reads as empty.
pub trait ObjectMetaExt {
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn uid(&self) -> &str;
    fn generation(&self) -> i64;
    fn created(&self) -> Timestamp;
    fn labels(&self) -> &StringMap;
    fn annotations(&self) -> &StringMap;
    fn managed_fields(&self) -> &[ManagedFieldsEntry];
    /// The owner that is marked as the controller.
    fn controller(&self) -> Option<&OwnerReference>;

    fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations().get(name).map(String::as_str)
    }

    /// When the object was last written, by the API server's clock. Writes of its status do not
    /// count. This is `None` if the API server keeps no managed fields for it.
    fn last_written(&self) -> Option<Timestamp> {
        let entries = self.managed_fields().iter().filter(|entry| !entry.is_for_subresource());
        // An object that was restored from a backup has the times of its original.
        Some(entries.map(ManagedFieldsExt::time).max()?.max(self.created()))
    }

    /// The manager other than certshift that last wrote a field of this name or, failing that, any field.
    fn other_manager(&self, field: &str) -> Option<&str> {
        let entries = self.managed_fields().iter();
        let others = entries.filter(|entry| !entry.is_ours() && !entry.is_for_subresource());
        others.max_by_key(|entry| (entry.owns(field), entry.time())).map(ManagedFieldsExt::manager)
    }
}

impl ObjectMetaExt for ObjectMeta {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self.uid.as_deref().unwrap_or_default()
    }

    fn generation(&self) -> i64 {
        self.generation.unwrap_or_default()
    }

    fn created(&self) -> Timestamp {
        self.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
    }

    fn labels(&self) -> &StringMap {
        self.labels.as_ref().unwrap_or(&EMPTY)
    }

    fn annotations(&self) -> &StringMap {
        self.annotations.as_ref().unwrap_or(&EMPTY)
    }

    fn managed_fields(&self) -> &[ManagedFieldsEntry] {
        self.managed_fields.as_deref().unwrap_or_default()
    }

    fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
    }
}

/// What one field manager owns. The set of fields has no schema, so it stays JSON.
pub trait ManagedFieldsExt {
    fn manager(&self) -> &str;
    /// When this manager last wrote.
    fn time(&self) -> Timestamp;
    /// Whether the entry is about a subresource, such as `status`.
    fn is_for_subresource(&self) -> bool;
    fn fields(&self) -> &Value;

    fn is_ours(&self) -> bool {
        self.manager() == FIELD_MANAGER
    }

    /// Whether the manager owns a field of this name, at any depth.
    fn owns(&self, field: &str) -> bool {
        has_field(self.fields(), field)
    }

    /// The fields that it owns in the admission webhook of this name or, with `None`, in `spec`.
    fn fields_of(&self, webhook: Option<&str>) -> Option<&Value> {
        match webhook {
            Some(name) => self.fields().get("f:webhooks")?.get(format!(r#"k:{{"name":"{name}"}}"#)),
            None => self.fields().get("f:spec"),
        }
    }
}

impl ManagedFieldsExt for ManagedFieldsEntry {
    fn manager(&self) -> &str {
        self.manager.as_deref().unwrap_or_default()
    }

    fn time(&self) -> Timestamp {
        self.time.as_ref().map(|time| time.0).unwrap_or_default()
    }

    fn is_for_subresource(&self) -> bool {
        self.subresource.as_ref().is_some_and(|name| !name.is_empty())
    }

    fn fields(&self) -> &Value {
        self.fields_v1.as_ref().map_or(&Value::Null, |fields| &fields.0)
    }
}

/// The metadata of a new object in which certshift keeps its own state.
pub fn state_metadata() -> ObjectMeta {
    let (name, value) = STATE_LABEL;
    ObjectMeta {
        labels: Some([(name.to_owned(), value.to_owned())].into()),
        ..ObjectMeta::default()
    }
}

pub(super) fn has_field(fields: &Value, name: &str) -> bool {
    let mut children = fields.as_object().into_iter().flatten();
    children.any(|(key, below)| key.strip_prefix("f:") == Some(name) || has_field(below, name))
}
