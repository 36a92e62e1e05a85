//! Reconciles a certificate that someone else issues. certshift only injects its CAs, refreshes the
//! Pods' volumes and verifies the Pods.

use std::sync::Arc;
use std::time::Instant;

use certshift_core::rotation::Soak;
use jiff::Timestamp;

use super::apply::{self, Injector};
use super::dry_run::DryRunLog;
use super::observe::{Observation, PodProber};
use super::outcome::{ReconcileOutcome, ReobserveOrDone};
use super::plan::adoption;
use super::plan::external::{CasInSecret, ExternalPlan};
use super::plan::own_ca::BundleState;
use super::spec::ResolvedSpec;
use super::state::ExternalState;
use super::x509::are_same;
use crate::context::Context;
use crate::delivery::{CertificateNeeds, CertificateNeedsMap, DeliverableVersion};
use crate::reconcile::ReconcileError;

pub(super) struct ExternalReconciler {
    context: Arc<Context>,
    certificate_needs: CertificateNeedsMap,
    /// While this is set, `on_change` holds a new version of the Secret back until it is injected.
    trusted_version: Option<certshift_kube::ObjectRef>,
    /// The zero of the monotonic clock that soaks run on.
    started: Instant,
    /// The soak is not stored, so a new leader soaks again.
    soak: Option<Soak>,
    dry_run: DryRunLog,
}

impl ExternalReconciler {
    pub(super) fn new(context: Arc<Context>, certificate_needs: CertificateNeedsMap) -> Self {
        Self {
            context,
            certificate_needs,
            trusted_version: None,
            started: Instant::now(),
            soak: None,
            dry_run: DryRunLog::default(),
        }
    }

    /// Stops holding `on_change` back, once the spec is no longer external.
    pub(super) fn release_secret(&mut self) {
        self.trusted_version.take().inspect(|secret| self.certificate_needs.remove(secret));
    }

    pub(super) async fn reconcile(
        &mut self,
        spec: &ResolvedSpec,
        mut observation: Observation,
        injector: &mut Injector,
    ) -> Result<ReobserveOrDone, ReconcileError> {
        let context = &*self.context;
        let only = |version| CertificateNeeds {
            deliverable: DeliverableVersion::Only(version),
            ..CertificateNeeds::default()
        };
        if self.trusted_version.replace(spec.secret.clone()).is_none() {
            self.certificate_needs.set(&spec.secret, only(None));
        }
        let announced = CasInSecret::of(spec, &observation)?;
        let stored = observation.state.external()?;
        let known_cas = [
            stored.as_ref().map(ExternalState::authorities).unwrap_or_default(),
            announced.all.clone(),
        ]
        .concat();
        let mut problems = adoption::exclude_foreign_targets(spec, &mut observation, &known_cas);
        let trust =
            ExternalPlan::of(spec, &observation, announced, stored.as_ref(), Timestamp::now());

        let differing = observation
            .targets
            .iter()
            .filter(|target| !are_same(&target.authorities(), &trust.cas));
        let unwritten: Vec<_> = differing.map(ToString::to_string).collect();
        if observation.is_from_cache() && !unwritten.is_empty() {
            return Ok(ReobserveOrDone::Reobserve);
        }
        if let Some(client) = context.writer() {
            if stored.as_ref() != Some(&trust.state) {
                self.soak = None;
                observation.state.write_external(client, &trust.state).await?;
                return Ok(ReobserveOrDone::Reobserve);
            }
            let injection = injector.inject(client, &observation.targets, &trust.cas).await?;
            if injection.has_written {
                return Ok(ReobserveOrDone::Reobserve);
            }
            if let Some(owned) = adoption::changed_owned_targets(&observation) {
                observation.state.write_owned_targets(client, &owned).await?;
                return Ok(ReobserveOrDone::Reobserve);
            }
            problems.extend(injection.problems);
            // Hurrying a Pod to a leaf that a caBundle does not trust would bring the outage forward.
            if injection.bundles == BundleState::Complete {
                self.certificate_needs.set(
                    &spec.secret,
                    only(
                        observation
                            .secret
                            .as_ref()
                            .and_then(|it| it.metadata.resource_version.clone()),
                    ),
                );
                problems.extend(
                    apply::refresh_pods(client, spec, &observation, &trust.state.write_record)
                        .await,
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
            write_record: &trust.state.write_record,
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
            return Ok(ReobserveOrDone::Reobserve);
        }
        problems.extend(trust.issuer_problems(spec, observation.leaf(), Timestamp::now()));
        Ok(ReobserveOrDone::Done(Box::new(ReconcileOutcome {
            phase: trust.phase,
            phase_since: trust.state.since,
            secret_written_at: trust.state.write_record.at,
            authorities: trust.cas.clone(),
            trusted: trust.cas,
            plan: retirement.plan,
            observation,
            problems,
        })))
    }
}
