//! Reads the node.

pub(crate) mod authority;
pub(crate) mod backup;
pub(crate) mod components;
pub(crate) mod credential;
pub(crate) mod http;
pub(crate) mod inventory;
pub(crate) mod layout;
pub(crate) mod manifest;
pub(crate) mod process;
