//! The gate by itself, with signers that are no certificates.

use std::time::Duration;

use certshift_core::gate::Evidence::{Current, Stale, Unverified};
use certshift_core::gate::Phase::{Retiring, Steady, Switching, Trusting};
use certshift_core::gate::{
    Basis, Consumer, Decision, Evidence, Gate, Inferred, Phase, Seen, Soak, Stage, Terms,
    UnverifiedPolicy, Verdict,
};

const TERMS: Terms = Terms { signer: "key", credential: "token" };
const SOAK_TIME: Duration = Duration::from_secs(60);

fn stage(phase: Phase) -> Stage<&'static str> {
    Stage { phase, newest: "new", previous: vec!["old"] }
}

fn gate<'a>(stage: &'a Stage<&'static str>) -> Gate<'a, &'static str> {
    Gate {
        stage,
        soak_time: SOAK_TIME,
        unverified: UnverifiedPolicy::Hold,
        bundles: ["bundle".to_owned()].into(),
        unwritten: &[],
        verdicts: &[],
        needs_fresh_evidence: false,
    }
}

fn soak_begun_at_zero(stage: &Stage<&'static str>) -> Soak<&'static str> {
    match gate(stage).decide(None, Duration::ZERO) {
        Decision::Soaking { soak, left: SOAK_TIME } => soak,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_worse_side_of_a_consumer_decides_its_verdict() {
    let from = |signer| Seen::Is(Some(signer));
    let trusts = |signers: &[&'static str]| Seen::Is(signers.iter().copied().collect());
    for (phase, issuer, trust, evidence, detail) in [
        (
            Trusting,
            from("old"),
            trusts(&["old", "new"]),
            Current,
            "has a token and trusts the new key",
        ),
        (Trusting, from("old"), trusts(&["old"]), Stale, "has not loaded the newest key"),
        (
            Switching,
            from("old"),
            Seen::Unused,
            Stale,
            "has a token from another key than the current one",
        ),
        (
            Switching,
            Seen::Is(None),
            Seen::Unused,
            Stale,
            "has a token from another key than the current one",
        ),
        (Switching, from("new"), Seen::Unknown("is silent".into()), Unverified, "is silent"),
        (
            Switching,
            Seen::Failed("is down".into()),
            Seen::Unknown("is silent".into()),
            Stale,
            "is down",
        ),
        (Retiring, from("new"), trusts(&["old", "new"]), Stale, "still trusts the old key"),
        (Retiring, Seen::Unused, trusts(&["new"]), Current, "trusts the current key"),
    ] {
        let verdict = Verdict::of(
            &Consumer { issuer, trust, ..Consumer::named("app") },
            &stage(phase),
            TERMS,
        );
        assert_eq!((verdict.evidence, verdict.detail.as_str()), (evidence, detail), "{phase}");
    }
}

#[test]
fn a_lagging_consumer_or_an_unwritten_bundle_holds_the_phase_however_long_it_has_soaked() {
    let stage = stage(Trusting);
    let soak = soak_begun_at_zero(&stage);
    let holders = |evidence: Evidence, unverified, unwritten: &[String]| {
        let verdicts = [Verdict {
            name: "app".to_owned(),
            evidence,
            basis: None,
            detail: "lags".to_owned(),
            still_trusts: Vec::new(),
        }];
        let gate = Gate { unverified, unwritten, verdicts: &verdicts, ..gate(&stage) };
        match gate.decide(Some(&soak), SOAK_TIME * 100) {
            Decision::Held(holds) => holds.iter().map(ToString::to_string).collect(),
            Decision::Open => Vec::new(),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(holders(Current, UnverifiedPolicy::Hold, &[]), [""; 0]);
    assert_eq!(holders(Unverified, UnverifiedPolicy::Soak, &[]), [""; 0]);
    assert_eq!(holders(Unverified, UnverifiedPolicy::Hold, &[]), ["app lags"]);
    assert_eq!(
        holders(Stale, UnverifiedPolicy::Soak, &["bundle".to_owned()]),
        ["bundle is not written yet", "app lags"]
    );
}

#[test]
fn a_soak_counts_only_for_its_own_phase_signer_and_bundles() {
    let trusting = stage(Trusting);
    let soak = soak_begun_at_zero(&trusting);
    let left = |gate: Gate<'_, &'static str>, now| match gate.decide(Some(&soak), now) {
        Decision::Soaking { left, .. } => left,
        Decision::Open => Duration::ZERO,
        other => panic!("{other:?}"),
    };
    assert_eq!(left(gate(&trusting), SOAK_TIME / 3), SOAK_TIME * 2 / 3);
    assert_eq!(left(gate(&trusting), SOAK_TIME), Duration::ZERO);
    assert_eq!(left(gate(&stage(Switching)), SOAK_TIME), SOAK_TIME);
    assert_eq!(left(gate(&Stage { newest: "newer", ..stage(Trusting) }), SOAK_TIME), SOAK_TIME);
    assert_eq!(
        left(Gate { bundles: ["other".to_owned()].into(), ..gate(&trusting) }, SOAK_TIME),
        SOAK_TIME
    );
}

#[test]
fn retiring_needs_no_soak_and_leads_back_to_steady() {
    assert_eq!(gate(&stage(Retiring)).decide(None, Duration::ZERO), Decision::Open);
    assert_eq!(
        [Trusting, Switching, Retiring, Steady].map(Phase::next),
        [Switching, Retiring, Steady, Steady]
    );
}

#[test]
fn what_is_seen_can_lower_an_inferred_verdict_and_never_raise_it() {
    let trusts = |signers: &[&'static str]| Seen::Is(signers.iter().copied().collect());
    let (both, old) = (trusts(&["old", "new"]), trusts(&["old"]));
    let inferred = |basis, state| Some(Inferred { basis, state });
    let (declared, started) = (Basis::Declared, Basis::Started);
    for (trust, inferred_trust, evidence, basis) in [
        (both.clone(), None, Current, Some(Basis::Seen)),
        (both.clone(), inferred(declared, both.clone()), Current, Some(declared)),
        (Seen::Unused, inferred(started, both.clone()), Current, Some(started)),
        (old.clone(), inferred(declared, both.clone()), Stale, Some(Basis::Seen)),
        (old, inferred(started, Seen::Failed("lags".into())), Stale, Some(Basis::Seen)),
        (both.clone(), inferred(started, Seen::Failed("lags".into())), Stale, Some(started)),
        (both, inferred(started, Seen::Unknown("is silent".into())), Unverified, None),
    ] {
        let consumer = Consumer { trust, inferred_trust, ..Consumer::named("app") };
        let verdict = Verdict::of(&consumer, &stage(Trusting), TERMS);
        assert_eq!((verdict.evidence, verdict.basis), (evidence, basis), "{consumer:?}");
    }
}

#[test]
fn a_program_that_only_adds_signers_holds_trusting_but_not_retiring() {
    for (phase, signers, evidence) in [
        (Retiring, &["old", "new"][..], Current),
        (Retiring, &["old"], Stale),
        (Trusting, &["old"], Stale),
    ] {
        let trust = Seen::Is(signers.iter().copied().collect());
        let consumer = Consumer { trust, may_keep_old_signers: true, ..Consumer::named("app") };
        assert_eq!(Verdict::of(&consumer, &stage(phase), TERMS).evidence, evidence, "{phase}");
    }
}

#[test]
fn waiting_for_fresh_evidence_keeps_the_soak() {
    let stage = stage(Trusting);
    let soak = soak_begun_at_zero(&stage);
    let waiting = Gate { needs_fresh_evidence: true, ..gate(&stage) };
    assert_eq!(waiting.decide(Some(&soak), SOAK_TIME), Decision::AwaitingEvidence(soak));
}
