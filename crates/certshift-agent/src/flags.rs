//! The flags of `certshift node agent`, and the defaults that depend on other flags.

use std::time::Duration;

use certshift_core::{Code, MaintenanceWindow, Problem, duration};
use certshift_kube::KubeconfigFlags;
use certshift_kube::lease::host_name;
use certshift_kube::names::object_name;

const MIN_LIFETIME: Duration = Duration::from_secs(10);
const MAX_DEFAULT_LEAD_TIME: Duration = duration::days(90);
const MAX_DEFAULT_INTERVAL: Duration = Duration::from_secs(10 * 60);
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
pub struct AgentFlags {
    /// Renew certificates that expire within this time [default: 90d, or a third of their lifetime if that is less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub(crate) renew_before: Option<Duration>,

    /// Lifetime of renewed certificates, capped at the CA's expiry
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "1y")]
    pub(crate) lifetime: Duration,

    /// Start renewals only in this maintenance window (UTC), unless an expiry is near. Examples: 02:00-04:00, Sat,Sun@02:00-04:00
    #[arg(long, value_name = "[DAYS@]FROM-TO", value_parser = MaintenanceWindow::parse)]
    pub(crate) window: Option<MaintenanceWindow>,

    /// Report what is expiring, but renew and restart nothing
    #[arg(long)]
    pub(crate) report_only: bool,

    /// Number of other control-plane nodes that must be healthy before the API server is restarted to renew its loopback certificate
    #[arg(long, value_name = "COUNT", default_value = "2")]
    pub(crate) peers_for_api_restart: usize,

    /// Time between checks [default: a thirtieth of --renew-before, and at most 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    interval: Option<Duration>,

    /// Time that each component may take to come back after a restart; the kubelet's back-off can take 5m
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "6m")]
    pub(crate) timeout: Duration,

    /// Name of this machine's Node object [default: the host name, in lower case]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    node_name: Option<String>,

    #[command(flatten)]
    pub(crate) cluster: KubeconfigFlags,
}

impl AgentFlags {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        let is_always_due = self.renew_before.is_some_and(|lead_time| lead_time >= self.lifetime);
        if self.lifetime < MIN_LIFETIME || is_always_due {
            return Err(Problem::new(
                Code::InvalidConfig,
                "--lifetime",
                "must be at least 10s, and longer than --renew-before, or each check would renew",
                "lengthen it, or shorten --renew-before",
            ));
        }
        Ok(())
    }

    /// How long before its expiry a certificate is due.
    pub(crate) fn lead_time(&self) -> Duration {
        self.renew_before.unwrap_or(MAX_DEFAULT_LEAD_TIME.min(self.lifetime / 3))
    }

    pub(crate) fn interval(&self) -> Duration {
        let default = (self.lead_time() / 30).min(MAX_DEFAULT_INTERVAL);
        self.interval.unwrap_or(default).max(MIN_INTERVAL)
    }

    pub(crate) fn node_name(&self) -> String {
        self.node_name.clone().unwrap_or_else(|| host_name().to_lowercase())
    }
}
