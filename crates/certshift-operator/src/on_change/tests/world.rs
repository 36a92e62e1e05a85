//! One Deployment with its Pods, two Secrets, and an operator that plans for it.
//!
//! The Pods read all keys of `db` as variables, and mount `tls` as a volume.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::Code;
use certshift_kube::annotations::{DELIVERY, FINGERPRINT, RESTARTED_AT};
use certshift_kube::objects::{DataReference, SecretOrConfigMap, StringMap, Workload};
use certshift_kube::{Kind, ObjectRef};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};

use crate::delivery::{CertificateNeeds, NamespaceDefaults, RestartRequest, restart_stamp};
use crate::on_change::fingerprint::FingerprintKey;
use crate::on_change::observe::{
    Consumer, ConsumerObject, Observation, ObservedPod, Pods, TemplateWrite,
};
use crate::on_change::plan::{Action, Memory, Need, Now, Step, Timing, plan};
use crate::on_change::record::StoredAnnotations;

/// A Monday, at noon.
const START: &str = "2026-01-05T12:00:00Z";
const REPLICAS: usize = 2;

#[derive(Clone, Default)]
pub(super) struct Secret {
    pub(super) data: StringMap,
    pub(super) is_immutable: bool,
    version: u64,
    written: Timestamp,
}

pub(super) struct Pod {
    created: Timestamp,
    template: StringMap,
    /// What it read of `db` when it started.
    pub(super) env: StringMap,
    pub(super) has_restarted: bool,
}

pub(super) struct World {
    origin: Instant,
    elapsed: Duration,
    /// How far the leader's clock is from the API server's.
    pub(super) skew: SignedDuration,
    version: u64,
    pub(super) secrets: BTreeMap<&'static str, Secret>,
    pub(super) needs: Option<CertificateNeeds>,

    annotations: StringMap,
    template: StringMap,
    pub(super) is_paused: bool,
    pub(super) awaits_promotion: bool,
    pub(super) replicas: usize,
    is_observed: bool,
    /// How many Pods the controller last counted, and how many of them were updated.
    counted: (usize, usize),
    workload_version: u64,
    /// When each manager last wrote the workload.
    managers: BTreeMap<&'static str, Timestamp>,
    pub(super) pods: Vec<Pod>,

    template_write: Option<TemplateWrite>,
    pub(super) is_operator_up: bool,
    memory: Memory,
    pub(super) debounce: Duration,
    pub(super) is_slot_free: bool,
    pub(super) refuses_writes: bool,
    /// The reason of each action that was taken.
    pub(super) actions: Vec<String>,
    /// For each restart, the content of `db` and the occasion that was asked for.
    pub(super) restarts: Vec<(StringMap, Option<String>)>,
    pub(super) problems: Vec<Code>,
}

impl World {
    /// The workload has rolled out, and has its fingerprint. `annotations` is `name: value; …`.
    pub(super) fn new(annotations: &str) -> Self {
        let mut world = Self {
            origin: Instant::now(),
            elapsed: Duration::ZERO,
            skew: SignedDuration::ZERO,
            version: 0,
            secrets: BTreeMap::new(),
            needs: None,
            annotations: StringMap::new(),
            template: StringMap::new(),
            is_paused: false,
            awaits_promotion: false,
            replicas: REPLICAS,
            is_observed: false,
            counted: (0, 0),
            workload_version: 0,
            managers: BTreeMap::new(),
            pods: Vec::new(),
            template_write: None,
            is_operator_up: true,
            memory: Memory::default(),
            debounce: Duration::from_secs(5),
            is_slot_free: true,
            refuses_writes: false,
            actions: Vec::new(),
            restarts: Vec::new(),
            problems: Vec::new(),
        };
        world.set("db", "password", "first");
        world.set("db", "user", "first");
        world.set("tls", "ca.crt", "first");
        world.annotate(annotations);
        world.edit_template("first");
        world.run(10);
        world
    }

    pub(super) fn object() -> ObjectRef {
        Kind::Deployment.named("shop", "web")
    }

    /// The API server's clock.
    pub(super) fn time(&self) -> Timestamp {
        START.parse::<Timestamp>().unwrap() + self.elapsed
    }

    pub(super) fn pass(&mut self, millis: u64) {
        self.elapsed += Duration::from_millis(millis);
    }

    /// Lets the controller and the operator work, once in each second.
    pub(super) fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.reconcile();
            self.roll();
            self.pass(1000);
        }
    }

    pub(super) fn set(&mut self, secret: &'static str, key: &str, value: &str) {
        let (version, written) = (self.next_version(), self.second());
        let secret = self.secrets.entry(secret).or_default();
        secret.data.insert(key.to_owned(), value.to_owned());
        (secret.version, secret.written) = (version, written);
    }

    /// As in the API server, this moves no time in the managed fields.
    pub(super) fn remove_key(&mut self, key: &str) {
        let version = self.next_version();
        let secret = self.secrets.get_mut("db").unwrap();
        secret.data.remove(key);
        secret.version = version;
    }

    pub(super) fn annotate(&mut self, annotations: &str) {
        for (name, value) in annotations.split("; ").filter_map(|pair| pair.split_once(": ")) {
            self.annotations.insert(format!("certshift.dev/{name}"), value.to_owned());
        }
        self.write_workload("owner");
    }

    pub(super) fn edit_template(&mut self, checksum: &str) {
        self.write_template("owner", "checksum", checksum);
    }

    /// Puts back the template of an earlier restart, as `kubectl rollout undo` does.
    pub(super) fn undo_restart(&mut self) {
        self.write_template("owner", RESTARTED_AT, "an earlier stamp");
    }

    /// Lets the operator work while the controller makes no progress.
    pub(super) fn stall(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.pass(1000);
            self.reconcile();
        }
    }

    pub(super) fn request_restart(&mut self, occasion: &str) {
        let request = RestartRequest { occasion: occasion.into(), reason: "it lags".into() };
        self.needs.get_or_insert_default().restarts = [(Self::object(), request)].into();
    }

    /// The new leader has lost its memory, and lists the workload afresh.
    pub(super) fn fail_over(&mut self) {
        (self.memory, self.is_operator_up) = (Memory::default(), true);
        self.template_write = TemplateWrite::of(&self.workload(), false);
    }

    /// Drops `certshift.dev/delivery`, which the first release did not write.
    pub(super) fn drop_delivery_record(&mut self) {
        self.annotations.remove(DELIVERY);
    }

    /// One step of the Deployment's controller: it replaces, adds or removes one Pod.
    pub(super) fn roll(&mut self) {
        let outdated = self.pods.iter().position(|pod| pod.template != self.template);
        if let Some(index) = outdated.filter(|_| !self.is_paused) {
            self.pods.remove(index);
        }
        self.pods.truncate(self.replicas);
        if self.pods.len() < self.replicas {
            let (created, env) = (self.second(), self.secrets["db"].data.clone());
            self.pods.push(Pod {
                created,
                template: self.template.clone(),
                env,
                has_restarted: false,
            });
        }
        let updated = self.pods.iter().filter(|pod| pod.template == self.template).count();
        let status = (true, (self.pods.len(), updated));
        if (self.is_observed, self.counted) != status {
            (self.is_observed, self.counted) = status;
            self.workload_version = self.next_version();
        }
    }

    pub(super) fn all_pods_are_current(&self) -> bool {
        self.pods.iter().all(|pod| pod.env == self.secrets["db"].data)
    }

    /// Observes, plans and applies once.
    pub(super) fn reconcile(&mut self) {
        if !self.is_operator_up {
            return;
        }
        let timing = Timing { debounce: self.debounce, rollout_timeout: Duration::from_secs(60) };
        let now = Now { wall: self.time() + self.skew, monotonic: self.origin + self.elapsed };
        let mut observation = self.observe();
        let plan = loop {
            let plan = plan(&observation, &self.memory, timing, now);
            match plan.needs {
                Some(Need::Pods) => observation.pods = self.list_pods(),
                Some(Need::RolloutSlot) if self.is_slot_free && !self.memory.has_slot => {
                    self.memory.has_slot = true;
                }
                _ => break plan,
            }
        };
        self.memory = plan.memory;
        for step in &plan.steps {
            match step {
                Step::Event { .. } | Step::UndoNudge(_) => {}
                _ if self.refuses_writes => break,
                Step::Store(store) => self.store(store),
                Step::Act { action, store, .. } => {
                    self.store(store);
                    self.actions.push(plan.reason.clone());
                    if let Action::Restart { time, .. } = action {
                        self.write_template("certshift", RESTARTED_AT, &restart_stamp(*time));
                        let request = self.needs.iter().flat_map(|it| it.restarts.values()).next();
                        let occasion = request.map(|request| request.occasion.clone());
                        self.restarts.push((self.secrets["db"].data.clone(), occasion));
                    }
                }
            }
            step.note_in(&mut self.memory, now.monotonic);
        }
        self.memory.has_slot &= self.memory.rollout.is_some();
        let problems = plan.problems.iter().chain(&self.memory.last_problem);
        self.problems = problems.map(|problem| problem.code).collect();
    }

    fn observe(&self) -> Observation {
        let workload = self.workload();
        let references = DataReference::all_in(workload.template.spec.as_ref().unwrap(), "shop");
        let content = ConsumerObject::Workload(Box::new(workload));
        let consumer = Consumer { object: Self::object(), content, template_owner: None };
        let policy = consumer.policy(&NamespaceDefaults::default(), false);
        let mut observation =
            Observation::new(consumer, policy, Arc::new(FingerprintKey::new(&[7; 32])));
        observation.template_write = self.template_write;
        for reference in references {
            let Some(secret) = self.secrets.get(reference.source.name.as_str()) else {
                observation.add_source(&[reference], None, None);
                continue;
            };
            let metadata = json!({ "resourceVersion": secret.version.to_string(), "managedFields": [{ "time": secret.written }] });
            let object = json!({ "metadata": metadata, "data": secret.data, "immutable": secret.is_immutable });
            let data: SecretOrConfigMap = serde_json::from_value(object).unwrap();
            let needs = self.needs.clone().filter(|_| reference.source.name == "tls");
            observation.add_source(&[reference], Some(&data), needs.map(Arc::new));
        }
        observation
    }

    fn list_pods(&self) -> Pods {
        let observed = |pod: &Pod| ObservedPod {
            object: Kind::Pod.named("shop", "web"),
            created: pod.created,
            is_terminating: false,
            has_restarted: pod.has_restarted,
            is_selected: true,
            sources: ["db", "tls"].map(|name| Kind::Secret.named("shop", name)).into(),
        };
        Pods::Listed(self.pods.iter().map(observed).collect())
    }

    fn workload(&self) -> Workload {
        let managed = |(manager, time): (&&str, &Timestamp)| {
            let owns_template = *manager == "owner" || self.template.contains_key(RESTARTED_AT);
            let fields = if owns_template { json!({ "f:template": {} }) } else { json!({}) };
            json!({ "manager": manager, "time": time, "fieldsV1": fields })
        };
        let container = json!({ "name": "app", "envFrom": [{ "secretRef": { "name": "db" } }], "volumeMounts": [{ "name": "tls", "mountPath": "/tls" }] });
        let pod = json!({ "containers": [container], "volumes": [{ "name": "tls", "secret": { "secretName": "tls" } }] });
        let (existing, updated) = self.counted;
        let deployment = json!({
            "metadata": {
                "uid": "web", "generation": 1, "resourceVersion": self.workload_version.to_string(),
                "annotations": self.annotations,
                "managedFields": self.managers.iter().map(managed).collect::<Value>(),
            },
            "spec": {
                "replicas": self.replicas, "paused": self.is_paused, "selector": {},
                "template": { "metadata": { "annotations": self.template }, "spec": pod },
            },
            "status": { "observedGeneration": u8::from(self.is_observed), "replicas": existing, "updatedReplicas": updated, "availableReplicas": existing },
        });
        let workload = serde_json::from_value::<Deployment>(deployment).unwrap().into();
        Workload { awaits_promotion: self.awaits_promotion, ..workload }
    }

    fn store(&mut self, store: &StoredAnnotations) {
        for (name, value) in [(FINGERPRINT, &store.fingerprint), (DELIVERY, &store.delivery)] {
            self.annotations.remove(name);
            self.annotations.extend(value.clone().map(|value| (name.to_owned(), value)));
        }
        self.write_workload("certshift");
    }

    fn write_template(&mut self, manager: &'static str, name: &str, value: &str) {
        let is_new =
            self.template.insert(name.to_owned(), value.to_owned()).as_deref() != Some(value);
        self.write_workload(manager);
        if is_new {
            self.template_write = TemplateWrite::of(&self.workload(), true);
        }
    }

    fn write_workload(&mut self, manager: &'static str) {
        (self.workload_version, self.is_observed) = (self.next_version(), false);
        self.managers.insert(manager, self.second());
    }

    fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }

    fn second(&self) -> Timestamp {
        certshift_core::duration::whole_second(self.time())
    }
}
