#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]

mod admin;
mod architecture;
mod check_chains;
mod check_files;
mod check_output;
mod check_stores;
mod check_wire;
mod cluster;
mod help;
mod idle;
mod kubeconfig;
mod kubeconfig_credentials;
mod kubeconfig_proxy;
mod logging;
mod manual;
mod node;
mod node_extend;
mod node_input;
mod node_layouts;
mod node_policy;
mod parsers;
mod proxy;
mod reference;
mod released;
mod run;
mod run_input;
mod support;
mod watch;
