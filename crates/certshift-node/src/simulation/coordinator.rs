//! Moves the state on as the elected agent does, and plays the administrator. It never soaks, so
//! nothing here is safe only because time has passed.

use jiff::Timestamp;

use super::cluster::{Cluster, Event};
use super::tree::CLUSTER_CA;
use super::verifier::Side;
use crate::plan::rotation::facts::NodeFacts;
use crate::plan::rotation::new_signers::make_signers;
use crate::rotation::journal::Journal;
use crate::rotation::key_ring::KeyRing;
use crate::rotation::signed::Signed;
use crate::rotation::signer::Signer;
use crate::rotation::state::Rotation;
use crate::rotation::step::Step;

/// The chance of an abort after each reconcile in its step. It comes at the step's end at the latest.
const ABORT_CHANCE: f64 = 0.25;

impl Cluster {
    pub(super) fn begin(&mut self) {
        for node in &mut self.nodes {
            let observation = node.observe();
            for facts in NodeFacts::of(&observation).signers.into_values() {
                assert_eq!(facts.obstacle.or(facts.obstacle_to_rotation), None);
            }
            node.keep(observation);
        }
        let (scenario, now) = (self.scenario.clone(), Timestamp::now());
        let rotation = Rotation {
            restarts_api_servers: scenario.restarts_api_servers,
            control_planes: scenario.control_planes,
            workers: 1,
            ..Rotation::new("simulated".to_owned(), scenario.purpose, scenario.signers, now)
        };
        self.publish(0, rotation);
    }

    pub(super) fn coordinate(&mut self) {
        let rotation = self.rotation().clone();
        if !rotation.is_active() {
            return;
        }
        let index = self.any_running_control_plane();
        self.follow(index);
        let mut keys = self.nodes[index].journal.as_ref().unwrap().local.keys.clone();
        let has_step_ended = self.has_step_ended(&keys);
        let is_abort_due = !rotation.is_aborting && self.scenario.abort_at == Some(rotation.step);
        let mut next = rotation.clone();
        if is_abort_due && (has_step_ended || self.happens(ABORT_CHANCE)) {
            (next.step, next.is_aborting) = (rotation.first_step_of_abort().unwrap(), true);
            self.note(Event::Abort, index, &format!("at {:?}", rotation.step));
        } else if has_step_ended {
            next.step = rotation.next_step();
            match rotation.step {
                Step::Enrol => {
                    let observation = self.nodes[index].observe();
                    keys = make_signers(&observation, &mut next).unwrap();
                    self.nodes[index].keep(observation);
                }
                // The administrator fetches a new kubeconfig and a new token before `finish`.
                Step::Wait => self.administrator = self.nodes[index].disk.clone(),
                _ => {}
            }
        }
        self.update_sealed_keys(&mut next, &keys);
        if next != rotation {
            self.publish(index, next);
        }
    }

    fn has_step_ended(&self, keys: &KeyRing) -> bool {
        let position = self.rotation().position();
        let are_nodes_done = self.nodes.iter().all(|node| {
            node.is_on() && node.report.as_ref().is_some_and(|report| report.has_done(&position))
        });
        are_nodes_done && self.do_kubelets_pass(keys) && self.are_root_cas_published()
    }

    fn do_kubelets_pass(&self, keys: &KeyRing) -> bool {
        let on_disk = self.control_planes().iter().map(|node| &node.disk.keys().cluster_ca);
        let on_disk = on_disk.map(|file| file.key.clone().unwrap().0);
        let keys = keys.iter().cloned().chain(on_disk).collect();
        self.rotation().trust_checks(Signer::Cluster).iter().all(|check| {
            let chain = self.probe_chain(self.rotation(), check, &keys).unwrap();
            self.nodes.iter().all(|node| {
                let cas = &node.disk.bundles[CLUSTER_CA];
                self.verifier.verify(Side::Client, &chain, cas).is_ok() == check.must_accept
            })
        })
    }

    fn are_root_cas_published(&self) -> bool {
        let (rotation, cas) = (self.rotation(), &self.root_cas().certificates);
        rotation.ca_roles(Signer::Cluster).is_none_or(|roles| {
            let retired = roles.retired.filter(|_| rotation.step >= Step::Prune);
            cas.contains(roles.goal) && retired.is_none_or(|ca| !cas.contains(ca))
        })
    }

    fn update_sealed_keys(&self, next: &mut Rotation, keys: &KeyRing) {
        for node in self.control_planes() {
            match node.report.as_ref().and_then(|report| report.recipient.as_ref()) {
                Some(recipient) if next.is_active() => {
                    if !keys.is_empty() && !next.sealed_keys.contains_key(node.name) {
                        let sealed = keys.seal(&next.id, node.name, recipient).unwrap();
                        next.sealed_keys.insert(node.name.to_owned(), sealed);
                    }
                }
                _ => drop(next.sealed_keys.remove(node.name)),
            }
        }
    }

    fn publish(&mut self, index: usize, mut next: Rotation) {
        next.counter += 1;
        let node = &mut self.nodes[index];
        let observation = node.observe();
        let keys = observation.signing_keys(node.journal.as_ref().map(Journal::assignment));
        node.keep(observation);
        let (step, position) = (next.step, next.position());
        let previous = self.state.replace(Signed::new(next, &keys).unwrap());
        if previous.is_none_or(|it| it.content().position() != position) {
            self.disturbances_left = self.scenario.disturbances_per_step;
            self.record(Event::Step, index, &format!("{step:?}"));
        }
    }
}
