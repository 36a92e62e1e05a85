//! The arguments of `certshift rotate`.

use std::path::PathBuf;
use std::time::Duration;

use certshift_core::duration;
use certshift_core::rotation::RotateScope;

use crate::flags::ClusterFlags;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Name of a ServiceCertificate, or clusterauthority/NAME to replace a shared CA
    #[arg(value_name = "NAME", required_unless_present = "config")]
    pub(super) name: Option<String>,

    /// Rotate the certificates of the `certshift run` process that uses this configuration file,
    /// instead of a ServiceCertificate
    #[arg(long, value_name = "CONFIG", conflicts_with_all = ClusterFlags::IDS, conflicts_with = "name")]
    pub(super) config: Option<PathBuf>,

    /// Replace the CA too, in phases, so that consumers trust the new CA before they see its
    /// certificates
    #[arg(long)]
    authority: bool,

    /// Replace the CA and every leaf at once, after a key has leaked. TLS handshakes fail until
    /// each consumer has reloaded
    #[arg(long)]
    compromised: bool,

    /// Do not ask for confirmation of --compromised
    #[arg(long, requires = "compromised")]
    yes: bool,

    /// Show progress until the rotation has finished
    #[arg(long)]
    pub(super) wait: bool,

    /// Stop waiting after this long; the rotation itself continues [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "wait")]
    pub(super) timeout: Option<Duration>,

    /// Print the next steps and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,

    #[command(flatten)]
    pub(super) cluster: ClusterFlags,
}

impl Args {
    pub(super) fn scope(&self) -> RotateScope {
        match self {
            Self { compromised: true, .. } => RotateScope::Compromised,
            Self { authority: true, .. } => RotateScope::Authority,
            _ => RotateScope::Leaves,
        }
    }

    pub(super) fn needs_confirmation(&self) -> bool {
        self.compromised && !self.yes && !self.dry_run
    }
}
