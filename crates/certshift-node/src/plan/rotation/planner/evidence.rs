//! Says what the probes and the Pods' volumes show that the node still lacks.

use std::time::Duration;

use certshift_core::duration;
use jiff::Timestamp;

use super::Planner;
use crate::names::Component;
use crate::observe::rotation::probes::Probes;
use crate::plan::rotation::dependants;
use crate::plan::rotation::restarts::DueRestarts;
use crate::rotation::signer::Signer;
use crate::rotation::step::Step;

/// A kubelet renews its Pods' volumes within seconds of its start, and otherwise within this time.
const VOLUME_TIMEOUT: Duration = Duration::from_secs(120);

impl Planner<'_> {
    pub(super) fn add_evidence(&mut self, due: &DueRestarts<'_>, probes: &Probes) {
        let users = self.observation.files.users.iter().map(|user| user.component());
        let needed = users.filter(|it| !matches!(it, Component::Other(_)));
        let down =
            needed.filter(|it| due.running(it).is_none()).map(|it| format!("{it} is not running"));
        let of_tokens = due.token_fault().map(|it| format!("{} {}", Component::ApiServer, it.text));
        let of_trust = probes.trust.iter().filter_map(|answer| answer.fault());
        let faults = down.chain(probes.faults.iter().cloned()).chain(of_trust).chain(of_tokens);
        self.result.lagging.extend(faults);
        if self.assignment.rotation.step >= Step::Kubelets {
            self.add_volumes(due, probes);
        }
    }

    /// A volume that is never renewed, as that of a Pod that cannot end, holds the step only for a while.
    fn add_volumes(&mut self, due: &DueRestarts<'_>, probes: &Probes) {
        let (rotation, now) = (self.assignment.rotation, self.observation.node.now);
        let roles = rotation.cas.get(&Signer::Cluster).zip(rotation.ca_roles(Signer::Cluster));
        let without_ca = probes.volumes.iter().find(|volumes| {
            roles.as_ref().is_some_and(|(change, roles)| {
                let expiry = roles.goal.validity().not_after;
                let mut cas = volumes.cas.iter();
                cas.clone().any(|ca| change.concerns(ca))
                    && !cas.any(|ca| ca.is_same_ca(roles.goal) && ca.validity().not_after >= expiry)
            })
        });
        let with_old_tokens = due.pods_with_old_tokens();
        let kubelet = due.running(&Component::Kubelet).map(|it| it.started);
        let since = kubelet.max(self.assignment.local.tokens_switched).unwrap_or(Timestamp::MAX);
        let is_overdue = duration::between(since, now) > VOLUME_TIMEOUT;
        self.result.has_current_volumes = without_ca.is_none() || is_overdue;
        if is_overdue {
            self.result
                .dependants
                .extend(with_old_tokens.into_iter().map(dependants::with_old_token));
            self.result.dependants.extend(without_ca.map(|it| dependants::with_old_ca(&it.pod)));
        } else if let Some(pod) =
            without_ca.map(|it| it.pod.as_str()).or(with_old_tokens.first().copied())
        {
            self.lag(&format!("the kubelet has not renewed the volume of pod/{pod}"));
        }
    }
}
