//! The flags of `certshift operator`.

use std::time::Duration;

use certshift_core::duration;
use certshift_kube::KubeconfigFlags;
use certshift_kube::names::{namespace_name, object_name};

use crate::keda_version::KedaVersion;

const ON_CHANGE_HEADING: &str = "Changed Secrets and ConfigMaps";

#[derive(Clone, Debug, clap::Args)]
pub struct OperatorSettings {
    /// Manage objects in this namespace only [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = namespace_name)]
    pub(crate) namespace: Option<String>,

    /// Namespace for the CA keys and the leader's Lease [default: the namespace of the operator's
    /// Pod, or of the kubeconfig's context]
    #[arg(long, value_name = "NAME", value_parser = namespace_name)]
    pub(crate) state_namespace: Option<String>,

    /// Turn a controller off, so that the operator does not need its permissions; may be repeated
    #[arg(long, value_name = "FEATURE")]
    disable: Vec<ControllerName>,

    /// Log what would be done, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,

    /// DNS domain of the cluster, used for the names in certificates
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local", value_parser = object_name)]
    pub(crate) cluster_domain: String,

    /// Time after which another replica takes over from a leader that has stopped renewing its
    /// Lease: whole seconds, from 2s to 1h
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_lease_duration)]
    pub(crate) lease_duration: Duration,

    /// Delete the stored CA of a certificate once no ServiceCertificate has named it for this long
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = duration::parse)]
    pub(crate) keep_unused_state: Duration,

    /// In a Cluster API management cluster, reset a Machine's expiry date after the agent renews
    /// its node
    #[arg(long)]
    pub(crate) cluster_api: bool,

    /// With --cluster-api, the time between two reads of the workload clusters' Nodes
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse, requires = "cluster_api")]
    pub(crate) cluster_api_interval: Duration,

    #[command(flatten)]
    pub(crate) on_change: OnChangeSettings,

    #[command(flatten)]
    pub(crate) kubeconfig: KubeconfigFlags,
}

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct OnChangeSettings {
    /// Act on Stakater Reloader's annotations too
    #[arg(long, help_heading = ON_CHANGE_HEADING)]
    pub(crate) reloader_annotations: bool,

    /// Evict a Pod that has certshift.dev/on-change: evict when a Secret or ConfigMap that it uses
    /// has changed
    #[arg(long, help_heading = ON_CHANGE_HEADING)]
    evict: bool,

    /// Restart a workload only after its Secrets and ConfigMaps have not changed for this long
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration::parse, help_heading = ON_CHANGE_HEADING)]
    pub(crate) debounce: Duration,

    /// Maximum number of workloads that are restarted at the same time
    #[arg(long, value_name = "COUNT", default_value = "5", value_parser = clap::value_parser!(u32).range(1..), help_heading = ON_CHANGE_HEADING)]
    pub(crate) max_rollouts: u32,

    /// Report a rollout as stuck after this long, and let the next workload start
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse, help_heading = ON_CHANGE_HEADING)]
    pub(crate) rollout_timeout: Duration,

    /// Version of the installed KEDA [default: the tag of keda-operator's image]
    #[arg(long, value_name = "VERSION", value_parser = KedaVersion::parse, help_heading = ON_CHANGE_HEADING)]
    pub(crate) keda_version: Option<KedaVersion>,

    /// Namespace of the Secrets that ClusterTriggerAuthentications refer to [default: the namespace
    /// that keda-operator is set to use]
    #[arg(long, value_name = "NAME", value_parser = namespace_name, help_heading = ON_CHANGE_HEADING)]
    pub(crate) keda_namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ControllerName {
    Certificates,
    Authorities,
    OnChange,
}

impl OperatorSettings {
    pub(crate) fn is_enabled(&self, controller: ControllerName) -> bool {
        !self.disable.contains(&controller)
    }

    pub(crate) fn evicts(&self) -> bool {
        self.on_change.evict && self.is_enabled(ControllerName::OnChange)
    }
}

fn parse_lease_duration(text: &str) -> Result<Duration, String> {
    let time = duration::parse(text)?;
    let is_valid = (2..=3600).contains(&time.as_secs()) && time.subsec_nanos() == 0;
    is_valid.then_some(time).ok_or_else(|| "a Lease lasts whole seconds, from 2s to 1h".to_owned())
}
