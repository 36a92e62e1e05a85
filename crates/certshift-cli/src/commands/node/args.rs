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

    /// Work on a node's files that are mounted or copied below this folder, instead of on this
    /// machine. Without --live, no process is inspected or restarted, and no connection is made
    #[arg(long, value_name = "DIR", global = true)]
    root: Option<PathBuf>,

    /// Treat --root as this machine's own file system, so that the running components are checked
    /// too, and restarted when they need it
    #[arg(long, requires = "root", global = true)]
    live: bool,

    /// Folder for the backups that are made before each change [default:
    /// /var/lib/certshift/backups, below --root]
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
    /// List the node's certificates by expiry, and the processes that still use outdated
    /// certificates
    Check {
        /// Warn about certificates that expire within this time [default: warn when a certificate
        /// is due for renewal]
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        warn: Option<Duration>,
    },
    /// Renew the certificates that are due, and restart the components that cannot reload them. The
    /// API server is restarted only with --allow-api-restart
    Renew(RenewArgs),
    /// Sign this node's CAs again with the same keys and a later expiry. This needs no API server,
    /// so it also works after the CAs have expired
    Extend {
        /// Lifetime of the new CA certificates, counted from now: 90d to 100y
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
    /// Run as a daemon that renews this node's certificates when they are due, one node at a time,
    /// and does this node's part of the `certshift cluster` commands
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
    /// Renew certificates that expire within this time [default: 90d, or a third of their lifetime
    /// if that is less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    renew_before: Option<Duration>,

    /// Renew all certificates, due or not, except those that the kubelet manages
    #[arg(long, conflicts_with = "renew_before")]
    all: bool,

    /// Lifetime of renewed certificates, capped at the CA's expiry. `keep` uses kubeadm's
    /// certificateValidityPeriod if that is set, and otherwise each certificate's old lifetime
    /// [default: 1y]
    #[arg(long, value_name = "DURATION|keep")]
    lifetime: Option<Lifetime>,

    /// Give each renewed certificate a new private key of the same type. The old certificates stay
    /// valid until they expire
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

    /// Allow a restart of the API server, which is then unavailable for about a minute. It needs
    /// one if its in-memory loopback certificate is due, or if it does not reload its files. After
    /// `extend`, this also restarts etcd and the API server to load the CAs. If a restart is needed
    /// and this flag is missing, the command exits with 1
    #[arg(long)]
    pub(super) allow_api_restart: bool,

    /// Time limit for each component to come back after a restart. The kubelet can delay a restart
    /// by up to 5m
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "6m")]
    pub(super) timeout: Duration,

    /// Take the Lease that lets one node renew at a time, without waiting for its holder. A holder
    /// that is still working stops before its next step
    #[arg(long)]
    take_lease: bool,
}

impl ApplyArgs {
    pub(super) fn takeover(&self) -> Takeover {
        if self.take_lease { Takeover::AtOnce } else { Takeover::WhenLapsed }
    }
}
