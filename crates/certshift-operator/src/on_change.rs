//! `certshift.dev/on-change`: gets a changed Secret or ConfigMap to the consumers that use it.
//!
//! A consumer is a workload or a KEDA object. It carries a fingerprint of the content that it was last
//! given. The `controller` runs one `reconciler` for each consumer, which reads the present content
//! with `observe`, decides with `plan`, and restarts, refreshes or nudges with `apply`.
//! `eviction` does the same for single Pods, and `usage` is the side that the CLI uses.

mod apply;
mod controller;
mod eviction;
mod fingerprint;
mod fingerprint_key;
mod observe;
mod plan;
mod reconciler;
mod record;
mod shared;
mod usage;

pub(crate) use controller::OnChangeController;
pub use usage::{ConsumerUsage, Freshness, OnChangeSetting, UsageReport, usage};

#[cfg(test)]
mod tests;
