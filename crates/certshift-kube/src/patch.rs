//! The two kinds of patch that certshift writes.
//!
//! It never replaces or applies an object: a replace would drop fields that it does not know, and
//! server-side apply would make it a co-owner of list entries, such as webhooks, that are not its own.

use std::collections::BTreeMap;
use std::fmt;

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, ReplaceOperation, TestOperation};
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::Serialize;
use serde_json::Value;

/// A JSON merge patch. Whatever it does not name stays as it is, and `None` removes an entry.
#[derive(Clone, Default, Serialize)]
#[must_use]
pub struct MergePatch {
    metadata: MetadataPatch,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    data: BTreeMap<String, Value>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct MetadataPatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, Option<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    managed_fields: Vec<ManagedFieldsEntry>,
}

impl MergePatch {
    /// Makes the patch fail with a conflict if the object has changed since `metadata` was read.
    pub fn if_unchanged(self, metadata: &ObjectMeta) -> Self {
        self.if_version(&metadata.resource_version)
    }

    pub fn if_version(mut self, version: &Option<String>) -> Self {
        self.metadata.resource_version.clone_from(version);
        self
    }

    /// Makes the patch fail if another object has taken the name.
    pub fn if_uid(mut self, uid: &str) -> Self {
        self.metadata.uid = Some(uid.to_owned());
        self
    }

    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.metadata.labels.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn annotation(mut self, name: &str, value: Option<&str>) -> Self {
        self.metadata.annotations.insert(name.to_owned(), value.map(str::to_owned));
        self
    }

    /// Replaces the list of who owns which field. A field that this patch changes still becomes ours.
    pub fn managed_fields(mut self, entries: Vec<ManagedFieldsEntry>) -> Self {
        self.metadata.managed_fields = entries;
        self
    }

    /// Sets or removes one key of a Secret.
    pub fn data(mut self, key: &str, value: Option<&[u8]>) -> Self {
        self.data.insert(key.to_owned(), to_json(&value.map(|bytes| ByteString(bytes.to_vec()))));
        self
    }

    /// Sets or removes one key of a ConfigMap.
    pub fn text(mut self, key: &str, value: Option<&str>) -> Self {
        self.data.insert(key.to_owned(), to_json(&value));
        self
    }

    pub fn spec(self, spec: &impl Serialize) -> Self {
        Self { spec: Some(to_json(spec)), ..self }
    }

    pub fn status(self, status: &impl Serialize) -> Self {
        Self { status: Some(to_json(status)), ..self }
    }
}

/// The content is left out, because it may be a key.
impl fmt::Debug for MergePatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MergePatch").finish_non_exhaustive()
    }
}

/// A JSON patch. It fails as a whole, with a conflict, if one of its tests does.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct JsonPatch(pub(crate) json_patch::Patch);

impl JsonPatch {
    /// `path` holds the field names and list indexes from the object's root. `None` as the value
    /// tests that the field is absent.
    pub fn test(self, path: &[&str], value: &impl Serialize) -> Self {
        self.with(PatchOperation::Test(TestOperation {
            path: pointer(path),
            value: to_json(value),
        }))
    }

    pub fn add(self, path: &[&str], value: &impl Serialize) -> Self {
        self.with(PatchOperation::Add(AddOperation { path: pointer(path), value: to_json(value) }))
    }

    pub fn replace(self, path: &[&str], value: &impl Serialize) -> Self {
        self.with(PatchOperation::Replace(ReplaceOperation {
            path: pointer(path),
            value: to_json(value),
        }))
    }

    fn with(mut self, operation: PatchOperation) -> Self {
        self.0.0.push(operation);
        self
    }
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}

/// API types have only strings as map keys, so this cannot fail.
fn to_json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}
