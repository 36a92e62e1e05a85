//! The task that looks after one workload or KEDA object.

mod actions;

use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Code, Problem, Severity, duration, text};
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use self::actions::Change;
use super::consumer::{Consumer, Input, Reader, Shape};
use super::fingerprint::{ANNOTATION, Fingerprint};
use super::pace::Pace;
use super::rollout::{self, Rollout};
use super::slots::Slot;
use super::{OnChange, nudge};
use crate::workers::{Failure, Place, Teller, retries};
use certshift_kube::legacy::api::{Alarm, Kind, ObjectRef};
use certshift_kube::legacy::objects::Workload;

/// How often what nothing rings for is looked at again: a stuck rollout, or KEDA's version.
const RECHECK: Duration = Duration::from_secs(30);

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

    async fn tell(&self, reason: &str, news: &str) {
        tracing::info!("{}: {}", self.object, text::printable(news));
        if let Some(cluster) = self.shared.context.writer() {
            cluster.tell(&self.object, &self.uid, reason, news).await;
        }
    }
}
