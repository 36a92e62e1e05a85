//! The subcommands and flags of `certshift cluster`.

use std::time::Duration;

use certshift_agent::{Action, Order};
use certshift_kube::KubeconfigFlags;
use certshift_kube::names::object_name;
use certshift_node::Signer;

use crate::flags::ca_lifetime;
use crate::output::ReportFormat;

#[derive(clap::Args)]
#[command(mut_arg("kubeconfig", |it| it.global(true)), mut_arg("context", |it| it.global(true)))]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) cluster: KubeconfigFlags,
    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table", global = true)]
    pub(super) output: ReportFormat,
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Sign the cluster, etcd and front-proxy CAs again with the same keys and a later expiry, on
    /// every node
    Extend {
        /// Lifetime of the new CA certificates, counted from now: 90d to 100y
        #[arg(long, value_name = "DURATION", value_parser = ca_lifetime, default_value = "10y")]
        lifetime: Duration,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Replace CAs and the service-account key. The old CAs and key stay trusted until `certshift
    /// cluster finish`
    Rotate {
        /// Replace this CA; may be repeated. If neither this flag nor --service-account-key is
        /// given, all three CAs and the key are replaced, except those that need
        /// --allow-api-restart when that flag is missing
        #[arg(long, value_name = "CA")]
        ca: Vec<Ca>,
        /// Replace the key that signs service-account tokens
        #[arg(long)]
        service_account_key: bool,
        /// Lifetime of the new CAs: 90d to 100y
        #[arg(long, value_name = "DURATION", value_parser = ca_lifetime, default_value = "10y")]
        lifetime: Duration,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Show the phase, what blocks it, what still depends on the old CAs and key, and which command
    /// to run next
    Status,
    /// Stop trusting the old CAs and the old service-account key. This cannot be undone
    Finish {
        /// Finish even if certificates from an old CA or tokens from the old key are known to be in
        /// use, or a new CA expires within 30 days
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// Go back to the old CAs and the old service-account key. This works in any phase before
    /// Retiring
    Abort(ChangeArgs),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Ca {
    Cluster,
    Etcd,
    FrontProxy,
}

/// The flags of every subcommand that changes the cluster.
#[derive(clap::Args)]
pub(super) struct ChangeArgs {
    /// Do not ask for confirmation
    #[arg(long)]
    pub(super) yes: bool,
    /// Print the plan, and change nothing
    #[arg(long, conflicts_with = "wait")]
    pub(super) dry_run: bool,
    /// Show progress, and exit when the change is complete (the phase Steady) or is ready for
    /// `finish` (the phase Waiting)
    #[arg(long)]
    pub(super) wait: bool,
    /// Allow restarts of the API servers and etcd, one node at a time. With one control-plane node,
    /// the API is unavailable during a restart. If `rotate` had this flag, it also applies to
    /// `finish` and `abort`
    #[arg(long)]
    allow_api_restart: bool,
    /// Do not wait for this node; may be repeated. If an unavailable node blocks a rotation, run
    /// the same command again with this flag
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    skip_node: Vec<String>,
}

impl Command {
    /// Returns `None` for `status`.
    pub(super) fn order(&self) -> Option<(Order, &ChangeArgs)> {
        let (action, change) = match self {
            Self::Status => return None,
            Self::Extend { lifetime, change } => {
                (Action::Extend { lifetime_seconds: lifetime.as_secs() }, change)
            }
            Self::Rotate { ca, service_account_key, lifetime, change } => {
                let cas = ca.iter().map(|ca| match ca {
                    Ca::Cluster => Signer::Cluster,
                    Ca::Etcd => Signer::Etcd,
                    Ca::FrontProxy => Signer::FrontProxy,
                });
                let signers =
                    cas.chain(service_account_key.then_some(Signer::ServiceAccount)).collect();
                (Action::Rotate { signers, lifetime_seconds: lifetime.as_secs() }, change)
            }
            Self::Finish { force, change } => (Action::Finish { is_forced: *force }, change),
            Self::Abort(change) => (Action::Abort, change),
        };
        let skipped = change.skip_node.iter().cloned().collect();
        Some((Order { action, skipped, allows_api_restart: change.allow_api_restart }, change))
    }
}
