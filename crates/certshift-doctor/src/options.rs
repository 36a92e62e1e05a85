//! What the user asked doctor to check, and how.

use std::path::PathBuf;

#[derive(Debug)]
pub struct DoctorOptions {
    /// The name of a webhook, its configuration, an APIService, a CRD or a Service.
    pub name: Option<String>,
    /// Keeps only the webhooks that call a Service in this namespace.
    pub namespace: Option<String>,
    pub dial_mode: DialMode,
    /// A manifest with the user's own sample objects.
    pub dry_run_file: Option<PathBuf>,
}

/// How doctor opens its own connections to a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DialMode {
    PortForward,
    /// Connects to the backend's address from this machine.
    Direct,
}
