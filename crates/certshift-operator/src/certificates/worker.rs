//! The task that looks after one `ServiceCertificate`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::rotation::Soak;
use certshift_core::{Code, Problem};
use serde_json::json;

use super::bundles::Injector;
use super::ledger::Ledger;
use super::outcome::{self, Outcome};
use super::resource::{Resource, Wanted};
use super::scene::Scene;
use super::{Certificates, Status, claims};
use crate::workers::{Failure, Place, Teller, retries};
use certshift_kube::legacy::api::{Alarm, Cache, Kind, ObjectRef};
use certshift_kube::legacy::objects::{Pod, SITE_KINDS};

/// More than any pass needs, unless something undoes each write.
const MAX_ROUNDS: usize = 16;
/// Pods that come and go must not keep the worker spinning.
const BREATH: Duration = Duration::from_millis(200);

pub(super) struct Worker {
    pub(super) shared: Arc<Certificates>,
    pub(super) injector: Injector,
    pub(super) started: Instant,
    /// Not stored, so a new leader soaks again.
    pub(super) soak: Option<Soak>,
    /// For `external`: since when no Pod has needed an old CA.
    pub(super) external_soak: Option<Soak>,
    pub(super) injected: Option<Place<String>>,
    object: ObjectRef,
    alarm: Alarm,
    pods: Arc<Cache<Pod>>,
    place: Place<Status>,
    teller: Teller,
    last_preview: Vec<String>,
}

/// How one round of reading, deciding and writing ended.
pub(super) enum Round {
    /// Something was written, or is to be decided again on what the API server itself says.
    Again,
    Settled(Box<Outcome>),
}

impl Worker {
    pub(super) fn new(shared: Arc<Certificates>, object: ObjectRef) -> Self {
        Self {
            injector: Injector::default(),
            started: Instant::now(),
            soak: None,
            external_soak: None,
            injected: None,
            alarm: shared.context.alarms.alarm(),
            pods: shared.pods_in(&object.namespace),
            place: shared.board.place(&object),
            teller: Teller::default(),
            last_preview: Vec::new(),
            object,
            shared,
        }
    }

    pub(super) async fn run(mut self) {
        let mut backoff = retries();
        loop {
            let pause = match self.pass().await {
                Ok(pause) => {
                    backoff = retries();
                    pause
                }
                Err(Failure::LostRace) => backoff.pause(),
                Err(Failure::Problem(problem)) => {
                    self.soak = None;
                    self.teller.tell_new(None, (&self.object, ""), &[problem]).await;
                    backoff.pause()
                }
            };
            tokio::join!(self.alarm.wait(Some(pause)), tokio::time::sleep(BREATH.min(pause)));
        }
    }

    /// Logs what a dry run would do, when that is news.
    pub(super) fn preview(&mut self, steps: Vec<String>) {
        for step in steps.iter().filter(|step| !self.last_preview.contains(step)) {
            tracing::info!("{}: would {step}", self.object);
        }
        self.last_preview = steps;
    }

    /// Returns when to look again.
    async fn pass(&mut self) -> Result<Duration, Failure> {
        let context = self.shared.context.clone();
        self.alarm.reset();
        for kind in SITE_KINDS.into_iter().chain([Kind::ServiceCertificate, Kind::Pod]) {
            self.alarm.listen(&kind.all_in(&self.object.namespace));
        }
        let Some(resource) = context.cluster.get::<Resource>(&self.object).await? else {
            return Ok(Duration::from_secs(30));
        };
        let (status, pause) = match self.reconcile(&resource).await {
            Ok((wanted, outcome)) => {
                let pause = outcome.requeue_after(&wanted);
                (outcome.status(&wanted, &resource), pause)
            }
            Err(Failure::Problem(problem)) if problem.code != Code::Unreachable => {
                self.soak = None;
                (outcome::refused(&resource, problem), Duration::from_secs(10))
            }
            Err(failure) => return Err(failure),
        };
        self.place.show(status.clone());
        if status != resource.status
            && let Some(cluster) = context.writer()
        {
            let operations = json!([
                { "op": "test", "path": "/metadata/uid", "value": resource.metadata.uid },
                { "op": "add", "path": "/status", "value": status },
            ]);
            cluster.patch_status(&self.object, "application/json-patch+json", &operations).await?;
        }
        let subject = (&self.object, resource.metadata.uid.as_str());
        self.teller.tell_new(context.writer(), subject, &status.problems).await;
        Ok(pause)
    }

    async fn reconcile(&mut self, resource: &Resource) -> Result<(Wanted, Outcome), Failure> {
        let shared = self.shared.clone();
        shared.claims.watch.require_current().await?;
        let rivals = shared.claims.matching(|other, _| other.namespace == self.object.namespace);
        claims::check(&self.object, rivals)?;
        let wanted = resource.wanted(&shared.context.settings.cluster_domain)?;
        self.injected.take_if(|_| !wanted.is_external);
        self.alarm.listen(&wanted.secret);
        self.alarm.listen(&Ledger::place(&shared.context.state_namespace, &wanted.secret));

        for round in 0..MAX_ROUNDS {
            // Nothing is written on the word of a cache.
            let is_cached = round == 0;
            let scene = Scene::read(&shared, &self.pods, &wanted, is_cached).await?;
            let round = if wanted.is_external {
                self.follow_external(&wanted, scene, is_cached).await?
            } else {
                self.keep_issued(&wanted, scene, is_cached).await?
            };
            if let Round::Settled(mut outcome) = round {
                outcome.problems.extend(self.injector.contests().map(Problem::warning));
                return Ok((wanted, *outcome));
            }
        }
        Err(Failure::LostRace)
    }
}
