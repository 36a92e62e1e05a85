//! Puts together what is seen of one Pod and what is inferred.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use certshift_core::Fingerprint;
use certshift_core::gate::{Evidence, Phase, Seen, Verdict};
use certshift_core::rotation::{AcceptedCas, Consumer, X509_TERMS};
use certshift_kube::objects::PodSummary;

use super::facts::{PodProbe, PortAnswer};
use super::handshake::ChainJudge;
use super::inference::Inference;
use super::inputs::{PodInputs, SourceRole, TrustState};
use super::memory::PodsMemory;
use super::policy::{PodPolicies, PodPolicy, PolicyGap};
use super::ports::{PortRole, PortUse};
use crate::delivery::RequiredAction;
use crate::x509::root_of;

pub(super) struct ProbedPod<'a> {
    pub(super) pod: &'a Arc<PodSummary>,
    pub(super) ports: BTreeMap<u16, PortUse>,
    pub(super) probe: Option<&'a PodProbe>,
}

pub(super) struct Judged<'t> {
    pub(super) consumer: Option<(Consumer, Verdict)>,
    pub(super) accepted: AcceptedCas<'t>,
    pub(super) is_inferred: bool,
    pub(super) policy: Option<Result<PodPolicy, PolicyGap>>,
}

pub(super) struct PodJudge<'a> {
    inputs: PodInputs<'a>,
    chains: ChainJudge<'a>,
    inference: Inference<'a>,
    policies: &'a PodPolicies<'a>,
    /// For each port and each controller's UID, one of its Pods that answers there.
    answering: BTreeMap<(u16, &'a str), &'a PodSummary>,
}

impl<'a> PodJudge<'a> {
    pub(super) fn new(
        inputs: PodInputs<'a>,
        trust: &'a TrustState,
        memory: &'a PodsMemory,
        policies: &'a PodPolicies<'a>,
        all: &'a [ProbedPod<'a>],
    ) -> Self {
        let mut answering = BTreeMap::new();
        for ProbedPod { pod, probe, .. } in all {
            for (port, answer) in probe.iter().flat_map(|probe| &probe.answers) {
                if let (PortAnswer::Served(_), Some(controller)) = (answer, &pod.controller) {
                    answering.insert((*port, controller.uid.as_str()), pod.as_ref());
                }
            }
        }
        let chains = ChainJudge::new(trust, inputs.chain, inputs.wall());
        Self {
            inputs,
            chains,
            inference: Inference::new(inputs, trust, memory),
            policies,
            answering,
        }
    }

    pub(super) fn judge<'t>(&self, probed: &ProbedPod<'_>, trust: &'t TrustState) -> Judged<'t> {
        let (pod, record) = (probed.pod.as_ref(), &trust.record);
        let answers =
            probed.probe.iter().flat_map(|probe| &probe.answers).map(|(port, it)| (*port, it));
        let answers: Vec<_> = answers
            .filter(|(port, it)| {
                !self.is_standby_at(probed, *port, it)
                    && !is_unrelated(probed.ports.get(port), it, trust)
            })
            .collect();
        let mut served = match probed.probe {
            None if !probed.ports.is_empty() => Seen::Unknown("has not been probed yet".to_owned()),
            _ => self.chains.worst(answers.iter().copied(), &probed.ports),
        };
        let lists = answers.iter().filter_map(|(_, answer)| Some(&answer.chain()?.accepted_cas));
        let accepted = trust.known_cas().accepted_by(lists);

        let reads = |key| {
            let mut references = pod.references_to(self.inputs.source);
            references.any(|reference| reference.key.as_deref().is_none_or(|it| it == key))
        };
        let (reads_leaf, reads_cas) = (
            self.inputs.role != SourceRole::Bundle && reads("tls.crt"),
            self.inputs.role != SourceRole::CertManager && reads("ca.crt"),
        );
        let uses_secret = reads_leaf || reads_cas;
        let (has_no_port, is_silent) = (served == Seen::Unused, matches!(served, Seen::Unknown(_)));
        if (pod.is_terminating && is_silent && probed.probe.is_some())
            || (!uses_secret && has_no_port)
        {
            return Judged { consumer: None, accepted, is_inferred: false, policy: None };
        }
        let leaf_stored =
            if trust.phase() == Phase::Steady { record.stored.leaf } else { record.stored.issuer };
        let is_still_starting = is_silent
            && reads_leaf
            && !pod.is_ready
            && self.inference.has_started_since(pod, leaf_stored);
        if is_still_starting {
            served = Seen::Unused;
        }

        // A handshake shows neither what a Pod trusts nor what it presents as a client.
        let is_inferred = uses_secret && (self.inputs.is_for_clients || has_no_port);
        let infers_trust = reads_cas && (is_inferred || self.inputs.shares_trust);
        let looked_up = OnceCell::new();
        let policy = || looked_up.get_or_init(|| self.policies.of(pod));
        let mut consumer = Consumer {
            inferred_issuer: ((is_inferred && reads_leaf) || is_still_starting)
                .then(|| self.inference.infer(pod, policy, leaf_stored, record.issuer)),
            inferred_trust: infers_trust.then(|| {
                self.inference.infer(
                    pod,
                    policy,
                    record.stored.authorities,
                    record.authorities.clone(),
                )
            }),
            issuer: served,
            trust: self.with_root(accepted.trust.clone(), trust),
            ..Consumer::named(pod.object.to_string())
        };
        if !accepted.retired.is_empty() {
            consumer.may_keep_old_signers = policy().as_ref().is_ok_and(|policy| {
                policy.action == Some(RequiredAction::Refresh) && !policy.restarts_if_stale
            });
        }
        let verdict = Verdict::of(&consumer, &trust.stage, X509_TERMS);
        // What would help a Pod that lags depends on its policy.
        if verdict.evidence != Evidence::Current && probed.probe.is_some() {
            policy();
        }
        Judged {
            consumer: Some((consumer, verdict)),
            accepted,
            is_inferred: is_inferred || infers_trust,
            policy: looked_up.into_inner(),
        }
    }

    /// An external `ca.crt` may hold a whole chain, and any CA of it is enough to verify the leaf.
    fn with_root(
        &self,
        mut seen: Seen<BTreeSet<Fingerprint>>,
        trust: &TrustState,
    ) -> Seen<BTreeSet<Fingerprint>> {
        if let Seen::Is(ids) = &mut seen
            && self.inputs.role == SourceRole::External
            && !ids.contains(&trust.stage.newest)
        {
            let named = trust.trusted.iter().filter(|ca| ids.contains(&ca.fingerprint()));
            let root = root_of(self.inputs.chain, named);
            ids.extend(root.map(|_| trust.stage.newest));
        }
        seen
    }

    /// A replica that refuses a port at which another replica of its workload answers is a standby.
    /// That is never so for a port that the API server calls, since it may call any replica.
    fn is_standby_at(
        &self,
        ProbedPod { pod, ports, .. }: &ProbedPod<'_>,
        port: u16,
        answer: &PortAnswer,
    ) -> bool {
        let is_refused = matches!(answer, PortAnswer::Silent { is_refused: true, .. });
        let is_called = ports.get(&port).is_none_or(|port| port.role == PortRole::Called);
        let Some(controller) = pod.controller.as_ref().filter(|_| is_refused && !is_called) else {
            return false;
        };
        // In a rollout, the replicas of one workload belong to two ReplicaSets.
        let workload =
            |pod| self.policies.workload_of(pod).ok().flatten().map(|(object, _)| object);
        let shares_workload = |other| {
            let (own, other) = (workload(pod), workload(other));
            own.is_some() && own == other
        };
        self.answering.contains_key(&(port, controller.uid.as_str()))
            || self.answering.iter().any(|((at, _), other)| *at == port && shares_workload(other))
    }
}

/// Whether a guessed port has turned out not to serve a leaf for its name from one of these CAs.
fn is_unrelated(port: Option<&PortUse>, answer: &PortAnswer, trust: &TrustState) -> bool {
    let Some(port) = port.filter(|port| port.role == PortRole::Guessed) else { return false };
    let known = trust.authorities.iter().chain(trust.retired.iter().map(|ca| &ca.certificate));
    answer.chain().is_none_or(|served| {
        let chain = [std::slice::from_ref(&served.leaf), &served.others].concat();
        !served.leaf.is_for_host(&port.server_name) || root_of(&chain, known).is_none()
    })
}
