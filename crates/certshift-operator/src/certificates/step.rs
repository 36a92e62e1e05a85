//! The writes that a plan can ask for.

use certshift_core::issue::Issued;
use certshift_core::{Certificate, text};
use certshift_kube::annotations::{IMMUTABLE_UID, NAMESPACE_UID, UNUSED_SINCE};
use certshift_kube::objects::InjectionTarget;
use certshift_kube::{Kind, ObjectRef};

use super::state::StateRecords;
use crate::announcement::Announcement;
use crate::pod_evidence::refresh::PodAnnotations;
use crate::write_record::SecretWriteRecord;

pub(super) enum Step {
    StoreState(Box<StateUpdate>),
    Inject(Injection),
    WriteSecret(Box<SecretUpdate>),
    /// Remove the write record from a Secret that another issuer has written since.
    ForgetWrite {
        secret: ObjectRef,
        version: Option<String>,
    },
    AnnotatePods(PodAnnotations),
}

/// A write of the state Secret, which fails if that is no longer at `version`.
pub(super) struct StateUpdate {
    pub(super) object: ObjectRef,
    pub(super) version: Option<String>,
    pub(super) namespace_uid: Option<String>,
    pub(super) immutable_uid: Option<String>,
    pub(super) records: StateRecords,
    /// What the log and an Event say once it is stored. Mere bookkeeping says nothing.
    pub(super) announcement: Option<Announcement>,
}

/// One patch of the caBundles of one object.
pub(super) struct Injection {
    pub(super) object: ObjectRef,
    /// Each caBundle as it was read, with the CAs that it gets.
    pub(super) bundles: Vec<(InjectionTarget, Vec<Certificate>)>,
}

/// One write of the certificate's Secret. The leaf, its key, `ca.crt` and the record change together.
pub(super) struct SecretUpdate {
    pub(super) object: ObjectRef,
    /// The version that was read, or `None` to create it.
    pub(super) version: Option<String>,
    pub(super) new_leaf: Option<NewLeaf>,
    /// The new content of `ca.crt`, if that changes.
    pub(super) cas: Option<Vec<Certificate>>,
    pub(super) removes_ca_key: bool,
    pub(super) write_record: SecretWriteRecord,
}

pub(super) struct NewLeaf {
    pub(super) issued: Issued,
    /// A line for the log and the Event.
    pub(super) summary: String,
}

impl Step {
    /// What it writes to. Failures are counted by this.
    pub(super) fn object(&self) -> ObjectRef {
        match self {
            Self::StoreState(update) => update.object.clone(),
            Self::Inject(injection) => injection.object.clone(),
            Self::WriteSecret(update) => update.object.clone(),
            Self::ForgetWrite { secret, .. } => secret.clone(),
            Self::AnnotatePods(step) => Kind::Pod.all_in(&step.namespace),
        }
    }

    /// Whether it changes trust or a certificate, and so must not rest on a cache.
    pub(super) fn needs_live_read(&self) -> bool {
        !matches!(self, Self::AnnotatePods(_))
    }

    /// Words that follow "would", for a dry run. They hold nothing random, so that each is logged once.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::StoreState(update) => match &update.announcement {
                Some(announcement) => announcement.describe(),
                None => format!("update {}", update.object),
            },
            Self::Inject(injection) => format!("write the CAs to {}", injection.object),
            Self::WriteSecret(update) if update.new_leaf.is_some() => {
                format!("issue a leaf to {}", update.object)
            }
            Self::WriteSecret(update) => format!("write the CAs to {}", update.object),
            Self::ForgetWrite { secret, .. } => format!("adopt {secret} again"),
            Self::AnnotatePods(step) => {
                format!("update the volumes of {}", text::count(step.pods.len(), "Pod"))
            }
        }
    }
}

impl StateUpdate {
    /// Each annotation of the state Secret with its value, or with `None` if it is to be absent.
    pub(super) fn annotations(&self) -> [(&'static str, Option<&str>); 3] {
        [
            (NAMESPACE_UID, self.namespace_uid.as_deref()),
            (IMMUTABLE_UID, self.immutable_uid.as_deref()),
            (UNUSED_SINCE, None),
        ]
    }
}
