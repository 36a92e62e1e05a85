//! Reads what the agents have reported on their Nodes, for `certshift status`.

use certshift_core::{Code, Problem, duration};
use certshift_kube::events::code_for;
use certshift_kube::node_status::{CONTROL_PLANE_LABEL, NodeCertificateStatus};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::{ApiClient, Kind, ListFilter};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use serde::Serialize;

use crate::lock::LockState;
use crate::node_condition::{self, CERTIFICATES_EXPIRING};
use crate::publisher::HEARTBEAT_INTERVAL;

/// An agent counts as gone once it has missed this many heartbeats.
const MAX_MISSED_HEARTBEATS: u32 = 4;

/// Until an agent has reported on it, only its name is known.
#[derive(Debug, Serialize)]
pub struct NodeReport {
    pub name: String,
    /// The name of the certificate that expires first.
    pub earliest: Option<String>,
    pub earliest_expiry: Option<Timestamp>,
    pub ca_expiry: Option<Timestamp>,
    pub last_renewal: Option<Timestamp>,
    /// When the agent last reported.
    pub checked: Option<Timestamp>,
}

impl NodeReport {
    fn of(node: &Node) -> Self {
        let status = NodeCertificateStatus::of(&node.metadata);
        let status = status.as_ref();
        Self {
            name: node.metadata.name().to_owned(),
            earliest: status.map(|status| status.earliest.clone()),
            earliest_expiry: status.map(|status| status.earliest_expiry),
            ca_expiry: status.and_then(|status| status.ca_expiry),
            last_renewal: status.and_then(|status| status.last_renewal),
            checked: status.map(|status| status.checked),
        }
    }
}

/// Returns the control-plane nodes, the workers whose agents report a problem, and the problems. A
/// user who may not list Nodes gets no nodes.
pub async fn list_nodes(client: &ApiClient) -> Result<(Vec<NodeReport>, Vec<Problem>), Problem> {
    let mut nodes = Vec::new();
    let keep = |node: Node| {
        let is_in_trouble = || condition_problem(&node).is_some();
        if node.metadata.labels().contains_key(CONTROL_PLANE_LABEL) || is_in_trouble() {
            nodes.push(node);
        }
    };
    match client.for_each(Kind::Node, &ListFilter::default(), keep).await {
        Err(error) if error.is_forbidden() => {}
        result => result?,
    }
    let halt = LockState::read(client).await.ok().and_then(|state| state.halt());
    let (mut reports, mut problems) = (Vec::new(), Vec::from_iter(halt));
    for node in &nodes {
        let report = NodeReport::of(node);
        problems.extend(silent_agent_problem(&report, Timestamp::now()));
        problems.extend(condition_problem(node));
        reports.push(report);
    }
    Ok((reports, problems))
}

fn silent_agent_problem(report: &NodeReport, now: Timestamp) -> Option<Problem> {
    let max_silence = HEARTBEAT_INTERVAL * MAX_MISSED_HEARTBEATS;
    let checked =
        report.checked.filter(|checked| duration::between(*checked, now) > max_silence)?;
    let problem = Problem::new(
        Code::NotRunning,
        Kind::Node.named("", &report.name),
        format!("has had no report from its agent since {checked}"),
        "check that certshift node agent runs there",
    );
    Some(problem.warning())
}

fn condition_problem(node: &Node) -> Option<Problem> {
    let expiring = node_condition::find(node, CERTIFICATES_EXPIRING)?;
    node_condition::is_true(expiring).then(|| {
        Problem::new(
            expiring.reason.as_deref().and_then(code_for).unwrap_or(Code::Expiring),
            Kind::Node.object(&node.metadata),
            format!("says: {}", expiring.message.as_deref().unwrap_or_default()),
            "run certshift node check there",
        )
    })
}
