//! Judges what each Pod serves and trusts: by a TLS handshake where that can show it, and otherwise
//! from when the Pod started and from its on-change policy.

mod handshake;
mod inference;
mod judge;
mod pods;

pub(super) use pods::{PodEvidence, PodsEvidence};
