//! Turns the objects that the API server sends into typed ones.
//!
//! Objects arrive as `DynamicObject`s and are parsed one at a time. A typed list would fail as a
//! whole on one odd item, so any tenant could stop a watch.

use kube::api::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Kind;

/// A type that can be read from an object. Every serde type is one, such as k8s-openapi's. A summary
/// that stands for several kinds implements it by hand.
pub trait FromObject: Sized {
    /// Returns `None` if the object does not fit. The parser's error is dropped, because it may
    /// quote a Secret.
    fn from_object(kind: Kind, object: DynamicObject) -> Option<Self>;
}

impl<T: DeserializeOwned> FromObject for T {
    fn from_object(_: Kind, object: DynamicObject) -> Option<Self> {
        let DynamicObject { metadata, mut data, .. } = object;
        remove_nulls(&mut data);
        data.as_object_mut()?.insert("metadata".to_owned(), serde_json::to_value(metadata).ok()?);
        serde_json::from_value(data).ok()
    }
}

/// Go writes an empty list or time as `null`, which here means the same as leaving it out.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}
