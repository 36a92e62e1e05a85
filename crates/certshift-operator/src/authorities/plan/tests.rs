//! The authority's plan, for given reports and given contents of the issuer's Secret.

use std::sync::Arc;
use std::time::Duration;

use certshift_core::gate::{Evidence, Hold, Phase, Verdict};
use certshift_core::issue::{self, Issued};
use certshift_core::rotation::{CaStore, StoredCa};
use certshift_core::{Code, Problem, duration};
use certshift_kube::conditions::{ConditionType, HasConditions};
use certshift_kube::{Kind, ObjectRef};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Plan, plan};
use crate::authorities::cert_manager::IssuerSecret;
use crate::authorities::memory::Memory;
use crate::authorities::observation::{CaBundle, FoundIssuer, IssuerObservation, Observation};
use crate::authorities::state::{AuthorityRecords, AuthorityState, IssuerRecord};
use crate::authorities::step::Step;
use crate::clocks::Clocks;
use crate::shared_ca::{PodReport, Report, SharedCa};

/// An authority with a soak of 10 s, in the middle of replacing `old` with `new`.
struct World {
    observation: Observation,
    memory: Memory,
    old: Issued,
    new: Issued,
    start: Timestamp,
}

impl World {
    fn new(phase: Phase, namespaces: usize, mut spec: Value) -> Self {
        let start = Timestamp::now();
        let [old, new] = [(); 2].map(|()| issue::authority(duration::days(999), start).unwrap());
        let stored = |ca: &Issued| StoredCa {
            certificate: ca.certificate.clone(),
            key: Some(ca.key.clone()),
        };
        let previous = [stored(&old)].into_iter().filter(|_| phase != Phase::Steady).collect();
        let store =
            CaStore { phase, since: start, newest: stored(&new), previous, retired: Vec::new() };
        let state = AuthorityState {
            records: Ok(Some(AuthorityRecords { store, issuer: None })),
            version: Some("1".into()),
            ..AuthorityState::new(Kind::Secret.named("certshift", "state"), None)
        };
        (spec["namespaceSelector"], spec["soak"]) = (json!({}), json!("10s"));
        let resource =
            serde_json::from_value(json!({ "metadata": { "name": "internal" }, "spec": spec }));
        let observation = Observation {
            resource: Arc::new(resource.unwrap()),
            state: Arc::new(state),
            namespaces: (0..namespaces)
                .map(|it| (Kind::Namespace.named("", &format!("n{it}")), Arc::default()))
                .collect(),
            members: Vec::new(),
            reports: Default::default(),
            issuer: None,
        };
        Self { observation, memory: Memory::default(), old, new, start }
    }

    /// Plans at `second`, and then has each source answer with `report`.
    fn tick(
        &mut self,
        second: u64,
        report: impl Fn(&SharedCa, &ObjectRef) -> Option<Report>,
    ) -> Plan {
        let monotonic = Duration::from_secs(second);
        let own = duration::after(self.start, monotonic);
        let plan =
            plan(&self.observation, &self.memory, Clocks { own, api_server: Some(own), monotonic });
        self.memory = plan.memory.clone();
        let selection = plan.selection.as_ref().unwrap();
        let answer = |source: &ObjectRef| {
            Some((source.clone(), Arc::new(report(selection.ca.as_ref().unwrap(), source)?)))
        };
        self.observation.reports = selection.sources.iter().filter_map(answer).collect();
        plan
    }
}

fn with_pod(ca: &SharedCa, namespace: &str, evidence: Evidence, is_unobserved: bool) -> Report {
    let name = format!("pod/{namespace}/web");
    let verdict = Verdict {
        name: name.clone(),
        evidence,
        basis: None,
        detail: "is so".into(),
        still_trusts: Vec::new(),
    };
    Report { pods: vec![PodReport { workload: name, verdict, is_unobserved }], ..Report::empty(ca) }
}

#[test]
fn a_phase_ends_only_on_fresh_reports_from_everyone_after_a_whole_soak() {
    type Answer = fn(&SharedCa, u64) -> Option<Report>;
    fn pod_at(
        ca: &SharedCa,
        applies: bool,
        evidence: Evidence,
        is_unobserved: bool,
    ) -> Option<Report> {
        Some(if applies { with_pod(ca, "n0", evidence, is_unobserved) } else { Report::empty(ca) })
    }
    let stale: Answer = |ca, _| pod_at(ca, true, Evidence::Stale, false);
    let unverified: Answer = |ca, _| pod_at(ca, true, Evidence::Unverified, false);
    let cases: [(&str, Value, Answer, Option<u64>); 13] = [
        ("all is well", json!({}), |ca, _| Some(Report::empty(ca)), Some(12)),
        ("no report", json!({}), |_, _| None, None),
        ("no report, past maxHold", json!({ "maxHold": "5s" }), |_, _| None, Some(16)),
        (
            "old evidence, past maxHold",
            json!({ "maxHold": "5s" }),
            |ca, _| Some(Report { fresh_for: None, ..Report::empty(ca) }),
            Some(31),
        ),
        (
            "an incomplete one",
            json!({}),
            |ca, _| Some(Report { is_complete: false, ..Report::empty(ca) }),
            None,
        ),
        (
            "old evidence",
            json!({}),
            |ca, _| Some(Report { fresh_for: None, ..Report::empty(ca) }),
            None,
        ),
        (
            "another phase's",
            json!({}),
            |ca, _| {
                let mut report = Report::empty(ca);
                report.stage.phase = Phase::Steady;
                Some(report)
            },
            None,
        ),
        ("a stale Pod", json!({ "unverified": "soak" }), stale, None),
        ("a stale Pod, past maxHold", json!({ "maxHold": "5s" }), stale, Some(16)),
        ("an unverified Pod", json!({}), unverified, None),
        ("the same, under soak", json!({ "unverified": "soak" }), unverified, Some(12)),
        (
            "a moment's lag voids the soak",
            json!({}),
            |ca, at| pod_at(ca, at == 6, Evidence::Stale, false),
            Some(19),
        ),
        (
            "a new Pod only pauses it",
            json!({}),
            |ca, at| pod_at(ca, at == 6, Evidence::Unverified, true),
            Some(13),
        ),
    ];
    for (name, spec, answer, expected) in cases {
        let mut world = World::new(Phase::Trusting, 2, spec);
        let ended = (0..40).find(|second| {
            let report = |ca: &SharedCa, source: &ObjectRef| {
                if source.namespace == "n0" { answer(ca, *second) } else { Some(Report::empty(ca)) }
            };
            !world.tick(*second, report).steps.is_empty()
        });
        assert_eq!(ended, expected, "{name}");
    }
}

#[test]
fn the_issuer_gets_a_key_only_after_that_is_recorded_and_the_new_one_only_in_switching() {
    use Phase::{Retiring, Steady, Switching, Trusting};
    for (phase, content, recorded, adopts, in_ca_bundle, expected) in [
        (Steady, "", "", false, "", "record"),
        (Steady, "", "new", false, "", "write new"),
        (Steady, "new", "new", false, "", ""),
        (Steady, "", "", false, "new", "refused"),
        (Trusting, "old", "old", false, "", ""),
        (Trusting, "", "old", false, "", "write old"),
        (Switching, "old", "old", false, "", "record"),
        (Switching, "old", "old new", false, "", "write new"),
        // After a compromise, the issuer gets the new key whatever a caBundle has.
        (Retiring, "old", "old new", false, "old", "write new"),
        (Retiring, "", "", false, "old", "refused"),
        (Steady, "foreign", "", false, "", "not-ours"),
        (Steady, "foreign", "", true, "", "Trusting with 3 CAs"),
        (Steady, "foreign", "", true, "new", "refused"),
        (Steady, "foreign", "new", true, "", "field-conflict"),
    ] {
        let mut world = World::new(phase, 1, json!({ "adopt": adopts }));
        let foreign = issue::authority(duration::days(9), world.start).unwrap();
        let cas = [("old", world.old.clone()), ("new", world.new.clone()), ("foreign", foreign)];
        let named = |names: &'static str| {
            cas.iter().filter(move |(name, _)| names.contains(name)).map(|(_, ca)| ca)
        };
        let object = Kind::Secret.named("cert-manager", "signer");
        let secret = named(content).next().map(|ca| {
            Arc::new(IssuerSecret {
                version: None,
                cas: vec![ca.certificate.clone()],
                signer: Some(ca.clone()),
                is_empty: false,
            })
        });
        let keys = named(recorded).map(|ca| ca.certificate.fingerprint()).collect();
        let records = Arc::get_mut(&mut world.observation.state).unwrap().records.as_mut().unwrap();
        records.as_mut().unwrap().issuer =
            (!recorded.is_empty()).then(|| IssuerRecord { secret: object.to_string(), keys });
        let injected = named(in_ca_bundle).map(|ca| ca.certificate.fingerprint());
        let found = FoundIssuer::Ca { object, secret, written_for: None };
        world.observation.issuer = Some(IssuerObservation {
            object: Kind::ClusterIssuer.named("", "x"),
            found,
            certificates: Vec::new(),
            ca_bundles: Arc::new([CaBundle { name: "hook".into(), cas: injected.collect() }]),
        });

        let report = |ca: &SharedCa, _: &ObjectRef| Some(Report::empty(ca));
        world.tick(0, report);
        let plan = world.tick(1, report);
        let found = match plan.steps.first() {
            Some(Step::StoreState { announcement: None, .. }) => "record".to_owned(),
            Some(Step::StoreState { records, .. }) => {
                format!("{} with {} CAs", records.store.phase, records.store.bundle().len())
            }
            Some(Step::FeedIssuer { signer, .. }) => {
                format!("write {}", cas.iter().find(|(_, ca)| *ca == **signer).unwrap().0)
            }
            _ => plan.problems.first().map(|it| it.code.to_string()).unwrap_or_default(),
        };
        assert_eq!(found, expected, "{phase} {content:?} {recorded:?} {adopts} {in_ca_bundle}");
    }
}

#[test]
fn the_status_stays_small_and_ready_however_many_namespaces_are_at_fault() {
    let mut world = World::new(Phase::Trusting, 3000, json!({}));
    let report = |ca: &SharedCa, source: &ObjectRef| {
        let evidence =
            if source.namespace == "n2999" { Evidence::Stale } else { Evidence::Unverified };
        Some(Report {
            holds: vec![Hold { name: source.to_string(), detail: "is not written yet".into() }],
            problems: vec![Problem::new(Code::CannotWrite, source, "x".repeat(5000), "correct it")],
            ..with_pod(ca, &source.namespace, evidence, false)
        })
    };
    world.tick(0, report);
    let status = world.tick(1, report).status.unwrap();
    assert_eq!((status.counts.held_by, status.counts.unverified_pods), (6000, 2999));
    assert_eq!(status.consumers[0].name, "pod/n2999/web");
    let reasons = [ConditionType::Ready, ConditionType::Verified]
        .map(|it| &status.condition(it).unwrap().reason);
    assert_eq!(reasons, ["Stored", "Stale"]);
    assert!(serde_json::to_vec(&status).unwrap().len() < 50_000);
}

#[test]
fn a_held_rotation_goes_on_a_soak_before_the_old_ca_and_all_its_leaves_expire() {
    let mut world = World::new(Phase::Trusting, 1, json!({}));
    let stale = |ca: &SharedCa, _: &ObjectRef| Some(with_pod(ca, "n0", Evidence::Stale, false));
    let end = duration::between(world.start, world.old.certificate.validity().not_after).as_secs();
    // A CA that is past two thirds of its life would begin another rotation.
    let records = Arc::get_mut(&mut world.observation.state).unwrap().records.as_mut().unwrap();
    let young = issue::authority(duration::days(1800), world.start).unwrap();
    records.as_mut().unwrap().store.newest =
        StoredCa { certificate: young.certificate, key: Some(young.key) };
    let ended = [end - 12, end - 9].map(|second| !world.tick(second, stale).steps.is_empty());
    assert_eq!(ended, [false, true]);
}
