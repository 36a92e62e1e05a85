//! Decides whether a request is carried out. A command asks this first, so that a refusal writes
//! nothing, and the coordinator asks again.

mod readiness;
mod refusal;
mod selection;

use std::collections::BTreeSet;

use certshift_core::{Code, Problem, Severity};
use certshift_node::{Purpose, Rotation, Signer, Step};
use jiff::Timestamp;

pub(crate) use self::readiness::is_restart_urgent;
pub(crate) use self::refusal::on_node;
use self::refusal::{CLUSTER, SKIP_OR_DELETE, about, wrong_phase};
use self::selection::{Selection, Selector};
use super::ca_expiry::{expiring_predecessors, expiring_successors};
use super::member::Member;
use crate::rotation::records::{Action, Order};

pub(crate) struct Admitted {
    /// The next state, with its counter not raised yet.
    pub(crate) rotation: Rotation,
    /// Each signer that is left out, with the reason.
    pub(crate) left_out: Vec<String>,
}

pub(crate) struct Admission<'a> {
    pub(crate) order: &'a Order,
    /// The id for a rotation that this request begins.
    pub(crate) id: &'a str,
    pub(crate) current: Option<&'a Rotation>,
    pub(crate) members: &'a [Member],
    pub(crate) now: Timestamp,
}

impl Admission<'_> {
    pub(crate) fn decide(&self) -> Result<Admitted, Vec<Problem>> {
        let mut unknown = self
            .order
            .skipped
            .iter()
            .filter(|name| self.members.iter().all(|it| it.name != **name));
        if let Some(name) = unknown.next() {
            let fix = "check the name with kubectl get nodes; a deleted Node holds nothing";
            return Err(vec![Problem::new(
                Code::InvalidConfig,
                "--skip-node",
                format!("names {name}, which is no Node"),
                fix,
            )]);
        }
        let rotation = match (&self.order.action, self.current.filter(|it| it.is_active())) {
            (Action::Rotate { signers, lifetime_seconds }, None) => {
                return self.begin(Purpose::Rotate, signers, *lifetime_seconds);
            }
            (Action::Extend { lifetime_seconds }, None) => {
                return self.begin(Purpose::Extend, &BTreeSet::new(), *lifetime_seconds);
            }
            (_, None) => {
                Err(vec![wrong_phase("has no rotation under way", "see certshift cluster status")])
            }
            (_, Some(active)) if self.repeats(active) => {
                Ok(Rotation { skipped: &active.skipped | &self.order.skipped, ..active.clone() })
            }
            (Action::Finish { is_forced }, Some(active)) => self.finish(active, *is_forced),
            (Action::Abort, Some(active)) => self.abort(active),
            (_, Some(active)) => {
                let message = format!("has another change under way, in {}", active.step.phase());
                Err(vec![wrong_phase(
                    &message,
                    "let it end, or abort it; see certshift cluster status",
                )])
            }
        }?;
        match self.lacks_control_plane(&rotation.skipped) {
            Some(problem) => Err(vec![problem]),
            None => Ok(Admitted { rotation, left_out: Vec::new() }),
        }
    }

    /// A command that is run again only adds the nodes that it skips.
    fn repeats(&self, active: &Rotation) -> bool {
        let adds_restarts = self.order.allows_api_restart && !active.restarts_api_servers;
        match &self.order.action {
            Action::Abort => active.is_aborting,
            _ if active.is_aborting => false,
            Action::Rotate { signers, .. } => {
                active.purpose == Purpose::Rotate
                    && ((signers.is_empty() && !adds_restarts) || *signers == active.signers)
            }
            Action::Extend { .. } => active.purpose == Purpose::Extend && !adds_restarts,
            Action::Finish { .. } => active.step >= Step::Distrust,
        }
    }

    /// A node that was skipped so far has to be named again, since `finish` locks it out.
    fn finish(&self, active: &Rotation, is_forced: bool) -> Result<Rotation, Vec<Problem>> {
        if active.step != Step::Wait {
            let message =
                format!("is in {}, and only Waiting can be finished", active.step.phase());
            return Err(vec![wrong_phase(&message, "see certshift cluster status")]);
        }
        let mut problems = self.peers_of_restarts(active);
        if !is_forced {
            problems.extend(expiring_successors(active, self.now));
        }
        for member in self.awaited() {
            let hold = member.reason_to_hold(active, self.now);
            problems.extend(hold.map(|it| {
                about(member, Code::RotationHeld, &format!("is behind: {it}"), SKIP_OR_DELETE)
            }));
            let dependants = member.report.iter().flat_map(|report| &report.dependants);
            let blocking = dependants.filter(|it| it.severity == Severity::Error && !is_forced);
            problems.extend(blocking.map(|it| on_node(member, it)));
        }
        if problems.is_empty() { Ok(self.at_step(active, Step::Distrust)) } else { Err(problems) }
    }

    fn abort(&self, active: &Rotation) -> Result<Rotation, Vec<Problem>> {
        let step = active.first_step_of_abort().ok_or_else(|| {
            let message = match active.purpose {
                Purpose::Rotate => "is in Retiring, from which there is no way back",
                Purpose::Extend => "is being extended, which removes no trust and is not undone",
            };
            vec![wrong_phase(message, "let it end; certshift cluster status names what holds it")]
        })?;
        // Before Switching the old CAs still sign, and only an abort lets them be extended.
        let problems = expiring_predecessors(active, self.now);
        if step == Step::Switch && !problems.is_empty() {
            return Err(problems);
        }
        Ok(Rotation { is_aborting: true, ..self.at_step(active, step) })
    }

    fn at_step(&self, active: &Rotation, step: Step) -> Rotation {
        Rotation {
            skipped: self.order.skipped.clone(),
            ..super::advance::at_step(active, step, self.now)
        }
    }

    fn begin(
        &self,
        purpose: Purpose,
        asked: &BTreeSet<Signer>,
        lifetime_seconds: u64,
    ) -> Result<Admitted, Vec<Problem>> {
        let mut problems: Vec<_> = self.members.iter().filter_map(|it| self.obstacle(it)).collect();
        problems.extend(self.lacks_control_plane(&self.order.skipped));
        if purpose == Purpose::Rotate {
            let last = self.current.into_iter();
            let awaited = last.flat_map(|last| self.awaited().map(move |it| (it, last)));
            problems.extend(
                awaited.filter_map(|(it, last)| readiness::due_restart(it, last, self.now)),
            );
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        let allows_api_restart = self.order.allows_api_restart;
        let selector = Selector { purpose, allows_api_restart, members: self.awaited().collect() };
        let Selection { signers, left_out, mut problems } = selector.select(asked);
        let control_planes = self.members.iter().filter(|it| it.is_control_plane()).count();
        let needs_restart =
            purpose == Purpose::Extend || signers.iter().any(|it| selector.needs_api_restart(*it));
        let mut rotation = Rotation {
            lifetime_seconds,
            restarts_api_servers: needs_restart && allows_api_restart,
            skipped: self.order.skipped.clone(),
            control_planes,
            workers: self.members.len() - control_planes,
            ..Rotation::new(self.id.to_owned(), purpose, signers, self.now)
        };
        if let Some(previous) = self.current {
            inherit(&mut rotation, previous, self.now);
        }
        problems.extend(self.peers_of_restarts(&rotation));
        if rotation.restarts_api_servers && control_planes > 1 {
            let faults = self.awaited().filter_map(|it| {
                Some(on_node(it, it.report.as_ref()?.facts.cannot_add_shutdown_delay.as_ref()?))
            });
            problems.extend(faults);
        }
        if problems.is_empty() { Ok(Admitted { rotation, left_out }) } else { Err(problems) }
    }

    fn obstacle(&self, member: &Member) -> Option<Problem> {
        let is_awaited = !self.order.skipped.contains(&member.name);
        readiness::belongs_to_cluster_api(member)
            .or_else(|| readiness::obstacle(member, self.current, self.now).filter(|_| is_awaited))
    }

    /// With every control-plane node skipped, each step would end on no evidence.
    fn lacks_control_plane(&self, skipped: &BTreeSet<String>) -> Option<Problem> {
        let mut awaited = self.members.iter().filter(|it| !skipped.contains(&it.name));
        let fix =
            "skip fewer, and check that each has the label node-role.kubernetes.io/control-plane";
        (!awaited.any(Member::is_control_plane)).then(|| {
            Problem::new(Code::NotFound, CLUSTER, "has no control-plane node to work on", fix)
        })
    }

    /// `--skip-node` never waives the health that a restart needs of the other servers.
    fn peers_of_restarts(&self, rotation: &Rotation) -> Vec<Problem> {
        let skipped = self.members.iter().filter(|it| self.order.skipped.contains(&it.name));
        let peers = skipped.filter(|_| rotation.restarts_api_servers);
        peers.filter_map(readiness::prevents_restarts).collect()
    }

    fn awaited(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| !self.order.skipped.contains(&member.name))
    }
}

/// Keeps what still matters from the last rotation: its counter, the cross-signed certificates,
/// and the CA certificates that processes may hold from before an extension.
fn inherit(rotation: &mut Rotation, previous: &Rotation, now: Timestamp) {
    rotation.counter = previous.counter;
    // The "new" CA of an aborted extension is the CA that is still in use.
    let has_gone_back = previous.is_aborting && previous.purpose == Purpose::Rotate;
    let is_abandoned =
        |cross| has_gone_back && previous.cas.values().any(|it| it.new.is_same_ca(cross));
    let in_use = previous
        .cross_signed
        .iter()
        .filter(|it| !it.validity().is_expired(now) && !is_abandoned(it));
    rotation.cross_signed = in_use.cloned().collect();
    if (previous.purpose, rotation.purpose) == (Purpose::Extend, Purpose::Extend) {
        rotation.cas = previous.cas.clone();
        rotation.cas.retain(|signer, it| {
            rotation.signers.contains(signer) && !it.old.validity().is_expired(now)
        });
    }
}
