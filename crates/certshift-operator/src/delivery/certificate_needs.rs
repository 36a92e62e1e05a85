//! What the certificates' controller asks of `on_change`, for each Secret or ConfigMap with certificates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use certshift_files::lock;
use certshift_kube::ObjectRef;
use certshift_kube::watch::{Topic, WatchIndex};
use jiff::Timestamp;

/// How a change of one certificate's Secret is to be delivered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CertificateNeeds {
    pub(crate) deliverable: DeliverableVersion,
    /// When a Pod that lags stops working. A restart does not wait for a window that opens later.
    /// After a compromise, it is in the past.
    pub(crate) deadline: Option<Timestamp>,
    /// The workloads under `reload-or-restart` that a handshake shows not to have reloaded.
    pub(crate) restarts: BTreeMap<ObjectRef, RestartRequest>,
    /// The UIDs of the Pods under `evict` that lag, and are not younger than the content.
    pub(crate) evictions: BTreeSet<String>,
}

/// Hurrying Pods to a leaf that a caBundle does not trust yet would bring an outage forward.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum DeliverableVersion {
    /// certshift writes the Secret itself, after the caBundles.
    #[default]
    Any,
    /// An external issuer writes it, and the caBundles are known to trust only this `resourceVersion`.
    Only(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RestartRequest {
    /// A short id of the phase and the certificate. A workload is restarted once for each.
    pub(crate) occasion: String,
    /// Completes the sentence "restart, because …".
    pub(crate) reason: String,
}

/// The needs of every certificate, by its Secret.
#[derive(Clone)]
pub(crate) struct CertificateNeedsMap {
    entries: Arc<Mutex<BTreeMap<ObjectRef, Entry>>>,
    index: WatchIndex,
}

#[derive(Default)]
struct Entry {
    needs: Arc<CertificateNeeds>,
    /// A `resourceVersion` of the Secret, and the stamps of the restarts that followed it.
    restart_stamps: (String, BTreeSet<String>),
}

impl DeliverableVersion {
    pub(crate) fn allows(&self, version: Option<&str>) -> bool {
        match self {
            Self::Any => true,
            Self::Only(trusted) => trusted.as_deref() == version,
        }
    }
}

impl CertificateNeedsMap {
    pub(crate) fn new(index: &WatchIndex) -> Self {
        Self { entries: Arc::default(), index: index.clone() }
    }

    /// The topic that is notified when the needs for `secret` change.
    pub(crate) fn topic(secret: &ObjectRef) -> Topic {
        Topic::of(("certificate needs", secret))
    }

    /// Returns `None` for a Secret that no `ServiceCertificate` names.
    pub(crate) fn get(&self, secret: &ObjectRef) -> Option<Arc<CertificateNeeds>> {
        lock(&self.entries).get(secret).map(|entry| entry.needs.clone())
    }

    pub(crate) fn entry(&self) -> NeedsEntry {
        NeedsEntry { all: self.clone(), source: None }
    }

    fn set(&self, secret: &ObjectRef, needs: CertificateNeeds) {
        if self.get(secret).as_deref() != Some(&needs) {
            lock(&self.entries).entry(secret.clone()).or_default().needs = Arc::new(needs);
            self.index.notify(Self::topic(secret));
        }
    }

    fn remove(&self, secret: &ObjectRef) {
        lock(&self.entries).remove(secret);
        self.index.notify(Self::topic(secret));
    }

    /// Notes that Pods with the restart stamp `stamp` are made after `version` of `secret` was read.
    pub(crate) fn note_restart(&self, secret: &ObjectRef, version: &str, stamp: &str) {
        let mut entries = lock(&self.entries);
        let Some(Entry { restart_stamps, .. }) = entries.get_mut(secret) else { return };
        if restart_stamps.0 != version {
            *restart_stamps = (version.to_owned(), BTreeSet::new());
        }
        restart_stamps.1.insert(stamp.to_owned());
    }

    pub(crate) fn restart_stamps(&self, secret: &ObjectRef, version: &str) -> BTreeSet<String> {
        let entries = lock(&self.entries);
        let noted = entries.get(secret).map(|entry| &entry.restart_stamps);
        noted.filter(|(noted, _)| noted == version).map(|it| it.1.clone()).unwrap_or_default()
    }
}

/// Sets the needs of one task's source. Dropping the entry removes them.
pub(crate) struct NeedsEntry {
    all: CertificateNeedsMap,
    source: Option<ObjectRef>,
}

impl NeedsEntry {
    pub(crate) fn set(&mut self, needs: Option<(ObjectRef, CertificateNeeds)>) {
        let source = needs.as_ref().map(|(source, _)| source);
        if let Some(old) = self.source.take_if(|old| Some(&*old) != source) {
            self.all.remove(&old);
        }
        if let Some((source, needs)) = needs {
            self.all.set(self.source.insert(source), needs);
        }
    }
}

impl Drop for NeedsEntry {
    fn drop(&mut self) {
        self.set(None);
    }
}
