//! certshift on real kubeadm clusters, which `kubelab` starts.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]
#![allow(clippy::print_stdout, reason = "the figures are shown with --show-output")]

#[cfg(feature = "full")]
mod agent;
mod capacity;
mod cluster_cas;
#[cfg(feature = "full")]
mod etcd;
#[cfg(feature = "full")]
mod expiry;
#[cfg(feature = "full")]
mod faults;
#[cfg(feature = "full")]
mod ipv6;
mod lab;
mod operator;
mod packages;
mod refusals;
mod renewal;
#[cfg(feature = "full")]
mod restarts;
mod shared_ca;
#[cfg(feature = "full")]
mod systemd;
mod tutorial;
#[cfg(feature = "full")]
mod upgrade;
#[cfg(feature = "full")]
mod verdicts;
mod webhook;
#[cfg(feature = "full")]
mod workers;
