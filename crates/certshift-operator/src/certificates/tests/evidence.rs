//! What is concluded about a Pod, on what basis, and what follows from it.

use certshift_core::gate::Basis::{Declared, Seen, Started};
use certshift_core::gate::Evidence::{Current, Stale, Unverified};
use certshift_core::gate::Phase::{Retiring, Steady, Switching, Trusting};
use certshift_core::gate::{Basis, Evidence};
use certshift_core::rotation::RotateScope;
use certshift_core::{Code, Severity};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::cluster::SOAK;
use super::pod::Port::{NamesCas, Refuses, Serves, TimesOut};
use super::pod::Program::{NeverReloads, OnlyAddsCas, Reloads, ReloadsLeafOnly};
use super::pod::{POD, PodTemplate};
use super::world::{Request, World};

/// Enough for a rotation with a restart in each phase.
const LONG: u64 = 80;

fn clients() -> Value {
    json!({ "usages": ["server", "client"] })
}

fn worst(world: &World) -> (Evidence, Option<Basis>) {
    let verdict = &world.status("a").consumers[0];
    (verdict.evidence, verdict.basis)
}

fn rotated(spec: Value, pods: &[PodTemplate]) -> World {
    let mut world = World::running(spec, pods);
    world.rotate("a", RotateScope::Authority);
    world.run(LONG);
    world
}

#[test]
fn a_rotation_goes_as_far_as_the_evidence_allows() {
    let ror = "reload-or-restart";
    for (is_client, program, port, on_change, phase, verdict, restarts, reported) in [
        (false, Reloads, Serves, "ignore", Steady, (Current, Some(Seen)), 0, ""),
        (false, Reloads, NamesCas, "ignore", Steady, (Current, Some(Seen)), 0, ""),
        (false, Reloads, NamesCas, ror, Steady, (Current, Some(Seen)), 0, ""),
        (false, Reloads, TimesOut, "reload", Trusting, (Unverified, None), 0, "unverified"),
        (false, NeverReloads, Serves, "reload", Switching, (Stale, Some(Seen)), 0, "stale"),
        (false, NeverReloads, Serves, ror, Steady, (Current, Some(Seen)), 1, ""),
        (false, ReloadsLeafOnly, NamesCas, "reload", Trusting, (Stale, Some(Seen)), 0, "stale"),
        (false, ReloadsLeafOnly, NamesCas, ror, Steady, (Current, Some(Seen)), 2, ""),
        (false, OnlyAddsCas, NamesCas, "auto", Steady, (Current, Some(Seen)), 0, "still-trusts"),
        (
            false,
            OnlyAddsCas,
            NamesCas,
            "ignore",
            Retiring,
            (Stale, Some(Seen)),
            0,
            "stale still-trusts",
        ),
        (false, OnlyAddsCas, NamesCas, ror, Steady, (Current, Some(Seen)), 1, ""),
        (true, Reloads, NamesCas, "ignore", Trusting, (Unverified, None), 0, "unverified"),
        (true, Reloads, NamesCas, "reload", Steady, (Current, Some(Declared)), 0, ""),
        (true, Reloads, Serves, "restart", Trusting, (Stale, Some(Started)), 0, ""),
        (true, ReloadsLeafOnly, NamesCas, "reload", Trusting, (Stale, Some(Seen)), 0, "stale"),
    ] {
        let pod = PodTemplate { program, port, on_change, ..POD };
        let world = rotated(if is_client { clients() } else { json!({}) }, &[pod]);
        let codes = Vec::from_iter(world.reported.clone()).join(" ");
        let found = (world.phase(), worst(&world), world.restarts.len(), codes.as_str());
        assert_eq!(found, (phase, verdict, restarts, reported), "{is_client} {pod:?}");
        assert_eq!(world.status("a").held_by.is_empty(), phase == Steady);
    }
}

#[test]
fn advice_never_names_the_setting_that_is_on() {
    for (on_change, program, advised) in [
        ("ignore", NeverReloads, "on-change: restart on its workload"),
        ("reload", NeverReloads, "on-change: reload-or-restart"),
        ("restart", NeverReloads, "see the Events of statefulset/app/one"),
    ] {
        let mut world = rotated(json!({}), &[PodTemplate { on_change, program, ..POD }]);
        world.run(LONG);
        let fix = &world.problem(Code::Stale).unwrap().fix;
        assert!(fix.contains(advised) && fix.contains("rollout restart statefulset/one"), "{fix}");
        assert!(!format!("{fix} ").contains(&format!("on-change: {on_change} ")), "{fix}");
    }
}

#[test]
fn a_retired_ca_is_reported_until_it_is_dropped_and_a_compromised_one_is_an_error() {
    for (scope, severity, verified) in [
        (RotateScope::Authority, Severity::Warning, "Current"),
        (RotateScope::Compromised, Severity::Error, "StillTrusts"),
    ] {
        let pod = PodTemplate { program: OnlyAddsCas, port: NamesCas, on_change: "reload", ..POD };
        let mut world = World::running(clients(), &[pod]);
        let old = world.cluster.bundle("one")[0].subject().short();
        world.rotate("a", scope);
        world.run(8 * SOAK);
        world.fail_over();
        world.run(12);
        let problem = world.problem(Code::StillTrusts).unwrap();
        assert!(problem.severity == severity && problem.message.contains(&old), "{problem}");
        assert_eq!((world.phase(), world.conditions("a")), (Steady, ["Written", verified]));
        assert_eq!(world.status("a").consumers[0].still_trusts, [old]);

        world.restart("one");
        world.run(2);
        assert_eq!(world.status("a").problems, []);
    }
}

#[test]
fn only_a_replica_that_refuses_a_listed_port_beside_one_that_answers_is_a_standby() {
    for (service, owner, ports, phase) in [
        ("spare", "spare", [Serves, Refuses], Steady),
        ("spare", "spare", [Serves, TimesOut], Trusting),
        ("spare", "spare", [Refuses, Refuses], Trusting),
        ("spare", "another", [Serves, Refuses], Trusting),
        ("one", "spare", [Serves, Refuses], Trusting),
    ] {
        let leader = PodTemplate {
            name: "leader",
            service,
            owner: "spare",
            on_change: "reload",
            port: ports[0],
            ..POD
        };
        let standby = PodTemplate { name: "standby", owner, port: ports[1], ..leader };
        let listed = [("one", 443), ("spare", 9666)]
            .map(|(name, port)| json!({ "name": name, "ports": [port] }));
        let world = rotated(json!({ "services": listed }), &[leader, standby]);
        assert_eq!(world.phase(), phase, "{service} {owner} {ports:?}");
        let bases: Vec<_> =
            world.status("a").consumers.iter().map(|verdict| verdict.basis).collect();
        assert!(phase != Steady || bases == [Some(Seen), Some(Declared)], "{bases:?}");
    }
}

/// Every node's clock in this model is decades ahead, which must convince nobody.
#[test]
fn a_start_counts_by_the_api_servers_clock_or_by_a_restart_that_was_seen() {
    let client = PodTemplate { program: NeverReloads, ..POD };
    for skew in [-100, 0, 100, 200_000_000] {
        let mut world = World::running(clients(), &[client]);
        world.skew = SignedDuration::from_secs(skew);
        assert_eq!(worst(&world), (Current, Some(Started)));
        world.rotate("a", RotateScope::Authority);

        // This one is from the second of the write, and so may have been given the old files.
        world.start(client);
        world.run(3 * SOAK);
        assert_eq!((world.phase(), worst(&world)), (Trusting, (Unverified, None)), "{skew}");
        world.pods[0].start_container();
        world.run(1);
        world.fail_over();
        world.run(1);
        assert_eq!(worst(&world), (Current, Some(Started)));

        world.run(3 * SOAK);
        assert_eq!((world.phase(), worst(&world)), (Switching, (Stale, Some(Seen))));
        world.start(client);
        assert!(world.run_until(3 * SOAK, |world| world.phase() == Retiring).is_some());
    }
}

#[test]
fn a_failure_to_gather_evidence_holds_a_rotation_and_stops_no_renewal() {
    for (request, reason) in [
        (Request::ReadOwner, "Unverified"),
        (Request::ListPods, "Unverified"),
        (Request::ListTargets, "NotReady"),
    ] {
        let spec = json!({ "usages": ["server", "client"], "lifetime": "30s" });
        let mut world = World::running(spec, &[PodTemplate { on_change: "reload", ..POD }]);
        world.refused.insert(request);
        world.rotate("a", RotateScope::Authority);
        world.run(75);
        assert_eq!((world.phase(), world.conditions("a")[1]), (Trusting, reason), "{request:?}");
        assert!(world.pods[0].loaded.chain[0].validity().contains(world.cluster.time));
        assert!(world.problem(Code::Forbidden).or(world.problem(Code::Unverified)).is_some());

        world.refused.clear();
        assert!(world.run_until(LONG, |world| world.phase() == Steady).is_some(), "{request:?}");
    }
}

#[test]
fn time_without_evidence_neither_counts_for_a_soak_nor_restarts_it() {
    let mut world = World::running(json!({ "authority": { "soak": "20s" } }), &[POD]);
    world.rotate("a", RotateScope::Authority);
    world.run(15);
    world.refused.insert(Request::ListPods);
    world.run(30);
    world.refused.clear();
    let seconds = world.run_until(20, |world| world.phase() == Switching);
    assert!(seconds.is_some_and(|seconds| (5..=7).contains(&seconds)), "{seconds:?}");
}

#[test]
fn a_phase_ends_only_on_probes_from_after_its_soak() {
    let mut world = World::running(json!({ "authority": { "soak": "100s" } }), &[POD]);
    world.rotate("a", RotateScope::Authority);
    world.run(100);
    assert_eq!((world.phase(), worst(&world).0), (Trusting, Current));
    world.pods[0].template.port = TimesOut;
    world.run(1);
    assert_eq!((world.phase(), worst(&world).0), (Trusting, Unverified));
}

#[test]
fn at_rest_nothing_is_written_or_read_and_each_pod_is_probed_twice_a_minute() {
    let mut world = World::running(json!({}), &[POD]);
    let (status, probes) = (world.status("a").clone(), world.probes);
    for _ in 0..120 {
        let plan = world.plan("a");
        assert!(plan.steps.is_empty() && plan.inquiry.lookups.is_empty());
        assert_eq!(plan.status.as_ref(), Some(&status));
        world.run(1);
    }
    assert_eq!(world.probes - probes, 4);
}

#[test]
fn a_called_service_with_no_pod_is_not_verified() {
    let spec = json!({ "services": [{ "name": "one" }, { "name": "spare", "ports": [443] }] });
    let world = World::running(spec, &[PodTemplate { service: "spare", ..POD }]);
    assert_eq!((worst(&world).0, world.conditions("a")[1]), (Current, "NoEndpoints"));
}

#[test]
fn a_window_yields_to_the_expiry_of_what_a_pod_still_has_and_to_a_compromise() {
    let mut world = World::running(
        json!({ "lifetime": "1h" }),
        &[PodTemplate { program: NeverReloads, ..POD }],
    );
    let deadline = |world: &World| world.plan("a").needs.unwrap().deadline;
    assert_eq!(deadline(&world), None);
    let served = world.pods[0].loaded.chain[0].validity().not_after;
    world.rotate("a", RotateScope::Leaves);
    world.run(2);
    assert_eq!(deadline(&world), Some(served));
    world.rotate("a", RotateScope::Compromised);
    world.run(2);
    assert_eq!(deadline(&world), Some(Timestamp::UNIX_EPOCH));
}

#[test]
fn a_leaf_that_no_longer_works_is_stale_while_trusting_too() {
    for fault in ["expires at", "lacks the name", "is from no trusted CA"] {
        let spec = json!({ "authority": { "soak": "1h" }, "lifetime": "60s" });
        let mut world = World::running(spec, &[PodTemplate { program: NeverReloads, ..POD }]);
        world.rotate("a", RotateScope::Authority);
        world.run(2);
        assert_eq!((world.phase(), worst(&world).0), (Trusting, Current));
        let store = world.cluster.state("a").records.clone().unwrap().store.unwrap();
        let ours = store.signer(store.previous[0].certificate.fingerprint()).unwrap();
        let served = match fault {
            "expires at" => world.pods[0].loaded.chain[0].clone(),
            "lacks the name" => world.cluster.new_leaf(&ours, &["two"]).certificate,
            _ => world.cluster.new_leaf(&world.cluster.new_ca(), &["one"]).certificate,
        };
        (world.pods[0].loaded.chain, world.is_excused) = (vec![served], true);
        world.run(65);
        assert_eq!((world.phase(), world.conditions("a")[1]), (Trusting, "Stale"));
        assert!(world.problem(Code::Stale).unwrap().message.contains(fault), "{fault}");
    }
}

#[test]
fn a_pod_that_has_never_answered_verifies_nothing() {
    for (service, ports) in [("one", json!([])), ("spare", json!([9666]))] {
        let spec = json!({ "services": [{ "name": service, "ports": ports }] });
        let mut world = World::running(spec, &[PodTemplate { service, port: Refuses, ..POD }]);
        std::sync::Arc::make_mut(&mut world.pods[0].summary).is_ready = false;
        world.run(2);
        assert_eq!((worst(&world).0, world.conditions("a")[1]), (Current, "NoEndpoints"));
    }
}

#[test]
fn a_pod_is_judged_only_by_the_keys_that_it_mounts() {
    for (items, restart_in, detail) in [
        (&["tls.crt", "tls.key"][..], &[Switching][..], "has a leaf from the current CA"),
        (&["ca.crt"], &[Trusting, Retiring], "trusts the current CA"),
    ] {
        let client = PodTemplate { service: "spare", on_change: "restart", items, ..POD };
        let mut world = rotated(clients(), &[client]);
        for phase in restart_in {
            assert_eq!(world.phase(), *phase);
            world.start(client);
            world.run(LONG);
        }
        let verdict = &world.status("a").consumers[0];
        assert_eq!((world.phase(), verdict.evidence, &*verdict.detail), (Steady, Current, detail));
    }
}

#[test]
fn a_pod_that_cannot_be_annotated_gets_its_files_from_the_kubelet() {
    let mut world = World::running(clients(), &[PodTemplate { on_change: "reload", ..POD }]);
    world.refused.insert(Request::AnnotatePod);
    world.rotate("a", RotateScope::Authority);
    world.run(100);
    assert_eq!((world.phase(), worst(&world)), (Trusting, (Stale, Some(Declared))));
    assert!(world.run_until(400, |world| world.phase() == Steady).is_some());
}

#[test]
fn a_phase_whose_end_could_not_be_stored_needs_new_probes() {
    let mut world = World::running(json!({}), &[POD]);
    world.rotate("a", RotateScope::Authority);
    world.run(2);
    world.refused.insert(Request::WriteState);
    world.run(20);
    world.pods[0].template.port = TimesOut;
    world.run(70);
    world.refused.clear();
    world.run(20);
    assert_eq!((world.phase(), worst(&world).0), (Trusting, Unverified));
}

#[test]
fn a_server_may_name_any_ca_of_an_external_leafs_chain() {
    let root = testkit::Ca::new("root");
    let intermediate = root.intermediate("intermediate");
    let leaf = intermediate.leaf("one.app.svc");
    let mut world = World::new(json!({ "authority": null, "external": {} }));
    let cas = [root.pem(), intermediate.pem()].concat();
    world.cluster.edit_secret("a", |secret| {
        for (key, pem) in [("tls.crt", leaf.chain), ("tls.key", leaf.key), ("ca.crt", cas)] {
            secret["data"][key] = json!(k8s_openapi::ByteString(pem.into()));
        }
    });
    world.start(PodTemplate { program: NeverReloads, port: NamesCas, ..POD });
    world.run(2);
    world.pods[0].loaded.cas.remove(0);
    world.run(35);
    assert_eq!(worst(&world), (Current, Some(Seen)));
}
