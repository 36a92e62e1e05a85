//! The task that looks after one workload or KEDA object.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, Severity, duration, text};
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::consumer::{Consumer, Input, Reader, Shape};
use super::fingerprint::{ANNOTATION, Fingerprint, Key};
use super::pace::Pace;
use super::policy::{Effect, Policy};
use super::rollout::{self, Rollout};
use super::slots::Slot;
use super::{OnChange, nudge};
use crate::api::{Alarm, Filter, Kind, ObjectRef};
use crate::objects::{Pod, Workload};
use crate::refresh;
use crate::workers::{Failure, Place, Teller, retries};

const REFRESHED_AT: &str = "certshift.dev/refreshed-at";
/// How often what nothing rings for is looked at again: a stuck rollout, or KEDA's version.
const RECHECK: Duration = Duration::from_secs(30);
/// By then the kubelet updates a volume unasked.
const INJECTION_TIME: Duration = Duration::from_secs(60);

pub(super) struct Worker {
    shared: Arc<OnChange>,
    object: ObjectRef,
    uid: String,
    alarm: Alarm,
    pace: Pace<Fingerprint>,
    turn: Turn,
    rollout: Option<Rollout>,
    /// What the last action left wrong.
    aftermath: Option<Problem>,
    /// What a dry run would have stored.
    unwritten: Option<Fingerprint>,
    problems: Vec<Problem>,
    place: Place<Vec<Problem>>,
    teller: Teller,
}

/// Its place in the queue for a rollout.
#[derive(Default)]
enum Turn {
    #[default]
    None,
    Waiting(oneshot::Receiver<Slot>),
    Granted(Slot),
}

/// What one pass found to differ.
struct Change<'a> {
    consumer: &'a Consumer,
    policy: &'a Policy,
    inputs: Vec<&'a Input>,
    fingerprint: Fingerprint,
}

impl Worker {
    pub(super) fn new(shared: Arc<OnChange>, object: ObjectRef) -> Self {
        Self {
            uid: String::new(),
            alarm: shared.context.alarms.alarm(),
            pace: Pace::default(),
            turn: Turn::None,
            rollout: None,
            aftermath: None,
            unwritten: None,
            problems: Vec::new(),
            place: shared.board.place(&object),
            teller: Teller::default(),
            object,
            shared,
        }
    }

    pub(super) async fn run(mut self) {
        let mut backoff = retries();
        loop {
            // Boxed, so that the many workers that are idle stay small.
            let pause = match Box::pin(self.pass()).await {
                Ok(pause) => {
                    backoff = retries();
                    pause
                }
                Err(failure) => {
                    if let Failure::Problem(problem) = failure {
                        self.problems.push(problem);
                    }
                    Some(backoff.pause())
                }
            };
            // A turn that was not used goes to the next in the queue.
            if matches!(self.turn, Turn::Granted(_)) {
                self.turn = Turn::None;
            }
            Box::pin(self.report()).await;
            self.idle(pause).await;
        }
    }

    async fn report(&mut self) {
        self.problems.extend(self.aftermath.clone());
        self.place.show(self.problems.clone());
        self.teller
            .tell_new(self.shared.context.writer(), (&self.object, &self.uid), &self.problems)
            .await;
    }

    /// Until something changes, `pause` is over, its turn comes, or its rollout ends.
    async fn idle(&mut self, pause: Option<Duration>) {
        let context = self.shared.context.clone();
        let timeout = context.settings.on_change.rollout_timeout;
        let following = self
            .rollout
            .as_ref()
            .map(|it| Box::pin(it.follow(&context.cluster, &self.object, timeout)));
        let queueing =
            if let Turn::Waiting(receiver) = &mut self.turn { Some(receiver) } else { None };
        let end = tokio::select! {
            () = self.alarm.wait(pause) => return,
            Some(slot) = OptionFuture::from(queueing) => {
                self.turn = slot.map_or(Turn::None, Turn::Granted);
                return;
            }
            Some(end) = OptionFuture::from(following) => end,
        };
        self.rollout = None;
        match end {
            Ok(Some(taken)) => {
                let taken = duration::format(Duration::from_secs(taken.as_secs()));
                Box::pin(
                    self.tell("RolledOut", &format!("its restart has finished, after {taken}")),
                )
                .await;
            }
            Ok(None) => {}
            Err(problem) => self.aftermath = Some(problem),
        }
    }

    /// Returns when to look again, if time alone may change the answer.
    async fn pass(&mut self) -> Result<Option<Duration>, Failure> {
        let shared = self.shared.clone();
        let context = &*shared.context;
        self.problems.clear();
        for watch in [&shared.namespaces.watch, &shared.secrets.watch, &shared.config_maps.watch] {
            watch.require_current().await?;
        }
        let permit = shared.passes.acquire().await;
        self.alarm.reset();
        let namespace = Kind::Namespace.named("", &self.object.namespace);
        self.alarm.listen(&namespace);
        let reader =
            Reader { cluster: &context.cluster, alarm: Some(&self.alarm), keda: &shared.keda };
        let Some(value) = reader.get(&self.object).await? else { return Ok(None) };
        let Some(consumer) = Consumer::of(&reader, self.object.kind, value).await? else {
            return Ok(None);
        };
        if let (Shape::Scaled(spec), Some(cluster)) = (&consumer.shape, context.writer())
            && consumer.metadata.annotation(nudge::MARKER).is_some()
        {
            nudge::take_back(cluster, &self.object, &consumer.metadata, spec).await?;
            return Ok(Some(Duration::ZERO));
        }

        let is_new = std::mem::replace(&mut self.uid, consumer.metadata.uid.clone()) != self.uid;
        let defaults = shared.namespaces.get(&namespace).unwrap_or_default();
        let Some(policy) =
            consumer.policy(&defaults, context.settings.on_change.reloader_annotations)?
        else {
            // Otherwise opting in again would act on all that changed in between.
            (self.turn, self.aftermath) = (Turn::None, None);
            return self.store(&consumer, None, json!({})).await.map(|()| None);
        };
        let existing = |kind| {
            let cache = if kind == Kind::Secret { &*shared.secrets } else { &shared.config_maps };
            cache
                .matching(|it, _| it.namespace == consumer.object.namespace)
                .into_iter()
                .map(|(it, _)| it)
                .collect()
        };
        let key = shared.key().await?;
        let mut references = consumer.references(&reader, Some(&policy), &existing).await?;
        let inputs = consumer.inputs(&reader, &policy, &key, &mut references).await?;
        drop(permit);
        self.problems = references.problems;
        if let Some(workload) = consumer.workload() {
            self.recall_rollout(workload, is_new);
        }
        if self.problems.iter().any(|problem| problem.severity == Severity::Error) {
            self.turn = Turn::None;
            return Ok(None);
        }

        let stored =
            self.unwritten.clone().or_else(|| key.parse(consumer.metadata.annotation(ANNOTATION)?));
        let differs = |input: &&Input| {
            stored.as_ref().and_then(|stored| stored.differs(&input.entry)) == Some(true)
        };
        let fingerprint = key.fingerprint(inputs.iter().map(|input| &input.entry));
        let change = Change {
            consumer: &consumer,
            policy: &policy,
            inputs: inputs.iter().filter(differs).collect(),
            fingerprint,
        };
        if !change.inputs.is_empty() {
            return self.act(change).await;
        }
        self.pace.forget_change();
        self.turn = Turn::None;
        self.store(&consumer, Some(change.fingerprint).filter(|_| !inputs.is_empty()), json!({}))
            .await?;
        Ok(self
            .aftermath
            .as_ref()
            .filter(|problem| problem.code == Code::RolloutStuck)
            .map(|_| RECHECK))
    }

    /// Takes up a rollout that an earlier leader began, and notices when a stuck one has ended.
    fn recall_rollout(&mut self, workload: &Workload, is_new: bool) {
        let timeout = self.shared.context.settings.on_change.rollout_timeout;
        if workload.is_rolled_out(self.object.kind) {
            self.aftermath.take_if(|problem| problem.code == Code::RolloutStuck);
        } else if is_new
            && let Some(began) = rollout::last_restart(workload)
            && began <= Timestamp::now()
            && duration::between(began, Timestamp::now()) < timeout
        {
            self.rollout = Some(Rollout {
                _slot: self.shared.slots.occupy(&self.object.namespace),
                began,
                is_marked: true,
            });
        }
    }

    async fn act(&mut self, change: Change<'_>) -> Result<Option<Duration>, Failure> {
        let effect =
            change.inputs.iter().map(|input| input.effect).max().unwrap_or(Effect::Refresh);
        let debounce = self.shared.context.settings.on_change.debounce;
        let quiet = match effect {
            // A Pod is known to have a certificate only if it started in a later second.
            Effect::Restart if change.inputs.iter().any(|it| it.is_certificate) => {
                debounce.max(Duration::from_secs(1))
            }
            Effect::Restart => debounce,
            // KEDA reads Secrets from a cache of its own, which must have caught up.
            Effect::Nudge => debounce.clamp(Duration::from_millis(250), Duration::from_secs(1)),
            Effect::Refresh | Effect::CannotUpdate => debounce.min(Duration::from_millis(200)),
        };
        let wait = self.pace.wait(
            &change.fingerprint,
            effect,
            quiet + change.policy.delay,
            Instant::now(),
        );
        if !wait.is_zero() {
            if self.pace.is_flapping() {
                let message = format!(
                    "is acted on ever more slowly, because {} keeps changing",
                    change.names()
                );
                self.problems.push(
                    Problem::new(Code::Stale, &self.object, message, "find what keeps writing it")
                        .warning(),
                );
            }
            return Ok(Some(wait));
        }
        // Hurrying Pods to a leaf that a caBundle does not trust yet would bring an outage forward.
        let injected = &self.shared.context.injected;
        let is_early = |input: &&Input| {
            input
                .source
                .as_ref()
                .and_then(|it| injected.get(it))
                .is_some_and(|it| it != input.version)
        };
        if change.inputs.iter().any(is_early)
            && self.pace.pending_for() < change.policy.delay + INJECTION_TIME
        {
            return Ok(Some(Duration::from_millis(250)));
        }
        match (&change.consumer.shape, effect) {
            (Shape::Scaled(spec), _) => self.nudge(change, spec).await,
            (Shape::Workload(workload), Effect::Restart) => self.restart(change, workload).await,
            (Shape::Workload(workload), _) => self.refresh(change, workload).await,
        }
    }

    async fn restart(
        &mut self,
        change: Change<'_>,
        workload: &Workload,
    ) -> Result<Option<Duration>, Failure> {
        if workload.lender_annotations.contains_key(ANNOTATION) {
            // The Deployment that lends its template is restarted, and the Rollout follows that.
            self.pace.forget_change();
            return self
                .store(change.consumer, Some(change.fingerprint), json!({}))
                .await
                .map(|()| None);
        }
        let still = workload.stands_still();
        let needs_slot =
            still.is_none() && !self.shared.context.settings.dry_run && self.rollout.is_none();
        if needs_slot && !matches!(self.turn, Turn::Granted(_)) {
            let mut receiver = match std::mem::take(&mut self.turn) {
                Turn::Waiting(receiver) => receiver,
                _ => self.shared.slots.request(&self.object.namespace),
            };
            self.turn = receiver.try_recv().map_or(Turn::Waiting(receiver), Turn::Granted);
            if matches!(self.turn, Turn::Waiting(_)) {
                return Ok(None);
            }
        }
        let spec = rollout::restart(self.object.kind, workload, change.policy);
        let is_marked = spec.get("template").is_some();
        self.store(change.consumer, Some(change.fingerprint.clone()), spec).await?;
        // One that is under way keeps its slot and its deadline, however often it is restarted.
        if let Turn::Granted(slot) = std::mem::take(&mut self.turn) {
            self.rollout = Some(Rollout { _slot: slot, began: Timestamp::now(), is_marked });
        }
        let note =
            still.map(|why| format!("; its Pods stay for now, since {why}")).unwrap_or_default();
        self.done(
            "restart",
            "Restarted",
            &format!("restart, because {} changed{note}", change.names()),
        )
        .await;
        Ok(None)
    }

    /// The Pods come first: asking them twice is harmless, and never asking them is not.
    async fn refresh(
        &mut self,
        change: Change<'_>,
        workload: &Workload,
    ) -> Result<Option<Duration>, Failure> {
        let context = self.shared.context.clone();
        let (frozen, live): (Vec<_>, Vec<_>) =
            change.inputs.iter().partition(|it| it.effect == Effect::CannotUpdate);
        let mut pods = Vec::new();
        if !workload.spec.selector.is_empty() {
            let filter =
                Filter::within(Some(&self.object.namespace)).labels(workload.spec.selector.query());
            let sources: Vec<_> =
                live.iter().filter_map(|input: &&Input| input.source.as_ref()).collect();
            let visit = |pod: Pod| {
                if !pod.has_ended && pod.uses.iter().any(|each| sources.contains(&&each.source)) {
                    pods.push(pod.object);
                }
            };
            context.cluster.for_each(Kind::Pod, &filter, visit).await?;
        }
        let stamp = format!("{:.3}", Timestamp::now());
        let asked = OptionFuture::from(
            context.writer().map(|it| refresh::ask(it, &pods, REFRESHED_AT, &stamp)),
        )
        .await;
        // A Pod that may not be annotated gets its files at the kubelet's next sync all the same.
        let refusal = match asked {
            Some(Err(error)) if matches!(error.status, 400 | 403 | 422) => {
                Some(Problem::from(error).warning())
            }
            asked => asked.transpose().map(|_| None)?,
        };
        self.store(change.consumer, Some(change.fingerprint.clone()), json!({})).await?;
        if live.is_empty() {
            self.pace.forget_change();
        } else {
            let pods = text::count(pods.len(), "Pod");
            self.done(
                "reload",
                "Refreshed",
                &format!("update the volumes of {pods}, because {} changed", change.names()),
            )
            .await;
        }
        self.aftermath = refusal.or(self.aftermath.take());
        if let Some(input) = frozen.first() {
            let message = format!(
                "still has the old {}, since env, subPath and init containers cannot update",
                input.name
            );
            let fix = "restart it, and set certshift.dev/on-change: auto";
            self.aftermath =
                Some(Problem::new(Code::NeverUpdates, &self.object, message, fix).warning());
        }
        Ok(None)
    }

    async fn nudge(
        &mut self,
        change: Change<'_>,
        spec: &Value,
    ) -> Result<Option<Duration>, Failure> {
        let shared = self.shared.clone();
        if nudge::is_paused(&change.consumer.metadata) {
            self.pace.forget_change();
            return self
                .store(change.consumer, Some(change.fingerprint), json!({}))
                .await
                .map(|()| None);
        }
        let version = shared.keda.find(&shared.context.cluster).await?.version;
        let patch = nudge::prepare(change.consumer, spec, version)?;
        match shared.context.writer() {
            Some(cluster) => {
                nudge::carry_out(cluster, change.consumer, patch, &change.fingerprint).await?
            }
            None => self.unwritten = Some(change.fingerprint.clone()),
        }
        self.done(
            "nudge",
            "Nudged",
            &format!("have KEDA rebuild its scalers, because {} changed", change.names()),
        )
        .await;
        Ok(None)
    }

    /// Writes the fingerprint and `spec` in one patch, unless the consumer has changed meanwhile.
    async fn store(
        &mut self,
        consumer: &Consumer,
        fingerprint: Option<Fingerprint>,
        spec: Value,
    ) -> Result<(), Failure> {
        let text = fingerprint.as_ref().map(ToString::to_string);
        let Some(cluster) = self.shared.context.writer() else {
            self.unwritten = fingerprint;
            return Ok(());
        };
        if consumer.metadata.annotation(ANNOTATION) != text.as_deref() {
            let metadata = json!({ "resourceVersion": consumer.metadata.resource_version, "annotations": { ANNOTATION: text } });
            cluster.merge(&self.object, &json!({ "metadata": metadata, "spec": spec })).await?;
        }
        Ok(())
    }

    /// `what` completes "would …" and "going to …".
    async fn done(&mut self, action: &'static str, reason: &str, what: &str) {
        self.pace.note_action(Instant::now());
        self.aftermath = None;
        if self.shared.context.settings.dry_run {
            tracing::info!("{}: would {}", self.object, text::printable(what));
        } else {
            self.shared.count(action);
            self.tell(reason, what).await;
        }
    }

    async fn tell(&self, reason: &str, news: &str) {
        tracing::info!("{}: {}", self.object, text::printable(news));
        if let Some(cluster) = self.shared.context.writer() {
            cluster.tell(&self.object, &self.uid, reason, news).await;
        }
    }
}

impl Change<'_> {
    fn names(&self) -> String {
        let names: BTreeSet<_> = self.inputs.iter().map(|input| input.name.as_str()).collect();
        names.into_iter().collect::<Vec<_>>().join(", ")
    }
}

impl OnChange {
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
}
