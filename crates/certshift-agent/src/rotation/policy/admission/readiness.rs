//! Checks that a node is fit for a rotation to begin.

use certshift_core::{Code, Problem, duration};
use certshift_node::{Rotation, Step};
use jiff::Timestamp;

use super::refusal::{SKIP_OR_DELETE, about, on_node};
use crate::rotation::policy::member::Member;

const INSTALL_THE_AGENT: &str = "run this release's agent on every node (in the chart, agent.enabled=true and agent.workers=true), or name the node in --skip-node";

pub(super) fn belongs_to_cluster_api(member: &Member) -> Option<Problem> {
    let message = "belongs to Cluster API, whose Secrets would give the old CA to the next Machine";
    let fix = "make a new cluster, and move the workloads";
    member.belongs_to_cluster_api.then(|| about(member, Code::NotOurs, message, fix))
}

/// Returns the first reason why a node that is not skipped cannot take part. `last` is the
/// rotation that has ended, if there was one.
pub(super) fn obstacle(
    member: &Member,
    last: Option<&Rotation>,
    now: Timestamp,
) -> Option<Problem> {
    if let Some(reason) = member.missing_agent(now) {
        let (code, fix) = match member.has_unsigned_report {
            true => (Code::ExternalCa, "put ca.key on every control-plane node"),
            false => (Code::NotRunning, INSTALL_THE_AGENT),
        };
        return Some(about(member, code, &reason, fix));
    }
    let report = member.report.as_ref()?;
    let fault = member.fault.as_ref().filter(|_| member.is_control_plane());
    let fault = fault.map(|it| about(member, Code::WaitingForPeers, it, SKIP_OR_DELETE));
    // A new state replaces the last one, from which alone a node could catch up.
    let is_in_rotation = report.position.as_ref().is_some_and(|it| it.step != Step::Done);
    let elsewhere = match last {
        Some(last) => member.report_at(last).is_none().then_some("its agent has not seen it end"),
        None => (is_in_rotation && member.is_control_plane())
            .then_some("it is in a rotation whose state the ConfigMap has lost"),
    };
    let behind = report.lagging.first().map(String::as_str).or(elsewhere).map(|it| {
        let message = format!("has not caught up with the last change: {it}");
        about(member, Code::RotationHeld, &message, SKIP_OR_DELETE)
    });
    fault.or(report.errors.first().map(|it| on_node(member, it))).or(behind)
}

/// A rotation replaces the state from which the deadline of an extension's restarts is known.
pub(super) fn due_restart(member: &Member, last: &Rotation, now: Timestamp) -> Option<Problem> {
    let component = member.report_at(last)?.pending_restarts.first()?;
    let message = format!("has to restart {component} soon, after the last extension");
    let fix = "first run: certshift cluster extend --allow-api-restart";
    (member.is_control_plane() && is_restart_urgent(last, now))
        .then(|| about(member, Code::Stale, &message, fix))
}

/// Whether the restarts that an extension has left are due within 30 days, or at an unknown time.
pub(crate) fn is_restart_urgent(extension: &Rotation, now: Timestamp) -> bool {
    extension.old_expiry().is_none_or(|it| duration::between(now, it) < duration::days(30))
}

/// No server restarts while another is down, so a rotation that needs restarts could never end.
pub(super) fn prevents_restarts(member: &Member) -> Option<Problem> {
    let fault = member.fault.as_ref().filter(|_| member.is_control_plane())?;
    let message = format!("{fault}, and no API server restarts while another is down");
    let fix = "repair it, or remove its Node and its etcd member";
    Some(about(member, Code::WaitingForPeers, &message, fix))
}
