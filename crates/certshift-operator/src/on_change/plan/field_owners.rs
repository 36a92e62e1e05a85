//! Gives an annotation back to the field managers that owned it before a nudge. Otherwise their next
//! server-side apply of another value would conflict with certshift.

use certshift_core::record::Record;
use certshift_kube::objects::{ManagedFieldsExt, ObjectMetaExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The value of `certshift.dev/nudged-owners`: entries of the managed fields, without their fields.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct AnnotationOwners {
    owners: Vec<ManagedFieldsEntry>,
}

impl AnnotationOwners {
    /// The managers other than certshift that own the annotation `name`.
    pub(super) fn of(metadata: &ObjectMeta, name: &str) -> Self {
        let owns = |entry: &&ManagedFieldsEntry| {
            let annotations = entry.fields().pointer("/f:metadata/f:annotations");
            !entry.is_ours() && annotations.is_some_and(|it| it.get(format!("f:{name}")).is_some())
        };
        let owners = metadata.managed_fields().iter().filter(owns);
        Self {
            owners: owners.map(|it| ManagedFieldsEntry { fields_v1: None, ..it.clone() }).collect(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// The managed fields of `metadata`, with the annotation `name` moved from certshift to these owners.
    pub(super) fn restored_in(self, metadata: &ObjectMeta, name: &str) -> Vec<ManagedFieldsEntry> {
        let (mut entries, field) = (metadata.managed_fields().to_vec(), format!("f:{name}"));
        if !entries.iter().any(|entry| entry.is_ours() && entry.owns(name)) {
            return entries;
        }
        for annotations in entries.iter_mut().filter(|it| it.is_ours()).filter_map(annotations_in) {
            annotations.remove(&field);
        }
        for owner in self.owners {
            // The API server drops the entry of a manager that has lost its only field.
            if !entries.iter().any(|entry| is_same_manager(entry, &owner)) {
                entries.push(owner.clone());
            }
            let entry = entries.iter_mut().find(|entry| is_same_manager(entry, &owner));
            if let Some(annotations) = entry.and_then(annotations_in) {
                annotations.insert(field.clone(), Map::new().into());
            }
        }
        entries
    }
}

impl Record for AnnotationOwners {
    const VERSION: u32 = 1;
}

fn is_same_manager(a: &ManagedFieldsEntry, b: &ManagedFieldsEntry) -> bool {
    (&a.manager, &a.operation, &a.subresource) == (&b.manager, &b.operation, &b.subresource)
}

/// The set of annotations that `entry` owns, which is added if it is absent.
fn annotations_in(entry: &mut ManagedFieldsEntry) -> Option<&mut Map<String, Value>> {
    let mut fields = &mut entry.fields_v1.get_or_insert_with(|| FieldsV1(Map::new().into())).0;
    for name in ["f:metadata", "f:annotations"] {
        fields = fields.as_object_mut()?.entry(name).or_insert_with(|| Map::new().into());
    }
    fields.as_object_mut()
}
