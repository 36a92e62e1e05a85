//! Finds, merges and reads kubeconfigs as kubectl does.
//!
//! No message quotes a kubeconfig's text, apart from the names of its entries and its files.

mod context;
mod files;
mod parse;
mod schema;
mod server;
mod untrusted;

pub(super) use context::Context;
pub(super) use files::Location;
pub(super) use schema::{Cluster, Exec, User};
pub(super) use server::Server;
pub(super) use untrusted::parse_untrusted;
