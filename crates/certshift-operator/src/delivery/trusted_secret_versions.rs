//! Keeps `on_change` from delivering an external issuer's new leaf before the caBundles trust it.

use certshift_kube::ObjectRef;

use crate::reconcile::{StatusMap, StatusMapEntry};

/// For each Secret that an external issuer writes, the `resourceVersion` whose CAs every caBundle
/// holds. `certificates` writes it, and `on_change` reads it.
#[derive(Clone, Default)]
pub(crate) struct TrustedSecretVersions(StatusMap<Option<String>>);

/// The entry of one Secret, which is removed when this is dropped.
pub(crate) struct TrustedVersionEntry(StatusMapEntry<Option<String>>);

impl TrustedSecretVersions {
    /// Every version of `secret` counts as not injected, until one is set.
    pub(crate) fn track(&self, secret: &ObjectRef) -> TrustedVersionEntry {
        let entry = self.0.entry(secret);
        entry.set(None);
        TrustedVersionEntry(entry)
    }

    /// Whether `secret` is tracked, and the caBundles may lack the CAs of this version of it.
    pub(crate) fn is_pending(&self, secret: &ObjectRef, version: Option<&str>) -> bool {
        self.0.get(secret).is_some_and(|injected| injected.as_deref() != version)
    }
}

impl TrustedVersionEntry {
    pub(crate) fn set(&self, version: Option<String>) {
        self.0.set(version);
    }
}
