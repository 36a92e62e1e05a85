//! Judges what each Pod serves and trusts: by a TLS handshake where that can show it, and otherwise
//! from when the Pod started and from its on-change policy.
//!
//! `watches` and `gatherer` observe, and all else is a pure function of what they found.

pub(crate) mod advice;
mod facts;
mod gatherer;
mod handshake;
mod inference;
mod inputs;
mod inquiry;
mod judge;
mod memory;
pub(crate) mod needs;
mod pods;
mod policy;
mod ports;
pub(crate) mod refresh;
mod refresh_annotation;
mod watches;

pub(crate) use facts::{Inquiry, PodFacts};
#[cfg(test)]
pub(crate) use facts::{Lookup, OwnerFacts, PodProbe, PortAnswer};
pub(crate) use gatherer::{Gatherer, Permits};
pub(crate) use inputs::{PlanSettings, PodInputs, SourceRole, TrustState, do_all_await};
pub(crate) use inquiry::{GateProgress, PlannedInquiry};
pub(crate) use memory::PodsMemory;
pub(crate) use pods::{PodEvidence, PodsEvidence};
pub(crate) use ports::{PortRole, PortUse};
pub(crate) use watches::{PodWatches, behind, users_of};
