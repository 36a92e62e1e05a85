//! Drives the planner as a node's agent does, and dies between any two renames or restarts.
//!
//! One agent works at a time, as under the renewal Lease. The Lease of a killed agent lapses at once.

use std::time::Duration;

use certshift_core::issue::Issued;
use futures_util::FutureExt;
use jiff::Timestamp;

use super::cluster::{Cluster, Event};
use super::report::Report;
use super::tree::CLUSTER_CA;
use crate::apply::options::ApplyOptions;
use crate::apply::report::ChangeReport;
use crate::apply::{file_steps, key_change};
use crate::names::Component;
use crate::observe::combined_key::PairContent;
use crate::observe::inventory::Inventory;
use crate::plan::file_write::{FileWrite, WriteOperation};
use crate::plan::policy::{KeyPolicy, Lifetime, RenewalPolicy, RenewalScope};
use crate::plan::renewal::plan_renewal;
use crate::plan::rotation::planner::{RotationPlan, plan_repairs, plan_step};
use crate::plan::steps::{FileStep, LiveStep, Plan};
use crate::rotation::journal::Journal;
use crate::rotation::signer::Signer;
use crate::rotation::step::Position;

/// The agent makes this many plans in one turn.
const MAX_PLANS: usize = 5;
const API_FAILURE_CHANCE: f64 = 0.1;

struct Killed;

/// One reconcile of one agent.
struct Agent<'a> {
    cluster: &'a mut Cluster,
    index: usize,
    reaches_api: bool,
}

impl Cluster {
    pub(super) fn reconcile_one_node(&mut self) {
        let position = self.rotation().position();
        let running = (0..self.nodes.len()).filter(|it| self.nodes[*it].is_on());
        let (done, busy): (Vec<_>, Vec<_>) = running.partition(|it| {
            let node = &self.nodes[*it];
            node.report.as_ref().is_some_and(|it| it.has_done(&position))
                && node.stripped.is_empty()
        });
        // An agent that has done its step looks again now and then.
        let is_recheck = busy.is_empty() || (!done.is_empty() && self.happens(0.1));
        let index = self.random.choice(if is_recheck { done } else { busy }).unwrap();
        let reaches_api = !self.happens(API_FAILURE_CHANCE);
        if (Agent { cluster: self, index, reaches_api }).reconcile().is_err() {
            self.nodes[index].restart_agent();
        }
    }

    /// Renews every leaf of the node, as its agent may do at any step.
    pub(super) fn renew_leaves(&mut self, index: usize) {
        let policy = RenewalPolicy {
            scope: RenewalScope::All,
            lifetime: Lifetime::Default,
            configured_lifetime: None,
            keys: KeyPolicy::Keep,
        };
        let mut plan = plan_renewal(&self.nodes[index].observe().node, policy);
        plan.keep_only_files();
        // A leaf whose CA no longer has its key here is left to the rotation.
        plan.problems.clear();
        self.note(Event::Renewal, index, "of the leaves");
        if (Agent { cluster: self, index, reaches_api: true }).apply(plan).is_err() {
            self.nodes[index].restart_agent();
        }
    }

    /// Brings the node's journal up to the ConfigMap.
    pub(super) fn follow(&mut self, index: usize) {
        let (state, node) = (self.state.as_ref().unwrap(), &mut self.nodes[index]);
        if node.journal.as_ref().is_some_and(|journal| journal.state == *state) {
            return;
        }
        let cas = &node.disk.bundles[CLUSTER_CA].certificates;
        assert!(state.is_signed_by(cas), "{} cannot verify the state", node.name);
        let mut journal =
            Journal::following(node.journal.take(), state.clone(), node.name, Timestamp::now());
        if !node.is_worker() {
            journal.enrol().unwrap();
        }
        journal.write(&node.kubeadm()).unwrap();
        node.journal = Some(journal);
    }
}

impl Report {
    pub(super) fn has_done(&self, position: &Position) -> bool {
        self.position == *position && self.lagging.is_empty()
    }
}

impl Agent<'_> {
    fn reconcile(&mut self) -> Result<(), Killed> {
        if self.reaches_api {
            self.cluster.follow(self.index);
        }
        let Some(journal) = &self.cluster.nodes[self.index].journal else { return Ok(()) };
        let (position, is_active) = (journal.rotation().position(), journal.rotation().is_active());
        self.repair()?;
        if self.journal().local.is_complete {
            return Ok(());
        }
        let plan = match self.cluster.nodes[self.index].is_worker() {
            true => self.run_on_worker()?,
            false => self.run_on_control_plane()?,
        };
        match (plan.lagging.is_empty(), is_active) {
            (true, true) => self.begin_step(),
            (true, false) => self.update_journal(Journal::complete),
            (false, _) => {}
        }
        let recipient = self.journal().local.recipient.as_ref().map(|key| key.public.clone());
        let RotationPlan { lagging, pending_restarts, .. } = plan;
        // A node that has completed reports so when it next reaches the API.
        if self.reaches_api || self.journal().local.is_complete {
            self.cluster.nodes[self.index].report =
                Some(Report { position, lagging, recipient, pending_restarts });
        }
        Ok(())
    }

    fn repair(&mut self) -> Result<(), Killed> {
        let observation = self.cluster.nodes[self.index].observe();
        let plan = plan_repairs(&observation, self.journal().rotation());
        self.cluster.nodes[self.index].keep(observation);
        self.apply(plan.plan)?;
        if !std::mem::take(&mut self.cluster.nodes[self.index].stripped).is_empty() {
            self.cluster.assert_all_accepted();
        }
        Ok(())
    }

    fn run_on_control_plane(&mut self) -> Result<RotationPlan, Killed> {
        let mut plan = self.assess(None);
        let journal = self.journal();
        let has_begun = journal.local.begun == Some(journal.rotation().position());
        if has_begun && plan.writes_files() && plan.restarts().is_empty() {
            return self.write_files(None);
        }
        let has_absent_peer = self.cluster.control_planes().iter().any(|node| !node.is_on());
        if !self.reaches_api || (has_absent_peer && !has_begun) {
            return Ok(plan);
        }
        for _ in 0..MAX_PLANS {
            if !plan.writes_files() && plan.restarts().is_empty() {
                break;
            }
            self.begin_step();
            self.apply(plan.plan)?;
            plan = self.assess(None);
        }
        Ok(plan)
    }

    fn run_on_worker(&mut self) -> Result<RotationPlan, Killed> {
        let mut plan = self.assess(None);
        if plan.writes_files() {
            plan = self.write_files(None)?;
        }
        if !self.reaches_api {
            return Ok(plan);
        }
        if plan.needs_certificate {
            let issued = self.cluster.sign_request(self.index);
            let ca = self.journal().rotation().ca_roles(Signer::Cluster).unwrap().signs;
            if !issued.certificate.is_issued_by(ca) {
                return Ok(plan);
            }
            plan = self.write_files(Some(&issued))?;
        }
        if plan.restarts().is_empty() || plan.writes_files() {
            return Ok(plan);
        }
        self.apply(plan.plan)?;
        Ok(self.assess(None))
    }

    fn write_files(&mut self, requested: Option<&Issued>) -> Result<RotationPlan, Killed> {
        self.begin_step();
        let mut plan = self.assess(requested);
        if !plan.edits_manifest() {
            plan.plan.keep_only_files();
            self.apply(plan.plan)?;
        }
        Ok(self.assess(None))
    }

    /// A control-plane node that cannot list its peers is not probed.
    fn assess(&mut self, requested: Option<&Issued>) -> RotationPlan {
        let mut observation = self.cluster.nodes[self.index].observe();
        if self.reaches_api || observation.node.is_worker() {
            self.cluster.add_probes(self.index, &mut observation);
        }
        let plan = plan_step(&observation, self.journal().assignment(), requested);
        self.cluster.nodes[self.index].keep(observation);
        plan
    }

    fn apply(&mut self, mut plan: Plan) -> Result<(), Killed> {
        assert_eq!(plan.problems, [], "on {}", self.cluster.nodes[self.index].name);
        if !plan.files.is_empty() {
            let inventory = self.cluster.nodes[self.index].observe().node.inventory;
            for step in std::mem::take(&mut plan.files) {
                self.write(&inventory, &plan, step)?;
            }
        }
        plan.live.iter().try_for_each(|step| self.restart_for(step))
    }

    fn write(&mut self, inventory: &Inventory, plan: &Plan, step: FileStep) -> Result<(), Killed> {
        let source = match &step {
            FileStep::Write(write) => {
                self.begin_key_change(write)?;
                &write.source
            }
            FileStep::Edit(edit) => &edit.source,
            FileStep::FinishKeyChange { source, .. } => source,
            FileStep::BackUp(_) => "a backup",
        };
        let (source, node) = (source.to_owned(), self.cluster.nodes[self.index].kubeadm());
        match step {
            FileStep::Write(FileWrite {
                operation: WriteOperation::ChangeKey { files, new, .. },
                ..
            }) => key_change::separate(&files, &new).unwrap(),
            step => {
                let (files, live, problems, notes) = (vec![step], vec![], vec![], vec![]);
                let plan = Plan { command: plan.command, files, live, problems, notes };
                let options =
                    ApplyOptions { timeout: Duration::ZERO, on_progress: &|_| {}, permit: None };
                let mut report = ChangeReport::default();
                let run = file_steps::run(&node, inventory, &plan, options, &mut report);
                run.now_or_never().unwrap().unwrap();
                assert_eq!(report.failure, None);
            }
        }
        self.cluster.record_write(Event::Write, self.index, &source);
        self.survive(Event::Kill)
    }

    /// Makes the first four of the five renames that change a key, and may die after each.
    fn begin_key_change(&mut self, write: &FileWrite) -> Result<(), Killed> {
        let WriteOperation::ChangeKey { files, old, new } = &write.operation else { return Ok(()) };
        for rename in 1..=4 {
            let result = match rename {
                1 => key_change::replace_combined(files, old),
                2 => key_change::combine(files, old),
                3 => key_change::replace_combined(files, new),
                _ => {
                    key_change::separate(files, &PairContent { key: new.combined(), ..new.clone() })
                }
            };
            result.unwrap();
            let detail = format!("{}, rename {rename}", write.source);
            self.cluster.record_write(Event::Write, self.index, &detail);
            self.survive(Event::KillInKeyChange)?;
        }
        Ok(())
    }

    /// The kubelet starts an API server again even if the agent dies before it has stopped etcd.
    fn restart_for(&mut self, step: &LiveStep) -> Result<(), Killed> {
        if matches!(step, LiveStep::RestartServers(_)) {
            let are_all_on = self.cluster.control_planes().iter().all(|node| node.is_on());
            assert!(are_all_on, "a server restarts while another is down");
        }
        for component in step.restarts() {
            let is_server = matches!(component, Component::ApiServer | Component::Etcd);
            let is_allowed = !is_server || self.cluster.scenario.restarts_api_servers;
            assert!(is_allowed, "{component} restarts without permission");
            self.cluster.restart(Event::Restart, self.index, &[component]);
            self.survive(Event::Kill)?;
        }
        Ok(())
    }

    /// Some agents die alone, and some with their node.
    fn survive(&mut self, kill: Event) -> Result<(), Killed> {
        if !self.cluster.happens(self.cluster.scenario.kill_chance) {
            return Ok(());
        }
        self.cluster.note(kill, self.index, "");
        if self.cluster.happens(0.2) {
            self.cluster.boot(self.index);
        }
        Err(Killed)
    }

    fn begin_step(&mut self) {
        let position = Some(self.journal().rotation().position());
        if self.journal().local.begun != position {
            self.update_journal(|journal| journal.local.begun = position);
        }
    }

    fn update_journal(&mut self, update: impl FnOnce(&mut Journal)) {
        let node = &mut self.cluster.nodes[self.index];
        let kubeadm = node.kubeadm();
        let journal = node.journal.as_mut().unwrap();
        update(journal);
        journal.write(&kubeadm).unwrap();
    }

    fn journal(&self) -> &Journal {
        self.cluster.nodes[self.index].journal.as_ref().unwrap()
    }
}
