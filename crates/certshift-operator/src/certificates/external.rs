//! Reconciles a certificate that someone else issues. certshift only injects its CAs, refreshes the
//! Pods' volumes and verifies the Pods.

use std::sync::Arc;
use std::time::Instant;

use certshift_core::rotation::Soak;
use jiff::Timestamp;

use super::apply::{self, Injector};
use super::chain::are_same;
use super::dry_run::DryRunLog;
use super::observe::{Observation, PodProber};
use super::outcome::{Progress, ReconcileOutcome};
use super::plan::adoption;
use super::plan::external::{AnnouncedCas, ExternalTrust};
use super::plan::own_ca::BundleState;
use super::spec::ResolvedSpec;
use super::state::ExternalState;
use crate::context::Context;
use crate::delivery::{InjectedVersion, InjectedVersions};
use crate::reconcile::ReconcileError;

pub(super) struct ExternalReconciler {
    context: Arc<Context>,
    injected_versions: InjectedVersions,
    /// While this is set, `on_change` holds a new version of the Secret back until it is injected.
    injected: Option<InjectedVersion>,
    /// The zero of the monotonic clock that soaks run on.
    started: Instant,
    /// The soak is not stored, so a new leader soaks again.
    soak: Option<Soak>,
    dry_run: DryRunLog,
}

impl ExternalReconciler {
    pub(super) fn new(context: Arc<Context>, injected_versions: InjectedVersions) -> Self {
        Self {
            context,
            injected_versions,
            injected: None,
            started: Instant::now(),
            soak: None,
            dry_run: DryRunLog::default(),
        }
    }

    /// Stops holding `on_change` back, once the spec is no longer external.
    pub(super) fn release_secret(&mut self) {
        self.injected = None;
    }

    pub(super) async fn reconcile(
        &mut self,
        spec: &ResolvedSpec,
        mut observation: Observation,
        injector: &mut Injector,
    ) -> Result<Progress, ReconcileError> {
        let context = &*self.context;
        let injected =
            self.injected.get_or_insert_with(|| self.injected_versions.track(&spec.secret));
        let announced = AnnouncedCas::of(spec, &observation)?;
        let stored = observation.state.external()?;
        let known_cas = [
            stored.as_ref().map(ExternalState::authorities).unwrap_or_default(),
            announced.all.clone(),
        ]
        .concat();
        let mut problems = adoption::exclude_foreign_targets(spec, &mut observation, &known_cas);
        let trust =
            ExternalTrust::of(spec, &observation, announced, stored.as_ref(), Timestamp::now());

        let differing = observation
            .targets
            .iter()
            .filter(|target| !are_same(&target.authorities(), &trust.cas));
        let unwritten: Vec<_> = differing.map(ToString::to_string).collect();
        if observation.is_from_cache() && !unwritten.is_empty() {
            return Ok(Progress::Reobserve);
        }
        if let Some(client) = context.writer() {
            if stored.as_ref() != Some(&trust.state) {
                self.soak = None;
                observation.state.write_external(client, &trust.state).await?;
                return Ok(Progress::Reobserve);
            }
            let injection = injector.inject(client, &observation.targets, &trust.cas).await?;
            if injection.has_written {
                return Ok(Progress::Reobserve);
            }
            if let Some(owned) = adoption::changed_owned_targets(&observation) {
                observation.state.write_owned_targets(client, &owned).await?;
                return Ok(Progress::Reobserve);
            }
            problems.extend(injection.problems);
            // Hurrying a Pod to a leaf that a caBundle does not trust would bring the outage forward.
            if injection.bundles == BundleState::Complete {
                injected.set(
                    observation.secret.as_ref().and_then(|it| it.metadata.resource_version.clone()),
                );
                problems.extend(
                    apply::refresh_pods(client, spec, &observation, &trust.state.revision).await,
                );
            }
        } else {
            let steps = unwritten.iter().map(|target| format!("write the CAs to {target}"));
            self.dry_run.log_new(&spec.resource.object, steps.collect());
        }

        let prober = PodProber {
            context,
            spec,
            observation: &observation,
            revision: &trust.state.revision,
            authorities: &trust.cas,
            phase: trust.phase,
        };
        let consumers = prober.consumers().await?;
        let retirement = trust.retirement(
            spec,
            &consumers,
            &unwritten,
            self.soak.as_ref(),
            self.started.elapsed(),
        );
        if !retirement.is_due {
            self.soak = retirement.plan.soak.clone();
        } else if let Some(client) = context.writer() {
            observation
                .state
                .write_external(client, &trust.state_without_old_cas(Timestamp::now()))
                .await?;
            let summary = "the old CA is dropped, because no Pod needs it any more";
            tracing::info!("{}: {summary}", spec.resource.object);
            spec.resource.emit(client, "Steady", summary).await;
            return Ok(Progress::Reobserve);
        }
        problems.extend(trust.issuer_problems(spec, observation.leaf(), Timestamp::now()));
        Ok(Progress::Done(Box::new(ReconcileOutcome {
            phase: trust.phase,
            phase_since: trust.state.since,
            secret_written_at: trust.state.revision.at,
            authorities: trust.cas.clone(),
            trusted: trust.cas,
            plan: retirement.plan,
            observation,
            problems,
        })))
    }
}
