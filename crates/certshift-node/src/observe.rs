//! Reads the node: its files, manifests, backups, processes and listeners. Nothing here changes it.

pub(crate) mod authority;
pub(crate) mod backup;
pub(crate) mod certificate_file;
pub(crate) mod components;
mod control_plane;
pub(crate) mod credential;
pub(crate) mod etcd;
mod http;
pub(crate) mod inventory;
mod kubelet;
pub(crate) mod layout;
pub(crate) mod listener;
pub(crate) mod manifest;
pub(crate) mod process;
mod yaml;
