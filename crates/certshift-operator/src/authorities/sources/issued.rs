//! Decides about one of cert-manager's Certificates: whether it needs a new leaf, and what it holds up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::authorities::cert_manager::ManagedCertificate;
use certshift_core::gate::{Hold, Phase};
use certshift_core::{Certificate, Code, Problem, duration};
use certshift_kube::objects::{ObjectMetaExt, PodSummary, ServiceExt};
use jiff::Timestamp;

use super::observation::{Findings, IssuedSecret, Observation};
use crate::certificate_secret::{CertificateSecret, KeyState};
use crate::pod_evidence::{PortRole, PortUse, TrustState};
use crate::shared_ca::{IssuedLeaf, PodReport, Report};
use crate::write_record::{SecretContent, SecretWriteRecord, StoredTimes};
use crate::x509::root_of;

/// Nothing lists the ports that speak TLS, so this many of a Pod's are tried.
const MAX_PORTS: usize = 8;

/// What the last plan found. The Secret is cert-manager's, so no record is stored there.
#[derive(Clone, Default)]
pub(super) struct LastSeen {
    pub(super) record: Option<SecretWriteRecord>,
    /// Whether the Secret was missing, while no Pod had started that could have an older one.
    pub(super) was_awaited: bool,
}

pub(super) fn decide(
    observation: &Observation<'_>,
    issued: &IssuedSecret,
    last: &LastSeen,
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
    let mut record = SecretWriteRecord::after(
        last.record.as_ref(),
        content,
        secret.last_written.unwrap_or_default(),
    )
    .stored_at(secret.last_written);
    if let Some(time) = only_content_since(&issued.certificate, secret, last) {
        record.stored = StoredTimes {
            content: Some(time),
            leaf: Some(time),
            issuer: Some(time),
            authorities: Some(time),
        };
    }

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
    findings.trust = Some(TrustState {
        is_deliverable,
        is_complete: !needs_reissue,
        ..TrustState::of(store, record)
    });
    findings
}

/// A Pod that is created before its Secret waits for it. This returns a time after which no Pod can
/// have seen other content, if that is earlier than the write.
fn only_content_since(
    certificate: &ManagedCertificate,
    secret: &CertificateSecret,
    last: &LastSeen,
) -> Option<Timestamp> {
    let (created, second) = (secret.metadata.created(), Duration::from_secs(1));
    let was_written_once =
        secret.last_written.is_some_and(|time| time <= duration::after(created, second));
    let is_first_issue =
        certificate.revision == 1 && !certificate.is_issuing && created >= certificate.created;
    let known = last
        .record
        .as_ref()
        .filter(|it| it.leaf == secret.chain.first().map(Certificate::fingerprint));
    let candidates = [
        (last.was_awaited && was_written_once).then_some(Timestamp::UNIX_EPOCH),
        (is_first_issue && was_written_once).then(|| duration::before(certificate.created, second)),
        known.and_then(|it| it.stored.content).filter(|time| *time < created),
    ];
    candidates.into_iter().flatten().min()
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
    let lacking = || observation.pods.iter().filter(|pod| pod.is_running && !pod.uses(&config_map));
    // Any other advice would be to restart them, which does not help.
    let names: BTreeSet<_> = lacking().map(|pod| pod.object.to_string()).collect();
    report.problems.retain(|problem| !names.contains(&problem.source));
    for pod in lacking() {
        let fix = "have it read its CAs from that ConfigMap";
        report.problems.push(Problem::new(Code::NoTrust, &pod.object, &message, fix).warning());
        if observation.ca.store.phase == Phase::Trusting {
            report.pods.push(PodReport::stale(pod, message.clone()));
        }
    }
}

/// The ports of `pod` that a Service with a name in the leaf leads to.
pub(super) fn ports_of(issued: &IssuedSecret, pod: &PodSummary) -> BTreeMap<u16, PortUse> {
    let services = issued.services.iter().filter(|it| it.selects(pod));
    let ports = services.flat_map(|service| {
        let numbers = service.ports().iter().filter_map(|port| u16::try_from(port.port).ok());
        numbers.filter_map(|number| PortUse::behind(service, number, pod, PortRole::Guessed))
    });
    ports.take(MAX_PORTS).collect()
}
