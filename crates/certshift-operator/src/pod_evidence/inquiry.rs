//! Decides which Pods are probed and which owners are read, and whether the evidence is fresh.

use std::time::Duration;

use certshift_core::Code;
use certshift_core::gate::Phase;
use certshift_kube::ObjectRef;
use certshift_runtime::probe::ExpectedChain;

use super::facts::{Inquiry, ProbeRequest};
use super::inputs::{PodInputs, TrustState};
use super::memory::PodsMemory;
use super::pods::{PodEvidence, PodsEvidence};

/// No watch shows what a Pod serves, so Pods are probed this often even when all is well.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// A Pod that has lagged for less than this is probed often.
const FAST_PROBING_TIME: Duration = Duration::from_secs(120);
const RETRY_LOOKUP_AFTER: Duration = Duration::from_secs(10);
/// Where a watch shows the changes of an owner, it is read again only this often.
const WATCHED_LOOKUP_LIFETIME: Duration = Duration::from_secs(3600);

pub(crate) struct PlannedInquiry {
    pub(crate) inquiry: Inquiry,
    pub(crate) next_due: Duration,
    /// Whether a phase may end on the evidence: every Pod was probed after the soak was over.
    pub(crate) is_evidence_fresh: bool,
}

/// How close the phase is to its end, which decides how often Pods are probed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GateProgress {
    pub(crate) is_soaking: bool,
    /// Since when the phase has waited for nothing but fresh evidence.
    pub(crate) awaits_evidence_since: Option<Duration>,
}

impl GateProgress {
    /// What serves two gates at once.
    #[must_use]
    pub(crate) fn with(self, other: Self) -> Self {
        Self {
            is_soaking: self.is_soaking || other.is_soaking,
            awaits_evidence_since: self.awaits_evidence_since.max(other.awaits_evidence_since),
        }
    }
}

impl PlannedInquiry {
    pub(crate) fn of(
        inputs: PodInputs<'_>,
        trust: &TrustState,
        pods: &PodsEvidence<'_>,
        gate: GateProgress,
        memory: &PodsMemory,
    ) -> Self {
        let (chain, now) = (inputs.chain, inputs.now());
        let mut planned = Self {
            inquiry: Inquiry {
                expected: chain.first().map(|leaf| ExpectedChain::new(leaf, chain)),
                ..Inquiry::default()
            },
            next_due: Duration::MAX,
            is_evidence_fresh: inputs.gaps.iter().all(|it| it.code != Code::Unreachable),
        };
        // No Pod is probed while a write of the state keeps failing, so a probe may have grown old.
        let oldest = now.saturating_sub(PROBE_INTERVAL * 2);
        let fresh_from = gate.awaits_evidence_since.unwrap_or(now).max(oldest);
        let wanted_from = gate.awaits_evidence_since.max(memory.content.map(|(_, since)| since));
        for pod in pods.pods.iter().filter(|pod| !pod.ports.is_empty()) {
            planned.is_evidence_fresh &= pod.probe.is_some_and(|probe| probe.began >= fresh_from);
            let usable = pod.probe.filter(|it| it.pod == *pod.pod && Some(it.began) >= wanted_from);
            match usable.map(|probe| probe.began + probe_interval(inputs, trust, pod, gate, memory))
            {
                Some(due) if due > now => planned.next_due = planned.next_due.min(due),
                _ => planned
                    .inquiry
                    .probes
                    .push(ProbeRequest { pod: pod.pod.clone(), ports: pod.ports.clone() }),
            }
        }
        for object in &pods.lookups {
            planned.add_lookup(inputs, object);
        }
        planned
    }

    fn add_lookup(&mut self, inputs: PodInputs<'_>, object: &ObjectRef) {
        let known = inputs.facts.lookups.get(object).filter(|it| !it.is_outdated);
        self.is_evidence_fresh &= known.is_some();
        let due = known.map(|lookup| match lookup.result {
            Err(_) => lookup.at + RETRY_LOOKUP_AFTER,
            Ok(_) if inputs.settings.has_on_change => lookup.at + WATCHED_LOOKUP_LIFETIME,
            Ok(_) => lookup.at + PROBE_INTERVAL,
        });
        match due {
            Some(due) if due > inputs.now() => self.next_due = self.next_due.min(due),
            _ => drop(self.inquiry.lookups.insert(object.clone())),
        }
    }
}

fn probe_interval(
    inputs: PodInputs<'_>,
    trust: &TrustState,
    pod: &PodEvidence<'_>,
    gate: GateProgress,
    memory: &PodsMemory,
) -> Duration {
    let own = memory.pods.get(&pod.pod.uid);
    let behind_since = own.and_then(|own| own.lagging_since.max(own.trusts_retired_since));
    let tenth_of_soak = |longest| (inputs.soak / 10).clamp(Duration::from_millis(250), longest);
    if behind_since.is_some_and(|since| inputs.now() < since + FAST_PROBING_TIME) {
        tenth_of_soak(Duration::from_secs(2))
    } else if gate.is_soaking {
        tenth_of_soak(PROBE_INTERVAL / 3)
    } else if pod.lags() || trust.phase() != Phase::Steady {
        PROBE_INTERVAL / 3
    } else {
        PROBE_INTERVAL
    }
}
