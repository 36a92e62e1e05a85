//! The agent's loop for the cluster's rotations: follow the state, do the step, report, coordinate.

use std::time::{Duration, Instant};

use certshift_core::{Problem, ReportOnce, duration};
use certshift_kube::ApiClient;
use certshift_node::{
    Journal, KubeadmNode, Purpose, Rotation, RotationObservation, RotationPlan, plan_step,
};
use jiff::Timestamp;

use super::coordinator::{Coordinator, Observed, update_config_maps};
use super::metrics::{RotationStatus, Snapshot};
use super::policy::advance::held_problem;
use super::policy::config_maps::Entry;
use super::policy::following::{self, Following};
use super::policy::pace;
use super::policy::report::report_of;
use super::records::Report;
use super::reporter::Reporter;
use super::state_object::{STATE_KEY, StateObject, unsigned};
use super::step_runner::{Assessed, Outcome, RunnerMemory, StepRunner};
use crate::connect::Connector;

/// A node that has done its step, or has none, is looked at in full this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Participant<'a> {
    node: &'a KubeadmNode,
    node_name: &'a str,
    connector: Connector<'a>,
    status: &'a RotationStatus,
    runner: StepRunner<'a>,
    coordinator: Coordinator<'a>,
    reporter: Reporter<'a>,
    reported: ReportOnce,
    /// The last report that was made in full, and when.
    last: Option<(Report, Instant)>,
}

/// The ConfigMap, and the client that has just read it.
struct Api {
    client: ApiClient,
    object: StateObject,
}

impl<'a> Participant<'a> {
    /// `timeout` is how long each component may take to come back.
    pub(crate) fn new(
        node: &'a KubeadmNode,
        node_name: &'a str,
        connector: Connector<'a>,
        status: &'a RotationStatus,
        timeout: Duration,
    ) -> Self {
        Self {
            node,
            node_name,
            connector,
            status,
            runner: StepRunner {
                node,
                node_name,
                connector,
                timeout,
                memory: RunnerMemory::default(),
            },
            coordinator: Coordinator::new(node_name, connector),
            reporter: Reporter::new(node_name),
            reported: ReportOnce::default(),
            last: None,
        }
    }

    /// Returns how long to wait before the next reconcile.
    pub(crate) async fn reconcile(&mut self) -> Duration {
        let (api, mut problems) = (self.read_api().await, Vec::new());
        let (mut journal, mut has_moved_on) = (None, false);
        match self.take_part(api.as_ref(), &mut journal, &mut problems).await {
            Ok(has_changed) => has_moved_on = has_changed,
            Err(problem) => {
                self.report_fault(api.as_ref(), &problem).await;
                problems.push(problem);
            }
        }
        let rotation = journal.as_ref().map(Journal::rotation);
        self.show(api.as_ref(), rotation, problems).await;
        if has_moved_on {
            Duration::ZERO
        } else {
            pace::interval(rotation, self.connector.is_kubelet())
        }
    }

    /// The renewal loop reports an API that does not answer. A worker may not read the ConfigMap
    /// before the first rotation.
    async fn read_api(&self) -> Option<Api> {
        let client = self.connector.connect().await.ok()?;
        match StateObject::read(&client).await {
            Ok(object) => Some(Api { client, object }),
            Err(error) if error.is_forbidden() && self.connector.is_kubelet() => {
                Some(Api { client, object: StateObject::default() })
            }
            Err(_) => None,
        }
    }

    /// Returns whether this agent has changed the state.
    async fn take_part(
        &mut self,
        api: Option<&Api>,
        journal: &mut Option<Journal>,
        problems: &mut Vec<Problem>,
    ) -> Result<bool, Problem> {
        let mut observation = RotationObservation::of_files(self.node)?;
        *journal = Journal::read(self.node)?;
        let is_in_step = match api {
            Some(api) => self.follow(api, &observation, journal, problems).await?,
            None => false,
        };
        // A state that none of the node's CAs has signed is from before a change by hand.
        journal.take_if(|journal| !journal.state.is_signed_by(observation.cluster_cas()));

        let is_due = self.last.as_ref().is_none_or(|(_, time)| time.elapsed() >= RECHECK_INTERVAL);
        let report = match journal {
            Some(journal) => self.do_step(api, &mut observation, journal, is_due).await?,
            None if is_due => Some(self.report_of(&observation, None, None)),
            None => None,
        };
        if let Some(report) = report {
            self.last = Some((report, Instant::now()));
        }
        let (Some(Api { client, object }), Some((report, _))) = (api, &mut self.last) else {
            return Ok(false);
        };
        let journal = journal.as_ref();
        if !observation.node.is_worker() {
            report.counter = journal.map_or(0, |it| it.rotation().counter);
        }
        let keys = observation.signing_keys(journal.map(Journal::assignment));
        if !self.reporter.publish(client, report, &keys).await
            || !is_in_step
            || observation.node.is_worker()
        {
            return Ok(false);
        }
        let observed = Observed { client, object, observation: &observation, journal };
        let result = match journal.map(Journal::rotation) {
            _ if object.request().is_some() => self.coordinator.coordinate(observed).await,
            Some(rotation) if rotation.is_active() => self.coordinator.coordinate(observed).await,
            // A skipped node that returns adds the old CAs again.
            Some(rotation) if is_due && rotation.purpose == Purpose::Rotate => {
                update_config_maps(observed, rotation, &[Entry::ClientCa, Entry::FrontProxyCa])
                    .await
                    .map(|_| false)
            }
            _ => Ok(false),
        };
        Ok(result.unwrap_or_else(|problem| {
            problems.push(problem.warning());
            false
        }))
    }

    /// Brings the journal up to the ConfigMap, or the ConfigMap up to the journal. Returns whether
    /// the two are the same.
    async fn follow(
        &mut self,
        api: &Api,
        observation: &RotationObservation,
        journal: &mut Option<Journal>,
        problems: &mut Vec<Problem>,
    ) -> Result<bool, Problem> {
        let (own, is_worker) = (journal.as_ref().map(|it| &it.state), observation.node.is_worker());
        match following::decide(api.object.state(), own, observation.cluster_cas()) {
            Following::Nothing => return Ok(true),
            Following::Accept(state) => {
                let mut next =
                    Journal::following(journal.clone(), *state, self.node_name, Timestamp::now());
                if !is_worker {
                    next.enrol()?;
                }
                next.write(self.node)?;
                *journal = Some(next);
                return Ok(true);
            }
            Following::Restore if is_worker => {}
            Following::Restore => {
                if api
                    .object
                    .write(&api.client, &[(STATE_KEY, own.map(|it| it.encode()))])
                    .await
                    .is_ok()
                {
                    tracing::warn!("wrote the rotation's state again from this node's journal");
                }
            }
            Following::Unreadable(problem) => problems.push(problem),
            Following::Unsigned => problems.push(unsigned()),
        }
        Ok(false)
    }

    /// Returns `None` if the last report still stands.
    async fn do_step(
        &mut self,
        api: Option<&Api>,
        observation: &mut RotationObservation,
        journal: &mut Journal,
        is_due: bool,
    ) -> Result<Option<Report>, Problem> {
        if self.runner.repair(observation, journal).await? {
            *observation = RotationObservation::of_files(self.node)?;
        }
        let position = journal.rotation().position();
        let is_done = self.last.as_ref().is_some_and(|(report, _)| {
            let has_same_keys = report.has_keys != journal.local.keys.is_empty();
            report.position.as_ref() == Some(&position)
                && report.lagging.is_empty()
                && has_same_keys
        });
        if is_done && !is_due && !plan_step(observation, journal.assignment(), None).writes_files()
        {
            return Ok(None);
        }
        if journal.local.is_complete {
            if journal.rotation().purpose == Purpose::Extend {
                observation.add_processes();
            }
            let plan = RotationPlan {
                lagging: Vec::new(),
                ..plan_step(observation, journal.assignment(), None)
            };
            return Ok(Some(self.report_of(observation, Some(journal), Some(&plan))));
        }
        let (client, name, reporter) = (api.map(|api| &api.client), self.node_name, &self.reporter);
        let announce = async |Assessed { observation, plan, .. }: &Assessed, journal: &Journal| {
            if let Some(client) = client {
                let keys = observation.signing_keys(Some(journal.assignment()));
                reporter
                    .publish(
                        client,
                        &report_of(name, observation, Some(journal), Some(plan)),
                        &keys,
                    )
                    .await;
            }
        };
        let Outcome { assessed, has_failed, wants_turn } =
            self.runner.run(client, journal, announce).await?;
        let Assessed { observation: latest, plan, .. } = assessed;
        *observation = latest;
        if plan.has_current_volumes {
            journal.local.volumes_updated.get_or_insert(duration::whole_second(Timestamp::now()));
        }
        match (plan.lagging.is_empty(), journal.rotation().is_active()) {
            (true, true) => journal.local.begun = Some(position),
            (true, false) => journal.complete(),
            (false, _) => {}
        }
        journal.write(self.node)?;
        Ok(Some(Report {
            has_failed,
            wants_turn,
            ..self.report_of(observation, Some(journal), Some(&plan))
        }))
    }

    fn report_of(
        &self,
        observation: &RotationObservation,
        journal: Option<&Journal>,
        plan: Option<&RotationPlan>,
    ) -> Report {
        report_of(self.node_name, observation, journal, plan)
    }

    /// A node that cannot even read its files or its journal must not go on counting as done.
    async fn report_fault(&mut self, api: Option<&Api>, problem: &Problem) {
        let mut report = self.last.take().map(|(report, _)| report).unwrap_or_default();
        (report.node, report.lagging) =
            (self.node_name.to_owned(), vec![problem.to_string().replace("\n ", ";")]);
        report.is_waiting = false;
        let observation = RotationObservation::of_files(self.node);
        let keys = observation.map(|it| it.signing_keys(None)).unwrap_or_default();
        if let Some(Api { client, object }) = api {
            report.position = object.state().content().map(Rotation::position);
            self.reporter.publish(client, &report, &keys).await;
        }
    }

    /// Shows the rotation at the admin endpoint, and gives each new problem a log line and an Event.
    async fn show(
        &mut self,
        api: Option<&Api>,
        rotation: Option<&Rotation>,
        mut problems: Vec<Problem>,
    ) {
        let progress = api.and_then(|api| api.object.progress());
        let progress =
            progress.filter(|it| rotation.is_some_and(|now| now.position() == it.position));
        let held = rotation
            .zip(progress.as_ref())
            .and_then(|(rotation, it)| held_problem(rotation, &it.holds, Timestamp::now()));
        problems.extend(held);
        let events = api
            .filter(|_| self.coordinator.is_elected())
            .and_then(|api| Some((api, api.object.events()?)));
        for problem in self.reported.update(&problems) {
            certshift_files::warn(problem);
            if let Some((api, events)) = &events {
                events.emit_problem(&api.client, problem).await;
            }
        }
        let report = self.last.as_ref().map(|(report, _)| report.clone()).unwrap_or_default();
        self.status.update(Snapshot {
            phase: rotation.map(|it| it.step.phase()),
            progressed: rotation.map(|it| it.progressed),
            holds: progress.map_or(0, |it| it.hold_count),
            lagging: report.lagging,
            pending_restarts: report.pending_restarts,
            // A deadline that is unknown counts as passed.
            restart_by: rotation.map(|it| it.old_expiry().unwrap_or(it.started)),
            problems,
        });
    }
}
