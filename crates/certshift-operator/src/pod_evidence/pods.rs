//! The evidence about all consumers of one source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use certshift_core::gate::{Evidence, Seen, Verdict};
use certshift_core::rotation::{AcceptedCas, Consumer};
use certshift_kube::ObjectRef;
use certshift_kube::objects::PodSummary;

use super::facts::PodProbe;
use super::inputs::{PodInputs, TrustState};
use super::judge::{Judged, PodJudge, ProbedPod};
use super::memory::PodsMemory;
use super::policy::{PodPolicies, PodPolicy, PolicyGap};
use super::ports::PortUse;

pub(crate) struct PodsEvidence<'a> {
    /// The running Pods that are consumers, or that have a port at which they may show up as one.
    pub(crate) pods: Vec<PodEvidence<'a>>,
    /// What stands for Pods that could not be listed.
    unlisted: Option<Consumer>,
    /// The owners and the Namespace that the verdicts depend on.
    pub(crate) lookups: BTreeSet<ObjectRef>,
}

pub(crate) struct PodEvidence<'a> {
    pub(crate) pod: &'a Arc<PodSummary>,
    pub(crate) ports: BTreeMap<u16, PortUse>,
    /// Its last probe, if that still says anything about it.
    pub(crate) probe: Option<&'a PodProbe>,
    /// This is `None` for a Pod that is no consumer.
    judged: Option<(Consumer, Verdict)>,
    pub(crate) accepted: AcceptedCas<'a>,
    /// Whether the verdict had to be inferred in part.
    pub(crate) is_inferred: bool,
    /// It is looked up only for a Pod that lags, or whose verdict depends on it.
    pub(super) policy: Option<Result<PodPolicy, PolicyGap>>,
}

impl<'a> PodsEvidence<'a> {
    pub(crate) fn of(
        inputs: PodInputs<'a>,
        trust: &'a TrustState,
        ports_of: impl Fn(&PodSummary) -> BTreeMap<u16, PortUse>,
        memory: &PodsMemory,
    ) -> Self {
        let probed = |pod: &'a Arc<PodSummary>| {
            let ports = ports_of(pod);
            let is_of_this_process = |probe: &&PodProbe| {
                (probe.pod.address, &probe.pod.containers) == (pod.address, &pod.containers)
                    && probe.answers.keys().eq(ports.keys())
            };
            let probe = inputs.facts.probes.get(&pod.uid).filter(is_of_this_process);
            ProbedPod { pod, ports, probe }
        };
        let running: Vec<_> = inputs.pods.iter().filter(|pod| pod.is_running).map(probed).collect();
        let policies = PodPolicies::new(inputs);
        let judge = PodJudge::new(inputs, trust, memory, &policies, &running);
        let judged: Vec<_> = running.iter().map(|pod| judge.judge(pod, trust)).collect();
        let pods =
            running.into_iter().zip(judged).map(|(ProbedPod { pod, ports, probe }, judged)| {
                let Judged { consumer, accepted, is_inferred, policy } = judged;
                PodEvidence { pod, ports, probe, judged: consumer, accepted, is_inferred, policy }
            });

        let unlisted = inputs.gaps.first().map(|problem| Consumer {
            issuer: Seen::Unknown(format!("cannot all be known: {}", problem.summary())),
            ..Consumer::named(UNLISTED_PODS)
        });
        Self { pods: pods.collect(), unlisted, lookups: policies.into_used() }
    }

    pub(crate) fn consumers(&self) -> Vec<Consumer> {
        let pods = self.pods.iter().filter_map(|pod| Some(&pod.judged.as_ref()?.0));
        pods.chain(&self.unlisted).cloned().collect()
    }

    pub(crate) fn awaits_first_result(&self) -> bool {
        self.pods
            .iter()
            .any(|pod| pod.is_unprobed() || matches!(pod.policy, Some(Err(PolicyGap::NotReadYet))))
    }

    /// Whether each of `names` holds the rotation only because it could not be observed.
    pub(crate) fn are_only_unobserved(&self, names: &[String]) -> bool {
        let unverified =
            self.pods.iter().filter(|pod| pod.is_unobserved()).filter_map(PodEvidence::verdict);
        let known: BTreeSet<_> =
            unverified.map(|it| it.name.as_str()).chain([UNLISTED_PODS]).collect();
        names.iter().all(|name| known.contains(name.as_str()))
    }

    pub(crate) fn note_lagging(&self, memory: &mut PodsMemory, now: Duration) {
        let since = |old: Option<Duration>, holds: bool| holds.then(|| old.unwrap_or(now));
        for pod in self.pods.iter().filter(|pod| !pod.is_unprobed()) {
            let (lags, trusts_retired) = (pod.lags(), !pod.accepted.retired.is_empty());
            if lags || trusts_retired || memory.pods.contains_key(&pod.pod.uid) {
                let own = memory.pods.entry(pod.pod.uid.clone()).or_default();
                own.lagging_since = since(own.lagging_since, lags);
                own.trusts_retired_since = since(own.trusts_retired_since, trusts_retired);
            }
        }
    }
}

const UNLISTED_PODS: &str = "the Pods";

impl PodEvidence<'_> {
    pub(crate) fn verdict(&self) -> Option<&Verdict> {
        self.judged.as_ref().map(|(_, verdict)| verdict)
    }

    pub(crate) fn lags(&self) -> bool {
        self.verdict().is_some_and(|verdict| verdict.evidence != Evidence::Current)
    }

    pub(crate) fn is_unprobed(&self) -> bool {
        self.probe.is_none() && !self.ports.is_empty()
    }

    /// Whether it is unverified, and a probe or a lookup that is still to come may change that.
    pub(crate) fn is_unobserved(&self) -> bool {
        (self.is_unprobed() || matches!(self.policy, Some(Err(_))))
            && self.verdict().is_some_and(|verdict| verdict.evidence == Evidence::Unverified)
    }

    pub(super) fn known_policy(&self) -> Option<&PodPolicy> {
        self.policy.as_ref()?.as_ref().ok()
    }
}
