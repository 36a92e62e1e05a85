//! An object that doctor submits to an admission webhook, in a review and in a dry run.

use certshift_kube::client::url_segment;
use certshift_kube::objects::StringMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value};

use super::resource_type::{Operation, ResourceType};

/// The name of the objects that doctor makes up.
pub(super) const SAMPLE_NAME: &str = "certshift-doctor";
/// The annotation in which client-side apply and Argo CD keep the manifest that they applied.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone)]
pub(crate) struct SampleObject {
    pub(super) resource: ResourceType,
    /// The object stays JSON, because it may be of any kind and must be sent as the user wrote it,
    /// even if it is invalid.
    pub(super) object: Value,
    /// An object that exists in the cluster is updated, and any other is created.
    pub(super) operation: Operation,
    /// Whether the object is valid, and not merely of the right kind.
    pub(super) is_realistic: bool,
}

impl SampleObject {
    /// An object that has nothing but its kind.
    pub(super) fn empty(resource: ResourceType) -> Self {
        let object = with_type(Value::Object(Map::new()), &resource);
        Self { resource, object, operation: Operation::Create, is_realistic: false }
    }

    /// An item of a list of `resource`.
    pub(super) fn listed(resource: ResourceType, item: Value) -> Self {
        let object = with_type(item, &resource);
        Self { resource, object, operation: Operation::Update, is_realistic: true }
    }

    /// Gives a made-up object its name and `labels`, and `namespace` if its kind has one.
    pub(super) fn with_metadata(mut self, namespace: &str, labels: StringMap) -> Self {
        let metadata = ObjectMeta {
            name: Some(SAMPLE_NAME.to_owned()),
            namespace: self.resource.is_namespaced.then(|| namespace.to_owned()),
            labels: Some(labels),
            ..ObjectMeta::default()
        };
        if let Some(fields) = self.object.as_object_mut() {
            fields.insert("metadata".into(), serde_json::to_value(metadata).unwrap_or_default());
        }
        self
    }

    /// Sets the namespace as kubectl does: only if the kind has one and the object names none.
    pub(super) fn set_default_namespace(&mut self, namespace: &str) {
        if self.resource.is_namespaced
            && let Some(Value::Object(metadata)) = self.object.get_mut("metadata")
        {
            metadata.entry("namespace").or_insert(namespace.into());
        }
    }

    /// A name that is absent reads as empty.
    pub(super) fn name(&self) -> &str {
        self.metadata_field("name").and_then(Value::as_str).unwrap_or_default()
    }

    /// A namespace that is absent reads as empty.
    pub(super) fn namespace(&self) -> &str {
        self.metadata_field("namespace").and_then(Value::as_str).unwrap_or_default()
    }

    pub(super) fn labels(&self) -> StringMap {
        let labels = self.metadata_field("labels").and_then(Value::as_object).into_iter().flatten();
        labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    }

    /// Only an object that was read from a cluster has a UID.
    pub(super) fn has_uid(&self) -> bool {
        self.metadata_field("uid").is_some()
    }

    pub(super) fn collection_path(&self) -> String {
        self.resource.collection_path(self.namespace())
    }

    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.collection_path(), url_segment(self.name()))
    }

    /// The object without the content of a Secret or ConfigMap, and without the annotation that
    /// holds a copy of that content.
    pub(super) fn object_without_data(&self) -> Value {
        let mut object = self.object.clone();
        if let Some(fields) = object.as_object_mut() {
            fields.retain(|name, _| !["data", "stringData", "binaryData"].contains(&name.as_str()));
        }
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.remove(LAST_APPLIED);
        }
        object
    }

    fn metadata_field(&self, name: &str) -> Option<&Value> {
        self.object.get("metadata")?.get(name)
    }
}

/// Sets `apiVersion` and `kind`, which the items of a list lack.
fn with_type(mut object: Value, resource: &ResourceType) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.insert("apiVersion".into(), resource.api_version().into());
        fields.insert("kind".into(), resource.kind.as_str().into());
    }
    object
}
