//! What a worker does about a change, and when.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, text};
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Turn, Worker};
use crate::on_change::consumer::{Consumer, Input, Shape};
use crate::on_change::fingerprint::{ANNOTATION, Fingerprint};
use crate::on_change::nudge;
use crate::on_change::policy::{Effect, Policy};
use crate::on_change::rollout::{self, Rollout};
use crate::refresh;
use crate::workers::Failure;
use certshift_kube::legacy::api::{Filter, Kind};
use certshift_kube::legacy::objects::{Pod, Workload};

const REFRESHED_AT: &str = "certshift.dev/refreshed-at";
/// By then the kubelet updates a volume unasked.
const INJECTION_TIME: Duration = Duration::from_secs(60);

/// What one pass found to differ.
pub(super) struct Change<'a> {
    pub(super) consumer: &'a Consumer,
    pub(super) policy: &'a Policy,
    pub(super) inputs: Vec<&'a Input>,
    pub(super) fingerprint: Fingerprint,
}

impl Worker {
    pub(super) async fn act(&mut self, change: Change<'_>) -> Result<Option<Duration>, Failure> {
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

    /// `what` completes "would …".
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
}

impl Change<'_> {
    fn names(&self) -> String {
        let names: BTreeSet<_> = self.inputs.iter().map(|input| input.name.as_str()).collect();
        names.into_iter().collect::<Vec<_>>().join(", ")
    }
}
