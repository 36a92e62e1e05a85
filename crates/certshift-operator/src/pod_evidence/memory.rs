//! What is remembered of the Pods of one source from one plan to the next. All times are monotonic.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::Fingerprint;
use certshift_kube::objects::ContainerSummary;

use super::refresh_annotation::RefreshStage;

#[derive(Clone, Default)]
pub(crate) struct PodsMemory {
    /// The source's present content, and when it was first seen.
    pub(super) content: Option<(Fingerprint, Duration)>,
    /// By each Pod's UID.
    pub(super) pods: BTreeMap<String, PodMemory>,
}

/// All but the last field start afresh with each new content of the Secret.
#[derive(Clone, Default)]
pub(super) struct PodMemory {
    /// When its annotation was first seen at `Asked`.
    pub(super) asked_at: Option<Duration>,
    /// The annotation that was last sent, and when. The watch shows it only a moment later.
    pub(super) sent: Option<(RefreshStage, Duration)>,
    /// When its volume was first seen to be refreshed, and its containers as they were then.
    pub(super) refreshed: Option<(Duration, Vec<ContainerSummary>)>,
    pub(super) lagging_since: Option<Duration>,
    pub(super) trusts_retired_since: Option<Duration>,
}
