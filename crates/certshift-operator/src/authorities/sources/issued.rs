//! Decides about one of cert-manager's Certificates: whether it needs a new leaf, and what it holds up.

use std::collections::BTreeMap;

use certshift_core::gate::{Evidence, Hold, Phase, Verdict};
use certshift_core::{Code, Problem};
use certshift_kube::objects::{PodSummary, ServiceExt};

use super::observation::{Findings, IssuedSecret, Observation, trust_of};
use crate::pod_evidence::{PortRole, PortUse, TrustState};
use crate::shared_ca::{IssuedLeaf, PodReport};
use crate::write_record::{SecretContent, SecretWriteRecord};
use crate::x509::root_of;

/// Nothing lists the ports that speak TLS, so this many of a Pod's are tried.
const MAX_PORTS: usize = 8;

/// `known` is the record of the last plan. The Secret is cert-manager's, so none is stored there.
pub(super) fn decide(
    observation: &Observation<'_>,
    issued: &IssuedSecret,
    known: Option<&SecretWriteRecord>,
) -> Findings {
    let (store, object) = (&observation.ca.store, &issued.object);
    let Some(secret) = issued.secret.as_ref().filter(|it| !it.chain.is_empty()) else {
        return Findings::none();
    };
    let (state, issuer) = (store.state(), root_of(&secret.chain, &store.certificates()));
    let content = SecretContent { chain: &secret.chain, issuer, authorities: &[] };
    let record = SecretWriteRecord::after(known, content, secret.last_written.unwrap_or_default())
        .stored_at(secret.last_written);

    let needs_reissue = state.phase != Phase::Trusting && issuer != Some(state.newest.id);
    let mut findings = Findings::none();
    let mut hold = |detail: &str| {
        findings.holds.push(Hold { name: object.to_string(), detail: detail.to_owned() })
    };
    if issued.certificate.is_ca {
        let message = "is a CA, and certshift's CA may sign only leaves";
        hold(message);
        findings.problems.push(Problem::new(
            Code::ChainInvalid,
            object,
            message,
            "give it another issuer",
        ));
    } else if needs_reissue {
        // A leaf from any other CA loses nothing when the old one is retired.
        if issuer.is_some() {
            hold("still has a leaf from the old CA; if that lasts, see its Events");
        }
        findings.leaf = IssuedLeaf::NeedsReissue;
    }
    let is_trusted = issuer.is_some_and(|id| state.trusted_ids().contains(&id));
    let is_deliverable = is_trusted && !issued.is_claimed;
    findings.trust =
        Some(TrustState { is_deliverable, is_complete: !needs_reissue, ..trust_of(store, record) });
    findings
}

/// cert-manager writes a single root into `ca.crt`, so a Pod can trust both CAs only through the
/// ConfigMap. One that does not mount it is stale in `Trusting`, and is warned of before.
pub(super) fn check_mounts(observation: &Observation<'_>, pods: &mut [PodReport]) -> Vec<Problem> {
    let config_map = observation.ca.config_map_in(&observation.source.namespace);
    let lacking = observation.pods.iter().filter(|pod| pod.is_running && !pod.uses(&config_map));
    let mut problems = Vec::new();
    for name in lacking.map(|pod| pod.object.to_string()) {
        let message =
            format!("does not mount {config_map}, and cert-manager's ca.crt never has both CAs");
        let fix = "have it read its CAs from that ConfigMap, which only a selected namespace gets";
        problems.push(Problem::new(Code::NoTrust, &name, &message, fix).warning());
        let is_held = observation.ca.store.phase == Phase::Trusting;
        for pod in pods.iter_mut().filter(|pod| is_held && pod.verdict.name == name) {
            pod.verdict = Verdict {
                evidence: Evidence::Stale,
                basis: None,
                detail: message.clone(),
                ..pod.verdict.clone()
            };
            pod.is_unobserved = false;
        }
    }
    problems
}

/// The ports of `pod` that a Service with a name in the leaf leads to.
pub(super) fn ports_of(issued: &IssuedSecret, pod: &PodSummary) -> BTreeMap<u16, PortUse> {
    let services = issued.services.iter().filter(|it| pod.address.is_some() && it.selects(pod));
    let ports = services.flat_map(|service| {
        let numbers = service.ports().iter().filter_map(|port| u16::try_from(port.port).ok());
        numbers.filter_map(|number| PortUse::behind(service, number, pod, PortRole::Guessed))
    });
    ports.take(MAX_PORTS).collect()
}
