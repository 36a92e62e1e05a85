#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]

mod connections;
mod grpc;
mod handshakes;
mod http;
mod peers;
mod replacements;
mod resumption;
mod secrets;
mod support;
mod trust;
mod watching;
