//! The evidence about all consumers of one certificate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use certshift_core::gate::{Evidence, Phase, Seen, Verdict};
use certshift_core::rotation::{AcceptedCas, Consumer};
use certshift_kube::ObjectRef;
use certshift_kube::objects::PodSummary;

use super::judge::{Judged, PodJudge, ProbedPod};
use crate::certificates::memory::Memory;
use crate::certificates::plan::bundles::Bundles;
use crate::certificates::plan::inputs::{Inputs, TrustState};
use crate::certificates::plan::pod_policy::{PodPolicies, PodPolicy, PolicyGap};
use crate::certificates::plan::ports::ports_of;
use crate::certificates::pod_facts::{PodProbe, PortUse};

pub(crate) struct PodsEvidence<'a> {
    /// The running Pods that are consumers, or that have a port at which they may show up as one.
    pub(crate) pods: Vec<PodEvidence<'a>>,
    /// What stands for Pods that could not be listed, and for callers of a Service that has moved.
    others: Vec<Consumer>,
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
    pub(crate) policy: Option<Result<PodPolicy, PolicyGap>>,
}

impl<'a> PodsEvidence<'a> {
    pub(crate) fn of(
        inputs: Inputs<'a>,
        trust: &'a TrustState,
        bundles: &Bundles<'_>,
        memory: &Memory,
    ) -> Self {
        let observation = inputs.observation;
        let probed = |pod: &'a Arc<PodSummary>| {
            let ports = ports_of(inputs, pod);
            let is_of_this_process = |probe: &&PodProbe| {
                (probe.pod.address, &probe.pod.containers) == (pod.address, &pod.containers)
                    && probe.answers.keys().eq(ports.keys())
            };
            let probe = observation.pod_facts.probes.get(&pod.uid).filter(is_of_this_process);
            ProbedPod { pod, ports, probe }
        };
        let running: Vec<_> =
            observation.pods.iter().filter(|pod| pod.is_running).map(probed).collect();
        let policies = PodPolicies::new(inputs);
        let judge = PodJudge::new(inputs, trust, memory, &policies, &running);
        let judged: Vec<_> = running.iter().map(|pod| judge.judge(pod, trust)).collect();
        let pods =
            running.into_iter().zip(judged).map(|(ProbedPod { pod, ports, probe }, judged)| {
                let Judged { consumer, accepted, is_inferred, policy } = judged;
                PodEvidence { pod, ports, probe, judged: consumer, accepted, is_inferred, policy }
            });

        let unlisted = observation.pod_gaps.first().map(|problem| Consumer {
            issuer: Seen::Unknown(format!("cannot all be known: {}", problem.summary())),
            ..Consumer::named(UNLISTED_PODS)
        });
        let newest = trust.trusted.iter().find(|ca| ca.fingerprint() == trust.stage.newest);
        let lacking =
            bundles.former.iter().filter(|it| newest.is_some_and(|ca| !it.cas.contains(ca)));
        let former = lacking.filter(|_| trust.phase() == Phase::Trusting).map(|target| Consumer {
            trust: Seen::Failed("lacks the new CA, and calls Pods that use this Secret".to_owned()),
            ..Consumer::named(target.field.to_string())
        });
        let others = unlisted.into_iter().chain(former).collect();
        Self { pods: pods.collect(), others, lookups: policies.into_used() }
    }

    pub(crate) fn consumers(&self) -> Vec<Consumer> {
        let pods = self.pods.iter().filter_map(|pod| Some(&pod.judged.as_ref()?.0));
        pods.chain(&self.others).cloned().collect()
    }

    pub(crate) fn awaits_first_result(&self) -> bool {
        self.pods
            .iter()
            .any(|pod| pod.is_unprobed() || matches!(pod.policy, Some(Err(PolicyGap::NotReadYet))))
    }

    /// Whether each of `names` holds the rotation only because it could not be observed.
    pub(crate) fn are_only_unobserved(&self, names: &[String]) -> bool {
        let unobserved =
            self.pods.iter().filter(|pod| pod.is_unprobed() || matches!(pod.policy, Some(Err(_))));
        let unverified = unobserved
            .filter_map(PodEvidence::verdict)
            .filter(|it| it.evidence == Evidence::Unverified);
        let known: BTreeSet<_> =
            unverified.map(|it| it.name.as_str()).chain([UNLISTED_PODS]).collect();
        names.iter().all(|name| known.contains(name.as_str()))
    }

    pub(crate) fn note_lagging(&self, memory: &mut Memory, now: Duration) {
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

    pub(crate) fn known_policy(&self) -> Option<&PodPolicy> {
        self.policy.as_ref()?.as_ref().ok()
    }
}
