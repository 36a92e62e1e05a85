use std::time::Duration;

use certshift_core::Code;
use certshift_node::{Rotation, Step};

use super::fixtures::*;
use crate::policy::lease_silence::{Holder, LeaseState};
use crate::rotation::policy::permission::Permission::{self, *};
use crate::rotation::policy::permission::{
    ErrorEffect, Situation, Work, decide, effect_of, keeps_error, may_worker_restart,
};

/// Decides for `cp1`. Without a `lease`, the API does not answer.
fn permission(edit: Edit, work: Work, has_begun: bool, lease: Option<&LeaseState>) -> Permission {
    let Cluster { rotation, members } = Cluster::of("cp1 cp2", rotation(Step::Switch)).with(edit);
    let cluster = lease.map(|lease| (lease, &members[..]));
    decide(&Situation { rotation: &rotation.unwrap(), node_name: "cp1", work, has_begun, cluster })
}

fn wait(reason: &str) -> Permission {
    Wait(reason.to_owned())
}

#[test]
fn a_node_needs_the_lease_to_begin_a_step_and_for_each_restart() {
    let held = LeaseState::HeldBy(Holder {
        name: "cp2".to_owned(),
        lapses_in: Duration::from_secs(9),
        silent_for: Duration::ZERO,
        was_seen_alive: true,
    });
    let (free, ours, held) = (Some(&LeaseState::Free), Some(&LeaseState::Ours), Some(&held));
    for (work, has_begun, lease, expected) in [
        (Work::None, false, free, Idle),
        (Work::None, true, None, Idle),
        (Work::None, true, ours, Release),
        (Work::Files, false, free, TakeLease),
        (Work::Files, false, held, wait("cp2 has its turn")),
        (Work::Files, false, None, wait("the API does not answer")),
        (Work::Files, true, held, WriteFiles),
        (Work::Files, true, None, WriteFiles),
        (Work::Restarts, true, free, TakeLease),
        (Work::Restarts, true, ours, TakeLease),
        (Work::Restarts, true, held, wait("cp2 has its turn")),
        (Work::Restarts, true, None, wait("the API does not answer")),
    ] {
        assert_eq!(permission(|_| {}, work, has_begun, lease), expected, "{work:?} {lease:?}");
    }
}

#[test]
fn a_step_that_has_broken_one_node_goes_no_further() {
    fn abort_with_off(cluster: &mut Cluster, nodes: &[&str]) {
        cluster.state().is_aborting = true;
        nodes.iter().for_each(|node| cluster.switch_off(node));
    }
    let cases: [(Edit, bool, Permission); 9] = [
        (|it| it.switch_off("cp2"), false, wait("cp2 is not ready")),
        (|it| it.report("cp2").has_failed = true, false, wait("cp2 has failed this step")),
        (|it| it.switch_off("cp2"), true, TakeLease),
        (|it| it.switch_off("cp1"), false, TakeLease),
        (
            |it| ["cp1", "cp2"].into_iter().for_each(|node| it.switch_off(node)),
            false,
            wait("cp2 is not ready"),
        ),
        (
            |it| (it.report("cp2").has_failed, it.state().skipped) = (true, names("cp2")),
            false,
            TakeLease,
        ),
        (
            |it| (it.report("cp2").has_failed, it.state().is_aborting) = (true, true),
            false,
            TakeLease,
        ),
        (|it| abort_with_off(it, &["cp2"]), false, wait("cp2 is not ready")),
        (|it| abort_with_off(it, &["cp1", "cp2"]), false, TakeLease),
    ];
    for (index, (edit, has_begun, expected)) in cases.into_iter().enumerate() {
        let decided = permission(edit, Work::Restarts, has_begun, Some(&LeaseState::Free));
        assert_eq!(decided, expected, "case {index}");
    }
}

#[test]
fn only_a_node_that_has_begun_a_step_can_fail_it() {
    for (error, has_begun, expected) in [
        (Code::Unreachable, false, ErrorEffect::BacksOff),
        (Code::Timeout, false, ErrorEffect::BacksOff),
        (Code::Unreachable, true, ErrorEffect::FailsStep),
        (Code::NotRunning, true, ErrorEffect::FailsStep),
        (Code::AlreadyRunning, true, ErrorEffect::Waits),
        (Code::LeaseLost, true, ErrorEffect::Waits),
        (Code::WaitingForPeers, true, ErrorEffect::Waits),
    ] {
        assert_eq!(effect_of(error, has_begun), expected, "{error} {has_begun}");
    }
}

#[test]
fn only_a_failed_step_is_still_reported_when_the_node_tries_again() {
    for (effect, is_backing_off, expected) in [
        (ErrorEffect::BacksOff, true, true),
        (ErrorEffect::BacksOff, false, false),
        (ErrorEffect::FailsStep, true, true),
        (ErrorEffect::FailsStep, false, true),
    ] {
        assert_eq!(keeps_error(effect, is_backing_off), expected, "{effect:?} {is_backing_off}");
    }
}

#[test]
fn a_worker_restarts_only_in_its_turn_or_after_the_rotation() {
    for (step, turn, expected) in [
        (Step::Kubelets, Some("w1"), true),
        (Step::Kubelets, Some("w2"), false),
        (Step::Kubelets, None, false),
        (Step::Done, None, true),
    ] {
        let state = Rotation { turn: turn.map(str::to_owned), ..rotation(step) };
        assert_eq!(may_worker_restart(&state, "w1"), expected, "{step:?} {turn:?}");
    }
}
