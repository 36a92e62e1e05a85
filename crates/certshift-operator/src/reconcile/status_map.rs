//! The latest value that each object's task has published, for other tasks to read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use certshift_files::lock;
use certshift_kube::ObjectRef;

#[derive(Clone)]
pub(crate) struct StatusMap<T>(Arc<Mutex<BTreeMap<ObjectRef, T>>>);

impl<T: Clone> StatusMap<T> {
    pub(crate) fn entry(&self, object: &ObjectRef) -> StatusMapEntry<T> {
        StatusMapEntry { map: self.clone(), object: object.clone() }
    }

    pub(crate) fn all(&self) -> BTreeMap<ObjectRef, T> {
        lock(&self.0).clone()
    }
}

impl<T> Default for StatusMap<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

/// Sets one object's value in a [`StatusMap`]. Dropping the entry removes the value.
pub(crate) struct StatusMapEntry<T> {
    map: StatusMap<T>,
    object: ObjectRef,
}

impl<T> StatusMapEntry<T> {
    pub(crate) fn set(&self, value: T) {
        lock(&self.map.0).insert(self.object.clone(), value);
    }
}

impl<T> Drop for StatusMapEntry<T> {
    fn drop(&mut self) {
        lock(&self.map.0).remove(&self.object);
    }
}
