use std::time::Duration;

use certshift_core::gate::{Phase, UnverifiedPolicy};
use certshift_core::rotation::{Policy, Step};

use crate::world::Behaviour::{Dead, NeverReloads, Opaque, Reloads};
use crate::world::{Behaviour, CA_LIFE, LEAF_LIFE, SOAK, World};

const CA_DUE: u64 = CA_LIFE * 2 / 3;

fn rotating(behaviours: &[Behaviour], unverified: UnverifiedPolicy) -> World {
    let mut world = World::new(behaviours, unverified);
    world.ask_for_new_ca();
    world.pass();
    world
}

/// The seconds until the phase changes.
fn phase_lasts(world: &mut World) -> u64 {
    let (phase, start) = (world.phase(), world.uptime);
    while world.phase() == phase {
        assert!(world.uptime < start + 10 * CA_LIFE, "stuck in {phase}");
        world.run(1);
    }
    world.uptime - start
}

fn issued(world: &World) -> usize {
    world
        .acted
        .iter()
        .flat_map(|plan| &plan.steps)
        .filter(|step| matches!(step, Step::Issue { .. }))
        .count()
}

fn short_cuts(world: &World) -> usize {
    world.acted.iter().filter(|plan| plan.short_cut).count()
}

#[test]
fn nothing_happens_until_a_leaf_is_two_thirds_through_its_life() {
    let mut world = World::new(&[Reloads(1)], UnverifiedPolicy::Hold);
    assert_eq!(world.pass().requeue_after, Some(Duration::from_secs(LEAF_LIFE * 2 / 3)));
    world.run(LEAF_LIFE * 2 / 3 - 1);
    assert!(world.acted.is_empty());
    world.run(1);
    assert_eq!(issued(&world), 1);
}

#[test]
fn each_phase_waits_for_its_slowest_consumer_and_then_a_soak() {
    let mut world = World::new(&[Reloads(1), Reloads(4)], UnverifiedPolicy::Hold);
    let lasted = [(); 4].map(|()| (world.phase(), phase_lasts(&mut world)));
    assert_eq!(
        lasted,
        [
            (Phase::Steady, CA_DUE),
            (Phase::Trusting, 4 + SOAK),
            (Phase::Switching, 4 + SOAK),
            (Phase::Retiring, 4)
        ]
    );
    assert_eq!((short_cuts(&world), world.state().previous.len()), (0, 0));
}

#[test]
fn a_stale_consumer_is_named_while_leaves_go_on_being_renewed() {
    for behaviour in [NeverReloads, Dead] {
        let mut world = rotating(&[Reloads(1), behaviour], UnverifiedPolicy::Soak);
        let plan = world.run(LEAF_LIFE * 2);
        assert_eq!(
            (world.phase(), plan.held_by),
            (Phase::Trusting, vec!["process of site1".to_owned()])
        );
        assert!(
            plan.reason.contains("process of site1")
                && issued(&world) >= 4
                && world.all_trust_all()
        );
    }
}

#[test]
fn an_unverified_consumer_holds_or_is_called_unproven() {
    let mut held = rotating(&[Opaque], UnverifiedPolicy::Hold);
    assert_eq!(held.run(SOAK * 5).held_by, ["process of site0"]);

    let mut soaked = rotating(&[Opaque], UnverifiedPolicy::Soak);
    assert!(soaked.pass().reason.contains("unproven: process of site0"));
    assert_eq!(phase_lasts(&mut soaked), SOAK);
}

#[test]
fn the_soak_begins_again_after_a_restart_failed_evidence_or_a_reverted_or_new_bundle() {
    let disturbances: [fn(&mut World); 4] = [
        |world| world.soak = None,
        |world| {
            world.sites[0].behaviour = Dead;
            world.pass();
            world.sites[0].behaviour = Reloads(1);
        },
        |world| world.sites[0].stored.bundle.truncate(1),
        |world| world.sites.push(world.sites[0].clone()),
    ];
    for disturb in disturbances {
        let mut world = rotating(&[Reloads(1)], UnverifiedPolicy::Hold);
        world.run(SOAK - 1);
        disturb(&mut world);
        assert_eq!(phase_lasts(&mut world), SOAK);
    }
}

#[test]
fn neither_a_clock_jump_nor_a_routine_renewal_changes_a_soak() {
    let mut world = rotating(&[Reloads(1)], UnverifiedPolicy::Hold);
    world.run(2);
    world.jump(LEAF_LIFE.cast_signed());
    world.pass();
    assert_eq!((issued(&world), phase_lasts(&mut world)), (1, SOAK - 1));
}

#[test]
fn a_held_rotation_is_cut_short_a_soak_before_the_old_ca_ends_and_again_when_it_does() {
    let mut world = rotating(&[NeverReloads], UnverifiedPolicy::Hold);
    assert_eq!([phase_lasts(&mut world), phase_lasts(&mut world)], [CA_LIFE - SOAK, SOAK]);
    assert_eq!((world.phase(), short_cuts(&world)), (Phase::Retiring, 2));
}

#[test]
fn a_leaf_is_not_renewed_when_that_would_not_extend_it() {
    let mut world = rotating(&[NeverReloads], UnverifiedPolicy::Hold);
    world.run(CA_LIFE - 60);
    assert_eq!(
        world.sites[0].stored.leaf.unwrap().validity.not_after,
        world.state().previous[0].validity.not_after
    );
    world.acted.clear();
    world.run(60 - SOAK - 1);
    assert_eq!(issued(&world), 0);
}

#[test]
fn an_expired_or_compromised_ca_is_replaced_in_one_pass() {
    let causes: [fn(&mut World); 2] = [
        |world| world.jump(CA_LIFE.cast_signed()),
        |world| world.requests.compromised.extend([world.state().newest.id]),
    ];
    for cause in causes {
        let mut world = World::new(&[NeverReloads], UnverifiedPolicy::Hold);
        let old = world.state().newest.id;
        cause(&mut world);
        world.pass();
        let (files, new) = (&world.sites[0].stored, world.state().newest);
        assert!(
            new.id != old && files.bundle == [new] && files.leaf.unwrap().issuer == Some(new.id)
        );
        assert!(short_cuts(&world) > 0 && world.state().previous.iter().all(|ca| !ca.has_key));
    }
}

#[test]
fn a_lost_key_or_a_lost_state_takes_a_normal_rotation_that_leaves_the_leaves_alone() {
    let losses: [fn(&mut World); 2] =
        [|world| world.state.as_mut().unwrap().newest.has_key = false, |world| world.state = None];
    for lose in losses {
        let mut world = World::new(&[Reloads(2), Reloads(3)], UnverifiedPolicy::Hold);
        lose(&mut world);
        world.run(SOAK);
        assert_eq!(
            (world.phase(), issued(&world), world.sites[0].stored.bundle.len()),
            (Phase::Trusting, 0, 2)
        );
        while world.phase() != Phase::Steady {
            world.run(1);
            assert!(world.all_trust_all());
        }
        assert_eq!(short_cuts(&world), 0);
    }
}

#[test]
fn bundles_are_repaired_before_leaves_and_a_new_phase_stands_alone() {
    let mut world = World::new(&[Reloads(1), Reloads(1)], UnverifiedPolicy::Hold);
    world.sites[0].stored.leaf = None;
    world.sites[1].stored.bundle.clear();
    assert!(matches!(
        world.plan().steps[..],
        [Step::Publish { bundle: 1 }, Step::Issue { leaf: 0, .. }]
    ));
    world.ask_for_new_ca();
    assert!(matches!(world.plan().steps[..], [Step::NewAuthority { phase: Phase::Trusting, .. }]));
}

#[test]
fn a_ca_must_live_nine_soaks() {
    let policy = |seconds| Policy {
        lifetime: Duration::from_secs(seconds),
        soak: Duration::from_secs(2),
        unverified: UnverifiedPolicy::Soak,
    };
    assert!(policy(18).check().is_ok() && policy(17).check().is_err());
}

#[test]
fn a_clock_set_back_before_the_ca_writes_nothing() {
    let mut world = World::new(&[Reloads(1)], UnverifiedPolicy::Hold);
    world.jump(-86_400);
    assert!(world.run(SOAK * 3).reason.contains("clock") && world.acted.is_empty());
}

#[test]
fn a_state_from_before_the_last_rotation_is_rotated_away_from_and_not_gone_back_to() {
    let mut world = World::new(&[Reloads(2), Reloads(3)], UnverifiedPolicy::Hold);
    let backup = world.state().clone();
    world.ask_for_new_ca();
    world.run(SOAK * 5);
    assert_eq!(world.phase(), Phase::Steady);

    (world.state, world.requests) = (Some(backup.clone()), Default::default());
    for _ in 0..SOAK * 5 {
        world.run(1);
        assert!(
            world.all_trust_all()
                && world.sites[0].stored.bundle.iter().all(|ca| ca.id != backup.newest.id)
        );
    }
    assert_eq!(world.phase(), Phase::Steady);
}

#[test]
fn a_ca_from_the_future_is_replaced_only_when_another_clock_confirms_the_time() {
    let mut world = World::new(&[Reloads(1)], UnverifiedPolicy::Hold);
    let future = world.state().newest.id;
    world.jump(-86_400);
    assert!(world.pass().reason.contains("the clock is before") && world.acted.is_empty());

    world.is_clock_confirmed = true;
    world.run(3);
    assert!(world.acted[0].short_cut && !world.acted[0].retires_compromised);
    assert!(world.phase() == Phase::Steady && world.state().newest.id != future);
    assert!(world.sites[0].loaded.leaf.unwrap().validity.contains(world.wall));
}
