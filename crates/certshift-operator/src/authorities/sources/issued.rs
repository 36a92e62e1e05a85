//! Decides about one of cert-manager's Certificates: whether it needs a new leaf, and what it holds up.

use std::collections::BTreeMap;

use certshift_core::gate::{Hold, Phase};
use certshift_core::{Code, Problem};
use certshift_kube::objects::{PodSummary, ServiceExt};

use super::observation::{Findings, IssuedSecret, Observation, trust_of};
use crate::certificate_secret::KeyState;
use crate::pod_evidence::{PortRole, PortUse, TrustState};
use crate::shared_ca::{IssuedLeaf, PodReport, Report};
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
    // A leaf is public, so only one with its key shows that anything depends on the CA.
    let has_key = matches!(secret.key, KeyState::Matches | KeyState::Unusable);
    let (state, issuer) =
        (store.state(), root_of(&secret.chain, &store.certificates()).filter(|_| has_key));
    if !issued.is_selected {
        return issuer.map_or_else(Findings::none, |_| outside_selection(observation, issued));
    }
    let content = SecretContent { chain: &secret.chain, issuer, authorities: &[] };
    let record = SecretWriteRecord::after(known, content, secret.last_written.unwrap_or_default())
        .stored_at(secret.last_written);

    let needs_reissue = state.phase != Phase::Trusting && issuer != Some(state.newest.id);
    let mut findings = Findings::none();
    let mut hold = |detail: &str| {
        findings.holds.push(Hold { name: object.to_string(), detail: detail.to_owned() })
    };
    if issued.certificate.is_ca && issuer.is_some() {
        let message = "is a CA, and certshift's CA may sign only leaves";
        hold(message);
        findings.problems.push(Problem::new(
            Code::ChainInvalid,
            object,
            message,
            "give it another issuer",
        ));
    } else if needs_reissue && !issued.certificate.is_ca {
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

/// Its namespace gets no bundle and, under the chart's policy, no new leaf, so a rotation would cut it off.
fn outside_selection(
    observation: &Observation<'_>,
    IssuedSecret { object, .. }: &IssuedSecret,
) -> Findings {
    let message =
        format!("has a leaf from {}, which does not select its namespace", observation.ca.object());
    let problem = Problem::new(
        Code::Forbidden,
        object,
        &message,
        "label the namespace, or delete the Certificate",
    );
    Findings {
        holds: vec![Hold { name: object.to_string(), detail: message }],
        problems: vec![problem],
        ..Findings::none()
    }
}

/// cert-manager writes a single root into `ca.crt`, so a Pod can trust both CAs only through the
/// ConfigMap. One that does not mount it is stale in `Trusting`, and is warned of before.
pub(super) fn check_mounts(observation: &Observation<'_>, report: &mut Report) {
    let config_map = observation.ca.config_map_in(&observation.source.namespace);
    let message =
        format!("does not mount {config_map}, and cert-manager's ca.crt never has both CAs");
    for pod in observation.pods.iter().filter(|pod| pod.is_running && !pod.uses(&config_map)) {
        let fix = "have it read its CAs from that ConfigMap";
        report.problems.push(Problem::new(Code::NoTrust, &pod.object, &message, fix).warning());
        if observation.ca.store.phase == Phase::Trusting {
            report.pods.push(PodReport::stale(pod, message.clone()));
        }
    }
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
