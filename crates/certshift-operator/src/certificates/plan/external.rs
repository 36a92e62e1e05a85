//! The policy for a certificate that someone else issues: every caBundle holds the Secret's CAs, and
//! keeps an old CA until no Pod has served a leaf from it for a whole soak.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::gate::{Decision, Gate, Phase, Stage, Verdict};
use certshift_core::rotation::{Consumer, Plan, Soak, X509_TERMS};
use certshift_core::{Certificate, Code, Problem, duration};
use jiff::Timestamp;

use super::adoption;
use crate::certificates::observe::Observation;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::state::ExternalState;
use crate::certificates::write_record::SecretWriteRecord;
use crate::certificates::x509::{distinct, root_of, to_pem};

/// The CAs that the external issuer has put in the Secret.
pub(crate) struct CasInSecret {
    pub(crate) all: Vec<Certificate>,
    /// The one that the leaf is from.
    issuer: Certificate,
}

/// What the caBundles and the state should hold now.
pub(crate) struct ExternalPlan {
    /// This is `Switching` while an old CA is kept, and otherwise `Steady`.
    pub(crate) phase: Phase,
    pub(crate) cas: Vec<Certificate>,
    pub(crate) state: ExternalState,
    announced: CasInSecret,
}

/// Whether the old CAs may leave the caBundles.
pub(crate) struct Retirement {
    pub(crate) is_due: bool,
    /// The Pods' verdicts and the soak, for the status. This plan never has steps to carry out.
    pub(crate) plan: Plan,
}

impl CasInSecret {
    /// They come from `ca.crt` or, if that is empty, from the roots in `tls.crt`.
    pub(crate) fn of(spec: &ResolvedSpec, observation: &Observation) -> Result<Self, Problem> {
        let Observation { chain, secret_cas, .. } = observation;
        if chain.is_empty() {
            let message = "is missing, or has no certificate in tls.crt";
            return Err(Problem::new(
                Code::NotFound,
                &spec.secret,
                message,
                "have its issuer write it",
            ));
        }
        let roots = chain.iter().filter(|each| secret_cas.is_empty() && each.is_self_issued());
        let all = distinct(secret_cas.iter().chain(roots).cloned());
        let id = root_of(chain, &all);
        let Some(issuer) = all.iter().find(|ca| Some(ca.fingerprint()) == id).cloned() else {
            let message =
                "has no CA in ca.crt that its tls.crt is from, so the caBundles stay as they are";
            return Err(Problem::new(
                Code::NoTrust,
                &spec.secret,
                message,
                "have its issuer write the CA to ca.crt",
            ));
        };
        Ok(Self { all, issuer })
    }
}

impl ExternalPlan {
    pub(crate) fn of(
        spec: &ResolvedSpec,
        observation: &Observation,
        announced: CasInSecret,
        stored: Option<&ExternalState>,
        now: Timestamp,
    ) -> Self {
        let remembered = stored.map(ExternalState::authorities);
        // With no state yet, Pods may still serve a leaf from any CA that the caBundles hold.
        let before = remembered.clone().unwrap_or_else(|| observation.published_cas());
        let candidates = [
            adoption::cas_to_adopt(spec, observation, &before, now),
            before,
            announced.all.clone(),
        ]
        .concat();
        let is_kept =
            |ca: &Certificate| announced.all.contains(ca) || !ca.validity().is_expired(now);
        let cas = distinct(candidates.into_iter().filter(is_kept));
        let phase = if cas.len() == announced.all.len() { Phase::Steady } else { Phase::Switching };

        let unchanged = stored.filter(|_| remembered.as_ref() == Some(&cas));
        let is_unannounced = remembered.is_some_and(|known| !known.contains(&announced.issuer))
            && !observation.targets.is_empty();
        let (old_record, issuer) =
            (stored.map(|it| &it.write_record), announced.issuer.fingerprint());
        let state = ExternalState {
            authorities: to_pem(&cas),
            write_record: SecretWriteRecord::after(
                old_record,
                observation.leaf(),
                Some(issuer),
                &announced.all,
                now,
            ),
            since: unchanged.map_or(duration::whole_second(now), |it| it.since),
            was_unannounced: phase != Phase::Steady
                && (is_unannounced || stored.is_some_and(|it| it.was_unannounced)),
        };
        Self { phase, cas, state, announced }
    }

    /// `unwritten` names the caBundles that differ from `cas`, and `now` is monotonic.
    pub(crate) fn retirement(
        &self,
        spec: &ResolvedSpec,
        consumers: &[Consumer],
        unwritten: &[String],
        soak: Option<&Soak>,
        now: Duration,
    ) -> Retirement {
        let stage = &Stage {
            phase: self.phase,
            newest: self.announced.issuer.fingerprint(),
            previous: Vec::new(),
        };
        let verdicts = consumers.iter().map(|consumer| Verdict::of(consumer, stage, X509_TERMS));
        let mut plan = Plan { consumers: verdicts.collect(), ..Plan::default() };
        if self.phase == Phase::Steady {
            return Retirement {
                is_due: false,
                plan: Plan { reason: "someone else renews it".to_owned(), ..plan },
            };
        }
        let gate = Gate {
            stage,
            soak_time: spec.policy.soak,
            unverified: spec.policy.unverified,
            bundles: BTreeSet::new(),
            unwritten,
            verdicts: &plan.consumers,
        };
        let decision = gate.decide(soak, now);
        let is_due = decision == Decision::Open;
        let time = duration::format(spec.policy.soak);
        plan.reason = format!("soaking for {time}, now that no Pod is seen to need the old CA");
        match decision {
            Decision::Held(holds) => {
                plan.held_by = holds.into_iter().map(|hold| hold.name).collect();
                plan.reason = format!("the old CA stays, waiting for {}", plan.held_by.join(", "));
            }
            Decision::Soaking { soak, left } => {
                (plan.soak, plan.requeue_after) = (Some(soak), Some(left))
            }
            Decision::Open => {}
        }
        Retirement { is_due, plan }
    }

    /// The state to store once the old CAs are retired.
    pub(crate) fn state_without_old_cas(&self, now: Timestamp) -> ExternalState {
        ExternalState {
            authorities: to_pem(&self.announced.all),
            write_record: self.state.write_record.clone(),
            since: duration::whole_second(now),
            was_unannounced: false,
        }
    }

    /// What the external issuer has done wrong, or has failed to do.
    pub(crate) fn issuer_problems(
        &self,
        spec: &ResolvedSpec,
        leaf: Option<&Certificate>,
        now: Timestamp,
    ) -> Vec<Problem> {
        let unannounced = self.state.was_unannounced.then(|| {
            let message = "changed to a CA that it had not announced, so calls may have failed before the caBundles had it";
            let fix = "have its writer add a new CA to ca.crt before it issues from it";
            Problem::new(Code::UnannouncedCa, &spec.secret, message, fix).warning()
        });
        unannounced.into_iter().chain(leaf.and_then(|leaf| overdue(spec, leaf, now))).collect()
    }
}

/// The message gives dates and no relative time, so that the status does not change at each reconcile.
fn overdue(spec: &ResolvedSpec, leaf: &Certificate, now: Timestamp) -> Option<Problem> {
    let validity = leaf.validity();
    let problem = leaf.expiry_problem(&spec.secret.to_string(), validity.overdue_window(), now)?;
    let message = format!(
        "has a leaf that is valid only from {:.0} to {:.0}",
        validity.not_before, validity.not_after
    );
    Some(Problem { message, ..problem }.with_fix("see why its issuer has not renewed it"))
}
