//! What is known about one Pod before a decision. It is plain data.

use std::sync::Arc;

use certshift_kube::ObjectRef;
use certshift_kube::annotations::CERTIFICATE_EXPIRES;
use certshift_kube::objects::PodSummary;
use jiff::Timestamp;

use crate::delivery::{CertificateNeeds, OnChangePolicy};
use crate::on_change::fingerprint::{Comparison, ConsumerFingerprint, InputFingerprint};

pub(super) struct ObservedPod {
    pub(super) pod: Arc<PodSummary>,
    pub(super) policy: Option<OnChangePolicy>,
    /// What it uses under `evict`. This is empty for a Pod that has not opted in.
    pub(super) inputs: Vec<Input>,
    /// The fingerprint of the inputs that exist, as they are now.
    pub(super) present: ConsumerFingerprint,
    pub(super) stored: Option<ConsumerFingerprint>,
}

#[derive(Clone)]
pub(super) struct Input {
    pub(super) source: ObjectRef,
    pub(super) version: Option<String>,
    pub(super) fingerprint: InputFingerprint,
    /// A hash of the content that is the same for every Pod. It is never stored.
    pub(super) content: String,
    /// Whether a new Pod could not start without it.
    pub(super) is_missing: bool,
    pub(super) is_immutable: bool,
    /// When the leaf in it expires, if it has one.
    pub(super) expires: Option<Timestamp>,
    pub(super) needs: Option<Arc<CertificateNeeds>>,
}

impl ObservedPod {
    pub(super) fn is_up(&self) -> bool {
        self.pod.is_ready && !self.pod.is_terminating
    }

    pub(super) fn lags(&self) -> bool {
        !self.pod.is_terminating && self.changed().next().is_some()
    }

    pub(super) fn changed(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(|input| {
            self.stored
                .as_ref()
                .is_some_and(|it| it.compare(&input.fingerprint) == Comparison::Changed)
                || input.needs.as_ref().is_some_and(|it| it.evictions.contains(&self.pod.uid))
        })
    }

    /// When it stops working if it keeps what it started with.
    pub(super) fn deadline(&self) -> Option<Timestamp> {
        let own = self.pod.annotations.get(CERTIFICATE_EXPIRES).and_then(|time| time.parse().ok());
        self.inputs.iter().filter_map(|input| input.needs.as_ref()?.deadline).chain(own).min()
    }
}
