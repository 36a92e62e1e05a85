//! One node of the cluster, as the API shows it.

use std::time::Duration;

use certshift_core::duration;
use certshift_node::Rotation;
use certshift_runtime::Endpoint;
use jiff::Timestamp;
use serde::Serialize;

use crate::peers::NOT_READY;
use crate::rotation::records::Report;

pub(crate) const NOT_BEGUN: &str = "its agent has not begun this step";
const MAY_HAVE_STOPPED: &str =
    "its agent has not begun this step for over a minute, and may have stopped";
/// An agent that runs reads the state three times within this time.
const MAX_TIME_TO_BEGIN: Duration = Duration::from_secs(60);
/// An unchanged report is written again after this long, to show that the agent is alive.
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// This leaves room for a missed heartbeat, a long restart and a wrong clock.
const MAX_SILENCE: Duration = Duration::from_secs(15 * 60);
/// A reason is cut to this many characters. It is copied into the ConfigMap, which workers could
/// otherwise fill, so that no state or request would fit.
const MAX_REASON: usize = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) role: Role,
    /// Why the node or its control plane is not ready, as the rest of a sentence about it.
    pub(crate) fault: Option<String>,
    pub(crate) api_server: Option<Endpoint>,
    pub(crate) kubelet: Option<Endpoint>,
    pub(crate) report: Option<Report>,
    pub(crate) has_unsigned_report: bool,
    /// Whether an agent of any release has ever reported on it.
    pub(crate) has_had_agent: bool,
    pub(crate) belongs_to_cluster_api: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

impl Member {
    pub(crate) fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }

    /// Returns why there is no recent report, as the rest of a sentence about the node.
    pub(crate) fn missing_agent(&self, now: Timestamp) -> Option<String> {
        let reason = match &self.report {
            Some(report) if duration::between(report.checked, now) <= MAX_SILENCE => return None,
            Some(report) => {
                return Some(format!("has had no report from its agent since {}", report.checked));
            }
            None if self.has_unsigned_report => {
                "has no key of this cluster's CA, so its report is not signed"
            }
            None if self.has_had_agent => {
                "has an agent that is older, or that runs with --report-only"
            }
            None => "has no certshift agent",
        };
        Some(reason.to_owned())
    }

    /// Returns the report, if it is about the present step.
    pub(crate) fn report_at(&self, rotation: &Rotation) -> Option<&Report> {
        self.report.as_ref().filter(|report| report.position == Some(rotation.position()))
    }

    /// Returns why the node holds the present step.
    pub(crate) fn reason_to_hold(&self, rotation: &Rotation, now: Timestamp) -> Option<String> {
        let about_node = |rest: &String| format!("it {rest}");
        let lagging = match self.report_at(rotation) {
            Some(report) => report.lagging.first().map(|it| it.chars().take(MAX_REASON).collect()),
            None if duration::between(rotation.progressed, now) > MAX_TIME_TO_BEGIN => {
                Some(MAY_HAVE_STOPPED.to_owned())
            }
            None => Some(NOT_BEGUN.to_owned()),
        };
        let absence = self.absence(now);
        absence.as_ref().map(about_node).or(lagging).or(self.fault.as_ref().map(about_node))
    }

    /// Whether the cause of its hold is elsewhere. The last report of an absent node says nothing.
    pub(crate) fn is_waiting(&self, rotation: &Rotation, now: Timestamp) -> bool {
        self.absence(now).is_none() && self.report_at(rotation).is_some_and(|it| it.is_waiting)
    }

    fn absence(&self, now: Timestamp) -> Option<String> {
        let not_ready = self.fault.as_ref().filter(|fault| *fault == NOT_READY).cloned();
        not_ready.or_else(|| self.missing_agent(now))
    }
}
