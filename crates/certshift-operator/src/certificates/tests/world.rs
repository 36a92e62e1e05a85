//! A cluster, its Pods and an operator. It checks after every write that each leaf is still trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use certshift_core::gate::Phase;
use certshift_core::rotation::RotateScope;
use certshift_core::{Certificate, Code, Problem, record};
use certshift_kube::annotations::ROTATE;
use certshift_kube::conditions::{ConditionType, HasConditions};
use certshift_kube::objects::{ServiceExt, ServiceSummary};
use certshift_kube::service_certificate::ServiceCertificateStatus;
use certshift_kube::{Kind, ObjectRef};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::cluster::{Cluster, NAMESPACE, SOAK};
use super::pod::{Files, Pod, PodTemplate};
use super::shared::SharedModel;
use crate::announcement::ChangeKind;
use crate::certificates::claim::Claim;
use crate::certificates::memory::Memory;
use crate::certificates::observation::Observation;
use crate::certificates::plan::{self, Plan};
use crate::certificates::step::Step;
use crate::clocks::Clocks;
use crate::pod_evidence::refresh::PodAnnotations;
use crate::pod_evidence::{Inquiry, Lookup, OwnerFacts, PlanSettings, PodFacts, PodProbe};
use crate::reconcile::StepFailure;
use crate::x509::root_of;

/// A kind of request that the API server can be made to refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Request {
    WriteState,
    WriteSecret,
    Inject,
    AnnotatePod,
    ReadOwner,
    ListPods,
    ListTargets,
}

pub(super) struct World {
    pub(super) cluster: Cluster,
    pub(super) pods: Vec<Pod>,
    pub(super) shared: SharedModel,
    /// Whether the Pods of all resources call each other, and not only those of one.
    pub(super) are_all_peers: bool,
    /// How far the operator's clock is ahead.
    pub(super) skew: SignedDuration,
    pub(super) refused: BTreeSet<Request>,
    pub(super) has_empty_caches: bool,
    /// The leader is killed after this many more writes.
    pub(super) writes_left: Option<usize>,
    /// It is set from a short cut until everything has caught up with it.
    pub(super) is_excused: bool,
    /// The occasions for which `reload-or-restart` has restarted each workload.
    pub(super) restarts: BTreeSet<(ObjectRef, String)>,
    /// Every problem that a status has shown, and every change that was not routine.
    pub(super) reported: BTreeSet<String>,
    pub(super) probes: usize,
    pub(super) uptime: Duration,
    tasks: BTreeMap<&'static str, (Memory, PodFacts)>,
}

impl World {
    /// The resource `a`, with `spec` added to one for the Service `one`, which an APIService calls.
    pub(super) fn new(spec: Value) -> Self {
        let mut cluster = Cluster::new();
        cluster.apply(
            "a",
            json!({ "services": [{ "name": "one" }], "authority": { "soak": format!("{SOAK}s") } }),
        );
        cluster.apply("a", spec);
        cluster.set_bundle("one", &[], false);
        Self {
            shared: SharedModel::new(cluster.time),
            are_all_peers: false,
            cluster,
            pods: Vec::new(),
            skew: SignedDuration::ZERO,
            refused: BTreeSet::new(),
            has_empty_caches: false,
            writes_left: None,
            is_excused: false,
            restarts: BTreeSet::new(),
            reported: BTreeSet::new(),
            probes: 0,
            uptime: Duration::ZERO,
            tasks: BTreeMap::new(),
        }
    }

    /// The same, at rest, with Pods that were created before the Secret and waited for it.
    pub(super) fn running(spec: Value, pods: &[PodTemplate]) -> Self {
        let mut world = Self::new(spec);
        pods.iter().for_each(|template| world.start(*template));
        world.run(3);
        world
    }

    /// Creates a Pod, in place of any of that name.
    pub(super) fn start(&mut self, template: PodTemplate) {
        self.pods.retain(|pod| pod.template.name != template.name);
        self.pods.push(Pod::create(template, &mut self.cluster));
    }

    pub(super) fn status(&self, name: &str) -> &ServiceCertificateStatus {
        &self.cluster.resources[name].status
    }

    pub(super) fn phase(&self) -> Phase {
        self.status("a").phase.unwrap()
    }

    /// The reasons of `Ready` and `Verified`.
    pub(super) fn conditions(&self, name: &str) -> [&str; 2] {
        [ConditionType::Ready, ConditionType::Verified]
            .map(|kind| self.status(name).condition(kind).map_or("", |it| &it.reason))
    }

    pub(super) fn problem(&self, code: Code) -> Option<&Problem> {
        self.status("a").problems.iter().find(|problem| problem.code == code)
    }

    pub(super) fn rotate(&mut self, name: &str, scope: RotateScope) {
        let resource = self.cluster.resources.get_mut(name).unwrap();
        let Some(phase) = resource.status.phase else { return };
        let cas: Vec<_> = resource.status.authorities.iter().map(|ca| ca.sha256).collect();
        let mut requests = resource.rotate_requests();
        requests.merge(&scope.request(
            phase,
            &cas,
            resource.status.leaf.as_ref().map(|it| it.sha256),
        ));
        resource.metadata.annotations =
            Some([(ROTATE.to_owned(), record::encode_line(&requests))].into());
    }

    pub(super) fn fail_over(&mut self) {
        (self.tasks, self.writes_left, self.shared.reports) = Default::default();
    }

    pub(super) fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            let names: Vec<_> = self.cluster.resources.keys().copied().collect();
            names.into_iter().for_each(|name| self.reconcile(name));
            let members =
                self.cluster.resources.iter().filter(|(_, it)| it.authority_name().is_some());
            let members: Vec<_> = members.map(|(name, _)| *name).collect();
            self.shared.tick(&members, self.cluster.time, self.uptime);
            self.tick();
        }
    }

    /// Returns how many seconds it took, or `None` after `limit`.
    pub(super) fn run_until(&mut self, limit: u64, is_done: impl Fn(&Self) -> bool) -> Option<u64> {
        (1..=limit).find(|_| {
            self.run(1);
            is_done(self)
        })
    }

    /// Lets one second pass without the operator.
    pub(super) fn tick(&mut self) {
        self.cluster.time += SignedDuration::from_secs(1);
        self.uptime += Duration::from_secs(1);
        self.pods.iter_mut().for_each(|pod| pod.tick(&self.cluster));
        self.check();
    }

    pub(super) fn plan(&self, name: &str) -> Plan {
        let (cluster, new_task) = (&self.cluster, Default::default());
        let (memory, pod_facts) = self.tasks.get(name).unwrap_or(&new_task);
        let (resource, secret) =
            (Arc::new(cluster.resources[name].clone()), cluster.secret(name).cloned());
        let is_relevant = |service: &str| {
            let leaf = secret.as_ref().and_then(|secret| secret.chain.first());
            resource.spec.services.iter().any(|it| it.name == service)
                || leaf.is_some_and(|leaf| leaf.is_for_host(&format!("{service}.{NAMESPACE}.svc")))
        };
        let services: Vec<_> =
            ["one", "two", "spare"].into_iter().filter(|it| is_relevant(it)).map(service).collect();
        let mut pods: Vec<_> = self.pods.iter().map(|pod| pod.summary.clone()).collect();
        pods.retain(|pod| {
            pod.uses(&resource.secret()) || services.iter().any(|it| it.selects(pod))
        });
        let gaps = |request| self.refusal(request).into_iter().collect();
        let mut observation = Observation {
            claims: cluster
                .resources
                .values()
                .map(|it| (it.object(), Arc::new(Claim::of(it))))
                .collect(),
            namespace: Some(cluster.namespace.clone()),
            state: cluster.state(name),
            targets: cluster
                .targets()
                .filter(|(service, _)| is_relevant(service))
                .map(|(_, it)| it)
                .collect(),
            target_gaps: gaps(Request::ListTargets),
            pod_gaps: gaps(Request::ListPods),
            restart_stamps: BTreeSet::new(),
            authority: resource.authority_name().map(|_| self.shared.view()),
            resource,
            secret,
            services,
            pods,
            pod_facts,
        };
        // A list that has never succeeded shows nothing.
        if self.has_empty_caches && !observation.pod_gaps.is_empty() {
            observation.pods.clear();
        } else if self.has_empty_caches && !observation.target_gaps.is_empty() {
            observation.targets.clear();
        }
        let settings = PlanSettings {
            cluster_domain: "cluster.local".to_owned(),
            honours_reloader: false,
            has_on_change: true,
            evicts: false,
            rollout_timeout: Duration::from_secs(60),
        };
        let clocks = Clocks {
            own: cluster.time + self.skew,
            api_server: Some(cluster.time),
            monotonic: self.uptime,
        };
        plan::plan(&observation, memory, &settings, clocks)
    }

    fn reconcile(&mut self, name: &'static str) {
        for _ in 0..24 {
            let Plan { steps, status, inquiry, needs, report, memory, .. } = self.plan(name);
            self.shared.reports.remove(name);
            self.shared.reports.extend(report.map(|report| (name, report)));
            self.tasks.entry(name).or_default().0 = memory;
            for step in &steps {
                if self.writes_left == Some(0) {
                    return self.fail_over();
                }
                self.writes_left = self.writes_left.map(|left| left - 1);
                let result = self.apply(name, step);
                self.tasks.entry(name).or_default().0.note_result(
                    step,
                    result.clone(),
                    self.uptime,
                );
                if result.is_err() {
                    break;
                }
                self.check();
            }
            if steps.iter().any(Step::needs_live_read) {
                continue;
            }
            if let Some(status) = status {
                self.reported
                    .extend(status.problems.iter().map(|problem| problem.code.to_string()));
                self.cluster.resources.get_mut(name).unwrap().status = status;
            }
            for (workload, request) in needs.into_iter().flat_map(|needs| needs.restarts) {
                if self.restarts.insert((workload.clone(), request.occasion)) {
                    self.restart(&workload.name);
                }
            }
            if inquiry.is_empty() {
                return;
            }
            self.answer(name, inquiry);
        }
        panic!(
            "{name} does not come to rest: {:?}",
            self.plan(name).steps.first().map(Step::describe)
        );
    }

    pub(super) fn restart(&mut self, workload: &str) {
        let templates: Vec<_> = self.pods.iter().map(|pod| pod.template).collect();
        templates.into_iter().filter(|it| it.owner == workload).for_each(|it| self.start(it));
    }

    fn refusal(&self, request: Request) -> Option<Problem> {
        let problem =
            || Problem::new(Code::Forbidden, format!("{request:?}"), "is out of reach", "grant it");
        self.refused.contains(&request).then(problem)
    }

    fn apply(&mut self, name: &str, step: &Step) -> Result<(), StepFailure> {
        let request = match step {
            Step::StoreState(_) => Request::WriteState,
            Step::Inject(_) => Request::Inject,
            Step::WriteSecret(_) | Step::ForgetWrite { .. } => Request::WriteSecret,
            Step::AnnotatePods(_) => Request::AnnotatePod,
        };
        self.refusal(request).map_or(Ok(()), |problem| Err(StepFailure::Refused(problem)))?;
        match step {
            Step::StoreState(update) => {
                let kind = update.announcement.as_ref().map_or(ChangeKind::Routine, |it| it.kind);
                self.reported.extend((kind != ChangeKind::Routine).then(|| format!("{kind:?}")));
                self.is_excused |= kind == ChangeKind::ShortCut;
                self.cluster.write_state(update);
            }
            Step::Inject(injection) => {
                let (service, _) =
                    self.cluster.targets().find(|(it, _)| *it == injection.object.name).unwrap();
                self.cluster.set_bundle(service, &injection.bundles[0].1, true);
            }
            Step::WriteSecret(update) => {
                self.is_excused |=
                    update.new_leaf.is_some() && self.has_lost_leaf_and_its_ca_key(name);
                self.cluster.write_secret(update);
            }
            Step::ForgetWrite { secret, .. } => self.cluster.forget_write(&secret.name),
            Step::AnnotatePods(PodAnnotations { name, pods, .. }) => {
                for (object, value) in pods {
                    self.pods
                        .iter_mut()
                        .find(|pod| pod.summary.object == *object)
                        .unwrap()
                        .annotate(name, value);
                }
            }
        }
        Ok(())
    }

    /// A leaf that some peers do not trust yet is then better than none.
    fn has_lost_leaf_and_its_ca_key(&self, name: &str) -> bool {
        let Some(store) = self.cluster.state(name).records.clone().unwrap().store else {
            return false;
        };
        let signers = || store.all().filter(|ca| ca.key.is_some()).map(|ca| &ca.certificate);
        let mut users =
            self.pods.iter().filter(|pod| pod.template.secret == name && pod.summary.is_running);
        self.cluster.secret(name).is_none()
            && ((store.phase == Phase::Trusting
                && store.previous.iter().all(|ca| ca.key.is_none()))
                || (store.phase == Phase::Steady
                    && users.any(|pod| root_of(&pod.loaded.chain, signers()).is_none())))
    }

    fn answer(&mut self, name: &'static str, inquiry: Inquiry) {
        let mut facts = PodFacts::default();
        for request in inquiry.probes {
            let pod = self.pods.iter().find(|pod| pod.summary.uid == request.pod.uid);
            let Some(answer) = pod.map(Pod::answer) else { continue };
            let answers = request.ports.keys().map(|port| (*port, answer.clone())).collect();
            facts.probes.insert(
                request.pod.uid.clone(),
                PodProbe { pod: request.pod, began: self.uptime, answers },
            );
            self.probes += 1;
        }
        for object in inquiry.lookups {
            let refusal =
                self.refusal(Request::ReadOwner).filter(|_| object.kind != Kind::Namespace);
            let result = refusal.map_or(Ok(Some(OwnerFacts::default())), Err);
            facts.lookups.insert(object, Lookup { result, at: self.uptime, is_outdated: false });
        }
        self.tasks.entry(name).or_default().1.merge(facts);
    }

    fn check(&mut self) {
        let breach = self.breach();
        assert!(self.is_excused || breach.is_none(), "{}", breach.unwrap_or_default());
        let is_steady = |name| {
            let state = self.cluster.state(name);
            state
                .records
                .as_ref()
                .unwrap()
                .store
                .as_ref()
                .is_none_or(|store| store.phase == Phase::Steady)
        };
        let is_compromised = |ca: &Certificate| {
            let mut resources = self.cluster.resources.values();
            resources.any(|it| it.rotate_requests().compromised.contains(&ca.fingerprint()))
        };
        let awaits_drop =
            || self.cluster.targets().any(|(_, it)| it.cas.iter().any(is_compromised));
        self.is_excused = self.is_excused
            && (awaits_drop()
                || breach.is_some()
                || !self.cluster.resources.keys().all(|name| is_steady(name)));
    }

    /// A leaf that is stored or served, with a bundle that it is checked against and is not in.
    pub(super) fn breach(&self) -> Option<String> {
        for pod in &self.pods {
            let PodTemplate { name, service, secret, .. } = pod.template;
            let stored =
                self.cluster.secret(secret).map(|it| Files::from(it.as_ref())).unwrap_or_default();
            let usages = self.cluster.resources[secret].spec.usages.as_ref();
            let is_peer = |peer: &&Pod| {
                self.are_all_peers || (peer.template.secret == secret && usages.is_some())
            };
            let peers = self.pods.iter().filter(is_peer);
            let peers: Vec<_> =
                peers.flat_map(|peer| [&peer.loaded.cas, &peer.volume.cas]).collect();
            for (place, files) in
                [("stored", &stored), ("mounted", &pod.volume), ("served", &pod.loaded)]
            {
                let Some(leaf) = files.chain.first() else { continue };
                let has_short_name = || leaf.is_for_host(service) || leaf.is_for_host("spare");
                assert!(root_of(&files.chain, &self.shared.history).is_none() || !has_short_name());
                let distrusts =
                    |cas: &[Certificate]| !cas.is_empty() && root_of(&files.chain, cas).is_none();
                if leaf.is_for_host(&format!("{service}.{NAMESPACE}.svc"))
                    && !self.cluster.left_behind.contains(service)
                    && distrusts(self.cluster.bundle(service))
                {
                    return Some(format!(
                        "the caBundle of {service} lacks the CA of the {place} leaf of {name}"
                    ));
                }
                if peers.iter().any(|cas| distrusts(cas)) {
                    return Some(format!("a peer lacks the CA of the {place} leaf of {name}"));
                }
            }
        }
        None
    }
}

fn service(name: &str) -> Arc<ServiceSummary> {
    let ports = json!([{ "port": 443 }, { "port": 9666 }]);
    let service = json!({ "metadata": { "name": name, "namespace": NAMESPACE }, "spec": { "selector": { "app": name }, "ports": ports } });
    Arc::new(serde_json::from_value(service).unwrap())
}
