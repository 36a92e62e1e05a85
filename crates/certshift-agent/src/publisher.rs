//! Reports on the agent's Node: an annotation for programs, and a condition and Events for people.

use std::time::Duration;

use certshift_core::{Code, Problem, ReportOnce, Severity, duration, record};
use certshift_kube::annotations::CERTIFICATES;
use certshift_kube::events::{EventTarget, reason_for};
use certshift_kube::node_status::NodeCertificateStatus;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, Kind, ObjectRef};
use certshift_node::{CertificateName, CheckReport, RenewedBy};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::node_check::first_to_expire;
use crate::node_condition::{self, CERTIFICATES_EXPIRING};

/// An unchanged status is written again after this long, to show that the agent is alive.
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);

/// A check of the node, with what the agent is going to do about it.
pub(crate) struct Assessment {
    pub(crate) check: CheckReport,
    /// Whether the agent has work that it expects to do in time.
    pub(crate) is_waiting_its_turn: bool,
    /// Whether it restarts the API server when the loopback certificate is due.
    pub(crate) renews_loopback: bool,
}

pub(crate) struct NodeStatusPublisher {
    node: ObjectRef,
    last_renewal: Option<Timestamp>,
}

impl NodeStatusPublisher {
    pub(crate) fn new(node_name: &str) -> Self {
        Self { node: Kind::Node.named("", node_name), last_renewal: None }
    }

    pub(crate) fn record_renewal(&mut self) {
        self.last_renewal = Some(duration::whole_second(Timestamp::now()));
    }

    pub(crate) fn last_renewal(&self) -> Option<Timestamp> {
        self.last_renewal
    }

    /// Emits an Event for each problem that has not been `reported`. With an `assessment`, it also
    /// updates the annotation and the condition.
    pub(crate) async fn publish(
        &mut self,
        client: &ApiClient,
        assessment: Option<&Assessment>,
        problems: &[Problem],
        reported: &ReportOnce,
    ) -> Result<(), Problem> {
        let Some(node) = client.get::<Node>(&self.node).await? else {
            let message = "does not exist, so nothing is reported on it";
            return Err(Problem::new(Code::NotFound, &self.node, message, "set --node-name"));
        };
        let events = EventTarget::new(Kind::Node, &node.metadata);
        for problem in problems.iter().filter(|problem| reported.is_new(problem)) {
            events.emit_problem(client, problem).await;
        }

        let old_status = NodeCertificateStatus::of(&node.metadata);
        let Some(assessment) = assessment else { return Ok(()) };
        let Some(status) = self.next_status(assessment, problems, old_status.as_ref()) else {
            return Ok(());
        };
        let old_condition = node_condition::find(&node, CERTIFICATES_EXPIRING);
        let condition =
            next_condition(&status, cause_of_condition(assessment, problems), old_condition);
        let condition_is_current = old_condition
            .is_some_and(|old| old.status == condition.status && old.message == condition.message);
        if condition_is_current && old_status.as_ref().is_some_and(|old| is_current(old, &status)) {
            return Ok(());
        }

        client.strategic_patch_status(&self.node, status_patch(&status, condition)).await?;
        if status.last_renewal != old_status.and_then(|old| old.last_renewal) {
            events.emit(client, "CertificatesRenewed", &describe_first_expiry(&status)).await;
        }
        Ok(())
    }

    /// Returns the status to publish, and brings the time of the last renewal up to date. Returns
    /// `None` if the node has no certificate but the kubelet's.
    fn next_status(
        &mut self,
        assessment: &Assessment,
        problems: &[Problem],
        old: Option<&NodeCertificateStatus>,
    ) -> Option<NodeCertificateStatus> {
        let check = &assessment.check;
        let first = first_to_expire(check)?;
        let listed = check.certificates.iter().find(|row| row.name == CertificateName::ApiServer);
        let cas = check.certificates.iter().filter(|row| row.listing.certificate.is_ca());
        let mut status = NodeCertificateStatus {
            checked: duration::whole_second(Timestamp::now()),
            earliest: first.name.to_string(),
            earliest_expiry: first.listing.expires,
            ca_expiry: cas.map(|row| row.listing.expires).min(),
            apiserver: old.and_then(|old| old.apiserver),
            last_renewal: None,
            apiserver_expiry: listed.map(|row| row.listing.certificate.validity().not_after),
            good_until: good_until(assessment, problems),
        };
        // An operator of the first release takes any new fingerprint for a whole renewal.
        let old_apiserver = status.apiserver;
        if let Some(row) = listed.filter(|_| status.lasts_as_long_as_apiserver()) {
            status.apiserver = Some(row.listing.certificate.fingerprint());
        }
        // A new certificate that this agent did not write was renewed by someone else, or by an
        // agent that was stopped before it could report.
        let old_renewal = old.and_then(|old| old.last_renewal);
        let has_new_certificate = match old.and_then(|old| old.apiserver_expiry) {
            Some(old_expiry) => status.apiserver_expiry.is_some_and(|expiry| expiry != old_expiry),
            None => old_apiserver.is_some() && status.apiserver != old_apiserver,
        };
        if has_new_certificate && self.last_renewal <= old_renewal {
            self.record_renewal();
        }
        self.last_renewal = self.last_renewal.max(old_renewal);
        Some(NodeCertificateStatus { last_renewal: self.last_renewal, ..status })
    }
}

fn good_until(assessment: &Assessment, problems: &[Problem]) -> Option<Timestamp> {
    if problems.iter().any(is_fault_of_node) {
        return None;
    }
    let leaves = assessment.check.certificates.iter().filter(|row| {
        let is_renewed_later = row.renewed_by == RenewedBy::Restart && assessment.renews_loopback;
        !row.listing.certificate.is_ca() && !row.name.is_managed_by_kubelet() && !is_renewed_later
    });
    leaves.map(|row| row.listing.expires).min()
}

/// Returns the first problem that is about certificates, and that the agent will not cure in time.
fn cause_of_condition<'a>(assessment: &Assessment, problems: &'a [Problem]) -> Option<&'a Problem> {
    problems.iter().find(|problem| match problem.code {
        Code::Expired | Code::Expiring | Code::ExternalCa => true,
        Code::Unreachable | Code::NotRunning | Code::KubeletDown | Code::StrayManifest => false,
        Code::Stale if assessment.is_waiting_its_turn => false,
        _ => is_fault_of_node(problem),
    })
}

/// The transition time is left out unless the condition's status changes, so that the patch keeps
/// the old one.
fn next_condition(
    status: &NodeCertificateStatus,
    expiry_problem: Option<&Problem>,
    old: Option<&NodeCondition>,
) -> NodeCondition {
    let condition_status = if expiry_problem.is_some() { "True" } else { "False" };
    let reason = expiry_problem.map_or("NothingDue".to_owned(), |problem| reason_for(problem.code));
    let mut message = describe_first_expiry(status);
    if let Some(problem) = expiry_problem {
        message += &format!(". For {}: {}", problem.source, problem.fix);
    }
    let is_transition = old.is_none_or(|old| old.status != condition_status);
    NodeCondition {
        type_: CERTIFICATES_EXPIRING.to_owned(),
        status: condition_status.to_owned(),
        reason: Some(reason),
        message: Some(message),
        last_heartbeat_time: Some(Time(status.checked)),
        last_transition_time: is_transition.then_some(Time(status.checked)),
    }
}

/// Whether `old` says the same as `new`, and is too recent to need a heartbeat.
fn is_current(old: &NodeCertificateStatus, new: &NodeCertificateStatus) -> bool {
    duration::between(old.checked, new.checked) < HEARTBEAT_INTERVAL
        && NodeCertificateStatus { checked: new.checked, ..old.clone() } == *new
}

fn status_patch(status: &NodeCertificateStatus, condition: NodeCondition) -> MergePatch {
    MergePatch::default()
        .annotation(CERTIFICATES, Some(&record::encode_line(status)))
        .status(&NodeStatus { conditions: Some(vec![condition]), ..NodeStatus::default() })
}

fn describe_first_expiry(status: &NodeCertificateStatus) -> String {
    format!("{} is the first to expire, at {:.0}", status.earliest, status.earliest_expiry)
}

/// Tells an error on the node from a warning, and from trouble with the cluster.
fn is_fault_of_node(problem: &Problem) -> bool {
    let is_about_cluster = matches!(
        problem.code,
        Code::Halted | Code::WaitingForPeers | Code::LeaseLost | Code::Forbidden | Code::NotFound
    );
    problem.severity == Severity::Error && !is_about_cluster
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_error_on_the_node_holds_back_cluster_api_but_only_some_set_the_condition() {
        for (code, is_waiting_its_turn, is_fault, sets_condition) in [
            (Code::Stale, true, true, false),
            (Code::Stale, false, true, true),
            (Code::CaMismatch, true, true, true),
            (Code::KubeletDown, false, true, false),
            (Code::NotRunning, false, true, false),
            (Code::Halted, false, false, false),
        ] {
            let check = CheckReport {
                cluster_phase: None,
                certificates: Vec::new(),
                problems: Vec::new(),
                not_checked: Vec::new(),
                live: true,
                now: Timestamp::UNIX_EPOCH,
            };
            let assessment = Assessment { check, is_waiting_its_turn, renews_loopback: false };
            let problems = [Problem::new(code, "", "", "")];
            let found = (
                is_fault_of_node(&problems[0]),
                cause_of_condition(&assessment, &problems).is_some(),
            );
            assert_eq!(found, (is_fault, sets_condition), "{code:?}");
        }
    }

    #[test]
    fn the_patch_names_only_our_annotation_and_condition_and_keeps_an_unchanged_transition_time() {
        let status = NodeCertificateStatus {
            checked: "2026-01-01T00:00:00Z".parse().unwrap(),
            earliest: "apiserver".to_owned(),
            earliest_expiry: "2027-01-01T00:00:00Z".parse().unwrap(),
            ca_expiry: None,
            apiserver: None,
            last_renewal: None,
            apiserver_expiry: None,
            good_until: None,
        };
        let first = next_condition(&status, None, None);
        assert_eq!(first.last_transition_time, Some(Time(status.checked)));

        let patch = status_patch(&status, next_condition(&status, None, Some(&first)));
        let expected = json!({
            "metadata": { "annotations": { CERTIFICATES: record::encode_line(&status) } },
            "status": { "conditions": [{
                "type": "CertificatesExpiring",
                "status": "False",
                "reason": "NothingDue",
                "message": "apiserver is the first to expire, at 2027-01-01T00:00:00Z",
                "lastHeartbeatTime": "2026-01-01T00:00:00Z",
            }] },
        });
        assert_eq!(serde_json::to_value(patch).unwrap(), expected);
    }
}
