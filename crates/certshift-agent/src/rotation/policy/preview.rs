//! Says what a request will do, with every restart and every edit, before anything is done.

use std::time::Duration;

use certshift_core::{Certificate, duration, text};
use certshift_node::{Change, ClusterPhase, NodeFacts, Purpose, Rotation, Signer, Step};
use serde::Serialize;

use super::admission::Admitted;
use super::ca_expiry::{CaExpiry, expiries};
use super::member::Member;

const ATTACKER: &str = "This does not evict an attacker who is active in the cluster. Whoever has the old CA's key is cluster-admin until finish, and can take a node and the new keys. After such a theft, build a new cluster: see the threat model in the manual.";

#[derive(Debug, Serialize)]
pub struct Preview {
    pub summary: String,
    pub left_out: Vec<String>,
    pub lifetimes: Vec<String>,
    pub phases: Vec<PhasePlan>,
    pub interruptions: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct PhasePlan {
    pub phase: ClusterPhase,
    pub actions: Vec<String>,
}

pub(crate) fn preview(Admitted { rotation, left_out }: &Admitted, members: &[Member]) -> Preview {
    let outline = Outline { rotation, members };
    let mut phases = Vec::<PhasePlan>::new();
    for step in outline.steps() {
        let (phase, actions) = (step.phase(), outline.actions(step));
        match phases.last_mut().filter(|last| last.phase == phase) {
            Some(last) => last.actions.extend(actions),
            None => phases.push(PhasePlan { phase, actions }),
        }
    }
    let summary = outline.summary();
    Preview {
        summary,
        left_out: left_out.clone(),
        lifetimes: outline.lifetimes(),
        phases,
        interruptions: outline.interruptions(),
        notes: outline.notes(),
    }
}

/// Returns a phrase such as "the cluster CA and the front-proxy CA".
pub(crate) fn signer_list(rotation: &Rotation) -> String {
    let mut names: Vec<_> = rotation.signers.iter().map(|signer| format!("the {signer}")).collect();
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}

struct Outline<'a> {
    rotation: &'a Rotation,
    members: &'a [Member],
}

impl Outline<'_> {
    fn summary(&self) -> String {
        let Rotation { control_planes, workers, .. } = self.rotation;
        let lifetime = duration::format(Duration::from_secs(self.rotation.lifetime_seconds));
        let signers = signer_list(self.rotation);
        let goal = match self.rotation.purpose {
            _ if self.rotation.is_aborting => format!("Go back from the change of {signers}"),
            Purpose::Rotate if self.rotation.step >= Step::Distrust => {
                format!("Finish replacing {signers}")
            }
            Purpose::Rotate => format!("Replace {signers}"),
            Purpose::Extend => format!("Extend {signers} to about {lifetime} from now"),
        };
        let nodes =
            [text::count(*control_planes, "control-plane node"), text::count(*workers, "worker")];
        format!("{goal}, on {}.", nodes.join(" and "))
    }

    /// Says how long each CA will last, where a change begins or is aborted.
    fn lifetimes(&self) -> Vec<String> {
        let Rotation { purpose, step, is_aborting, started, lifetime_seconds, .. } = *self.rotation;
        if is_aborting {
            let line = |(name, change): (&Signer, &Change<Certificate>)| {
                format!("The old {name} lasts until {}.", change.old.validity().not_after)
            };
            return self.rotation.cas.iter().map(line).collect();
        }
        let lifetime = Duration::from_secs(lifetime_seconds);
        let (span, end) =
            (duration::format(lifetime), duration::after(started, lifetime).strftime("%F"));
        let line = |CaExpiry { name, expires, .. }: CaExpiry| {
            let present = expires.strftime("%F");
            match purpose {
                Purpose::Rotate if duration::between(started, expires) > lifetime => format!(
                    "The new {name} lasts {span}, until {end}. That is less than the present one, which lasts until {present}."
                ),
                Purpose::Rotate => format!("The new {name} lasts {span}, until {end}."),
                Purpose::Extend if self.rotation.keeps_expiry(name, expires, started) => format!(
                    "The {name} already lasts until {present}, and stays as it is. Only what still holds an older certificate of it is changed or restarted."
                ),
                Purpose::Extend => {
                    format!("The {name} lasts until {present} now, and will last until {end}.")
                }
            }
        };
        // The coordinator, which is one of these, decides by its own certificates.
        let may_coordinate =
            |it: &&Member| it.is_control_plane() && !self.rotation.skipped.contains(&it.name);
        let cas = expiries(self.members.iter().filter(may_coordinate), None).into_iter();
        cas.filter(|ca| step == Step::Enrol && self.has(ca.name)).map(line).collect()
    }

    /// Returns the steps from the present one on.
    fn steps(&self) -> Vec<Step> {
        let next =
            |step: &Step| Some(Rotation { step: *step, ..self.rotation.clone() }.next_step());
        std::iter::successors(Some(self.rotation.step), next)
            .take_while(|it| *it != Step::Done)
            .collect()
    }

    fn actions(&self, step: Step) -> Vec<String> {
        let (is_rotation, is_back) =
            (self.rotation.purpose == Purpose::Rotate, self.rotation.is_aborting);
        let (has_cluster, has_tokens) =
            (self.has(Signer::Cluster), self.has(Signer::ServiceAccount));
        let (kept, retired) = if is_back { ("old", "new") } else { ("new", "old") };
        let has_ca = Signer::CAS.iter().any(|signer| self.has(*signer));
        let lines: Vec<(bool, String)> = match step {
            Step::Enrol => vec![(true, "check each node".into())],
            Step::Distribute => vec![(true, "make the new keys, and send them sealed to each control-plane node".into())],
            Step::Configure => vec![
                (self.adds_signer_flag(), "append the CA's certificate to ca.key, and point the controller-manager's --cluster-signing-cert-file at ca.key, in its manifests and in kubeadm-config".into()),
                (self.adds_shutdown_delay(), "give the API servers --shutdown-delay-duration and --shutdown-watch-termination-grace-period, in their manifests and in kubeadm-config".into()),
            ],
            Step::Trust => vec![
                (has_ca && is_rotation, "add the new CAs to the CA files".into()),
                (!is_rotation, "replace the CAs' certificates in the CA files, and renew the leaves that expire with them".into()),
                (has_cluster, "do the same in each node's kubeconfigs, and in cluster-info".into()),
                (has_tokens, "add the new public key to sa.pub".into()),
            ],
            Step::Switch => vec![
                (true, format!("put the {kept} private keys into the key files")),
                (has_ca, format!("issue the control plane's leaves again from the {kept} CAs, with new keys")),
                (has_ca && !is_back, "append the cross-signed certificates, which keep old clients working".into()),
            ],
            Step::Kubelets => vec![(has_cluster && is_rotation, format!("give each kubelet a certificate from the {kept} CA"))],
            Step::Wait => vec![(true, "wait for certshift cluster finish, while you replace the kubeconfigs and tokens outside the cluster".into())],
            Step::Distrust => vec![(true, format!("remove the {retired} signers from each node's files"))],
            Step::Prune => vec![
                (has_cluster || self.has(Signer::FrontProxy), format!("remove the {retired} CAs from the cluster's ConfigMaps")),
                (true, format!("prove that each listener refuses the {retired} signers, and delete their keys")),
            ],
            Step::Done => Vec::new(),
        };
        let restarts = self.restarts(step);
        let restarts = (!restarts.is_empty())
            .then(|| format!("restart, one node at a time: {}", restarts.join(", ")));
        lines
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, line)| line)
            .chain(restarts)
            .collect()
    }

    fn restarts(&self, step: Step) -> Vec<&str> {
        let (is_rotation, is_back) =
            (self.rotation.purpose == Purpose::Rotate, self.rotation.is_aborting);
        let (has_cluster, has_tokens) =
            (self.has(Signer::Cluster), self.has(Signer::ServiceAccount));
        let changes_files = matches!(step, Step::Trust | Step::Switch | Step::Distrust);
        let may_restart = self.rotation.restarts_api_servers;
        let etcd = may_restart
            && self.has(Signer::Etcd)
            && step == if is_rotation { Step::Distrust } else { Step::Trust };
        let verifies_kubelets = self
            .facts()
            .any(|it| it.signers.get(&Signer::Cluster).is_some_and(|it| it.needs_api_restart));
        let for_tokens = has_tokens
            && changes_files
            && (step != Step::Trust || self.rotation.control_planes > 1);
        let api_server = (etcd
            || for_tokens
            || (may_restart && has_cluster && verifies_kubelets && changes_files))
            || (step == Step::Configure && self.adds_shutdown_delay());
        let has_new_kubeconfigs = has_cluster && changes_files;
        let kubelet = (step == Step::Kubelets && (has_cluster || has_tokens))
            || (step == Step::Distrust && has_cluster && !is_back);
        let controller_manager = has_new_kubeconfigs
            || (step == Step::Switch && has_tokens)
            || (step == Step::Configure && self.adds_signer_flag());
        let components = [
            (kubelet, "kubelet"),
            (api_server, "kube-apiserver"),
            (etcd, "etcd"),
            (has_new_kubeconfigs, "kube-scheduler"),
            (controller_manager, "kube-controller-manager"),
        ];
        let mut names: Vec<_> = components
            .into_iter()
            .filter(|(restarts, _)| *restarts)
            .map(|(_, name)| name)
            .collect();
        for other in self.facts().flat_map(|it| &it.other_users).filter(|_| has_new_kubeconfigs) {
            if !names.contains(&other.as_str()) {
                names.push(other);
            }
        }
        names
    }

    fn interruptions(&self) -> Vec<String> {
        let steps = self.steps();
        let count =
            |name| steps.iter().filter(|step| self.restarts(**step).contains(&name)).count();
        let (api_restarts, kubelet_restarts) = (count("kube-apiserver"), count("kubelet"));
        let times = |count| if count == 1 { "once".to_owned() } else { format!("{count} times") };
        let (members, has_others) =
            (self.rotation.control_planes, self.facts().any(|it| !it.other_users.is_empty()));
        let lines = [
            (api_restarts > 0 && members == 1, format!("The API is down while its only server restarts, which it does {}. A restart takes up to a minute.", times(api_restarts))),
            (count("etcd") > 0 && members == 2, "etcd has no quorum, and the API takes no writes, while one of its two members restarts.".into()),
            (steps.contains(&Step::Configure) && self.adds_shutdown_delay(), "The restart that adds the shutdown delay has none yet, so a few requests can fail.".into()),
            (kubelet_restarts > 0, format!("Each kubelet restarts {}. Its Pods keep running, but those with probes turn unready for a moment, and logs and exec fail for a few seconds.", times(kubelet_restarts))),
            (count("kube-controller-manager") > 0, "Scheduling and the controllers pause for about 20 s whenever their leader restarts.".into()),
            (count("kube-scheduler") > 0 && has_others, "If kube-vip holds the API's address, that address is down for a moment at each of its restarts.".into()),
        ];
        lines.into_iter().filter(|(applies, _)| *applies).map(|(_, line)| line).collect()
    }

    fn notes(&self) -> Vec<String> {
        let Rotation { purpose, is_aborting, skipped, step, .. } = self.rotation;
        let is_forward = *purpose == Purpose::Rotate && !is_aborting;
        let skipped: Vec<_> = skipped.iter().map(String::as_str).collect();
        let owes_restart = |it: &&Member| {
            it.is_control_plane() && it.report.iter().any(|it| !it.pending_restarts.is_empty())
        };
        let stale: Vec<_> = self.members.iter().filter(owes_restart).map(|it| &*it.name).collect();
        let lines = [
            (is_forward && *step == Step::Enrol && !stale.is_empty(), format!("etcd or the API server on {} still has to restart after the last extension, and certshift cluster status stops saying by when. To do that first: certshift cluster extend --allow-api-restart", stale.join(", "))),
            (!skipped.is_empty(), format!("No step waits for {}. A node that misses Switching is locked out by finish, and has to join again.", skipped.join(", "))),
            (*purpose == Purpose::Extend && !self.rotation.restarts_api_servers, "etcd and the API servers keep the old certificates in memory, and must restart before those expire. certshift cluster status says by when; --allow-api-restart does it now.".into()),
            (*purpose == Purpose::Extend, "Pods that call the API, and kubeconfigs outside the cluster, need the new certificate before the old one expires.".into()),
            (is_forward && *step < Step::Wait, "Do not run kubeadm upgrade, and join no control-plane node, until the phase is Waiting.".into()),
            (is_forward && *step >= Step::Distrust, "There is no way back. Every certificate and token from the old signers stops working, and certshift cannot list those outside the cluster.".into()),
            (*is_aborting && *step == Step::Switch, "Kubeconfigs and tokens that the new signers have issued stop working.".into()),
            (is_forward && *step == Step::Enrol, ATTACKER.into()),
        ];
        lines.into_iter().filter(|(applies, _)| *applies).map(|(_, line)| line).collect()
    }

    fn adds_signer_flag(&self) -> bool {
        self.rotation.purpose == Purpose::Rotate
            && self.has(Signer::Cluster)
            && self.facts().any(|it| !it.has_signer_flag)
    }

    fn adds_shutdown_delay(&self) -> bool {
        let has_spare_server =
            self.rotation.restarts_api_servers && self.rotation.control_planes > 1;
        has_spare_server && self.facts().any(|it| !it.has_shutdown_delay)
    }

    fn has(&self, signer: Signer) -> bool {
        self.rotation.signers.contains(&signer)
    }

    fn facts(&self) -> impl Iterator<Item = &NodeFacts> {
        self.members
            .iter()
            .filter(|it| it.is_control_plane())
            .filter_map(|it| Some(&it.report.as_ref()?.facts))
    }
}
