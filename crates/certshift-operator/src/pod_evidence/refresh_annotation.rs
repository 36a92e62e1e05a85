//! The annotation that makes the kubelet give a Pod the Secret's latest content now, and that shows
//! how far this has come.

use aws_lc_rs::digest::{SHA256, digest};
use certshift_core::text;
use certshift_kube::annotations::REFRESH_PREFIX;
use certshift_kube::objects::PodSummary;
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;

use crate::write_record::SecretWriteRecord;

/// The part of an annotation's name after the slash may be this long.
const MAX_NAME_BYTES: usize = 63;

/// The annotation that a Pod gets for one write of one Secret.
pub(super) struct RefreshAnnotation {
    pub(super) name: String,
    stamp: String,
    stored_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RefreshStage {
    /// The kubelet may have seen this annotation before it saw the new Secret, so another follows.
    Asked,
    Refreshed,
    /// Each container that uses the Secret was seen to start again after the refresh.
    Restarted,
}

impl RefreshAnnotation {
    /// Each source has an annotation of its own, since a Pod may mount several.
    pub(super) fn new(source: &ObjectRef, write_record: &SecretWriteRecord) -> Self {
        // No object's name has an underscore, so a ConfigMap cannot be taken for a Secret.
        let kind = if source.kind == Kind::ConfigMap { "configmap_" } else { "" };
        let full = format!("{kind}{}", source.name);
        let name = match full.get(..46) {
            Some(start) if full.len() > MAX_NAME_BYTES => {
                let hash = digest(&SHA256, full.as_bytes());
                format!(
                    "{REFRESH_PREFIX}{start}-{}",
                    text::hex(hash.as_ref().get(..8).unwrap_or_default())
                )
            }
            _ => format!("{REFRESH_PREFIX}{full}"),
        };
        let stamp = format!("{:.3}", write_record.at);
        Self { name, stamp, stored_at: write_record.stored.content }
    }

    pub(super) fn value(&self, stage: RefreshStage) -> String {
        match stage {
            RefreshStage::Asked => format!("{} (asked)", self.stamp),
            RefreshStage::Refreshed => self.stamp.clone(),
            RefreshStage::Restarted => format!("{} (restarted)", self.stamp),
        }
    }

    /// Returns `None` if `pod` has no annotation for this write.
    pub(super) fn stage_of(&self, pod: &PodSummary) -> Option<RefreshStage> {
        let value = pod.annotations.get(&self.name)?;
        [RefreshStage::Asked, RefreshStage::Refreshed, RefreshStage::Restarted]
            .into_iter()
            .find(|stage| self.value(*stage) == *value)
    }

    /// Whether `pod` may have been given an older content. A kubelet's cache lags a little, so that
    /// includes a Pod from the second after the write.
    pub(super) fn concerns(&self, pod: &PodSummary) -> bool {
        self.stored_at.is_none_or(|time| pod.created.as_second() <= time.as_second() + 1)
    }

    pub(super) fn is_pending_on(&self, pod: &PodSummary) -> bool {
        self.concerns(pod) && self.stage_of(pod) < Some(RefreshStage::Refreshed)
    }
}
