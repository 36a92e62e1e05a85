//! The flags that several commands share.

use std::time::Duration;

use certshift_core::{Problem, duration};
use certshift_kube::names::namespace_name;
use certshift_kube::{ApiClient, KubeconfigFlags};
use certshift_runtime::Endpoint;

use crate::logging::LogFormat;

pub(crate) const PROCESS_HEADING: &str = "The process";
pub(crate) const CLUSTER_HEADING: &str = "The cluster";

/// The flags of every long-running command.
#[derive(clap::Args)]
pub(crate) struct DaemonFlags {
    /// Serve /healthz, /readyz, /metrics and /status over plain HTTP on this HOST:PORT [default:
    /// off]
    #[arg(long, value_name = "ADDR", value_parser = Endpoint::parse_listen_address, help_heading = PROCESS_HEADING)]
    pub(crate) admin: Option<Endpoint>,

    /// Format of the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = PROCESS_HEADING)]
    pub(crate) log_format: LogFormat,
}

/// kubectl's flags for choosing a cluster and a namespace in it.
#[derive(clap::Args)]
pub(crate) struct ClusterFlags {
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,

    /// Namespace of the objects [default: the namespace of the kubeconfig's context]
    #[arg(short, long, value_name = "NAMESPACE", value_parser = namespace_name, help_heading = CLUSTER_HEADING)]
    pub(crate) namespace: Option<String>,
}

impl ClusterFlags {
    /// The ids of these flags, for the commands on which they conflict with others.
    pub(crate) const IDS: [&str; 3] = ["kubeconfig", "context", "namespace"];

    /// Returns the client and the namespace that is meant.
    pub(crate) async fn connect(&self) -> Result<(ApiClient, String), Problem> {
        let client = self.kubeconfig.connect().await?;
        let namespace =
            self.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        Ok((client, namespace))
    }
}

/// Parses the lifetime of a cluster's CA. The minimum keeps `18m` from being taken for months.
pub(crate) fn ca_lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = duration::parse(text)?;
    let is_sensible = (duration::days(90)..=duration::days(36_500)).contains(&lifetime);
    let range = "it must be from 90d to 100y; m means minutes, not months";
    is_sensible.then_some(lifetime).ok_or_else(|| range.to_owned())
}
