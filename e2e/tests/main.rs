//! certshift against real programs. `scripts/test` installs them and turns these tests on.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]

mod endpoints;
mod faults;
mod inputs;
#[cfg(feature = "kubeadm")]
mod kubeadm;
#[cfg(feature = "kubeadm")]
mod kubeadm_kills;
#[cfg(feature = "kubeadm")]
mod kubeadm_verdicts;
mod listening;
mod namesakes;
#[cfg(feature = "root")]
mod namespaces;
mod nginx;
mod operator_example;
mod paths;
mod redis;
mod resumption;
mod rotation;
#[cfg(feature = "long")]
mod soak;
mod stalls;
mod support;
