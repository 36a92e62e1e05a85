//! `node extend`: the last step of an extension, on one node and with no API.

use std::time::Duration;

use certshift_core::{Code, Problem, duration};

use super::facts::current_ca;
use super::new_signers::make_signers;
use super::planner::plan_step;
use crate::names::Component;
use crate::observe::rotation::observation::RotationObservation;
use crate::plan::steps::Plan;
use crate::rotation::journal::{Assignment, LocalProgress};
use crate::rotation::signer::Signer;
use crate::rotation::state::{Change, Purpose, Rotation};
use crate::rotation::step::Step;

const OTHER_PLACES: &str = "this changes only this node. The other nodes, cluster-info, the Pods and each copy of a kubeconfig need the new CA certificates too: see \"An expired CA\" in the manual";

pub struct NodeExtension {
    rotation: Rotation,
    local: LocalProgress,
    /// The CAs that are left out.
    notes: Vec<String>,
}

impl NodeExtension {
    /// Signs the CAs again. Fails unless this node can sign the cluster CA.
    pub fn new(observation: &RotationObservation, lifetime: Duration) -> Result<Self, Problem> {
        let node = &observation.node;
        if node.is_worker() {
            let fix = "run it on the control-plane nodes; for a worker, see \"An expired CA\" in the manual";
            return Err(Problem::new(
                Code::ExternalCa,
                "this node",
                "is a worker, and has no CA key",
                fix,
            ));
        }
        current_ca(node, Signer::Cluster)?;
        let (mut signers, mut notes) = (Vec::new(), Vec::new());
        for signer in Signer::CAS {
            match current_ca(node, signer) {
                Ok(_) => signers.push(signer),
                Err(problem) => {
                    notes.push(format!("the {signer} is left out: {}", problem.summary()))
                }
            }
        }
        let mut rotation = Rotation {
            step: Step::Done,
            lifetime_seconds: lifetime.as_secs(),
            cross_signed: node.rotation.iter().flat_map(|it| it.cross_signed.clone()).collect(),
            ..Rotation::new(String::new(), Purpose::Extend, signers.into_iter().collect(), node.now)
        };
        make_signers(observation, &mut rotation)?;
        let local = LocalProgress { begun: Some(rotation.position()), ..LocalProgress::default() };
        Ok(Self { rotation, local, notes })
    }

    pub fn allow_api_restart(&mut self) {
        self.rotation.restarts_api_servers = true;
    }

    pub fn assignment(&self) -> Assignment<'_> {
        Assignment { rotation: &self.rotation, local: &self.local }
    }

    pub fn plan(&self, observation: &RotationObservation) -> Plan {
        let step = plan_step(observation, self.assignment(), None);
        let restarts_servers = step.restarts().contains(&Component::ApiServer);
        let (mut plan, now) = (step.plan, observation.node.now);
        for (signer, Change { old, new }) in &self.rotation.cas {
            let (verb, expiry) =
                (if old == new { "already lasts" } else { "will last" }, new.validity().not_after);
            plan.notes.push(format!("the {signer} {verb} until {expiry}"));
        }
        plan.notes.extend(self.notes.iter().cloned().chain([OTHER_PLACES.to_owned()]));
        let etcd_ca =
            self.rotation.cas.get(&Signer::Etcd).filter(|change| change.old != change.new);
        let deadline =
            etcd_ca.map(|it| it.old.validity().not_after).map_or("it expires".to_owned(), |time| {
                format!("it expires {}, at {time}", duration::relative(time, now))
            });
        let unhealthy = observation.probes.as_ref().and_then(|it| it.unhealthy_peer.as_ref());
        if let Some(fault) =
            unhealthy.filter(|_| self.rotation.restarts_api_servers && !restarts_servers)
        {
            plan.notes.push(format!("etcd and the API server are not restarted while {fault}"));
        }
        for component in step.pending_restarts {
            let message = format!(
                "holds a CA's old certificate in memory, and must restart before {deadline}"
            );
            let fix = "certshift node extend --allow-api-restart; this API server is down while it restarts";
            plan.problems.push(Problem::new(Code::Stale, component, message, fix));
        }
        plan
    }
}
