//! The flags of `certshift node agent`, and the defaults that depend on other flags.

use std::time::Duration;

use certshift_core::{Code, MaintenanceWindow, Problem, duration};
use certshift_kube::KubeconfigFlags;
use certshift_kube::names::object_name;
use certshift_node::{KeyPolicy, Lifetime, RenewalPolicy, RenewalScope};

use crate::policy::urgency::check_interval;

const MIN_LIFETIME: Duration = Duration::from_secs(10);
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
pub struct AgentFlags {
    /// Renew certificates that expire within this time [default: 90d, or a third of their lifetime
    /// if that is less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub(crate) renew_before: Option<Duration>,

    /// Lifetime of renewed certificates, capped at the CA's expiry. `keep` uses kubeadm's
    /// certificateValidityPeriod if that is set, and otherwise each certificate's old lifetime
    /// [default: 1y]
    #[arg(long, value_name = "DURATION|keep")]
    lifetime: Option<Lifetime>,

    /// Start renewals only in this maintenance window (UTC), unless less than a third of
    /// --renew-before is left. Examples: 02:00-04:00, Sat,Sun@02:00-04:00 [default: any time]
    #[arg(long, value_name = "[DAYS@]FROM-TO", value_parser = MaintenanceWindow::parse)]
    pub(crate) window: Option<MaintenanceWindow>,

    /// Report what is expiring, but renew and restart nothing
    #[arg(long)]
    pub(crate) report_only: bool,

    /// Number of other control-plane nodes that must be healthy before the API server is restarted
    /// to renew its loopback certificate
    #[arg(long, value_name = "COUNT", default_value = "2")]
    pub(crate) peers_for_api_restart: usize,

    /// Time between checks [default: 10m, or a thirtieth of --renew-before if that is less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    interval: Option<Duration>,

    /// Time limit for each component to come back after a restart. The kubelet can delay a restart
    /// by up to 5m
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "6m")]
    pub(crate) timeout: Duration,

    /// Name of this machine's Node object [default: the name in the kubelet's certificate, or else
    /// the host name in lower case]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub(crate) node_name: Option<String>,

    #[command(flatten)]
    pub(crate) cluster: KubeconfigFlags,
}

impl AgentFlags {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        let is_too_short = |lifetime| {
            lifetime < MIN_LIFETIME
                || self.renew_before.is_some_and(|lead_time| lead_time >= lifetime)
        };
        if self.lifetime().fixed().is_some_and(is_too_short) {
            return Err(Problem::new(
                Code::InvalidConfig,
                "--lifetime",
                "must be at least 10s, and longer than --renew-before, or each check would renew",
                "lengthen it, or shorten --renew-before",
            ));
        }
        Ok(())
    }

    pub(crate) fn lifetime(&self) -> Lifetime {
        self.lifetime.unwrap_or_default()
    }

    pub(crate) fn policy(&self, configured_lifetime: Option<Duration>) -> RenewalPolicy {
        RenewalPolicy {
            scope: self
                .renew_before
                .map_or(RenewalScope::Default, RenewalScope::FilesExpiringWithin),
            lifetime: self.lifetime(),
            configured_lifetime,
            keys: KeyPolicy::Keep,
        }
    }

    /// `lead_time` is the shortest among the node's certificates.
    pub(crate) fn interval(&self, lead_time: Duration) -> Duration {
        self.interval.unwrap_or_else(|| check_interval(lead_time)).max(MIN_INTERVAL)
    }
}
