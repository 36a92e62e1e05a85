//! Changes the node.

pub(crate) mod restart_and_verify;
