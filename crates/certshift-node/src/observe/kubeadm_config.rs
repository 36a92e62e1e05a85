//! Reads the lifetime that kubeadm is configured to give to certificates.

use std::path::Path;
use std::time::Duration;

use certshift_core::text;
use jiff::SignedDuration;
use serde::Deserialize;

use crate::root::NodeRoot;

/// kubespray keeps the configuration on each node. Other clusters have it only in a ConfigMap.
const KUBESPRAY_FILE: &str = "/etc/kubernetes/kubeadm-config.yaml";

/// Returns the `certificateValidityPeriod` in the YAML documents of a kubeadm configuration.
pub fn configured_lifetime(yaml: &str) -> Option<Duration> {
    let documents: Vec<Document> = serde_saphyr::from_multiple(yaml).ok()?;
    let period = documents.into_iter().find_map(|document| document.certificate_validity_period)?;
    // This reads Go's durations too, such as 1.5h and 8760h0m0s.
    Duration::try_from(period.parse::<SignedDuration>().ok()?)
        .ok()
        .filter(|period| !period.is_zero())
}

pub(super) fn lifetime_on_node(root: &NodeRoot) -> Option<Duration> {
    configured_lifetime(&text::decode(&root.read(Path::new(KUBESPRAY_FILE)).ok()?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    certificate_validity_period: Option<String>,
}
