//! Two certificates under random edits, losses, refusals, clock skew and fail-overs. The world checks
//! after every write that each leaf is trusted wherever it is checked.

use certshift_core::Certificate;
use certshift_core::gate::Phase;
use certshift_core::issue::Issued;
use certshift_core::rotation::RotateScope;
use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use testkit::property::seeded;

use super::cluster::SOAK;
use super::pod::{POD, PodTemplate, Port, Program};
use super::world::{Request, World};
use crate::x509::root_of;

#[derive(Clone, Copy, Debug)]
enum Event {
    Run(u64),
    /// The leader is killed after this many writes.
    FailOver(usize),
    OperatorDown(u64),
    SkewDays(i64),
    Refuse(Request),
    AcceptAll,
    Rotate(&'static str, RotateScope),
    ShortLeaves(&'static str),
    /// `a` becomes external, or is adopted again.
    ToggleExternal,
    /// The external issuer announces a CA or, once that is trusted, issues from it.
    IssuerActs,
    /// The Service `one` moves to the other resource.
    MoveService,
    /// Its Pods follow, if that resource is ready for them.
    MovePods,
    ReplacePod(usize),
    RestartContainer(usize),
    LoseSecret(&'static str),
    LoseState(&'static str),
    MakeImmutable(&'static str),
    RevertBundle,
    RecreateNamespace,
    /// The resource moves onto the shared CA, or off it.
    ToggleShared(&'static str),
    RotateShared,
}

fn event() -> impl Strategy<Value = Event> {
    use Request::*;
    let name = || select(&["a", "a", "b"][..]);
    let request = select(
        &[WriteState, WriteSecret, Inject, AnnotatePod, ReadOwner, ListPods, ListTargets][..],
    );
    let scope = prop_oneof![8 => Just(RotateScope::Authority), 2 => Just(RotateScope::Leaves), 1 => Just(RotateScope::Compromised)];
    prop_oneof![
        30 => (1..4 * SOAK).prop_map(Event::Run),
        5 => (0..4usize).prop_map(Event::FailOver),
        1 => (1..70u64).prop_map(Event::OperatorDown),
        2 => (-2500..2500i64).prop_map(Event::SkewDays),
        4 => request.prop_map(Event::Refuse),
        5 => Just(Event::AcceptAll),
        8 => (name(), scope).prop_map(|(name, scope)| Event::Rotate(name, scope)),
        1 => name().prop_map(Event::ShortLeaves),
        5 => Just(Event::ToggleExternal),
        8 => Just(Event::IssuerActs),
        4 => Just(Event::MoveService),
        4 => Just(Event::MovePods),
        3 => (0..3usize).prop_map(Event::ReplacePod),
        2 => (0..3usize).prop_map(Event::RestartContainer),
        2 => name().prop_map(Event::LoseSecret),
        2 => name().prop_map(Event::LoseState),
        1 => name().prop_map(Event::MakeImmutable),
        1 => Just(Event::RevertBundle),
        1 => Just(Event::RecreateNamespace),
    ]
}

/// What may happen to the members of a shared CA, while none of them leaves.
fn member_event() -> impl Strategy<Value = Event> {
    let is_harmless = |event: &Event| {
        !matches!(
            event,
            Event::ToggleExternal
                | Event::RecreateNamespace
                | Event::MakeImmutable(_)
                | Event::MoveService
                | Event::Rotate(_, RotateScope::Compromised)
        )
    };
    prop_oneof![10 => event().prop_filter("it is for members", is_harmless), 1 => Just(Event::RotateShared)]
}

/// A program, with a policy that is true of it or that a handshake can overrule.
fn behaviour() -> impl Strategy<Value = (Program, &'static str, Port)> {
    select(
        &[
            (Program::Reloads, "reload", Port::Serves),
            (Program::Reloads, "ignore", Port::NamesCas),
            (Program::OnlyAddsCas, "reload", Port::NamesCas),
            (Program::ReloadsLeafOnly, "reload", Port::NamesCas),
            (Program::ReloadsLeafOnly, "reload-or-restart", Port::NamesCas),
            (Program::NeverReloads, "ignore", Port::Serves),
            (Program::NeverReloads, "ignore", Port::TimesOut),
        ][..],
    )
}

struct Simulation {
    world: World,
    /// The resource that lists the Service `one`.
    owner_of_one: &'static str,
    announced: Option<Issued>,
}

impl Simulation {
    fn new(has_clients: bool, behaviours: [(Program, &'static str, Port); 3]) -> Self {
        let usages = has_clients.then_some(["server", "client"]);
        let mut world = World::new(
            json!({ "usages": usages, "services": [{ "name": "one" }, { "name": "spare" }] }),
        );
        world.cluster.apply(
            "b",
            json!({ "services": [{ "name": "two" }], "authority": { "soak": format!("{SOAK}s") } }),
        );
        world.cluster.set_bundle("two", &[], false);
        let places = [
            POD,
            PodTemplate { name: "second", ..POD },
            PodTemplate { name: "other", service: "two", secret: "b", owner: "two", ..POD },
        ];
        for (place, (program, on_change, port)) in places.into_iter().zip(behaviours) {
            world.start(PodTemplate { program, on_change, port, ..place });
        }
        world.run(2);
        Self { world, owner_of_one: "a", announced: None }
    }

    fn play(&mut self, event: Event) {
        let world = &mut self.world;
        match event {
            Event::Run(seconds) => world.run(seconds),
            Event::FailOver(writes) => world.writes_left = Some(writes),
            Event::OperatorDown(seconds) => {
                world.fail_over();
                (0..seconds).for_each(|_| world.tick());
            }
            Event::SkewDays(days) => world.skew = SignedDuration::from_hours(24 * days),
            Event::Refuse(request) => drop(world.refused.insert(request)),
            Event::AcceptAll => world.refused.clear(),
            Event::Rotate(name, scope) => world.rotate(name, scope),
            Event::ShortLeaves(name) => world.cluster.apply(name, json!({ "lifetime": "45s" })),
            Event::ToggleExternal => {
                let gate = Some(json!({ "soak": format!("{SOAK}s") }));
                let (authority, external) =
                    if self.is_external() { (gate, None) } else { (None, gate) };
                self.world.cluster.apply(
                    "a",
                    json!({ "authority": authority, "external": external, "adopt": true }),
                );
            }
            Event::IssuerActs => self.issue(),
            // A caBundle that has never trusted its Pods' leaf has no trust to keep through a move.
            Event::MoveService if world.cluster.left_behind.contains("one") => {}
            Event::MoveService => {
                // A Pod may now lose its known port, and nothing could then overrule a false policy.
                for pod in world
                    .pods
                    .iter_mut()
                    .filter(|pod| pod.template.program == Program::ReloadsLeafOnly)
                {
                    pod.template.program = Program::Reloads;
                }
                self.owner_of_one = if self.owner_of_one == "a" { "b" } else { "a" };
                for (name, own) in [("a", "spare"), ("b", "two")] {
                    let names = [own, "one"]
                        .into_iter()
                        .filter(|it| *it == own || name == self.owner_of_one);
                    let services: Vec<_> = names.map(|name| json!({ "name": name })).collect();
                    world.cluster.apply(name, json!({ "services": services }));
                }
            }
            Event::MovePods => self.move_pods(),
            Event::ReplacePod(index) => world.start(world.pods[index].template),
            Event::RestartContainer(index) if world.pods[index].summary.is_running => {
                world.pods[index].start_container()
            }
            Event::LoseSecret(name) => world.cluster.delete_secret(name),
            // With its caBundle empty too, nothing would know the CA that the Pods have.
            Event::LoseState("b") if world.cluster.bundle("two").is_empty() => {}
            Event::LoseState(name) => world.cluster.delete_state(name),
            Event::MakeImmutable(name) if world.cluster.secret(name).is_some() => {
                world.cluster.edit_secret(name, |secret| secret["immutable"] = json!(true));
            }
            // Nothing else knows the CAs in a caBundle that no state or Secret has.
            Event::RevertBundle
                if world.cluster.state("b").version.is_some()
                    && world.cluster.secret("b").is_some() =>
            {
                world.cluster.set_bundle("two", &[], false);
            }
            Event::RecreateNamespace => {
                world.cluster.recreate_namespace();
                let templates: Vec<_> = world.pods.iter().map(|pod| pod.template).collect();
                for template in templates {
                    let secret = if template.service == "one" { self.owner_of_one } else { "b" };
                    world.start(PodTemplate { secret, ..template });
                }
            }
            Event::ToggleShared(name) => {
                let (own, shared) = (
                    Some(json!({ "soak": format!("{SOAK}s") })),
                    Some(json!({ "name": "internal" })),
                );
                let is_member = world.cluster.resources[name].authority_name().is_some();
                let (own, shared) = if is_member { (own, None) } else { (None, shared) };
                world.cluster.apply(name, json!({ "authority": own, "authorityRef": shared }));
            }
            Event::RotateShared => world.shared.rotate(world.cluster.time),
            Event::RestartContainer(_) | Event::MakeImmutable(_) | Event::RevertBundle => {}
        }
    }

    fn is_external(&self) -> bool {
        self.world.cluster.resources["a"].spec.external.is_some()
    }

    /// The issuer takes care, so any breach is certshift's fault.
    fn issue(&mut self) {
        let (is_external, world) = (self.is_external(), &mut self.world);
        let Some(secret) =
            world.cluster.secret("a").filter(|it| is_external && !it.is_immutable).cloned()
        else {
            return;
        };
        let Some(ca) = self.announced.take_if(|ca| secret.cas.contains(&ca.certificate)) else {
            let ca = self.announced.insert(world.cluster.new_ca());
            return world.cluster.issue(
                "a",
                None,
                &[&secret.cas[..], std::slice::from_ref(&ca.certificate)].concat(),
            );
        };
        let has_clients = world.cluster.resources["a"].spec.usages.is_some();
        let has_it = |cas: &[Certificate]| cas.contains(&ca.certificate);
        let mut users = world.pods.iter().filter(|pod| pod.template.secret == "a");
        if !users.all(|pod| {
            has_it(world.cluster.bundle("one")) && (!has_clients || has_it(&pod.loaded.cas))
        }) {
            self.announced = Some(ca);
            return;
        }
        let cas = if has_clients { secret.cas.clone() } else { vec![ca.certificate.clone()] };
        let leaf = world.cluster.new_leaf(&ca, &["one", "spare"]);
        world.cluster.issue("a", Some(&leaf), &cas);
    }

    fn move_pods(&mut self) {
        let (world, secret) = (&mut self.world, self.owner_of_one);
        let is_trusted =
            |chain: &[Certificate]| root_of(chain, world.cluster.bundle("one")).is_some();
        let is_ready = world.status(secret).services.contains(&"one".to_owned())
            && world.conditions(secret)[0] == "Written"
            && world.cluster.secret(secret).is_some_and(|it| is_trusted(&it.chain));
        let behind = world
            .pods
            .iter()
            .map(|pod| pod.template)
            .filter(|it| it.service == "one" && it.secret != secret);
        for template in behind.filter(|_| is_ready).collect::<Vec<_>>() {
            world.start(PodTemplate { secret, ..template });
        }
    }

    fn assert_it_settles(&mut self) {
        self.repair();
        let is_settled = |world: &World| {
            world.shared.phase() == Phase::Steady
                && ["a", "b"].into_iter().all(|name| {
                    let has_pods = world.pods.iter().any(|pod| pod.template.secret == name);
                    world.status(name).phase == Some(Phase::Steady)
                        && world.conditions(name)
                            == ["Written", if has_pods { "Current" } else { "NoConsumers" }]
                })
        };
        let world = &mut self.world;
        let seconds = world.run_until(30 * SOAK, is_settled);
        let outcome = ["a", "b"].map(|name| (&world.status(name).reason, world.conditions(name)));
        assert!(seconds.is_some(), "{outcome:?}");
        assert_eq!(world.breach(), None);
    }

    /// Does what the problems' fixes say, after which everything must settle by itself.
    fn repair(&mut self) {
        if self.is_external() {
            self.play(Event::ToggleExternal);
        }
        let world = &mut self.world;
        (world.refused, world.writes_left) = Default::default();
        world.run(1);
        for name in ["a", "b"] {
            if world.cluster.secret(name).is_some_and(|secret| secret.is_immutable) {
                world.cluster.delete_secret(name);
            } else if world.conditions(name)[0] == "FieldConflict" {
                world.cluster.forget_write(name);
            }
        }
        let templates: Vec<_> = world.pods.drain(..).map(|pod| pod.template).collect();
        world.run(12);
        for template in templates {
            let secret = if template.service == "one" { self.owner_of_one } else { "b" };
            world.start(PodTemplate {
                secret,
                program: Program::Reloads,
                on_change: "reload",
                port: Port::NamesCas,
                ..template
            });
        }
    }
}

#[test]
fn a_member_that_leaves_and_joins_again_keeps_the_cas_that_its_pods_need() {
    use Event::*;
    let [reloads, never] = [
        (Program::Reloads, "reload", Port::Serves),
        (Program::NeverReloads, "ignore", Port::Serves),
    ];
    let toggle = ToggleShared("a");
    for (has_clients, second_pod, events) in [
        (false, reloads, [toggle, Run(6), toggle, RotateShared, Run(4), toggle, LoseSecret("a")]),
        (true, never, [toggle, toggle, ShortLeaves("a"), Run(15), LoseState("a"), toggle, Run(26)]),
    ] {
        let mut simulation = Simulation::new(has_clients, [reloads, second_pod, reloads]);
        events.into_iter().for_each(|event| simulation.play(event));
        simulation.assert_it_settles();
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn every_leaf_stays_trusted_and_every_rotation_ends(
        has_clients in any::<bool>(),
        behaviours in [behaviour(), behaviour(), behaviour()],
        events in prop::collection::vec(event(), 10..50),
    ) {
        let mut simulation = Simulation::new(has_clients, behaviours);
        events.into_iter().for_each(|event| simulation.play(event));
        simulation.assert_it_settles();
    }

    #[test]
    fn members_stay_trusted_while_they_move_onto_a_rotating_shared_ca_and_off_it(
        has_clients in any::<bool>(),
        behaviours in [behaviour(), behaviour(), behaviour()],
        events in prop::collection::vec(prop_oneof![8 => member_event(), 1 => select(&["a", "b"][..]).prop_map(Event::ToggleShared)], 10..50),
    ) {
        let mut simulation = Simulation::new(has_clients, behaviours);
        simulation.play(Event::ToggleShared("a"));
        events.into_iter().for_each(|event| simulation.play(event));
        simulation.assert_it_settles();
    }

    #[test]
    fn every_member_trusts_every_other_through_shared_rotations(
        behaviours in [behaviour(), behaviour(), behaviour()],
        events in prop::collection::vec(member_event(), 10..50),
    ) {
        let mut simulation = Simulation::new(true, behaviours);
        ["a", "b"].into_iter().for_each(|name| simulation.play(Event::ToggleShared(name)));
        let templates: Vec<_> = simulation.world.pods.iter().map(|pod| pod.template).collect();
        simulation.assert_it_settles();
        simulation.world.run(1);
        templates.into_iter().for_each(|template| simulation.world.start(template));
        simulation.world.are_all_peers = true;
        simulation.play(Event::RotateShared);
        events.into_iter().for_each(|event| simulation.play(event));
        simulation.assert_it_settles();
    }
}
