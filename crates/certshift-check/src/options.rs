//! What the user asked `check` to look at.

use std::path::PathBuf;
use std::time::Duration;

use certshift_runtime::probe::ProbeTarget;

#[derive(Clone, Debug)]
pub struct CheckOptions {
    /// The files, folders and kubeconfigs to scan.
    pub paths: Vec<PathBuf>,
    /// Endpoints whose certificates are listed.
    pub endpoints: Vec<ProbeTarget>,
    /// Endpoints that should serve one of the certificates in `paths`.
    pub served: Vec<ProbeTarget>,
    /// The SNI for all endpoints.
    pub server_name: Option<String>,
    /// The files and folders of the CAs that every chain must reach.
    pub ca: Vec<PathBuf>,
    /// The key of the files named in `paths`, in place of one found beside them.
    pub key: Option<PathBuf>,
    pub password_file: Option<PathBuf>,
    /// How long before an expiry to warn. The default depends on each certificate's lifetime.
    pub warn: Option<Duration>,
    /// The time limit for each handshake.
    pub timeout: Duration,
}
