//! A certificate that someone else issues: certshift keeps the bundles wide enough for every Pod.

use certshift_core::gate::{Decision, Gate, Phase, Stage, Verdict};
use certshift_core::read::Contents;
use certshift_core::record::Record;
use certshift_core::rotation::{Plan, X509_TERMS};
use certshift_core::{Certificate, Code, Problem, duration};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::bundles::{holds, pem};
use super::evidence::Inquiry;
use super::outcome::Outcome;
use super::resource::Wanted;
use super::scene::Scene;
use super::worker::{Round, Worker};
use super::written::{Written, root_of};
use crate::workers::Failure;
use certshift_kube::legacy::objects::Data;
use certshift_kube::legacy::whole_second;

const MEMORY: &str = "external.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Memory {
    /// As PEM, oldest first: those in the Secret, and those that a Pod may still need.
    authorities: String,
    written: Written,
    since: Timestamp,
    /// The leaf changed to a CA that no bundle had yet.
    was_unannounced: bool,
}

impl Record for Memory {
    const VERSION: u32 = 1;
}

impl Worker {
    pub(super) async fn follow_external(
        &mut self,
        wanted: &Wanted,
        mut scene: Scene,
        is_cached: bool,
    ) -> Result<Round, Failure> {
        let shared = self.shared.clone();
        let context = &*shared.context;
        if self.injected.is_none() {
            self.note_injected(wanted, None);
        }
        let (announced, issuer) = announced(wanted, &scene)?;
        let stored: Option<Memory> = scene.ledger.get(MEMORY)?;
        let remembered = stored.as_ref().map(Memory::authorities);
        let mut problems = scene.leave_foreign_sites(
            wanted,
            &[remembered.clone().unwrap_or_default(), announced.clone()].concat(),
        );

        // At first sight, Pods may still serve a leaf from any CA that the bundles hold.
        let mut trusted = Vec::new();
        let before = remembered.clone().unwrap_or_else(|| scene.published());
        for ca in [scene.newcomers(wanted, &before), before, announced.clone()].concat() {
            if !trusted.contains(&ca)
                && (announced.contains(&ca) || !ca.validity().is_expired(Timestamp::now()))
            {
                trusted.push(ca);
            }
        }
        let phase = if trusted.len() == announced.len() { Phase::Steady } else { Phase::Switching };
        let old = stored.as_ref().map(|memory| &memory.written);
        let written =
            Written::after(old, scene.chain.first(), Some(issuer.fingerprint()), &announced);
        let memory = Memory {
            authorities: pem(&trusted),
            since: stored
                .as_ref()
                .filter(|_| remembered.as_ref() == Some(&trusted))
                .map_or_else(whole_second, |it| it.since),
            was_unannounced: phase != Phase::Steady
                && (stored.as_ref().is_some_and(|memory| memory.was_unannounced)
                    || remembered
                        .is_some_and(|known| !known.contains(&issuer) && !scene.sites.is_empty())),
            written,
        };

        let inquiry = Inquiry {
            context,
            wanted,
            scene: &scene,
            written: &memory.written,
            authorities: &trusted,
            is_steady: phase == Phase::Steady,
        };
        let differing: Vec<_> = scene
            .sites
            .iter()
            .filter(|site| !holds(site, &trusted))
            .map(ToString::to_string)
            .collect();
        if is_cached && !differing.is_empty() {
            return Ok(Round::Again);
        }
        if let Some(cluster) = context.writer() {
            if stored.as_ref() != Some(&memory) {
                self.external_soak = None;
                scene.ledger.put(cluster, MEMORY, &memory).await?;
                return Ok(Round::Again);
            }
            let injection = self.injector.inject(cluster, &scene.sites, &trusted).await?;
            if injection.has_written || scene.claim_sites(cluster).await? {
                return Ok(Round::Again);
            }
            problems.extend(injection.problems);
            // Hurrying a Pod to a leaf that a bundle does not trust would bring the outage forward.
            if !injection.is_partial {
                self.note_injected(wanted, scene.secret.as_ref());
                problems.extend(
                    inquiry.refresh_pods().await.err().map(|error| Problem::from(error).warning()),
                );
            }
        } else {
            self.preview(differing.iter().map(|site| format!("write the CAs to {site}")).collect());
        }

        let stage = Stage { phase, newest: issuer.fingerprint(), previous: Vec::new() };
        let consumers = inquiry
            .consumers()
            .await?
            .iter()
            .map(|each| Verdict::of(each, &stage, X509_TERMS))
            .collect();
        let (plan, is_due) = self.wait_for_pods(wanted, &stage, consumers, &differing);
        if is_due && let Some(cluster) = context.writer() {
            let memory = Memory {
                authorities: pem(&announced),
                since: whole_second(),
                was_unannounced: false,
                ..memory
            };
            scene.ledger.put(cluster, MEMORY, &memory).await?;
            let news = "the old CA is dropped, because no Pod needs it any more";
            tracing::info!("{}: {news}", wanted.object);
            cluster.tell(&wanted.object, &wanted.uid, "Steady", news).await;
            return Ok(Round::Again);
        }
        if memory.was_unannounced {
            let message = "changed to a CA that it had not announced, so calls may have failed before the caBundles had it";
            let fix = "have its writer add a new CA to ca.crt before it issues from it";
            problems
                .push(Problem::new(Code::UnannouncedCa, &wanted.secret, message, fix).warning());
        }
        problems.extend(scene.chain.first().and_then(|leaf| overdue(wanted, leaf)));
        Ok(Round::Settled(Box::new(Outcome {
            phase,
            since: memory.since,
            written_at: memory.written.at,
            authorities: trusted.clone(),
            trusted,
            scene,
            plan,
            problems,
        })))
    }

    fn note_injected(&mut self, wanted: &Wanted, secret: Option<&Data>) {
        let place =
            self.injected.get_or_insert_with(|| self.shared.context.injected.place(&wanted.secret));
        place.show(secret.map(|it| it.metadata.resource_version.clone()).unwrap_or_default());
    }

    /// Also returns whether the old CAs may go now.
    fn wait_for_pods(
        &mut self,
        wanted: &Wanted,
        stage: &Stage<certshift_core::Fingerprint>,
        consumers: Vec<Verdict>,
        unwritten: &[String],
    ) -> (Plan, bool) {
        let mut plan = Plan { consumers, ..Plan::default() };
        if stage.phase == Phase::Steady {
            "someone else renews it".clone_into(&mut plan.reason);
            return (plan, false);
        }
        let gate = Gate {
            stage,
            soak_time: wanted.policy.soak,
            unverified: wanted.policy.unverified,
            bundles: Default::default(),
            unwritten,
            verdicts: &plan.consumers,
        };
        let decision = gate.decide(self.external_soak.as_ref(), self.started.elapsed());
        let is_open = decision == Decision::Open;
        let soak = duration::format(wanted.policy.soak);
        plan.reason = format!("soaking for {soak}, now that no Pod is seen to need the old CA");
        match decision {
            Decision::Held(holds) => {
                self.external_soak = None;
                plan.held_by = holds.into_iter().map(|hold| hold.name).collect();
                plan.reason = format!("the old CA stays, waiting for {}", plan.held_by.join(", "));
            }
            Decision::Soaking { soak, left } => {
                (self.external_soak, plan.requeue_after) = (Some(soak), Some(left));
            }
            Decision::Open => {}
        }
        (plan, is_open)
    }
}

impl Memory {
    fn authorities(&self) -> Vec<Certificate> {
        Contents::parse("", self.authorities.as_bytes(), None).unwrap_or_default().certificates
    }
}

/// The CAs that the Secret names, and the one that its leaf is from.
fn announced(wanted: &Wanted, scene: &Scene) -> Result<(Vec<Certificate>, Certificate), Problem> {
    if scene.chain.is_empty() {
        let message = "is missing, or has no certificate in tls.crt";
        return Err(Problem::new(
            Code::NotFound,
            &wanted.secret,
            message,
            "have its issuer write it",
        ));
    }
    let roots =
        scene.chain.iter().filter(|each| scene.announced.is_empty() && each.is_self_issued());
    let mut all = Vec::new();
    for ca in scene.announced.iter().chain(roots) {
        if !all.contains(ca) {
            all.push(ca.clone());
        }
    }
    let id = root_of(&scene.chain, &all);
    let Some(issuer) = all.iter().find(|ca| Some(ca.fingerprint()) == id).cloned() else {
        let message =
            "has no CA in ca.crt that its tls.crt is from, so the caBundles stay as they are";
        return Err(Problem::new(
            Code::NoTrust,
            &wanted.secret,
            message,
            "have its issuer write the CA to ca.crt",
        ));
    };
    Ok((all, issuer))
}

/// With the date and not the time that is left, so that the status stands still.
fn overdue(wanted: &Wanted, leaf: &Certificate) -> Option<Problem> {
    let validity = leaf.validity();
    let problem = leaf.expiry_problem(
        &wanted.secret.to_string(),
        validity.overdue_window(),
        Timestamp::now(),
    )?;
    let message = format!(
        "has a leaf that is valid only from {:.0} to {:.0}",
        validity.not_before, validity.not_after
    );
    Some(Problem { message, ..problem }.with_fix("see why its issuer has not renewed it"))
}
