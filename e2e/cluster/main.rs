//! certshift against a real etcd and kube-apiserver.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]
#![allow(clippy::print_stdout, reason = "the figures are shown with --show-output")]

mod adoption;
mod agent;
mod authorities;
mod backend;
mod certificates;
mod chart;
mod check;
mod cluster_api;
mod cost;
mod doctor;
mod dual_stack;
mod evidence;
mod formats;
mod keda;
mod kstatus;
mod kubeconfig;
mod monitoring;
mod on_change;
mod operator;
mod recovery;
mod released;
mod rotation;
mod space;
mod webhook;
