//! The planner under random crashes, clock jumps and slow or dead consumers.

use certshift_core::duration;
use certshift_core::gate::{Phase, UnverifiedPolicy};
use proptest::prelude::*;
use testkit::property::seeded;

use crate::world::{Behaviour, CA_LIFE, SOAK, World};

#[derive(Clone, Debug)]
enum Event {
    Run(u64),
    /// Killed after this many more writes, then down for some seconds.
    Crash {
        writes: usize,
        down: u64,
    },
    Jump(i64),
    Become(usize, Behaviour),
    AskForCa,
    AskForLeaves,
    Compromise,
    LoseKey,
}

fn event() -> impl Strategy<Value = Event> {
    let behaviour = prop_oneof![4 => (1..4 * SOAK).prop_map(Behaviour::Reloads), 1 => Just(Behaviour::NeverReloads), 1 => Just(Behaviour::Dead)];
    prop_oneof![
        10 => (1..60u64).prop_map(Event::Run),
        10 => (0..5usize, 0..2 * SOAK).prop_map(|(writes, down)| Event::Crash { writes, down }),
        3 => (-60..200i64).prop_map(Event::Jump),
        1 => (-1000..1000i64).prop_map(Event::Jump),
        6 => (0..2usize, behaviour).prop_map(|(site, behaviour)| Event::Become(site, behaviour)),
        4 => Just(Event::AskForCa),
        2 => Just(Event::AskForLeaves),
        1 => prop_oneof![Just(Event::Compromise), Just(Event::LoseKey)],
    ]
}

struct Checked {
    world: World,
    /// From a short cut until everyone has caught up with it.
    excused: bool,
}

impl Checked {
    /// Makes at most `budget` writes, and checks trust after each.
    fn pass(&mut self, mut budget: usize) {
        loop {
            let plan = self.world.plan();
            assert!(
                !plan.short_cut || self.short_cut_applies(),
                "an unfounded short cut: {}",
                plan.reason
            );
            for step in &plan.steps {
                let Some(left) = budget.checked_sub(1) else { return };
                budget = left;
                self.excused |= plan.short_cut || self.a_trusted_ca_has_expired();
                self.world.apply(step);
                self.check();
            }
            if plan.steps.is_empty() {
                let (world, state) = (&self.world, self.world.state());
                // With the clock set back far enough, nothing can be issued that would be in date.
                let may_lag = state.signer(world.wall).is_none()
                    || world.wall < state.newest.validity.not_before;
                let leaves_work =
                    world.sites.iter().map(|site| site.stored.leaf.unwrap().validity).all(|leaf| {
                        leaf.contains(world.wall)
                            || (may_lag && world.wall < leaf.not_before)
                            || world.wall < state.newest.validity.not_before
                    });
                return assert!(leaves_work, "a stored leaf is out of date in {state:?}");
            }
        }
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.pass(100);
            self.world.tick();
            self.check();
        }
    }

    fn check(&mut self) {
        let holds = self.world.all_trust_all();
        assert!(holds || self.excused, "a leaf in use is not trusted, in {:?}", self.world.state());
        self.excused &= !(holds && self.world.phase() == Phase::Steady);
    }

    fn a_trusted_ca_has_expired(&self) -> bool {
        self.world.state().trusted().any(|ca| ca.validity.is_expired(self.world.wall))
    }

    /// The design's list, written out apart from the planner.
    fn short_cut_applies(&self) -> bool {
        let (world, state) = (&self.world, self.world.state());
        let a_soak_on = duration::after(world.wall, world.policy.soak);
        let can_be_carried_past = |time| {
            state
                .previous
                .iter()
                .rfind(|ca| ca.has_key && ca.validity.contains(world.wall))
                .is_some_and(|ca| ca.validity.not_after > time)
        };
        let leaf_is_ending = world
            .sites
            .iter()
            .filter_map(|site| site.stored.leaf)
            .any(|leaf| leaf.validity.is_expired(a_soak_on) && !can_be_carried_past(a_soak_on));
        state.trusted().any(|ca| world.requests.compromised.contains(&ca.id))
            || (state.phase != Phase::Steady
                && state.previous.iter().all(|ca| ca.validity.is_expired(world.wall)))
            || (state.phase == Phase::Trusting && leaf_is_ending)
    }

    fn play(&mut self, event: &Event) {
        let world = &mut self.world;
        match *event {
            Event::Run(seconds) => self.run(seconds),
            Event::Crash { writes, down } => {
                self.pass(writes);
                self.world.soak = None;
                (0..down).for_each(|_| self.world.tick());
                self.check();
            }
            Event::Jump(seconds) => world.jump(seconds),
            Event::Become(site, behaviour) => world.sites[site].behaviour = behaviour,
            Event::AskForCa => world.ask_for_new_ca(),
            Event::AskForLeaves => world
                .requests
                .leaves
                .extend(world.sites.iter().filter_map(|site| Some(site.stored.leaf?.id))),
            Event::Compromise => world.requests.compromised.extend([world.state().newest.id]),
            Event::LoseKey => world.state.as_mut().unwrap().newest.has_key = false,
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_leaf_in_use_stays_trusted_and_every_rotation_ends(events in prop::collection::vec(event(), 0..40), opaque in any::<bool>()) {
        let (third, unverified) = if opaque { (Behaviour::Opaque, UnverifiedPolicy::Soak) } else { (Behaviour::Reloads(3), UnverifiedPolicy::Hold) };
        let mut checked = Checked { world: World::new(&[Behaviour::Reloads(1), Behaviour::Reloads(2), third], unverified), excused: false };
        events.iter().for_each(|event| checked.play(event));

        checked.world.sites[..2].iter_mut().for_each(|site| site.behaviour = Behaviour::Reloads(1));
        checked.world.wall = checked.world.wall.max(checked.world.state().newest.validity.issued());
        checked.run(1);
        // Twice a rotation's length, since the next may fall due during this one.
        let deadline = checked.world.uptime + 2 * 5 * SOAK;
        while checked.world.phase() != Phase::Steady {
            prop_assert!(checked.world.uptime < deadline, "stuck: {}", checked.world.plan().reason);
            checked.run(1);
        }
        checked.run(SOAK);
        prop_assert!(checked.world.all_trust_all());
    }

    #[test]
    fn crashes_and_slow_consumers_alone_never_need_a_short_cut(
        crashes in prop::collection::vec((0..5usize, 0..3u64, 3 * SOAK..6 * SOAK), 30),
        delay in 1..2 * SOAK,
    ) {
        let mut checked = Checked { world: World::new(&[Behaviour::Reloads(1), Behaviour::Reloads(delay)], UnverifiedPolicy::Hold), excused: false };
        let first = checked.world.state().newest.id;
        for (writes, down, up) in crashes.into_iter().take((CA_LIFE / (3 * SOAK)) as usize) {
            checked.play(&Event::Crash { writes, down });
            checked.run(up);
            prop_assert!(!checked.excused);
        }
        prop_assert!(checked.world.state().trusted().all(|ca| ca.id != first));
    }
}
