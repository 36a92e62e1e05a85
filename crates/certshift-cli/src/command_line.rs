//! The list of commands, and the call of the one that was chosen.

use certshift_core::Problem;
use certshift_host::{OnUnusableFiles, proxy, watch};
use certshift_operator::OperatorSettings;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{check, cluster, doctor, generate, node, rotate, run, status};
use crate::exit::Exit;
use crate::flags::{DaemonFlags, PROCESS_HEADING};
use crate::logging::LogFormat;

/// Rotates certificates, CAs and secrets, and verifies by TLS handshakes that the new ones are in use.
#[derive(Parser)]
#[command(name = "certshift", version, max_term_width = 120)]
#[command(
    after_help = "Exit status: 0 on success; 1 if a problem was found or the job failed; 2 if the arguments or the configuration are wrong."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a private CA on this machine, and rotate the CA and the certificates that it issues
    Run(run::Args),
    /// Terminate or originate TLS for any TCP program, and reload certificates without a restart
    Proxy {
        #[command(flatten)]
        settings: Box<proxy::ProxySettings>,
        /// Wait if files are missing or invalid at the start, instead of exiting
        #[arg(long, help_heading = PROCESS_HEADING)]
        wait: bool,
        #[command(flatten)]
        daemon: DaemonFlags,
    },
    /// Tell a program to reload after each valid change to its certificate files
    Watch {
        #[command(flatten)]
        settings: Box<watch::WatchSettings>,
        /// Wait if files are missing or invalid at the start, instead of exiting
        #[arg(long, help_heading = PROCESS_HEADING)]
        wait: bool,
        #[command(flatten)]
        daemon: DaemonFlags,
    },
    /// Run the Kubernetes operator, which rotates certificates and CAs, and delivers changed
    /// Secrets to workloads
    Operator {
        #[command(flatten)]
        settings: Box<OperatorSettings>,
        #[command(flatten)]
        daemon: DaemonFlags,
    },
    /// List certificates by expiry, and find endpoints that serve an outdated one
    Check(Box<check::Args>),
    /// Explain why a webhook fails, and whether failurePolicy: Fail is safe for it
    Doctor(doctor::Args),
    /// Check and renew the certificates of a kubeadm control-plane node
    Node(Box<node::Args>),
    /// Extend or replace a kubeadm cluster's own CAs and service-account key, while the cluster
    /// runs
    Cluster(Box<cluster::Args>),
    /// Show the phase of each rotation and what blocks it, or the workloads that use a Secret or
    /// ConfigMap
    Status(status::Args),
    /// Ask the operator or `certshift run` for new leaf certificates, or for a new CA
    Rotate(rotate::Args),
    /// Print shell completions or a CRD, or write man pages
    #[command(subcommand)]
    Generate(generate::Target),
}

impl Command {
    /// Returns `None` for a command that prints a result and logs nothing.
    pub(crate) fn log_format(&self) -> Option<LogFormat> {
        match self {
            Self::Run(run::Args { daemon, .. })
            | Self::Operator { daemon, .. }
            | Self::Proxy { daemon, .. }
            | Self::Watch { daemon, .. } => Some(daemon.log_format),
            Self::Check(args) => args.daemon.admin.is_some().then_some(args.daemon.log_format),
            Self::Node(args) => args.log_format(),
            Self::Cluster(_)
            | Self::Doctor(_)
            | Self::Status(_)
            | Self::Rotate(_)
            | Self::Generate(_) => None,
        }
    }

    pub(crate) async fn run(self) -> Result<Exit, Problem> {
        match self {
            Self::Run(args) => run::run(args).await,
            Self::Proxy { settings, wait, daemon } => {
                proxy::run(*settings, daemon.admin.as_ref(), on_unusable_files(wait))
                    .await
                    .map(|()| Exit::Success)
            }
            Self::Watch { settings, wait, daemon } => {
                watch::run(*settings, daemon.admin.as_ref(), on_unusable_files(wait))
                    .await
                    .map(Exit::OfChild)
            }
            Self::Operator { settings, daemon } => {
                certshift_operator::run(*settings, daemon.admin.as_ref())
                    .await
                    .map(|()| Exit::Success)
            }
            Self::Check(args) => check::run(*args).await,
            Self::Node(args) => node::run(*args).await,
            Self::Cluster(args) => cluster::run(&args).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Status(args) => status::run(&args).await,
            Self::Generate(target) => {
                generate::run(&target, Cli::command()).map(|()| Exit::Success)
            }
            Self::Rotate(args) => rotate::run(&args).await,
        }
    }
}

fn on_unusable_files(wait: bool) -> OnUnusableFiles {
    if wait { OnUnusableFiles::Wait } else { OnUnusableFiles::Fail }
}
