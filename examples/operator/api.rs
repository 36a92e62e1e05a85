//! The gRPC service between the adapter and the manager.

#![allow(unreachable_pub, unused_qualifications, reason = "generated code")]

include!(concat!(env!("OUT_DIR"), "/example.Scaler.rs"));

#[derive(Clone, PartialEq, prost::Message)]
pub struct Query {}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Reading {
    #[prost(uint64, tag = "1")]
    pub value: u64,
    /// The name in the caller's certificate.
    #[prost(string, tag = "2")]
    pub caller: String,
}
