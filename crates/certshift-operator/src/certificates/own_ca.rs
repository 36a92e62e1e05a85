//! Reconciles a certificate whose CA certshift holds, by carrying out what core's planner says.

use std::sync::Arc;
use std::time::Instant;

use certshift_core::Problem;
use certshift_core::gate::Phase;
use certshift_core::rotation::{self, CaStore, Now, Plan, Soak, Transition};
use certshift_kube::ApiClient;
use certshift_runtime::{RotationCounters, log_transition};
use jiff::Timestamp;

use super::apply::{self, Injector};
use super::dry_run::DryRunLog;
use super::observe::{CertificateCaches, Observation, PodProber};
use super::outcome::{ReconcileOutcome, ReobserveOrDone};
use super::plan::adoption::{self, SecretOwnership};
use super::plan::own_ca::{describe_steps, planner_input, secret_update, stored_cas};
use super::spec::ResolvedSpec;
use super::write_record::SecretWriteRecord;
use super::x509::root_of;
use crate::context::Context;
use crate::reconcile::ReconcileError;

pub(super) struct OwnCaReconciler {
    context: Arc<Context>,
    caches: Arc<CertificateCaches>,
    counters: Arc<RotationCounters>,
    /// The zero of the monotonic clock that soaks run on.
    started: Instant,
    /// The soak is not stored, so a new leader soaks again.
    soak: Option<Soak>,
    dry_run: DryRunLog,
}

/// The result of writing the caBundles and the Secret.
enum ChangedOrUnchanged {
    Changed,
    /// Nothing needed a write, apart from what these problems kept from being written.
    Unchanged(Vec<Problem>),
}

impl OwnCaReconciler {
    pub(super) fn new(
        context: Arc<Context>,
        caches: Arc<CertificateCaches>,
        counters: Arc<RotationCounters>,
    ) -> Self {
        Self {
            context,
            caches,
            counters,
            started: Instant::now(),
            soak: None,
            dry_run: DryRunLog::default(),
        }
    }

    /// A reconcile that failed saw nothing, so the time that it covers must not count as soaked.
    pub(super) fn restart_soak(&mut self) {
        self.soak = None;
    }

    pub(super) async fn reconcile(
        &mut self,
        spec: &ResolvedSpec,
        mut observation: Observation,
        injector: &mut Injector,
    ) -> Result<ReobserveOrDone, ReconcileError> {
        let context = self.context.clone();
        let (mut store, mut problems) = self.check_ownership(spec, &mut observation)?;
        let known_cas = stored_cas(store.as_ref());
        let adopted = adoption::cas_to_adopt(spec, &observation, &known_cas, Timestamp::now());
        if let Some(store) = store.as_mut().filter(|_| !adopted.is_empty()) {
            adoption::add_adopted_cas(store, adopted, Timestamp::now());
            if let Some(client) = context.writer() {
                store_adoption(client, spec, &observation, store).await?;
                return Ok(ReobserveOrDone::Reobserve);
            }
        }

        let write_record = SecretWriteRecord::after(
            observation.annotated_revision().as_ref(),
            observation.leaf(),
            root_of(&observation.chain, &known_cas),
            &observation.secret_cas,
            Timestamp::now(),
        );
        let prober = PodProber {
            context: &context,
            spec,
            observation: &observation,
            write_record: &write_record,
            authorities: &known_cas,
            phase: store.as_ref().map_or(Phase::Steady, |store| store.phase),
        };
        let observed = planner_input(
            spec,
            &observation,
            store.as_ref(),
            prober.consumers().await?,
            self.soak.clone(),
        );
        let plan = rotation::plan(
            &observed,
            Now { wall: Timestamp::now(), monotonic: self.started.elapsed() },
        );
        if observation.is_from_cache() && !plan.steps.is_empty() {
            return Ok(ReobserveOrDone::Reobserve);
        }
        self.soak = plan.soak.clone();

        let transition = CaStore::after(
            store.as_ref(),
            &plan,
            spec.policy,
            &observation.published_cas(),
            Timestamp::now(),
        )?;
        match (context.writer(), transition, &store) {
            (None, transition, _) => {
                self.dry_run.log_new(&spec.resource.object, describe_steps(&plan, &observed));
                store = store.or(transition.map(|next| next.store));
            }
            (Some(client), Some(transition), _) => {
                self.store_transition(client, spec, &observation, &plan, transition).await?;
                return Ok(ReobserveOrDone::Reobserve);
            }
            (Some(client), None, Some(store)) => {
                match self.publish(client, spec, &observation, store, &plan, injector).await? {
                    ChangedOrUnchanged::Changed => return Ok(ReobserveOrDone::Reobserve),
                    ChangedOrUnchanged::Unchanged(failures) => problems.extend(failures),
                }
                problems
                    .extend(apply::refresh_pods(client, spec, &observation, &write_record).await);
            }
            (Some(_), None, None) => {}
        }
        let store = store.ok_or(ReconcileError::Conflict)?;
        Ok(ReobserveOrDone::Done(Box::new(ReconcileOutcome {
            phase: store.phase,
            phase_since: store.since,
            secret_written_at: write_record.at,
            authorities: stored_cas(Some(&store)),
            trusted: store.bundle(),
            observation,
            plan,
            problems,
        })))
    }

    /// Fails if the Secret is someone else's, and takes their caBundles out of `observation`.
    /// Returns the stored CAs, unless they are obsolete, and a problem for each such caBundle.
    fn check_ownership(
        &self,
        spec: &ResolvedSpec,
        observation: &mut Observation,
    ) -> Result<(Option<CaStore>, Vec<Problem>), Problem> {
        let store = observation.state.ca_store()?;
        let is_adopting = adoption::secret_ownership(spec, observation, store.as_ref())?
            == SecretOwnership::ToAdopt;
        if is_adopting {
            adoption::check_no_name_is_dropped(
                spec,
                &observation.chain,
                &self.caches.all_targets(),
            )?;
        }
        let cas = stored_cas(store.as_ref());
        let problems = adoption::exclude_foreign_targets(spec, observation, &cas);
        let is_obsolete =
            is_adopting && adoption::is_store_outdated(observation, &cas, Timestamp::now());
        Ok((store.filter(|_| !is_obsolete), problems))
    }

    /// A new phase or CA is stored before anything acts on it.
    async fn store_transition(
        &self,
        client: &ApiClient,
        spec: &ResolvedSpec,
        observation: &Observation,
        plan: &Plan,
        mut transition: Transition,
    ) -> Result<(), ReconcileError> {
        observation.state.write_ca_store(client, &transition.store).await?;
        spec.resource.emit(client, &transition.store.phase.to_string(), &transition.line).await;
        transition.line = format!("{}: {}", spec.resource.object, transition.line);
        log_transition(&transition, plan);
        self.counters.count_phase(plan, &transition);
        Ok(())
    }

    /// Writes the caBundles and then the Secret, so that trust goes out before any leaf that needs it.
    async fn publish(
        &self,
        client: &ApiClient,
        spec: &ResolvedSpec,
        observation: &Observation,
        store: &CaStore,
        plan: &Plan,
        injector: &mut Injector,
    ) -> Result<ChangedOrUnchanged, ReconcileError> {
        if let Some(owned) = adoption::changed_owned_targets(observation) {
            observation.state.write_owned_targets(client, &owned).await?;
            return Ok(ChangedOrUnchanged::Changed);
        }
        let injection = injector.inject(client, &observation.targets, &store.bundle()).await?;
        let Some(update) =
            secret_update(spec, observation, store, plan, injection.bundles, Timestamp::now())?
        else {
            return Ok(if injection.has_written {
                ChangedOrUnchanged::Changed
            } else {
                ChangedOrUnchanged::Unchanged(injection.problems)
            });
        };
        apply::write_secret(client, &spec.secret, observation.secret.as_ref(), &update).await?;
        if let Some(leaf) = &update.new_leaf {
            self.counters.count_leaf();
            tracing::info!("{}: {}", spec.secret, leaf.summary);
            spec.resource.emit(client, "Issued", &leaf.summary).await;
        }
        Ok(ChangedOrUnchanged::Changed)
    }
}

/// Does nothing for an observation from the cache, which the caller then repeats on the API server.
async fn store_adoption(
    client: &ApiClient,
    spec: &ResolvedSpec,
    observation: &Observation,
    store: &CaStore,
) -> Result<(), ReconcileError> {
    if !observation.is_from_cache() {
        observation.state.write_ca_store(client, store).await?;
        let (resource, phase) = (&spec.resource.object, store.phase);
        tracing::warn!(
            "{resource}: {phase}: adopted a caBundle, whose CA stays until no Pod needs it"
        );
    }
    Ok(())
}
