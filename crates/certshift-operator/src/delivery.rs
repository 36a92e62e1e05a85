//! How new content reaches running Pods: each workload's policy, volume refreshes and restarts.
//!
//! `on_change` delivers changes with it, and `certificates` uses it to refresh volumes and to learn
//! what a Pod will do with a new certificate.

mod certificate_needs;
mod go_bool;
mod mode;
mod policy;
mod refresh;
mod reloader;
mod rollout;
mod source_modes;

pub(crate) use certificate_needs::{
    CertificateNeeds, CertificateNeedsMap, DeliverableVersion, NeedsEntry, RestartRequest,
};
pub(crate) use go_bool::parse_go_bool;
pub(crate) use mode::OnChangeMode;
pub(crate) use policy::{
    NamespaceDefaults, OnChangePolicy, PolicyAnnotations, RequiredAction, mentions_evict,
    policy_annotations,
};
pub(crate) use refresh::{MAX_CONCURRENT_PATCHES, SECOND_WRITE_DELAY, annotate_pods};
pub(crate) use reloader::{RELOADER_DOMAIN, ReloaderRules};
pub(crate) use rollout::{RestartMethod, restart_stamp};
