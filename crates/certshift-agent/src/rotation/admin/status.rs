//! `cluster status`: where the rotation is, what holds it, and what to run next.

use std::collections::BTreeSet;

use certshift_core::{Code, Problem, duration};
use certshift_node::{ClusterPhase, Purpose, Rotation, Signer, Step};
use jiff::Timestamp;
use serde::Serialize;

use super::cluster::ClusterView;
use crate::rotation::policy::admission::{is_restart_urgent, on_node};
use crate::rotation::policy::advance::held_problem;
use crate::rotation::policy::ca_expiry::{self, CaExpiry};
use crate::rotation::policy::dependants::NEW_KUBECONFIG;
use crate::rotation::policy::member::{Member, NOT_BEGUN, Role};
use crate::rotation::policy::preview::signer_list;
use crate::rotation::records::Hold;

#[derive(Debug, Serialize)]
pub struct ClusterStatus {
    pub phase: ClusterPhase,
    /// One sentence about the latest rotation.
    pub summary: String,
    pub rotation: Option<RotationSummary>,
    pub cas: Vec<CaExpiry>,
    pub nodes: Vec<NodeProgress>,
    /// The nodes and ConfigMaps that keep the step from ending.
    pub holds: Vec<Hold>,
    /// What still depends on the old signers. The errors among them block `finish`.
    pub dependants: Vec<Problem>,
    pub not_checked: Vec<String>,
    pub next: Option<String>,
    pub problems: Vec<Problem>,
    #[serde(skip)]
    pub now: Timestamp,
}

#[derive(Debug, Serialize)]
pub struct RotationSummary {
    pub id: String,
    pub purpose: Purpose,
    pub signers: Vec<Signer>,
    pub step: Step,
    pub aborted: bool,
    pub started: Timestamp,
    pub progressed: Timestamp,
}

#[derive(Debug, Serialize)]
pub struct NodeProgress {
    pub name: String,
    pub role: Role,
    pub state: NodeState,
    pub detail: Option<String>,
    /// Whether all that is wrong is that its agent has not reported on a step that has just begun.
    #[serde(skip)]
    pub has_not_begun: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    /// It has done the present step, or there is none.
    Current,
    Behind,
    Skipped,
}

impl NodeState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Behind => "behind",
            Self::Skipped => "skipped",
        }
    }
}

impl ClusterView<'_> {
    /// Leaves out the dependants, which take a list of all Pods.
    pub fn progress(&self) -> ClusterStatus {
        let (rotation, now) = (self.rotation.as_ref(), self.now);
        let progress = self
            .object
            .progress()
            .filter(|it| Some(&it.position) == rotation.map(Rotation::position).as_ref());
        let seen = progress.map(|it| it.holds).unwrap_or_default();
        let nodes: Vec<_> =
            self.members.iter().map(|member| node_progress(member, rotation, &seen, now)).collect();
        let active = rotation.filter(|it| it.is_active());
        let mut behind: Vec<_> = nodes
            .iter()
            .zip(&self.members)
            .filter(|(node, _)| node.state == NodeState::Behind && active.is_some())
            .collect();
        behind.sort_by_key(|(_, member)| active.is_some_and(|it| member.is_waiting(it, now)));
        let mut holds: Vec<_> = behind
            .into_iter()
            .map(|(it, _)| Hold {
                name: it.name.clone(),
                reason: it.detail.clone().unwrap_or_default(),
            })
            .collect();
        holds.extend(seen.into_iter().filter(|hold| hold.name.contains('/')));
        let held = rotation.and_then(|it| held_problem(it, &holds, now));
        let cas = ca_expiry::expiries(&self.members, rotation);
        ClusterStatus {
            phase: rotation.map_or(ClusterPhase::Steady, |it| it.step.phase()),
            summary: rotation.map_or(
                "The cluster's CAs and keys have not been changed by certshift.".to_owned(),
                |it| summary(it, now),
            ),
            rotation: rotation.map(RotationSummary::of),
            next: rotation.and_then(next_command),
            problems: held.into_iter().chain(ca_expiry::expiring(&cas, rotation, now)).collect(),
            dependants: Vec::new(),
            not_checked: Vec::new(),
            cas,
            nodes,
            holds,
            now,
        }
    }

    pub async fn status(&self) -> Result<ClusterStatus, Problem> {
        let mut status = self.progress();
        let Some(rotation) = &self.rotation else { return Ok(status) };
        status.dependants = self.dependants(rotation, &BTreeSet::new()).await?;
        let restarts = pending_restarts(rotation, &self.members, self.now);
        let is_near = is_restart_urgent(rotation, self.now);
        if !restarts.is_empty() {
            status.next = Some("certshift cluster extend --allow-api-restart".to_owned());
        }
        if is_near { &mut status.problems } else { &mut status.dependants }.extend(restarts);
        if rotation.step == Step::Wait
            || (rotation.purpose == Purpose::Extend && rotation.step == Step::Done)
        {
            status.not_checked = not_checked(rotation);
        }
        Ok(status)
    }
}

impl RotationSummary {
    fn of(rotation: &Rotation) -> Self {
        Self {
            id: rotation.id.clone(),
            purpose: rotation.purpose,
            signers: rotation.signers.iter().copied().collect(),
            step: rotation.step,
            aborted: rotation.is_aborting,
            started: rotation.started,
            progressed: rotation.progressed,
        }
    }
}

/// `seen` is what the coordinator has found, which includes its probe of the node's kubelet.
fn node_progress(
    member: &Member,
    rotation: Option<&Rotation>,
    seen: &[Hold],
    now: Timestamp,
) -> NodeProgress {
    let probed = seen.iter().find(|hold| hold.name == member.name).map(|hold| hold.reason.clone());
    let detail = match rotation {
        Some(rotation) if rotation.is_active() => member.reason_to_hold(rotation, now).or(probed),
        Some(rotation) => member.reason_to_hold(rotation, now),
        None => member.missing_agent(now).map(|reason| format!("it {reason}")),
    };
    let state = match detail {
        None => NodeState::Current,
        Some(_) if rotation.is_some_and(|it| it.skipped.contains(&member.name)) => {
            NodeState::Skipped
        }
        Some(_) => NodeState::Behind,
    };
    let has_not_begun = detail.as_deref() == Some(NOT_BEGUN);
    NodeProgress { name: member.name.clone(), role: member.role, state, detail, has_not_begun }
}

fn summary(rotation: &Rotation, now: Timestamp) -> String {
    let (signers, started) = (signer_list(rotation), duration::relative(rotation.started, now));
    let noun = if rotation.purpose == Purpose::Rotate { "rotation" } else { "extension" };
    let ended = duration::relative(rotation.progressed, now);
    let signed_nothing =
        rotation.purpose == Purpose::Extend && rotation.cas.values().all(|it| it.old == it.new);
    match (rotation.is_active(), rotation.is_aborting) {
        (true, false) => format!("The {noun} of {signers} began {started}."),
        (true, true) => format!("The {noun} of {signers} is being aborted."),
        (false, false) if signed_nothing => {
            format!("The {noun} of {signers} ended {ended}. No CA had to be signed again.")
        }
        (false, false) => format!("The {noun} of {signers} ended {ended}."),
        (false, true) => format!("The {noun} of {signers} was aborted {ended}."),
    }
}

fn next_command(rotation: &Rotation) -> Option<String> {
    let command = match (rotation.step, rotation.purpose) {
        (Step::Done, _) => return None,
        (Step::Wait, _) => {
            return Some("certshift cluster finish, once nothing uses the old signers".to_owned());
        }
        _ if rotation.is_aborting => "abort",
        (_, Purpose::Extend) => "extend",
        (Step::Distrust | Step::Prune, _) => "finish",
        _ => "rotate",
    };
    Some(format!("certshift cluster {command} --wait, to follow it"))
}

fn pending_restarts(rotation: &Rotation, members: &[Member], now: Timestamp) -> Vec<Problem> {
    let deadline = match rotation.old_expiry() {
        Some(expiry) => format!("{expiry} ({})", duration::relative(expiry, now)),
        None => "that expires, which may be soon".to_owned(),
    };
    let message =
        format!("holds a CA's old certificate in memory, and must restart before {deadline}");
    let fix = match rotation.old_expiry().is_some_and(|expiry| expiry <= now) {
        true => "run certshift node extend on every control-plane node",
        false => "certshift cluster extend --allow-api-restart",
    };
    let pending = members.iter().flat_map(|member| {
        let components =
            member.report_at(rotation).into_iter().flat_map(|report| &report.pending_restarts);
        components
            .map(|it| on_node(member, &Problem::new(Code::Stale, it, &message, fix).warning()))
    });
    pending.collect()
}

fn not_checked(rotation: &Rotation) -> Vec<String> {
    let (has, is_rotation) =
        (|signer| rotation.signers.contains(&signer), rotation.purpose == Purpose::Rotate);
    let phrases = [
        (has(Signer::Cluster), format!("kubeconfigs outside the cluster; for a new one, {NEW_KUBECONFIG}")),
        (has(Signer::Cluster) && is_rotation, "client certificates that a CertificateSigningRequest gave to a person or a program".to_owned()),
        (has(Signer::Etcd), "other clients of etcd, such as a backup job".to_owned()),
        (has(Signer::ServiceAccount), "tokens from kubectl create token, tokens that a program has copied, and systems that cache the cluster's public keys".to_owned()),
    ];
    phrases.into_iter().filter(|(applies, _)| *applies).map(|(_, phrase)| phrase).collect()
}
