//! Decides what the certificate asks of `on_change`.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::duration;
use certshift_core::gate::{Basis, Evidence, Phase};
use jiff::Timestamp;

use super::inputs::{PodInputs, TrustState};
use super::memory::PodsMemory;
use super::pods::{PodEvidence, PodsEvidence};
use super::refresh::KUBELET_SYNC_TIME;
use super::refresh_annotation::RefreshAnnotation;
use crate::delivery::{CertificateNeeds, RequiredAction, RestartRequest};

/// Under `reload-or-restart`, a Pod has this long to reload once it has the files.
const TIME_TO_RELOAD: Duration = Duration::from_secs(15);

pub(crate) fn of(
    inputs: PodInputs<'_>,
    trust: &TrustState,
    pods: &PodsEvidence<'_>,
    memory: &PodsMemory,
) -> CertificateNeeds {
    let request = |pod: &PodEvidence<'_>| {
        let policy = pod.known_policy().filter(|policy| policy.restarts_if_stale)?;
        let reason = has_failed_to_reload(inputs, trust, pod, memory)?;
        Some((policy.workload.clone()?, RestartRequest { occasion: occasion(trust), reason }))
    };
    let restarts: BTreeMap<_, _> = pods.pods.iter().filter_map(request).collect();
    let must_go = |it: &&PodEvidence<'_>| {
        let is_older = trust.record.stored.content.is_some_and(|time| !it.pod.created_after(time));
        let action = it.known_policy().and_then(|policy| policy.action);
        trust.is_complete && is_older && it.lags() && action == Some(RequiredAction::Evict)
    };
    CertificateNeeds {
        evictions: pods.pods.iter().filter(must_go).map(|it| it.pod.uid.clone()).collect(),
        deadline: deadline(inputs, trust, pods),
        restarts,
        ..CertificateNeeds::default()
    }
}

/// The earliest time at which a Pod that lags may stop working.
pub(super) fn deadline(
    inputs: PodInputs<'_>,
    trust: &TrustState,
    pods: &PodsEvidence<'_>,
) -> Option<Timestamp> {
    let behind: Vec<_> =
        pods.pods.iter().filter(|pod| pod.lags() || !pod.accepted.retired.is_empty()).collect();
    behind.first()?;
    let mut leaving = trust
        .retired
        .iter()
        .filter(|ca| trust.stage.previous.contains(&ca.certificate.fingerprint()));
    if leaving.any(|ca| ca.was_compromised)
        || behind.iter().any(|pod| pod.accepted.includes_compromised())
    {
        return Some(Timestamp::UNIX_EPOCH);
    }
    let answers =
        behind.iter().filter_map(|pod| pod.probe).flat_map(|probe| probe.answers.values());
    let leaves =
        answers.filter_map(|answer| Some(&answer.chain()?.leaf)).chain(inputs.chain.first());
    let old_cas = trust.trusted.iter().filter(|ca| ca.fingerprint() != trust.stage.newest);
    // The rotation needs its two soaks before the last old CA expires.
    let old_ca_end =
        old_cas.map(|ca| duration::before(ca.validity().not_after, inputs.soak * 2)).max();
    leaves
        .map(|leaf| leaf.validity().not_after)
        .chain(trust.record.replaced_leaf_expiry)
        .chain(old_ca_end)
        .min()
}

/// When a Pod that has been behind since `since` has had its new files, by the monotonic clock.
pub(super) fn has_files_from(
    inputs: PodInputs<'_>,
    trust: &TrustState,
    pod: &PodEvidence<'_>,
    since: Duration,
    memory: &PodsMemory,
) -> Duration {
    let secret = inputs.source;
    let refreshed = memory.pods.get(&pod.pod.uid).and_then(|own| own.refreshed.as_ref());
    if pod.pod.uses(secret) && RefreshAnnotation::new(secret, &trust.record).is_pending_on(pod.pod)
    {
        since + KUBELET_SYNC_TIME
    } else {
        refreshed.map_or(since, |(at, _)| since.max(*at))
    }
}

/// The reason for a restart, if a handshake shows the Pod behind after it has had time to reload.
fn has_failed_to_reload(
    inputs: PodInputs<'_>,
    trust: &TrustState,
    pod: &PodEvidence<'_>,
    memory: &PodsMemory,
) -> Option<String> {
    let own =
        memory.pods.get(&pod.pod.uid).filter(|_| trust.is_complete && !pod.pod.is_terminating)?;
    let verdict = pod.verdict()?;
    let (since, detail) = match (verdict.evidence, verdict.basis) {
        (Evidence::Stale, Some(Basis::Seen)) => (own.lagging_since?, verdict.detail.clone()),
        _ => (own.trusts_retired_since?.max(memory.content?.1), pod.accepted.describe_retired()?),
    };
    let has_had_time =
        pod.probe?.began >= has_files_from(inputs, trust, pod, since, memory) + TIME_TO_RELOAD;
    has_had_time.then(|| format!("{} {detail}", verdict.name))
}

/// Names the phase. Outside a rotation, each new content of the Secret counts as one.
fn occasion(trust: &TrustState) -> String {
    let id =
        if trust.phase() == Phase::Steady { trust.record.content_id() } else { trust.stage.newest };
    let hash: String = id.to_string().chars().take(12).collect();
    format!("{}-{hash}", trust.phase()).to_lowercase()
}
