//! The real plan, run against a model of a cluster with real certificates.

mod claims;
mod cluster;
mod evidence;
mod pod;
mod recovery;
mod shared;
mod simulation;
mod world;
