//! Resources that name the same Secret or Service, and Services that move between resources.

use certshift_core::Code;
use certshift_core::gate::Phase;
use certshift_core::rotation::RotateScope;
use serde_json::{Value, json};

use super::cluster::SOAK;
use super::pod::{POD, PodTemplate};
use super::world::{Request, World};

fn services(names: &[&str]) -> Value {
    let list: Vec<_> = names.iter().map(|name| json!({ "name": name })).collect();
    json!({ "services": list, "authority": { "soak": format!("{SOAK}s") } })
}

/// `a` has the Service `one`, and the newer `b` has `two`.
fn two_resources() -> World {
    let mut world = World::running(json!({}), &[POD]);
    world.cluster.apply("b", services(&["two"]));
    world.cluster.set_bundle("two", &[], false);
    world.run(1);
    world
}

#[test]
fn a_service_stays_with_the_resource_that_has_it() {
    for (edited, wanted, kept) in [
        ("a", &["one", "two"][..], &["one"][..]),
        ("a", &["two"], &[]),
        ("b", &["one", "two"], &["two"]),
        ("c", &["spare", "two"], &[]),
    ] {
        let mut world = two_resources();
        let before = ["one", "two"].map(|service| world.cluster.bundle(service).to_vec());
        world.cluster.apply(edited, services(wanted));
        world.run(3);
        assert_eq!(world.conditions(edited)[0], "ClaimConflict", "{edited}: {wanted:?}");
        assert_eq!(world.status(edited).services, kept);
        assert_eq!(["one", "two"].map(|service| world.cluster.bundle(service).to_vec()), before);
    }
}

#[test]
fn a_service_that_moves_keeps_its_name_and_its_ca_until_its_pods_follow() {
    let mut world = two_resources();
    world.cluster.apply("a", services(&["spare"]));
    world.cluster.apply("b", services(&["one", "two"]));
    world.rotate("a", RotateScope::Authority);
    world.run(10 * SOAK);
    assert!(world.pods[0].loaded.chain[0].is_for_host("one.app.svc"));
    assert!(
        world.problem(Code::NameDropped).unwrap().message.contains("keeps the name one.app.svc")
    );
    assert_eq!(world.phase(), Phase::Trusting);
    assert_eq!(world.status("a").held_by, ["apiservice/one"]);
    assert_eq!(world.status("b").held_by, ["pod/app/pod"]);

    world.start(PodTemplate { secret: "b", ..POD });
    world.run(4 * SOAK);
    assert_eq!([world.phase(), world.status("b").phase.unwrap()], [Phase::Steady; 2]);
    assert_eq!(world.cluster.bundle("one"), world.cluster.secret("b").unwrap().cas);
    assert!(!world.cluster.secret("a").unwrap().chain[0].is_for_host("one.app.svc"));
}

#[test]
fn someone_elses_bundle_is_joined_only_if_it_already_accepts_the_secrets_leaf_and_key() {
    for (is_from_their_ca, name, has_its_key, is_joined) in [
        (true, "one", true, true),
        (true, "one", false, false),
        (true, "two", true, false),
        (false, "one", true, false),
    ] {
        let mut world = World::new(json!({ "authority": null, "external": {} }));
        let cluster = &mut world.cluster;
        let (theirs, own) = (cluster.new_ca(), cluster.new_ca());
        let mut leaf = cluster.new_leaf(if is_from_their_ca { &theirs } else { &own }, &[name]);
        if !has_its_key {
            leaf.key = own.key.clone();
        }
        cluster.set_bundle("one", std::slice::from_ref(&theirs.certificate), false);
        cluster.issue("a", Some(&leaf), &[theirs.certificate, own.certificate.clone()]);
        world.run(3);
        let joined = world.cluster.bundle("one").contains(&own.certificate);
        assert_eq!(
            (joined, world.problem(Code::NotOurs).is_none()),
            (is_joined, is_joined),
            "{name} {has_its_key}"
        );
    }
}

#[test]
fn a_name_that_is_still_called_outlasts_a_failed_list_and_a_moment_with_no_pod() {
    for refused in [Some(Request::ListPods), Some(Request::ListTargets), None] {
        let mut world = World::running(json!({}), &[POD]);
        world.cluster.apply("a", services(&["spare"]));
        world.run(2);
        world.fail_over();
        world.has_empty_caches = true;
        world.refused.extend(refused);
        world.pods.retain(|_| refused.is_some());
        world.rotate("a", RotateScope::Leaves);
        world.run(5);
        assert!(
            world.cluster.secret("a").unwrap().chain[0].is_for_host("one.app.svc"),
            "{refused:?}"
        );
    }
}

#[test]
fn a_service_that_comes_back_just_as_a_rotation_begins_keeps_its_ca() {
    let mut world = two_resources();
    let [there, back] = [[&["spare"][..], &["one", "two"]], [&["one"], &["two"]]];
    for (index, [a, b]) in [there, back, there].into_iter().enumerate() {
        world.cluster.apply("a", services(a));
        world.cluster.apply("b", services(b));
        if index == 2 {
            world.rotate("b", RotateScope::Authority);
        }
        world.run(3 * SOAK);
    }
    assert_eq!(world.breach(), None);
}
