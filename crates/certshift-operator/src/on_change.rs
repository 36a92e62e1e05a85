//! `certshift.dev/on-change`: a changed Secret or ConfigMap reaches those who use it.

mod consumer;
mod fingerprint;
mod keda;
mod nudge;
mod pace;
mod policy;
mod reloader;
mod rollout;
mod slots;
mod tree;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_core::{Problem, duration};
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use self::fingerprint::Key;
pub(crate) use self::policy::{Effect, PodPolicies};
pub use self::tree::{Source, Tree, User, tree};
use crate::operator::Context;
use crate::workers::{Board, Failure, supervise};
use certshift_files::lock;
use certshift_kube::legacy::api::{Cache, Filter, Kind, ObjectRef, Watch};
use certshift_kube::legacy::objects::{WORKLOAD_KINDS, text_at};

const HEADING: &str = "Changed Secrets and ConfigMaps";
const KEDA_KINDS: [Kind; 2] = [Kind::ScaledObject, Kind::ScaledJob];
/// Bounds both the load on the API server and the Secret data that is in memory.
const PASSES_AT_ONCE: usize = 8;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "on-change")]
pub struct Settings {
    /// Honour Stakater Reloader's annotations too
    #[arg(long, help_heading = HEADING)]
    reloader_annotations: bool,

    /// Restart only once nothing has changed for this long
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration::parse, help_heading = HEADING)]
    debounce: Duration,

    /// The most rollouts in flight
    #[arg(long, value_name = "COUNT", default_value = "5", value_parser = clap::value_parser!(u32).range(1..), help_heading = HEADING)]
    max_rollouts: u32,

    /// Report a rollout as stuck after this long, and give its turn to the next
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse, help_heading = HEADING)]
    rollout_timeout: Duration,

    /// The version of KEDA [default: the tag of keda-operator's image]
    #[arg(long, value_name = "VERSION", value_parser = keda::Version::parse, help_heading = HEADING)]
    keda_version: Option<keda::Version>,

    /// Where a ClusterTriggerAuthentication's Secrets are [default: as keda-operator has it]
    #[arg(long, value_name = "NAME", value_parser = certshift_kube::legacy::api::namespace_name, help_heading = HEADING)]
    keda_namespace: Option<String>,
}

pub(crate) struct OnChange {
    context: Arc<Context>,
    secrets: Arc<Cache<String>>,
    config_maps: Cache<String>,
    /// Only those that set a default.
    namespaces: Cache<policy::Defaults>,
    consumers: Vec<Cache<Summary>>,
    authentications: Vec<Cache<String>>,
    key: tokio::sync::Mutex<Option<Arc<Key>>>,
    keda: keda::Finder,
    passes: Semaphore,
    slots: Arc<slots::Slots>,
    actions: Mutex<BTreeMap<&'static str, u64>>,
    board: Board<Vec<Problem>>,
}

/// All that is kept of a consumer.
#[derive(PartialEq)]
struct Summary {
    /// It has an annotation of ours, or one of Reloader's.
    is_annotated: bool,
    /// Changes with all that matters here, and not with its status or scale.
    edition: u64,
}

impl OnChange {
    pub(crate) fn start(context: &Arc<Context>, secrets: Arc<Cache<String>>) -> Arc<Self> {
        let settings = &context.settings.on_change;
        let honours_reloader = settings.reloader_annotations;
        let summary = move |object| Some(Summary::of(&object, honours_reloader));
        let consumers = WORKLOAD_KINDS.into_iter().chain(KEDA_KINDS);
        let (namespaces, authentications) = match &context.settings.namespace {
            Some(name) => (
                Filter::default().fields(format!("metadata.name={name}")),
                &[Kind::Authentication][..],
            ),
            None => (Filter::default(), &[Kind::Authentication, Kind::ClusterAuthentication][..]),
        };
        Arc::new(Self {
            secrets,
            config_maps: context.versions(Kind::ConfigMap, context.scope()),
            namespaces: context.cache(
                Kind::Namespace,
                namespaces.metadata_only(),
                policy::Defaults::of,
            ),
            consumers: consumers
                .map(|kind| context.cache(kind, context.scope(), summary))
                .collect(),
            authentications: authentications
                .iter()
                .map(|kind| context.versions(*kind, context.scope()))
                .collect(),
            key: tokio::sync::Mutex::default(),
            keda: keda::Finder::new(
                settings.keda_version,
                settings.keda_namespace.clone(),
                context.settings.namespace.clone(),
            ),
            passes: Semaphore::new(PASSES_AT_ONCE),
            slots: slots::Slots::new(settings.max_rollouts),
            actions: Mutex::new(["restart", "reload", "nudge"].map(|action| (action, 0)).into()),
            board: Board::default(),
            context: context.clone(),
        })
    }

    pub(crate) fn watches(&self) -> Vec<Watch> {
        let consumers = self.consumers.iter().map(|cache| &cache.watch);
        let all = consumers.chain(self.authentications.iter().map(|cache| &cache.watch));
        all.chain([&self.config_maps.watch, &self.namespaces.watch]).cloned().collect()
    }

    pub(crate) async fn work(self: &Arc<Self>) {
        // Another leader may have made a new key meanwhile.
        *self.key.lock().await = None;
        // Their first lists ring for every object, which would only repeat each first pass.
        for watch in [&self.secrets.watch, &self.config_maps.watch] {
            let _ = watch.require_current().await;
        }
        let alarm = self.context.alarms.alarm();
        for kind in WORKLOAD_KINDS.into_iter().chain(KEDA_KINDS).chain([Kind::Namespace]) {
            alarm.listen(&kind.all_in(""));
        }
        supervise(
            alarm,
            || self.wanted(),
            |object| worker::Worker::new(self.clone(), object).run(),
        )
        .await;
    }

    fn wanted(&self) -> BTreeSet<ObjectRef> {
        let with_default: BTreeSet<_> =
            self.namespaces.all().into_iter().map(|(it, _)| it.name).collect();
        let is_wanted = |object: &ObjectRef, summary: &Summary| {
            summary.is_annotated || with_default.contains(&object.namespace)
        };
        self.consumers
            .iter()
            .flat_map(|cache| cache.matching(is_wanted))
            .map(|(object, _)| object)
            .collect()
    }

    async fn key(&self) -> Result<Arc<Key>, Failure> {
        let mut key = self.key.lock().await;
        if let Some(key) = &*key {
            return Ok(key.clone());
        }
        let context = &self.context;
        let fetched =
            Key::fetch(&context.cluster, &context.state_namespace, !context.settings.dry_run)
                .await?;
        Ok(key.insert(Arc::new(fetched)).clone())
    }

    fn count(&self, action: &'static str) {
        *lock(&self.actions).entry(action).or_default() += 1;
    }
}

impl Summary {
    fn of(object: &Value, honours_reloader: bool) -> Self {
        let annotations = ["/metadata/annotations", "/spec/template/metadata/annotations"];
        let names = annotations
            .into_iter()
            .filter_map(|at| object.pointer(at)?.as_object())
            .flat_map(Map::keys);
        let is_annotated = names.into_iter().any(|name| {
            [policy::ON_CHANGE, fingerprint::ANNOTATION, nudge::MARKER].contains(&name.as_str())
                || (honours_reloader && name.contains(reloader::DOMAIN))
        });
        let mut hasher = DefaultHasher::new();
        (text_at(object, "/metadata/uid"), object.pointer("/metadata/annotations"))
            .hash(&mut hasher);
        let spec = object.get("spec").and_then(Value::as_object).into_iter().flatten();
        spec.filter(|(name, _)| *name != "replicas").for_each(|field| field.hash(&mut hasher));
        Self { is_annotated, edition: hasher.finish() }
    }
}

impl AdminSource for OnChange {
    fn problems(&self) -> Vec<Problem> {
        self.board.all().into_values().flatten().collect()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        let (running, waiting) = self.slots.counts();
        let followed = self.board.all().len();
        let own = json!({ "consumers": followed, "rollouts": running, "waiting": waiting, "actions": *lock(&self.actions) });
        status.insert("on_change".into(), own);
    }

    fn metrics(&self, metrics: &mut Metrics) {
        for (action, count) in lock(&self.actions).iter() {
            let help = "Actions taken because a Secret or ConfigMap changed";
            metrics.counter("certshift_change_actions", help, &[("action", action)], *count);
        }
        let help = "Workloads and KEDA objects that are followed";
        metrics.gauge("certshift_change_consumers", help, &[], self.board.all().len());
        let (running, waiting) = self.slots.counts();
        for (state, count) in [("running", running), ("waiting", waiting)] {
            metrics.gauge(
                "certshift_rollouts",
                "Rollouts that certshift began or has queued",
                &[("state", &state)],
                count,
            );
        }
    }
}
