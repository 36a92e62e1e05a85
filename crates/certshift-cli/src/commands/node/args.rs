//! The subcommands and flags of `certshift node`.

use std::path::PathBuf;
use std::time::Duration;

use certshift_agent::{AgentFlags, Takeover};
use certshift_core::{Code, Problem, duration};
use certshift_kube::KubeconfigFlags;
use certshift_node::{KeyPolicy, KubeadmNode, Lifetime, NodeRoot, RenewalPolicy, RenewalScope};

use crate::flags::{DaemonFlags, ca_lifetime};
use crate::logging::LogFormat;
use crate::output::ReportFormat;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,

    /// Work on a node's files that are mounted or copied below this folder, and touch no process or socket
    #[arg(long, value_name = "DIR", global = true)]
    root: Option<PathBuf>,

    /// Treat --root as this machine's own file system, so that the running components are checked
    /// too, and restarted by renew and rollback
    #[arg(long, requires = "root", global = true)]
    live: bool,

    /// Folder for backups [default: /var/lib/certshift/backups, below --root]
    #[arg(long, value_name = "DIR", global = true)]
    backup_dir: Option<PathBuf>,

    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table", global = true)]
    pub(super) output: ReportFormat,
}

impl Args {
    /// Returns `None` for the subcommands that log nothing.
    pub(crate) fn log_format(&self) -> Option<LogFormat> {
        match &self.command {
            Command::Agent { daemon, .. } => Some(daemon.log_format),
            _ => None,
        }
    }

    pub(super) fn node(&self) -> Result<KubeadmNode, Problem> {
        let root = self.root.clone().unwrap_or_else(|| "/".into());
        if root.as_os_str().is_empty() {
            return Err(Problem::new(Code::InvalidConfig, "--root", "is empty", "name a folder"));
        }
        Ok(KubeadmNode {
            root: NodeRoot::new(root),
            is_live: self.root.is_none() || self.live,
            backup_dir: self.backup_dir.clone(),
        })
    }
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the node's certificates by expiry, and the processes that still use older ones
    Check {
        /// Warn about certificates that expire within this time [default: when each is due for renewal]
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        warn: Option<Duration>,
    },
    /// Renew the certificates that are due while the API stays up, and restart the components that cannot reload them
    Renew(RenewArgs),
    /// Sign this node's CAs again with the same keys and a later expiry. It needs no API, so it also works once they have expired
    Extend {
        /// Lifetime of the CAs' new certificates, from now
        #[arg(long, value_name = "DURATION", value_parser = ca_lifetime, default_value = "10y")]
        lifetime: Duration,
        #[command(flatten)]
        apply: ApplyArgs,
    },
    /// Restore the certificates of a backup, and restart the components that cannot reload them
    Rollback {
        /// Id of the backup, as --list shows it [default: the backup from before the last renewal]
        backup: Option<String>,

        /// Restore only this certificate, such as apiserver or admin.conf; may be repeated
        #[arg(long, value_name = "NAME")]
        only: Vec<String>,

        /// List the backups, and change nothing
        #[arg(long, conflicts_with_all = ["backup", "only"])]
        list: bool,

        #[command(flatten)]
        apply: ApplyArgs,
    },
    /// Run as a daemon that renews this node's certificates when they are due, one node at a time, and carries out `certshift cluster`
    Agent {
        #[command(flatten)]
        flags: AgentFlags,
        #[command(flatten)]
        daemon: DaemonFlags,
    },
    /// Let the agents renew again, after a failed renewal on one node has halted them all
    Resume(KubeconfigFlags),
}

#[derive(clap::Args)]
pub(super) struct RenewArgs {
    /// Renew certificates that expire within this time [default: 90d, or a third of their lifetime if that is less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    renew_before: Option<Duration>,

    /// Renew all certificates, due or not, except those that the kubelet manages
    #[arg(long, conflicts_with = "renew_before")]
    all: bool,

    /// Lifetime of renewed certificates, capped at the CA's expiry. `keep` follows kubeadm's certificateValidityPeriod, or else each certificate's old lifetime [default: 1y]
    #[arg(long, value_name = "DURATION|keep")]
    lifetime: Option<Lifetime>,

    /// Give each renewed certificate a new private key of the same type. The old certificates stay valid until they expire
    #[arg(long)]
    new_keys: bool,

    #[command(flatten)]
    pub(super) apply: ApplyArgs,
}

impl RenewArgs {
    pub(super) fn policy(&self) -> RenewalPolicy {
        let scope = match self.renew_before {
            _ if self.all => RenewalScope::All,
            Some(renew_before) => RenewalScope::ExpiringWithin(renew_before),
            None => RenewalScope::Default,
        };
        let keys = if self.new_keys { KeyPolicy::Replace } else { KeyPolicy::Keep };
        RenewalPolicy {
            scope,
            lifetime: self.lifetime.unwrap_or_default(),
            configured_lifetime: None,
            keys,
        }
    }
}

/// The flags that `renew`, `extend` and `rollback` share.
#[derive(clap::Args)]
pub(super) struct ApplyArgs {
    /// Print the steps, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,

    /// Restart the API server if its loopback certificate is due or it does not reload, and with etcd after `extend`. It is unavailable for about a minute while it restarts. If a restart is needed and this flag is missing, the command exits with 1
    #[arg(long)]
    pub(super) allow_api_restart: bool,

    /// Time that each component may take to come back after a restart; the kubelet's back-off can take 5m
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "6m")]
    pub(super) timeout: Duration,

    /// Take the renewal Lease at once, instead of waiting for its holder. A holder that is still at work stops before its next step
    #[arg(long)]
    take_lease: bool,
}

impl ApplyArgs {
    pub(super) fn takeover(&self) -> Takeover {
        if self.take_lease { Takeover::AtOnce } else { Takeover::WhenLapsed }
    }
}
