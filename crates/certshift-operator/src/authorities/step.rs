//! The writes that an authority's plan can ask for.

use certshift_core::issue::Issued;
use certshift_kube::ObjectRef;

use super::state::AuthorityRecords;
use crate::announcement::Announcement;

/// Each `version` is the one that was read, or `None` to create the object.
pub(super) enum Step {
    StoreState {
        object: ObjectRef,
        version: Option<String>,
        records: Box<AuthorityRecords>,
        announcement: Option<Announcement>,
    },
    /// Give cert-manager's issuer the CA to sign with.
    FeedIssuer { object: ObjectRef, version: Option<String>, signer: Box<Issued> },
    /// Have cert-manager issue this Certificate again.
    Reissue(ObjectRef),
}

impl Step {
    pub(super) fn object(&self) -> &ObjectRef {
        match self {
            Self::StoreState { object, .. }
            | Self::FeedIssuer { object, .. }
            | Self::Reissue(object) => object,
        }
    }

    /// Whether it changes a CA or who has it, and so must not rest on a cache.
    pub(super) fn needs_live_read(&self) -> bool {
        !matches!(self, Self::Reissue(_))
    }

    /// Words that follow "would", for a dry run.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::StoreState { announcement: Some(announcement), .. } => announcement.describe(),
            Self::StoreState { object, .. } => format!("update {object}"),
            Self::FeedIssuer { object, .. } => format!("write the CA and its key to {object}"),
            Self::Reissue(object) => format!("have {object} reissued"),
        }
    }
}
