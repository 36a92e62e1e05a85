//! The command line.

use std::path::PathBuf;

use certshift_core::Problem;
use certshift_host::{proxy, watch};
use certshift_kube::Access;
use certshift_kube::Cluster;
use certshift_kube::namespace_name;
use certshift_operator::operator;
use certshift_runtime::Endpoint;
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::logging::LogFormat;
use crate::{check, doctor, generate, node, rotate, status};

/// Rotates certificates, CAs and secrets without an outage, and proves on the wire that it did.
#[derive(Parser)]
#[command(name = "certshift", version, max_term_width = 120)]
#[command(
    after_help = "Exit status: 0 all is well; 1 a problem was found or the job failed; 2 the call was wrong."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Keep a CA, its certificates and their consumers rotating on this machine
    Run {
        /// The TOML configuration
        config: PathBuf,
        /// Print the next steps and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        daemon: Daemon,
    },
    /// Terminate or originate TLS for any TCP program, reloading its files in place
    Proxy {
        #[command(flatten)]
        settings: Box<proxy::Settings>,
        /// Wait for files that are missing or bad at the start
        #[arg(long, help_heading = PROCESS)]
        wait: bool,
        #[command(flatten)]
        daemon: Daemon,
    },
    /// Have a program reload after each valid change to its files
    Watch {
        #[command(flatten)]
        settings: Box<watch::Settings>,
        /// Wait for files that are missing or bad at the start
        #[arg(long, help_heading = PROCESS)]
        wait: bool,
        #[command(flatten)]
        daemon: Daemon,
    },
    /// In a cluster: rotate ServiceCertificates, and pass changed Secrets on to their consumers
    Operator {
        #[command(flatten)]
        settings: Box<operator::Settings>,
        #[command(flatten)]
        daemon: Daemon,
    },
    /// List what will expire, and what serves something other than what is stored
    Check(Box<check::Args>),
    /// Say why a webhook fails, and whether failurePolicy: Fail is safe
    Doctor(doctor::Args),
    /// Check and renew a kubeadm control-plane node
    Node(Box<node::Args>),
    /// Show each rotation and who holds it up, or who uses a Secret
    Status(status::Args),
    /// Replace the leaves, or the CA, now
    Rotate(rotate::Args),
    /// Print shell completions or the CRD, or write man pages
    #[command(subcommand)]
    Generate(generate::What),
}

impl Command {
    /// `None` for a command that prints a result and logs nothing.
    pub(crate) fn log_format(&self) -> Option<LogFormat> {
        match self {
            Self::Run { daemon, .. }
            | Self::Operator { daemon, .. }
            | Self::Proxy { daemon, .. }
            | Self::Watch { daemon, .. } => Some(daemon.log_format),
            Self::Check(args) => args.daemon.admin.is_some().then_some(args.daemon.log_format),
            Self::Node(args) => args.log_format(),
            Self::Doctor(_) | Self::Status(_) | Self::Rotate(_) | Self::Generate(_) => None,
        }
    }
}

const PROCESS: &str = "The process";

/// What every long-running command takes.
#[derive(Args)]
pub(crate) struct Daemon {
    /// Serve /healthz, /readyz, /metrics and /status here
    #[arg(long, value_name = "ADDR", help_heading = PROCESS)]
    pub(crate) admin: Option<Endpoint>,

    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = PROCESS)]
    pub(crate) log_format: LogFormat,
}

const CLUSTER: &str = "The cluster";

/// kubectl's flags for finding a cluster and a namespace in it.
#[derive(Args)]
pub(crate) struct Kubectl {
    #[command(flatten)]
    access: Access,

    /// The namespace [default: that of the context]
    #[arg(short, long, value_name = "NAMESPACE", value_parser = namespace_name, help_heading = CLUSTER)]
    pub(crate) namespace: Option<String>,
}

/// The flags of `Kubectl`, which mean nothing for a configuration file.
pub(crate) const KUBECTL: [&str; 3] = ["kubeconfig", "context", "namespace"];

impl Kubectl {
    /// With the namespace that is meant.
    pub(crate) async fn connect(&self) -> Result<(Cluster, String), Problem> {
        let cluster = self.access.connect().await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| cluster.namespace().to_owned());
        Ok((cluster, namespace))
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ReportFormat {
    Table,
    Json,
}
