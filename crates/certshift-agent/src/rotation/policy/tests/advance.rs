use std::time::Duration;

use certshift_core::gate::Decision;
use certshift_core::sealing::{RecipientKey, Sealed};
use certshift_node::{Rotation, Step};

use super::fixtures::*;
use crate::rotation::policy::advance::{
    at_step, decide, held_problem, may_coordinate, may_publish, next_turn, node_holds, recipients,
};
use crate::rotation::records::Hold;

fn hold() -> [Hold; 1] {
    [Hold { name: "w1".to_owned(), reason: "it is not ready".to_owned() }]
}

/// Decides once a second, and returns the second at which the step ends.
fn opens_at(rotation: &Rotation, is_held: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut soak, hold) = (None, hold());
    (0..300).find(|second| {
        let holds = if is_held(*second) { &hold[..] } else { &[] };
        let decision = decide(rotation, holds, soak.as_ref(), Duration::from_secs(*second));
        soak = match &decision {
            Decision::Soaking { soak, .. } | Decision::AwaitingEvidence(soak) => Some(soak.clone()),
            Decision::Held(_) | Decision::Open => None,
        };
        decision == Decision::Open
    })
}

#[test]
fn every_node_that_is_not_skipped_holds_the_step_until_it_has_done_it() {
    let cases: [(Edit, &str); 8] = [
        (|_| {}, ""),
        (|it| it.lag("w1"), "w1"),
        (|it| it.switch_off("cp2"), "cp2"),
        (|it| it.state().step = Step::Kubelets, "cp1 cp2 cp3 w1 w2"),
        (|it| it.report("cp3").counter += 1, "cp3"),
        (|it| it.report("cp3").counter -= 1, ""),
        (|it| it.report("w1").counter = u64::MAX, ""),
        (
            |it| {
                ["w1", "w2"].into_iter().for_each(|node| it.switch_off(node));
                it.state().skipped = names("w1");
            },
            "w2",
        ),
    ];
    for (index, (edit, expected)) in cases.into_iter().enumerate() {
        let Cluster { rotation, members } = Cluster::new(rotation(Step::Switch)).with(edit);
        let holds = node_holds(&rotation.unwrap(), &members, now());
        let held: Vec<_> = holds.into_iter().map(|it| it.name).collect();
        assert_eq!(held.join(" "), expected, "case {index}");
    }
}

#[test]
fn a_node_that_only_waits_for_another_is_named_after_it() {
    let cases: [(Edit, &str); 3] = [
        (|_| {}, "cp2 cp1 cp3"),
        (|it| it.switch_off("cp3"), "cp2 cp3 cp1"),
        (|it| it.report("cp1").checked = minutes_ago(16), "cp1 cp2 cp3"),
    ];
    for (edit, expected) in cases {
        let mut cluster = Cluster::new(rotation(Step::Switch));
        for (node, is_waiting) in [("cp1", true), ("cp2", false), ("cp3", true)] {
            cluster.lag(node);
            cluster.report(node).is_waiting = is_waiting;
        }
        let Cluster { rotation, members } = cluster.with(edit);
        let holds = node_holds(&rotation.unwrap(), &members, now());
        assert_eq!(holds.into_iter().map(|it| it.name).collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn no_state_is_published_over_a_later_one() {
    for (node, skipped, expected) in [("cp2", "", false), ("cp2", "cp2", true), ("w1", "", true)] {
        let mut cluster =
            Cluster::new(Rotation { skipped: names(skipped), ..rotation(Step::Trust) });
        cluster.report(node).counter = u64::MAX;
        assert_eq!(may_publish(&cluster.rotation.unwrap(), &cluster.members), expected, "{node}");
    }
}

#[test]
fn a_step_ends_after_its_soak_and_waiting_never_does() {
    for (state, expected) in [
        (rotation(Step::Enrol), Some(0)),
        (rotation(Step::Distribute), Some(0)),
        (rotation(Step::Configure), Some(3)),
        (rotation(Step::Trust), Some(3)),
        (rotation(Step::Switch), Some(3)),
        (rotation(Step::Kubelets), Some(70)),
        (aborting(Step::Kubelets), Some(70)),
        (Rotation { token_key: None, ..rotation(Step::Kubelets) }, Some(3)),
        (rotation(Step::Wait), None),
        (rotation(Step::Distrust), Some(3)),
        (rotation(Step::Prune), Some(70)),
        (Rotation { cas: [].into(), ..rotation(Step::Prune) }, Some(3)),
    ] {
        assert_eq!(opens_at(&state, |_| false), expected, "{:?}", state.position());
    }
}

#[test]
fn a_hold_keeps_any_step_from_ending_and_restarts_the_soak() {
    for step in STEPS {
        assert_eq!(opens_at(&rotation(step), |_| true), None, "{step:?}");
    }
    assert_eq!(opens_at(&rotation(Step::Kubelets), |second| second == 69), Some(140));
}

#[test]
fn a_soak_counts_only_for_its_own_step() {
    let switching = rotation(Step::Switch);
    let Decision::Soaking { soak, .. } = decide(&switching, &[], None, Duration::ZERO) else {
        panic!("the step has no soak")
    };
    let opens = |state| decide(state, &[], Some(&soak), Duration::from_secs(999)) == Decision::Open;
    let other = Rotation { id: "r2".to_owned(), ..switching.clone() };
    let states = [switching, rotation(Step::Kubelets), aborting(Step::Switch), other];
    assert_eq!(states.each_ref().map(opens), [true, false, false, false]);
}

#[test]
fn a_step_that_is_held_for_long_is_a_problem() {
    for (step, minutes, count, expected) in [
        (Step::Trust, 21, 1, true),
        (Step::Trust, 19, 1, false),
        (Step::Wait, 999, 0, false),
        (Step::Done, 999, 1, false),
    ] {
        let state = Rotation { progressed: minutes_ago(minutes), ..rotation(step) };
        let problem = held_problem(&state, &hold()[..count], now());
        assert_eq!(problem.map(|it| it.source), expected.then(|| "w1".to_owned()), "{step:?}");
    }
}

#[test]
fn a_new_step_ends_the_turn_and_the_last_one_drops_the_sealed_keys() {
    let sealed = Sealed::new(&RecipientKey::generate().unwrap().public, "", b"keys").unwrap();
    let state = Rotation {
        turn: Some("w1".to_owned()),
        sealed_keys: [("cp2".to_owned(), sealed)].into(),
        ..rotation(Step::Distrust)
    };
    for (step, sealed_keys) in [(Step::Prune, 1), (Step::Done, 0)] {
        let next = at_step(&state, step, now());
        assert_eq!(
            (next.step, next.progressed, next.turn, next.sealed_keys.len()),
            (step, now(), None, sealed_keys)
        );
    }
}

#[test]
fn one_worker_at_a_time_has_the_turn_and_keeps_it_until_it_is_done_or_given_up() {
    let done: Edit = |it| (it.report("w2").lagging, it.report("w2").wants_turn) = (vec![], false);
    // Each node wants a turn before the edit. Then come the holder and the skipped nodes.
    let cases: [(Edit, Option<&str>, &str, Option<&str>); 12] = [
        (|_| {}, None, "", Some("w1")),
        (|_| {}, Some("w2"), "", Some("w2")),
        (|_| {}, Some("w1"), "w1", Some("w2")),
        (done, None, "w1", Some("w1")),
        (done, Some("w2"), "", Some("w1")),
        (|it| it.switch_off("w1"), None, "", Some("w2")),
        (|it| it.switch_off("w2"), Some("w2"), "", Some("w2")),
        (|it| it.switch_off("w2"), Some("w2"), "w2", Some("w1")),
        (|it| it.report("w1").has_failed = true, Some("w1"), "", Some("w1")),
        (|it| it.report("w1").has_failed = true, Some("w1"), "w1", Some("w2")),
        (|it| it.members.retain(|it| it.name != "w2"), Some("w2"), "", Some("w1")),
        (|it| it.state().step = Step::Distrust, None, "", None),
    ];
    for (index, (edit, holder, skipped, expected)) in cases.into_iter().enumerate() {
        let (turn, skipped) = (holder.map(str::to_owned), names(skipped));
        let mut cluster = Cluster::new(Rotation { turn, skipped, ..rotation(Step::Kubelets) });
        for node in ["cp1", "w1", "w2"] {
            cluster.lag(node);
            cluster.report(node).wants_turn = true;
        }
        let Cluster { rotation, members } = cluster.with(edit);
        assert_eq!(next_turn(&rotation.unwrap(), &members), expected, "case {index}");
    }
}

#[test]
fn keys_go_only_to_control_plane_nodes_that_ask_for_them_in_this_rotation() {
    let mut cluster = Cluster::of("cp1 cp2 cp3 cp4 cp5 w1", rotation(Step::Enrol));
    for node in ["cp1", "cp2", "cp3", "w1"] {
        cluster.report(node).recipient = Some(format!("key of {node}"));
    }
    cluster.report("cp2").position.as_mut().unwrap().id = "r0".to_owned();
    cluster.report("cp3").position = None;
    cluster.node("cp5").report = None;
    assert_eq!(recipients(&rotation(Step::Trust), &cluster.members), [("cp1", "key of cp1")]);
}

#[test]
fn an_agent_without_the_keys_coordinates_only_if_no_healthy_peer_has_them() {
    for (has_keys, holder, is_off, expected) in [
        (true, "cp2", false, true),
        (false, "cp2", false, false),
        (false, "cp2", true, true),
        (false, "w1", false, true),
    ] {
        let mut cluster = Cluster::new(rotation(Step::Trust));
        cluster.report(holder).has_keys = true;
        if is_off {
            cluster.switch_off(holder);
        }
        let Cluster { rotation, members } = &cluster;
        assert_eq!(may_coordinate(has_keys, rotation.as_ref(), members), expected, "{holder}");
    }
}
