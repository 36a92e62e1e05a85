//! Admits requests, and moves the rotation from step to step. One agent at a time does this.
//!
//! Each write of the state is conditional on what was read, so a deposed coordinator does no harm.

mod config_maps;
mod kubelets;
mod turns;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use certshift_core::gate::{Decision, Soak};
use certshift_core::{Code, Problem, issue, record};
use certshift_kube::lease::{LeaseHolder, LeaseLock};
use certshift_kube::{ApiClient, Kind};
use certshift_node::{
    Journal, KeyRing, Position, Rotation, RotationObservation, Signed, Step, make_signers,
};
use jiff::Timestamp;

pub(super) use self::config_maps::update_config_maps;
use super::members;
use super::policy::admission::Admission;
use super::policy::advance::{self, at_step, may_coordinate, node_holds, recipients};
use super::policy::config_maps::Entry;
use super::policy::member::Member;
use super::policy::preview::signer_list;
use super::policy::request::{self, Reply};
use super::records::{Answer, MAX_LISTED, Progress, Request};
use super::state_object::{
    ANSWER_KEY, NAMESPACE, PROGRESS_KEY, REQUEST_KEY, STATE_KEY, StateObject,
};
use crate::connect::Connector;
use crate::lock::LockState;
use crate::policy::lease_silence::{LeaseSilence, LeaseState};

const LEASE_NAME: &str = "certshift-rotation-coordinator";
const LEASE_DURATION: Duration = Duration::from_secs(15);

pub(super) struct Coordinator<'a> {
    node_name: &'a str,
    connector: Connector<'a>,
    started: Instant,
    election: LeaseSilence,
    renewal_lease: LeaseSilence,
    soak: Option<Soak<Position>>,
    /// The kubelets that have passed the probes of one step.
    probed: Option<(Position, BTreeSet<String>)>,
}

/// What the coordinator has read before it decides. The journal, if any, has the ConfigMap's state.
#[derive(Clone, Copy)]
pub(super) struct Observed<'a> {
    pub(super) client: &'a ApiClient,
    pub(super) object: &'a StateObject,
    pub(super) observation: &'a RotationObservation,
    pub(super) journal: Option<&'a Journal>,
}

impl<'a> Coordinator<'a> {
    pub(super) fn new(node_name: &'a str, connector: Connector<'a>) -> Self {
        Self {
            node_name,
            connector,
            started: Instant::now(),
            election: LeaseSilence::default(),
            renewal_lease: LeaseSilence::default(),
            soak: None,
            probed: None,
        }
    }

    pub(super) fn is_elected(&self) -> bool {
        self.election.state_for(self.node_name) == LeaseState::Ours
    }

    /// Returns whether the state has changed.
    pub(super) async fn coordinate(&mut self, observed: Observed<'_>) -> Result<bool, Problem> {
        let Observed { client, object, observation, journal } = observed;
        let lease = Kind::Lease.named(NAMESPACE, LEASE_NAME);
        let seen = LockState::read_named(client, &lease).await?;
        self.election.record_read(seen.held(), Instant::now());
        if matches!(self.election.state_for(self.node_name), LeaseState::HeldBy(_)) {
            self.soak = None;
            return Ok(false);
        }
        let members = members::read_all(client, observation.cluster_cas()).await?;
        let has_keys = journal.is_some_and(|it| !it.local.keys.is_empty());
        let mut lock = LeaseLock::new(client, lease, self.node_name.to_owned(), LEASE_DURATION);
        if !may_coordinate(has_keys, journal.map(Journal::rotation), &members)
            || lock.take(seen.into_lease()).await? != LeaseHolder::Us
        {
            return Ok(false);
        }
        match (object.request(), journal) {
            (Some(request), _) => answer(observed, &request, &members).await,
            (None, Some(journal)) => self.advance(observed, journal, &members).await,
            (None, None) => Ok(false),
        }
    }

    async fn advance(
        &mut self,
        observed: Observed<'_>,
        journal: &Journal,
        members: &[Member],
    ) -> Result<bool, Problem> {
        let (rotation, now) = (journal.rotation(), Timestamp::now());
        let mut holds = node_holds(rotation, members, now);
        let of_kubelets = self.probe_kubelets(observed, journal, members, &holds).await;
        holds.extend(of_kubelets);
        holds.extend(update_config_maps(observed, rotation, &Entry::ALL).await?);

        let decision =
            advance::decide(rotation, &holds, self.soak.as_ref(), self.started.elapsed());
        let mut next = match &decision {
            Decision::Open => at_step(rotation, rotation.next_step(), now),
            _ => rotation.clone(),
        };
        self.soak = match decision {
            Decision::Soaking { soak, .. } | Decision::AwaitingEvidence(soak) => Some(soak),
            Decision::Held(_) | Decision::Open => None,
        };
        let new_keys = (rotation.step == Step::Enrol && next.step != Step::Enrol)
            .then(|| make_signers(observed.observation, &mut next));
        update_sealed_keys(
            &mut next,
            new_keys.transpose()?.as_ref().unwrap_or(&journal.local.keys),
            members,
        )?;
        next.control_planes = members.iter().filter(|member| member.is_control_plane()).count();
        next.workers = members.len() - next.control_planes;
        self.pass_turn(observed.client, rotation, &mut next, members).await?;

        let hold_count = holds.len();
        holds.truncate(MAX_LISTED);
        let progress = Progress { position: rotation.position(), holds, hold_count };
        let progress = (observed.object.progress().as_ref() != Some(&progress))
            .then(|| record::encode_line(&progress));
        if next != *rotation && advance::may_publish(rotation, members) {
            return publish(observed, next, Vec::new()).await.map(|()| true);
        }
        if progress.is_some() {
            observed.object.write(observed.client, &[(PROGRESS_KEY, progress)]).await?;
        }
        Ok(false)
    }
}

async fn answer(
    observed: Observed<'_>,
    request: &Request,
    members: &[Member],
) -> Result<bool, Problem> {
    let Observed { client, object, journal, .. } = observed;
    let admission = Admission {
        order: &request.order,
        // A request is not signed, and an id that it chose could make old reports count again.
        id: &issue::random_id::<8>()?,
        current: journal.map(Journal::rotation),
        members,
        now: Timestamp::now(),
    };
    let keys = |problems| {
        let answer = record::encode_line(&Answer { request: request.id.clone(), problems });
        vec![(REQUEST_KEY, None), (ANSWER_KEY, Some(answer))]
    };
    match request::decide(request, &admission, client.server_time()) {
        Reply::Publish(next) => publish(observed, *next, keys(Vec::new())).await.map(|()| true),
        Reply::Refuse(mut problems) => {
            problems.truncate(MAX_LISTED);
            Ok(object.write(client, &keys(problems)).await.map(|()| false)?)
        }
        Reply::Postpone => Ok(false),
    }
}

/// Seals the keys for each node that waits for them, and drops those that have been opened.
fn update_sealed_keys(
    rotation: &mut Rotation,
    keys: &KeyRing,
    members: &[Member],
) -> Result<(), Problem> {
    let waiting = if rotation.is_active() { recipients(rotation, members) } else { Vec::new() };
    rotation.sealed_keys.retain(|node, sealed| waiting.contains(&(node, &sealed.recipient)));
    for (node, recipient) in waiting {
        if !keys.is_empty() && !rotation.sealed_keys.contains_key(node) {
            rotation.sealed_keys.insert(node.to_owned(), keys.seal(&rotation.id, node, recipient)?);
        }
    }
    Ok(())
}

/// Signs the next state, and writes it together with the other `keys` of the ConfigMap.
async fn publish(
    observed: Observed<'_>,
    mut next: Rotation,
    mut keys: Vec<(&str, Option<String>)>,
) -> Result<(), Problem> {
    let Observed { client, object, observation, journal } = observed;
    next.counter += 1;
    let phase_of = |it: &Rotation| (it.id.clone(), it.step.phase(), it.is_aborting);
    let is_new_phase = journal.map(|it| phase_of(it.rotation())) != Some(phase_of(&next));
    let abort = if next.is_aborting { ", after an abort" } else { "" };
    let message =
        format!("The change of {} is in {}{abort}", signer_list(&next), next.step.phase());

    let state = Signed::new(next, &observation.signing_keys(journal.map(Journal::assignment)))?;
    if !state.is_signed_by(observation.cluster_cas()) {
        return Err(Problem::new(
            Code::ExternalCa,
            "the cluster CA",
            "has no key on this node",
            "put ca.key here",
        ));
    }
    keys.push((STATE_KEY, Some(state.encode())));
    object.write(client, &keys).await?;
    if let Some(events) = object.events().filter(|_| is_new_phase) {
        tracing::info!("{message}");
        events.emit(client, &state.content().step.phase().to_string(), &message).await;
    }
    Ok(())
}
