//! The client, its watches and the Lease against a scripted API server.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

mod lease;
mod server;
mod throttling;
mod watching;
