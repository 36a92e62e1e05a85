//! `certshift.dev/on-change: evict`: replaces Pods one at a time, for owners that certshift cannot restart.
//!
//! Each Pod carries a fingerprint of the content that it started with. The `controller` runs one
//! `reconciler` for each namespace that asks for evictions. That compares each Pod with `observe`,
//! and `plan` decides for the Pods of one owner.

mod controller;
mod observation;
mod observe;
mod plan;
mod reconciler;
#[cfg(test)]
mod tests;

pub(super) use controller::EvictionController;
