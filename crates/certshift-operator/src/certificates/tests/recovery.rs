//! Secrets, states, Namespaces and clocks that are not as they should be.

use certshift_core::gate::{Evidence, Phase};
use certshift_core::issue::{self, Issued, LeafSpec};
use certshift_core::rotation::RotateScope;
use certshift_core::{AltName, Certificate, Code, Severity, Usage, duration};
use jiff::SignedDuration;
use serde_json::json;

use super::cluster::SOAK;
use super::pod::{POD, PodTemplate, Program};
use super::world::{Request, World};
use crate::x509::root_of;

const SIX_YEARS: SignedDuration = SignedDuration::from_hours(6 * 365 * 24);

/// Has another issuer write a leaf from a new CA, without announcing it.
fn issue_from_new_ca(world: &mut World) -> Issued {
    let ca = world.cluster.new_ca();
    let leaf = world.cluster.new_leaf(&ca, &["one"]);
    world.cluster.issue("a", Some(&leaf), std::slice::from_ref(&ca.certificate));
    ca
}

fn external() -> World {
    let mut world =
        World::new(json!({ "authority": null, "external": { "soak": format!("{SOAK}s") } }));
    issue_from_new_ca(&mut world);
    world.tick();
    world.start(POD);
    world.run(3);
    world
}

fn set_immutable(world: &mut World) {
    world.cluster.edit_secret("a", |secret| secret["immutable"] = json!(true));
}

fn is_steady(world: &World) -> bool {
    world.phase() == Phase::Steady
}

#[test]
fn a_ca_stays_in_the_bundles_while_its_leaf_cannot_be_replaced() {
    for is_immutable in [true, false] {
        let mut world = World::running(json!({}), &[POD]);
        if is_immutable {
            set_immutable(&mut world);
            world.run(1);
            assert_eq!(world.problem(Code::CannotWrite).unwrap().severity, Severity::Warning);
        } else {
            world.refused.insert(Request::WriteSecret);
        }
        let old = world.cluster.bundle("one")[0].clone();
        world.rotate("a", RotateScope::Compromised);
        world.run(5 * SOAK);
        assert_eq!((world.breach(), world.cluster.bundle("one").len()), (None, 2));
        assert_eq!(
            world.conditions("a")[0],
            if is_immutable { "CannotWrite" } else { "Forbidden" }
        );

        world.refused.clear();
        world.cluster.delete_secret("a");
        world.run(12);
        assert!(!world.cluster.bundle("one").contains(&old));
    }
}

#[test]
fn no_pod_is_inferred_to_have_what_replaced_an_immutable_secret_until_all_were_gone() {
    let client = PodTemplate { on_change: "reload", service: "spare", ..POD };
    for mut world in [World::running(json!({}), &[POD]), external()] {
        world.start(PodTemplate { name: "client", ..client });
        set_immutable(&mut world);
        world.run(2);
        world.cluster.delete_secret("a");
        if world.cluster.resources["a"].spec.external.is_some() {
            world.is_excused = true;
            issue_from_new_ca(&mut world);
        }
        world.run(3);
        world.pods.retain(|pod| pod.template.name == "client");
        world.start(PodTemplate { name: "client", ..client });
        world.fail_over();
        world.run(3);
        assert_eq!(world.status("a").consumers[0].evidence, Evidence::Unverified);

        world.pods.clear();
        world.run(2);
        world.start(client);
        world.run(3);
        assert_eq!(world.status("a").consumers[0].evidence, Evidence::Current);
    }
}

#[test]
fn each_change_between_external_and_adopted_keeps_the_ca_that_a_pod_serves() {
    let mut world = external();
    let soak = json!({ "soak": format!("{SOAK}s") });
    world.cluster.apply("a", json!({ "external": null, "authority": soak, "adopt": true }));
    world.run(4 * SOAK);
    assert!(is_steady(&world));
    assert_eq!(world.reported, ["usage-dropped".to_owned()].into());

    world.pods[0].template.program = Program::NeverReloads;
    world.is_excused = true;
    let theirs = issue_from_new_ca(&mut world).certificate;
    world.run(1);
    assert_eq!(world.conditions("a")[0], "FieldConflict");
    assert_eq!(world.status("a").leaf.as_ref().unwrap().issuer, theirs.subject().to_string());
    for spec in [
        json!({ "external": soak, "authority": null }),
        json!({ "external": null, "authority": soak }),
    ] {
        world.cluster.apply("a", spec);
        world.run(4 * SOAK);
        assert_eq!((world.breach(), world.phase()), (None, Phase::Switching));
    }
}

#[test]
fn an_adoption_warns_of_what_the_new_leaf_will_lack_until_that_leaf_is_written() {
    for (services, usages, drops_name, drops_usage) in [
        (&["one"][..], json!(null), false, true),
        (&["one"], json!(["server"]), false, false),
        (&["one"], json!(["server", "client"]), false, false),
        (&["one", "unlisted"], json!(["server"]), true, false),
    ] {
        let mut world = external();
        let ca = world.cluster.new_ca();
        let leaf = world.cluster.new_leaf(&ca, services);
        world.is_excused = true;
        world.cluster.issue("a", Some(&leaf), std::slice::from_ref(&ca.certificate));
        world.run(3);
        let warnings = |world: &World| {
            [Code::NameDropped, Code::UsageDropped]
                .map(|code| world.problem(code).is_some_and(|it| it.severity == Severity::Warning))
        };
        assert_eq!(warnings(&world), [false, false]);

        let soak = json!({ "soak": format!("{SOAK}s") });
        world.cluster.apply(
            "a",
            json!({ "external": null, "authority": soak, "adopt": true, "usages": usages }),
        );
        world.run(3);
        assert_eq!(warnings(&world), [drops_name, drops_usage], "{services:?} {usages}");
        if let Some(problem) = world.problem(Code::NameDropped) {
            assert!(problem.message.ends_with(": unlisted.app.svc"), "{}", problem.message);
        }
        world.run(200);
        assert_eq!(warnings(&world), [false, false]);
    }
}

#[test]
fn an_adoption_warns_of_a_dropped_name_while_a_list_is_refused() {
    for request in [Request::ListPods, Request::ListTargets] {
        let mut world = external();
        let ca = world.cluster.new_ca();
        let leaf = world.cluster.new_leaf(&ca, &["one", "unlisted"]);
        world.is_excused = true;
        world.cluster.issue("a", Some(&leaf), std::slice::from_ref(&ca.certificate));
        world.run(3);
        let soak = json!({ "soak": format!("{SOAK}s") });
        world.cluster.apply("a", json!({ "external": null, "authority": soak, "adopt": true }));
        world.run(3);
        world.refused.insert(request);
        world.run(3);
        let problem = world.problem(Code::NameDropped);
        let names = problem.as_ref().and_then(|it| it.message.rsplit(": ").next());
        assert_eq!(names, Some("unlisted.app.svc"), "{request:?}");
    }
}

#[test]
fn an_adoption_warns_of_a_short_name_only_if_a_shared_ca_will_drop_it() {
    for (authority, expected) in
        [(json!(null), None), (json!({ "name": "internal" }), Some("one.app"))]
    {
        let mut world = external();
        let ca = world.cluster.new_ca();
        let spec = LeafSpec {
            names: ["one.app.svc", "one.app"].map(|it| AltName::Dns(it.to_owned())).into(),
            usages: vec![Usage::Server],
            lifetime: duration::days(90),
        };
        let leaf = issue::leaf(&spec, &ca, world.cluster.time).unwrap();
        world.is_excused = true;
        world.cluster.issue("a", Some(&leaf), std::slice::from_ref(&ca.certificate));
        world.run(3);
        let spec = json!({ "external": null, "authorityRef": authority, "adopt": true });
        world.cluster.apply("a", spec);
        world.run(3);
        let problem = world.problem(Code::NameDropped);
        assert_eq!(problem.as_ref().and_then(|it| it.message.rsplit(": ").next()), expected);
    }
}

#[test]
fn a_new_resource_adopts_what_another_issuer_wrote_after_the_last_one_was_deleted() {
    let mut world = World::running(json!({ "adopt": true }), &[POD]);
    let spec = serde_json::to_value(world.cluster.resources.remove("a").unwrap().spec).unwrap();
    world.cluster.apply("a", spec);
    let theirs = issue_from_new_ca(&mut world).certificate;
    world.cluster.set_bundle("one", std::slice::from_ref(&theirs), false);
    world.start(POD);
    world.run(1);
    assert!(world.phase() == Phase::Trusting && world.cluster.bundle("one").contains(&theirs));
    assert!(world.run_until(4 * SOAK, is_steady).is_some());
}

#[test]
fn a_namespace_that_is_made_again_inherits_no_ca() {
    let mut world =
        World::running(json!({}), &[PodTemplate { program: Program::NeverReloads, ..POD }]);
    world.rotate("a", RotateScope::Authority);
    world.run(3 * SOAK);
    let old = world.cluster.bundle("one").to_vec();
    world.cluster.recreate_namespace();
    world.start(POD);
    world.run(3);
    assert!(old.len() == 2 && is_steady(&world));
    assert!(matches!(world.cluster.bundle("one"), [new] if !old.contains(new)));
}

#[test]
fn an_operator_whose_clock_is_wrong_goes_by_the_api_servers() {
    for skew in [SIX_YEARS, -SIX_YEARS] {
        let mut world = World::running(json!({}), &[POD]);
        let ca = world.cluster.bundle("one").to_vec();
        world.skew = skew;
        world.rotate("a", RotateScope::Leaves);
        world.run(3);
        assert_eq!(
            (world.cluster.bundle("one"), world.conditions("a")),
            (&ca[..], ["Written", "Current"])
        );
        assert!(world.pods[0].loaded.chain[0].validity().contains(world.cluster.time));
    }
}

#[test]
fn a_ca_from_the_future_is_not_ready_and_is_replaced_once_two_clocks_agree() {
    let mut world = World::running(json!({}), &[POD]);
    world.cluster.time += SIX_YEARS;
    world.run(3);
    world.cluster.time -= SIX_YEARS;
    world.skew = SIX_YEARS;
    world.run(1);
    assert_eq!(world.conditions("a")[0], "NotYetValid");

    world.skew = SignedDuration::ZERO;
    world.run(5);
    assert!(world.pods[0].loaded.chain[0].validity().contains(world.cluster.time));
    assert_eq!((world.breach(), world.conditions("a")), (None, ["Written", "Current"]));
}

#[test]
fn an_external_leaf_that_cannot_be_used_is_not_ready() {
    for (days_later, service, has_its_key, reason) in [
        (0, "one", true, "Written"),
        (0, "one", false, "KeyMismatch"),
        (0, "two", true, "NameMismatch"),
        (91, "one", true, "Expired"),
        (-1, "one", true, "NotYetValid"),
    ] {
        let mut world = World::new(json!({ "authority": null, "external": {} }));
        let ca = world.cluster.new_ca();
        let mut leaf = world.cluster.new_leaf(&ca, &[service]);
        if !has_its_key {
            leaf.key = ca.key;
        }
        world.cluster.issue("a", Some(&leaf), &[ca.certificate]);
        world.cluster.time += SignedDuration::from_hours(24 * days_later);
        world.run(1);
        assert_eq!(world.conditions("a")[0], reason);
    }
}

#[test]
fn an_overfilled_ca_crt_is_written_over_and_stops_no_renewal() {
    let mut world = World::running(json!({}), &[POD]);
    let ca = world.cluster.bundle("one").to_vec();
    let many: Vec<Certificate> = (0..40).map(|_| world.cluster.new_ca().certificate).collect();
    world.cluster.issue("a", None, &[&ca[..], &many].concat());
    world.cluster.delete_state("a");
    world.run(1);
    assert_eq!(
        (world.cluster.bundle("one").len(), world.cluster.secret("a").unwrap().cas.len()),
        (2, 2)
    );
    assert_eq!(world.conditions("a")[0], "Written");
}

#[test]
fn external_cas_pile_up_only_to_a_limit_and_never_push_out_a_served_one() {
    let mut world = external();
    world.pods[0].template.program = Program::NeverReloads;
    for _ in 0..70 {
        world.is_excused = true;
        issue_from_new_ca(&mut world);
        world.run(1);
    }
    let bundle = world.cluster.bundle("one");
    assert!(bundle.len() == 64 && root_of(&world.pods[0].loaded.chain, bundle).is_some());
}

#[test]
fn an_external_ca_that_has_left_the_secret_is_not_said_to_be_there() {
    let mut world = external();
    world.pods[0].template.program = Program::NeverReloads;
    world.is_excused = true;
    let new = issue_from_new_ca(&mut world).certificate.fingerprint();
    world.run(1);
    let authorities = &world.status("a").authorities;
    assert_eq!(authorities.len(), 2);
    for ca in authorities {
        assert_eq!(ca.source.starts_with("secret/"), ca.sha256 == new, "{}", ca.source);
    }
}

#[test]
fn a_self_signed_leaf_is_told_to_get_a_ca() {
    let mut world = external();
    let own = world.cluster.new_ca();
    world.cluster.issue("a", Some(&own), std::slice::from_ref(&own.certificate));
    world.run(1);
    assert!(world.problem(Code::UnannouncedCa).unwrap().fix.contains("have a CA issue it"));
}

#[test]
fn a_refused_injection_holds_back_a_leaf_from_the_new_ca_but_not_a_renewal() {
    let mut world = World::running(json!({ "lifetime": "30s" }), &[POD]);
    world.refused.insert(Request::Inject);
    world.rotate("a", RotateScope::Authority);
    world.run(70);
    assert_eq!((world.phase(), world.conditions("a")[0]), (Phase::Trusting, "Forbidden"));
    assert!(world.pods[0].loaded.chain[0].validity().contains(world.cluster.time));
}

#[test]
fn an_immutable_secret_that_is_replaced_out_of_the_operators_sight_is_noticed() {
    for is_restored in [true, false] {
        let client = PodTemplate { on_change: "reload", service: "spare", ..POD };
        let mut world = World::running(json!({}), &[client]);
        set_immutable(&mut world);
        world.run(2);
        world.fail_over();
        if is_restored {
            world.cluster.edit_secret("a", |secret| {
                (secret["immutable"], secret["metadata"]["uid"]) = (json!(false), json!("new"));
            });
        } else {
            world.cluster.delete_secret("a");
        }
        world.run(2);
        world.rotate("a", RotateScope::Authority);
        world.run(10 * SOAK);
        assert_eq!(world.phase(), Phase::Trusting);
        assert!(world.problem(Code::Unverified).unwrap().fix.contains("to zero"));
    }
}

#[test]
fn a_certificate_that_is_not_ready_is_not_verified() {
    type Damage = fn(&mut World);
    let damages: [(Damage, &str); 2] = [
        (|it| it.cluster.time += SignedDuration::from_hours(24 * 91), "Expired"),
        (|it| it.cluster.edit_secret("a", |it| it["data"]["tls.key"] = json!("")), "Unreadable"),
    ];
    for (damage, reason) in damages {
        let mut world = external();
        damage(&mut world);
        world.run(2);
        assert_eq!(world.conditions("a"), [reason, "NotReady"]);
    }
}

#[test]
fn a_compromise_that_meets_a_lost_state_is_logged_as_a_short_cut() {
    let mut world = World::running(json!({}), &[POD]);
    let old = world.cluster.bundle("one")[0].clone();
    world.rotate("a", RotateScope::Compromised);
    world.cluster.delete_secret("a");
    world.cluster.delete_state("a");
    world.run(3);
    assert!(world.reported.contains("ShortCut") && !world.cluster.bundle("one").contains(&old));
}
