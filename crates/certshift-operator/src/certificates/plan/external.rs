//! The policy for a certificate that someone else issues: every caBundle holds the Secret's CAs, and
//! keeps an old CA until no Pod has served a leaf from it for a whole soak.

use certshift_core::gate::{Decision, Gate, Phase, Seen, Stage, Verdict};
use certshift_core::rotation::{self, Consumer, RetiredCa, X509_TERMS};
use certshift_core::{Certificate, Code, Problem, duration};
use certshift_kube::objects::ObjectMetaExt;

use super::bundles::Bundles;
use super::immutable;
use super::inputs::{Decided, GateInputs, Inputs, Writes};
use super::ownership::{self, MAX_CAS, PriorState};
use crate::announcement::{Announcement, ChangeKind};
use crate::certificate_secret::CertificateSecret;
use crate::certificates::memory::Memory;
use crate::certificates::observation::Target;
use crate::certificates::state::{ExternalState, StateRecords};
use crate::certificates::step::Step;
use crate::pod_evidence::TrustState;
use crate::write_record::{SecretContent, SecretWriteRecord};
use crate::x509::{distinct, root_of, to_pem};

/// While a Pod holds the old CAs back, each new one adds to them. A caBundle gets at most this many.
const MAX_CAS_IN_BUNDLE: usize = 2 * MAX_CAS;

pub(super) struct ExternalIssuer<'a> {
    inputs: Inputs<'a>,
    pub(super) bundles: Bundles<'a>,
    /// Its phase is `Switching` while an old CA is kept, and otherwise `Steady`.
    pub(super) trust: TrustState,
    /// The CAs that the issuer has put in the Secret.
    announced: Vec<Certificate>,
    /// What the state should hold now.
    state: ExternalState,
    is_stored: bool,
}

impl<'a> ExternalIssuer<'a> {
    /// Fails if the Secret has no leaf, or not that leaf's CA.
    pub(super) fn new(
        inputs: Inputs<'a>,
        prior: PriorState,
        memory: &Memory,
    ) -> Result<Self, Problem> {
        let (secret, announced, issuer) = read_secret(inputs)?;
        let (bundles, now) = (Bundles::of(inputs, &prior), inputs.wall());
        let stored = prior.records.external.as_ref().filter(|_| prior.records.store.is_none());
        let remembered = stored.map(ExternalState::authorities);
        let before = match (&remembered, &prior.records.external) {
            (Some(remembered), _) => [remembered.clone(), bundles.to_adopt.clone()].concat(),
            // With both records, an older release has left one of them stale.
            (None, Some(_)) => bundles.in_use.clone(),
            (None, None) => [bundles.in_use.clone(), prior.records.trusted()].concat(),
        };
        let is_kept = |ca: &Certificate| announced.contains(ca) || !ca.validity().is_expired(now);
        let cas = distinct(before.into_iter().chain(announced.clone()).filter(is_kept));
        let phase = if cas.len() == announced.len() { Phase::Steady } else { Phase::Switching };

        let unchanged = stored.filter(|_| remembered.as_ref() == Some(&cas));
        let is_unannounced =
            remembered.is_some_and(|known| !known.contains(&issuer)) && !bundles.managed.is_empty();
        let content = SecretContent {
            chain: &secret.chain,
            issuer: Some(issuer.fingerprint()),
            authorities: &announced,
        };
        let state = ExternalState {
            authorities: to_pem(&cas),
            write_record: write_record(inputs, secret, content, stored, memory),
            since: unchanged.map_or(duration::whole_second(now), |it| it.since),
            was_unannounced: phase != Phase::Steady
                && (is_unannounced || stored.is_some_and(|it| it.was_unannounced)),
            retired: RetiredCa::list_after(&prior.retired, [], &cas, now),
        };
        let is_stored = unchanged.is_some_and(|stored| {
            !stored.write_record.differs_from(&state.write_record)
                && stored.was_unannounced == state.was_unannounced
                && inputs.observation.state.immutable_uid
                    == immutable::present_uid(inputs.observation)
        });
        let is_deliverable =
            is_stored && bundles.all_hold(&issuer) && inputs.observation.target_gaps.is_empty();
        let trust = TrustState {
            stage: Stage { phase, newest: issuer.fingerprint(), previous: Vec::new() },
            since: state.since,
            authorities: cas.clone(),
            trusted: cas,
            retired: state.retired.clone(),
            record: state.write_record.clone(),
            is_deliverable,
            is_complete: is_deliverable,
        };
        Ok(Self { inputs, bundles, trust, announced, state, is_stored })
    }

    pub(super) fn decide(&self, gate: GateInputs) -> Decided {
        let (rotation, is_open) = self.ask_gate(&gate);
        let first = if !self.is_stored {
            Some(self.store_state(self.state.clone(), None))
        } else if is_open {
            let line = "Steady: the old CA is dropped, because no Pod needs it any more";
            Some(self.retire(|ca| !self.announced.contains(ca), line, ChangeKind::Routine))
        } else {
            self.limit_cas(&gate.consumers)
        };
        let writes = first.map_or_else(|| Writes::InOrder(self.repairs()), Writes::First);
        Decided { rotation, writes, problems: self.unannounced().into_iter().collect() }
    }

    /// Also returns whether the old CAs may go.
    fn ask_gate(&self, inputs: &GateInputs) -> (rotation::Plan, bool) {
        let (stage, policy) = (&self.trust.stage, self.inputs.spec.policy);
        let verdicts = inputs.consumers.iter().map(|it| Verdict::of(it, stage, X509_TERMS));
        let mut plan =
            rotation::Plan { consumers: verdicts.collect(), ..rotation::Plan::default() };
        if stage.phase == Phase::Steady {
            return (rotation::Plan { reason: "someone else renews it".to_owned(), ..plan }, false);
        }
        let name = |target: &Target| target.field.to_string();
        let gate = Gate {
            stage,
            soak_time: policy.soak,
            unverified: policy.unverified,
            bundles: self.bundles.managed.iter().copied().map(name).collect(),
            unwritten: &self.bundles.lagging(&self.trust.trusted).map(name).collect::<Vec<_>>(),
            verdicts: &plan.consumers,
            needs_fresh_evidence: inputs.needs_fresh_evidence,
        };
        // A soak counts for one set of CAs, so it starts again with each change of the state.
        let decision =
            gate.decide(inputs.soak.as_ref().filter(|_| self.is_stored), inputs.soak_time);
        let time = duration::format(policy.soak);
        plan.reason = format!("soaking for {time}, now that no Pod is seen to need the old CA");
        match decision {
            Decision::Held(holds) => {
                plan.held_by = holds.into_iter().map(|hold| hold.name).collect();
                plan.reason = format!("the old CA stays, waiting for {}", plan.held_by.join(", "));
            }
            Decision::Soaking { soak, left } => {
                (plan.soak, plan.requeue_after) = (Some(soak), Some(left))
            }
            Decision::AwaitingEvidence(soak) => {
                (plan.soak, plan.awaits_evidence) = (Some(soak), true)
            }
            Decision::Open => return (rotation::Plan { soak: inputs.soak.clone(), ..plan }, true),
        }
        (plan, false)
    }

    /// Past the limit, the oldest CA that no Pod is seen to serve a leaf from goes without a soak.
    fn limit_cas(&self, consumers: &[Consumer]) -> Option<Step> {
        let is_served = |ca: &Certificate| {
            consumers.iter().any(|it| it.issuer == Seen::Is(Some(ca.fingerprint())))
        };
        let mut cas =
            self.trust.trusted.iter().filter(|_| self.trust.trusted.len() > MAX_CAS_IN_BUNDLE);
        let oldest = cas.find(|ca| !self.announced.contains(ca) && !is_served(ca))?;
        let line = format!(
            "Switching: {} is dropped early, because a caBundle holds at most {MAX_CAS_IN_BUNDLE} CAs",
            oldest.subject().short()
        );
        Some(self.retire(|ca| ca == oldest, &line, ChangeKind::ShortCut))
    }

    fn retire(
        &self,
        is_leaving: impl Fn(&Certificate) -> bool,
        line: &str,
        kind: ChangeKind,
    ) -> Step {
        let (leaving, kept): (Vec<_>, Vec<_>) =
            self.trust.trusted.iter().cloned().partition(is_leaving);
        let (leaving, now) = (leaving.into_iter().map(RetiredCa::routine), self.inputs.wall());
        let phase =
            if kept.len() == self.announced.len() { Phase::Steady } else { Phase::Switching };
        let state = ExternalState {
            authorities: to_pem(&kept),
            since: duration::whole_second(now),
            was_unannounced: self.state.was_unannounced && phase != Phase::Steady,
            retired: RetiredCa::list_after(&self.state.retired, leaving, &kept, now),
            ..self.state.clone()
        };
        let announcement = Announcement {
            reason: phase.to_string(),
            line: line.to_owned(),
            kind,
            new_ca_reason: None,
        };
        self.store_state(state, Some(announcement))
    }

    fn repairs(&self) -> Vec<Step> {
        let stored = self.inputs.observation.state.records.as_ref();
        let is_outdated = stored.is_ok_and(|records| records.owned_targets != self.bundles.owned);
        let bookkeeping = is_outdated.then(|| self.store_state(self.state.clone(), None));
        bookkeeping.into_iter().chain(self.bundles.injections(&self.trust.trusted, None)).collect()
    }

    /// This also destroys the keys of a CA that certshift held before the spec became external.
    fn store_state(&self, state: ExternalState, announcement: Option<Announcement>) -> Step {
        let owned_targets = self.bundles.owned.clone();
        self.inputs.store_state(
            StateRecords { external: Some(state), owned_targets, ..StateRecords::default() },
            immutable::present_uid(self.inputs.observation),
            announcement,
        )
    }

    fn unannounced(&self) -> Option<Problem> {
        let leaf = self.inputs.observation.leaf().filter(|_| self.state.was_unannounced)?;
        let message = "changed to a CA that it had not announced, so calls may have failed before the caBundles had it";
        let fix = if self.announced.contains(leaf) {
            "a self-signed leaf is its own CA, and cannot be announced: have a CA issue it; or stop its writer (see \"Replace cert-manager\" in the manual) and then replace spec.external with adopt: true"
        } else {
            "have its writer add a new CA to ca.crt before it issues from it; if it cannot, as cert-manager cannot, stop it (see \"Replace cert-manager\" in the manual) and then replace spec.external with adopt: true"
        };
        Some(Problem::new(Code::UnannouncedCa, &self.inputs.spec.secret, message, fix).warning())
    }
}

/// Returns the Secret, its CAs, and the one that the leaf is from. The CAs come from `ca.crt` or, if
/// that is empty, from the roots in `tls.crt`.
fn read_secret(
    inputs: Inputs<'_>,
) -> Result<(&CertificateSecret, Vec<Certificate>, Certificate), Problem> {
    let problem = |code, message, fix| Problem::new(code, &inputs.spec.secret, message, fix);
    let secret = inputs.observation.secret.as_deref().filter(|secret| !secret.chain.is_empty());
    let message = "is missing, or has no certificate in tls.crt";
    let secret =
        secret.ok_or_else(|| problem(Code::NotFound, message, "have its issuer write it"))?;
    ownership::check_ca_count(inputs)?;
    let roots = secret.chain.iter().filter(|each| secret.cas.is_empty() && each.is_self_issued());
    let all = distinct(secret.cas.iter().chain(roots.take(MAX_CAS)).cloned());
    let id = root_of(&secret.chain, &all);
    let message = "has no CA in ca.crt that its tls.crt is from, so the caBundles stay as they are";
    let issuer = all.iter().find(|ca| Some(ca.fingerprint()) == id).cloned();
    let issuer = issuer
        .ok_or_else(|| problem(Code::NoTrust, message, "have its issuer write the CA to ca.crt"))?;
    Ok((secret, all, issuer))
}

fn write_record(
    inputs: Inputs<'_>,
    secret: &CertificateSecret,
    content: SecretContent<'_>,
    stored: Option<&ExternalState>,
    memory: &Memory,
) -> SecretWriteRecord {
    let mut record =
        SecretWriteRecord::after(stored.map(|it| &it.write_record), content, inputs.wall());
    if memory.pods_await_secret && secret.last_written == Some(secret.metadata.created()) {
        record = record.stored_before_any_pod();
    }
    record.replaces_immutable =
        immutable::is_replaced(inputs.observation, memory, record.replaces_immutable);
    record.stored_at(secret.last_written)
}
