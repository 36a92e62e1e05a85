//! The annotation that shows whether the kubelet was asked to give a Pod the Secret's latest content.

use aws_lc_rs::digest::{SHA256, digest};
use certshift_core::text;
use certshift_kube::ObjectRef;
use certshift_kube::annotations::REFRESH_PREFIX;
use certshift_kube::objects::{PodSummary, ReadMode};
use jiff::Timestamp;

use super::write_record::SecretWriteRecord;

/// The part of an annotation's name after the slash may be this long.
const MAX_NAME_BYTES: usize = 63;

/// The annotation that a Pod gets for one write of one Secret.
pub(super) struct RefreshAnnotation<'a> {
    pub(super) name: String,
    pub(super) value: String,
    secret: &'a ObjectRef,
    written: Timestamp,
}

impl<'a> RefreshAnnotation<'a> {
    /// Each Secret has an annotation of its own, since a Pod may mount several.
    pub(super) fn new(secret: &'a ObjectRef, write_record: &SecretWriteRecord) -> Self {
        let name = match secret.name.get(..46) {
            Some(start) if secret.name.len() > MAX_NAME_BYTES => {
                let hash = digest(&SHA256, secret.name.as_bytes());
                format!(
                    "{REFRESH_PREFIX}{start}-{}",
                    text::hex(hash.as_ref().get(..8).unwrap_or_default())
                )
            }
            _ => format!("{REFRESH_PREFIX}{}", secret.name),
        };
        Self { name, value: format!("{:.3}", write_record.at), secret, written: write_record.at }
    }

    /// Whether `pod` mounts the Secret, and may still have an older content of it.
    pub(super) fn is_needed_on(&self, pod: &PodSummary) -> bool {
        pod.references_to(self.secret).any(|reference| reference.read_mode == ReadMode::Volume)
            && pod.created.as_second() <= self.written.as_second() + 1
            && pod.annotations.get(&self.name) != Some(&self.value)
    }
}
