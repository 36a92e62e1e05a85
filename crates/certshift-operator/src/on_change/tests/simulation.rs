//! Random histories of one workload. Each is seeded, so a failure names its seed.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::Code;
use fastrand::Rng;
use jiff::SignedDuration;

use super::world::World;

const SEEDS: u64 = 100;
const EVENTS: usize = 60;
const POLICIES: [&str; 4] = [
    "on-change: restart",
    "on-change: reload-or-restart",
    "on-change: reload-or-restart; window: 02:00-06:00",
    "on-change: reload",
];

#[test]
fn every_change_is_delivered_or_reported_and_none_restarts_twice() {
    let mut restarts = 0;
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let policy = POLICIES[seed as usize % POLICIES.len()];
        let mut world = World::new(policy);
        world.debounce = Duration::from_secs(random.u64(..3));
        for event in 0..EVENTS {
            disturb(&mut world, &mut random, &event.to_string());
        }
        settle(&mut world);

        let is_reported = world.problems.contains(&Code::NeverUpdates);
        assert!(world.all_pods_are_current() || is_reported, "seed {seed}: a change is lost");
        assert!(
            world.problems.is_empty() || policy.ends_with("reload"),
            "seed {seed}: {:?}",
            world.problems
        );
        let distinct: BTreeSet<_> = world.restarts.iter().collect();
        assert_eq!(distinct.len(), world.restarts.len(), "seed {seed}: {:?}", world.restarts);
        let requested = world.needs.iter().flat_map(|needs| needs.restarts.values()).next();
        if let Some(request) = requested.filter(|_| policy.contains("reload-or-restart")) {
            let is_served =
                world.restarts.iter().any(|it| it.1.as_ref() == Some(&request.occasion));
            assert!(is_served, "seed {seed}: a request is lost");
        }
        restarts += world.restarts.len();

        // Whatever was reported ends with a restart by hand.
        world.edit_template("last");
        world.run(5);
        assert_eq!(world.problems, [], "seed {seed}");
    }
    assert!(restarts > SEEDS as usize, "only {restarts} restarts were tried");
}

/// `unique` is a value that no earlier event has used.
fn disturb(world: &mut World, random: &mut Rng, unique: &str) {
    match random.u64(..24) {
        0..=1 => world.set("db", "password", unique),
        2 => {
            world.set("db", "password", unique);
            world.edit_template(unique);
        }
        3 => world.remove_key("user"),
        4 => world.edit_template(unique),
        5 => world.annotate(&format!("note: {unique}")),
        6 => drop(world.pods.pop()),
        7 => world.is_paused = random.u64(..3) == 0,
        8 => world.refuses_writes = random.u64(..3) == 0,
        9 => world.is_slot_free = random.u64(..3) != 0,
        10 => world.is_operator_up = false,
        11..=12 => {
            world.skew = SignedDuration::from_mins(random.u64(..48 * 60) as i64 - 24 * 60);
            world.fail_over();
        }
        13 => world.request_restart(unique),
        14..=15 => world.roll(),
        16..=18 => world.reconcile(),
        19..=20 => world.pass(random.u64(..1500)),
        _ => world.run(random.u64(..4)),
    }
}

/// Ends every fault, and lets a day pass.
fn settle(world: &mut World) {
    (world.is_paused, world.refuses_writes, world.is_slot_free) = (false, false, true);
    if !world.is_operator_up {
        world.fail_over();
    }
    for _ in 0..26 {
        world.run(1);
        world.pass(3_600_000);
    }
    world.run(5);
}
