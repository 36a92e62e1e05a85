//! Tables of what the plan does after one sequence of events.

use std::time::Duration;

use certshift_core::Code;
use jiff::SignedDuration;

use super::world::World;
use crate::delivery::{CertificateNeeds, DeliverableVersion};

type Events = fn(&mut World);

const WINDOW: &str = "on-change: reload-or-restart; window: 13:00-14:00";

fn change(world: &mut World) {
    world.set("db", "password", "second");
}

fn upgrade(world: &mut World) {
    change(world);
    world.edit_template("second");
    world.roll();
}

#[test]
fn pods_are_restarted_unless_they_are_known_to_have_the_change() {
    let cases: [(&str, Events, usize); 12] = [
        ("a change alone", change, 1),
        ("an upgrade within one second", upgrade, 0),
        (
            "an upgrade with no debounce",
            |it| {
                it.debounce = Duration::ZERO;
                upgrade(it)
            },
            0,
        ),
        (
            "an upgrade that removes a key",
            |it| {
                it.remove_key("user");
                it.edit_template("second")
            },
            0,
        ),
        (
            "a slow upgrade",
            |it| {
                upgrade(it);
                for _ in 0..30 {
                    it.pass(1000);
                    it.reconcile()
                }
            },
            0,
        ),
        (
            "an upgrade while it was down",
            |it| {
                change(it);
                it.pass(1000);
                it.edit_template("second");
                it.roll();
                it.fail_over()
            },
            0,
        ),
        (
            "the same within one second, which cannot be told",
            |it| {
                upgrade(it);
                it.fail_over()
            },
            1,
        ),
        (
            "the template just before the Secret",
            |it| {
                it.edit_template("second");
                it.roll();
                change(it)
            },
            1,
        ),
        (
            "an upgrade that is paused",
            |it| {
                it.is_paused = true;
                upgrade(it);
                it.run(10);
                it.is_paused = false
            },
            1,
        ),
        (
            "one Pod replaced",
            |it| {
                change(it);
                it.pass(1000);
                it.pods.pop();
                it.roll()
            },
            1,
        ),
        (
            "all Pods replaced",
            |it| {
                change(it);
                it.pass(1000);
                it.pods.clear()
            },
            0,
        ),
        ("a key removed, which leaves no time", |it| it.remove_key("user"), 1),
    ];
    for (name, events, restarts) in cases {
        let mut world = World::new("on-change: auto");
        // Its Pods are from a later second than every write so far.
        world.pods.clear();
        world.run(5);
        events(&mut world);
        world.run(30);
        assert_eq!((world.restarts.len(), &*world.problems), (restarts, &[][..]), "{name}");
        assert!(world.all_pods_are_current(), "{name}");
    }
}

#[test]
fn a_stuck_upgrade_is_reported_and_not_restarted() {
    let mut world = World::new("on-change: auto");
    upgrade(&mut world);
    world.stall(80);
    assert_eq!((world.restarts.len(), &*world.problems), (0, &[Code::RolloutStuck][..]));
    world.run(3);
    assert_eq!((world.restarts.len(), &*world.problems), (0, &[][..]));
}

#[test]
fn the_first_releases_fingerprint_causes_no_restart() {
    let mut world = World::new("on-change: restart");
    world.drop_delivery_record();
    world.fail_over();
    world.run(30);
    assert!(world.actions.is_empty());
    change(&mut world);
    world.run(30);
    assert_eq!(world.actions, ["restart, because secret/shop/db changed"]);
}

#[test]
fn a_request_restarts_once_for_each_occasion_and_only_where_the_policy_allows() {
    for (annotations, restarts) in [
        ("on-change: reload-or-restart", 2),
        ("on-change-for: secret/tls=reload-or-restart", 2),
        ("on-change: reload-or-restart; on-change-for: secret/tls=reload", 0),
        ("on-change: auto", 0),
    ] {
        let mut world = World::new(annotations);
        for occasion in ["trusting", "trusting", "retiring", "trusting"] {
            world.request_restart(occasion);
            world.run(10);
            world.fail_over();
        }
        assert_eq!(world.actions, vec!["restart, because it lags"; restarts], "{annotations}");
    }
}

#[test]
fn a_restart_waits_for_a_slot_and_the_window_while_a_refresh_goes_ahead() {
    let causes: [Events; 2] = [change, |world| world.request_restart("trusting")];
    for (cause, annotations) in
        causes.into_iter().flat_map(|it| [(it, WINDOW), (it, "on-change: reload-or-restart")])
    {
        let mut world = World::new(annotations);
        world.is_slot_free = annotations == WINDOW;
        cause(&mut world);
        world.set("tls", "ca.crt", "second");
        world.run(20);
        assert_eq!(
            world.actions,
            ["update the volumes of 2 Pods, because secret/shop/tls changed"]
        );
        assert_eq!(world.problems, []);
        world.is_slot_free = true;
        world.pass(3_600_000);
        world.run(20);
        assert_eq!((world.actions.len(), world.restarts.len()), (2, 1));
    }
}

#[test]
fn a_deadline_before_the_window_ends_the_wait() {
    for (hours, restarts) in [(-1, 1), (1, 1), (3, 0)] {
        let mut world = World::new(WINDOW);
        world.request_restart("trusting");
        let deadline = world.time() + SignedDuration::from_hours(hours);
        world.needs.as_mut().unwrap().deadline = Some(deadline);
        world.run(20);
        assert_eq!(world.restarts.len(), restarts, "{hours}");
    }
}

#[test]
fn a_change_that_is_taken_back_before_the_window_restarts_only_if_a_pod_got_it() {
    for replaced_pods in [0, 1] {
        let mut world = World::new(WINDOW);
        change(&mut world);
        world.run(10);
        world.pods.truncate(2 - replaced_pods);
        world.run(10);
        world.set("db", "password", "first");
        world.fail_over();
        world.pass(3_600_000);
        world.run(20);
        assert!(world.restarts.len() == replaced_pods && world.all_pods_are_current());
    }
}

#[test]
fn rotations_in_a_row_are_not_slowed_but_another_secret_is() {
    for is_certificate in [true, false] {
        let mut world = World::new("on-change: restart");
        world.needs = is_certificate.then(CertificateNeeds::default);
        let mut has_warned = false;
        for phase in 0..9 {
            world.set("tls", "ca.crt", &phase.to_string());
            for _ in 0..12 {
                world.run(1);
                has_warned |= world.problems.contains(&Code::Stale);
            }
        }
        assert_eq!((world.restarts.len() == 9, has_warned), (is_certificate, !is_certificate));
    }
}

#[test]
fn a_leaf_waits_for_the_bundles_but_not_for_ever() {
    let mut world = World::new("on-change: auto");
    let deliverable = DeliverableVersion::Only(None);
    world.needs = Some(CertificateNeeds { deliverable, ..CertificateNeeds::default() });
    world.set("tls", "ca.crt", "second");
    world.run(59);
    assert!(world.actions.is_empty());
    world.run(2);
    assert_eq!(world.actions.len(), 1);
}

#[test]
fn a_missed_change_is_reported_across_a_fail_over_until_it_is_no_longer_true() {
    let cases: [(&str, Events, bool); 7] = [
        ("nothing", |_| (), true),
        ("one Pod replaced", |it| drop(it.pods.pop()), true),
        ("a restart by hand", |it| it.edit_template("second"), false),
        ("scaled to zero", |it| it.replicas = 0, false),
        ("the old value again", |it| it.set("db", "password", "first"), false),
        (
            "the old value after a Pod got the new",
            |it| {
                it.pods.pop();
                it.roll();
                it.set("db", "password", "first")
            },
            true,
        ),
        ("restarts allowed", |it| it.annotate("on-change: auto"), false),
    ];
    for (name, events, is_reported) in cases {
        let mut world = World::new("on-change: reload");
        change(&mut world);
        world.run(3);
        world.fail_over();
        events(&mut world);
        world.run(20);
        assert_eq!(
            world.problems,
            Vec::from_iter(is_reported.then_some(Code::NeverUpdates)),
            "{name}"
        );
        assert_eq!(world.all_pods_are_current(), !is_reported, "{name}");
    }
}

#[test]
fn a_replaced_immutable_secret_is_reported_until_no_pod_uses_it() {
    for (secret, key, actions) in [("db", "password", 1), ("tls", "ca.crt", 0)] {
        let mut world = World::new("on-change: auto");
        world.secrets.get_mut(secret).unwrap().is_immutable = true;
        world.run(2);
        assert_eq!(world.problems, []);
        world.set(secret, key, "second");
        world.run(20);
        world.fail_over();
        world.run(2);
        assert_eq!((world.actions.len(), &*world.problems), (actions, &[Code::NeverUpdates][..]));
        for replicas in [0, 2] {
            world.replicas = replicas;
            world.run(3);
            assert_eq!(world.problems, []);
        }
    }
}

#[test]
fn only_a_new_consumer_is_given_time_for_a_missing_source() {
    for (first_policy, at_first) in [("ignore", None), ("auto", Some(Code::MissingReference))] {
        let mut world = World::new(&format!("on-change: {first_policy}"));
        world.secrets.remove("tls");
        world.annotate("on-change: auto");
        world.run(5);
        assert_eq!(world.problems, Vec::from_iter(at_first));
        world.run(10);
        assert_eq!(world.problems, [Code::MissingReference]);
        assert_eq!(world.actions, [""; 0]);
    }
}

#[test]
fn a_pod_that_got_a_change_during_any_wait_is_restarted_when_that_is_taken_back() {
    let new_pod: Events = |it| drop(it.pods.pop());
    let new_container: Events =
        |it| (it.pods[0].env, it.pods[0].has_restarted) = (it.secrets["db"].data.clone(), true);
    let waits: [(&str, Events, Events); 4] = [
        ("on-change: auto; delay: 1m", change, new_pod),
        (
            "on-change: auto",
            |it| {
                it.is_slot_free = false;
                change(it)
            },
            new_pod,
        ),
        ("on-change: auto", upgrade, |_| ()),
        (WINDOW, change, new_container),
    ];
    for (index, (annotations, wait, start)) in waits.into_iter().enumerate() {
        let mut world = World::new(annotations);
        wait(&mut world);
        world.stall(10);
        start(&mut world);
        world.roll();
        world.stall(2);
        world.set("db", "password", "first");
        assert!(world.restarts.is_empty() && !world.all_pods_are_current(), "{index}");
        world.is_slot_free = true;
        world.pass(3_600_000);
        world.run(90);
        assert!(world.all_pods_are_current(), "{index}");
    }
}

#[test]
fn a_restart_that_is_stuck_or_undone_stays_reported_after_a_refresh() {
    let faults: [(Events, Code); 2] =
        [(|it| it.stall(70), Code::RolloutStuck), (World::undo_restart, Code::FieldConflict)];
    for (fault, code) in faults {
        let mut world = World::new("on-change: auto");
        change(&mut world);
        world.stall(7);
        fault(&mut world);
        world.set("tls", "ca.crt", "second");
        world.stall(3);
        assert_eq!((world.actions.len(), &*world.problems), (2, &[code][..]));
    }
}

#[test]
fn an_upgrade_that_awaits_promotion_is_not_stuck() {
    let mut world = World::new("on-change: auto");
    upgrade(&mut world);
    world.awaits_promotion = true;
    world.stall(200);
    world.awaits_promotion = false;
    world.stall(2);
    assert_eq!((world.restarts.len(), &*world.problems), (0, &[][..]));
}

#[test]
fn a_second_change_gets_its_own_delay_however_long_the_first_has_waited() {
    let mut world = World::new("on-change: auto; delay: 10s");
    world.is_slot_free = false;
    change(&mut world);
    world.run(200);
    world.set("db", "password", "third");
    world.is_slot_free = true;
    world.run(14);
    assert!(world.restarts.is_empty());
    world.run(2);
    assert_eq!(world.restarts.len(), 1);
}
