//! A model of one machine for the planner to run: stored files, and processes that load them.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::gate::{Phase, Seen, UnverifiedPolicy};
use certshift_core::rotation::{
    self, Authority, Bundle, Consumer, Leaf, Now, Observed, Plan, Policy, Requests, Soak, State,
    Step, StoredLeaf,
};
use certshift_core::{Fingerprint, Validity};
use jiff::{SignedDuration, Timestamp};

pub(crate) const SOAK: u64 = 10;
pub(crate) const LEAF_LIFE: u64 = 90;
pub(crate) const CA_LIFE: u64 = 600;

#[derive(Clone, Debug, Default)]
pub(crate) struct Files {
    pub(crate) bundle: Vec<Authority>,
    pub(crate) leaf: Option<StoredLeaf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Behaviour {
    /// Loads each change after this many seconds.
    Reloads(u64),
    NeverReloads,
    /// Keeps what it has, and cannot be reached.
    Dead,
    /// Reloads within a soak, but shows only its leaf.
    Opaque,
}

#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub(crate) stored: Files,
    pub(crate) loaded: Files,
    pub(crate) behaviour: Behaviour,
    changed_at: Option<u64>,
}

pub(crate) struct World {
    pub(crate) policy: Policy,
    pub(crate) wall: Timestamp,
    pub(crate) uptime: u64,
    pub(crate) is_clock_confirmed: bool,
    pub(crate) state: Option<State>,
    pub(crate) sites: Vec<Site>,
    pub(crate) requests: Requests,
    pub(crate) soak: Option<Soak>,
    /// Every plan that had steps.
    pub(crate) acted: Vec<Plan>,
    made: u32,
}

impl World {
    /// Steady, with everything loaded.
    pub(crate) fn new(behaviours: &[Behaviour], unverified: UnverifiedPolicy) -> Self {
        let site = |&behaviour| Site {
            stored: Files::default(),
            loaded: Files::default(),
            behaviour,
            changed_at: None,
        };
        let mut world = Self {
            policy: Policy {
                lifetime: Duration::from_secs(CA_LIFE),
                soak: Duration::from_secs(SOAK),
                unverified,
            },
            wall: "2030-01-01T00:00:00Z".parse().unwrap(),
            uptime: 0,
            is_clock_confirmed: false,
            state: None,
            sites: behaviours.iter().map(site).collect(),
            requests: Requests::default(),
            soak: None,
            acted: Vec::new(),
            made: 0,
        };
        world.pass();
        world.sites.iter_mut().for_each(Site::load);
        world.acted.clear();
        world
    }

    pub(crate) fn state(&self) -> &State {
        self.state.as_ref().unwrap()
    }

    pub(crate) fn phase(&self) -> Phase {
        self.state().phase
    }

    pub(crate) fn ask_for_new_ca(&mut self) {
        self.requests.authorities.insert(self.state().newest.id);
    }

    pub(crate) fn jump(&mut self, seconds: i64) {
        self.wall += SignedDuration::from_secs(seconds);
    }

    /// Lets one second pass.
    pub(crate) fn tick(&mut self) {
        self.jump(1);
        self.uptime += 1;
        for site in &mut self.sites {
            let delay = match site.behaviour {
                Behaviour::Reloads(delay) => delay,
                Behaviour::Opaque => SOAK - 1,
                Behaviour::NeverReloads | Behaviour::Dead => continue,
            };
            if site.changed_at.is_some_and(|changed| self.uptime >= changed + delay) {
                site.load();
            }
        }
    }

    /// A pass now, and one after each second.
    pub(crate) fn run(&mut self, seconds: u64) -> Plan {
        for _ in 0..seconds {
            self.pass();
            self.tick();
        }
        self.pass()
    }

    /// Acts until nothing is left to do, and returns that last plan.
    pub(crate) fn pass(&mut self) -> Plan {
        for _ in 0..12 {
            let plan = self.plan();
            if plan.steps.is_empty() {
                return plan;
            }
            plan.steps.iter().for_each(|step| self.apply(step));
            self.acted.push(plan);
        }
        panic!("the planner does not come to rest: {:?}", self.acted.last());
    }

    pub(crate) fn plan(&mut self) -> Plan {
        let each =
            || self.sites.iter().enumerate().map(|(index, site)| (format!("site{index}"), site));
        let lifetime = Duration::from_secs(LEAF_LIFE);
        let observed = Observed {
            policy: self.policy,
            state: self.state.clone(),
            bundles: each()
                .map(|(name, site)| Bundle { name, holds: site.stored.bundle.clone() })
                .collect(),
            leaves: each()
                .map(|(name, site)| Leaf { name, lifetime, stored: site.stored.leaf })
                .collect(),
            consumers: each()
                .map(|(name, site)| site.consumer(format!("process of {name}")))
                .collect(),
            requests: self.requests.clone(),
            soak: self.soak.clone(),
            needs_fresh_evidence: false,
            is_clock_confirmed: self.is_clock_confirmed,
        };
        let plan = rotation::plan(
            &observed,
            Now { wall: self.wall, monotonic: Duration::from_secs(self.uptime) },
        );
        self.soak = plan.soak.clone();
        plan
    }

    pub(crate) fn apply(&mut self, step: &Step) {
        self.made += 1;
        let id = Fingerprint::of(&self.made.to_be_bytes());
        let index = match step {
            Step::NewAuthority { phase, previous } => {
                let newest = Authority {
                    id,
                    validity: Validity::starting(self.wall, self.policy.lifetime),
                    has_key: true,
                };
                self.state = Some(State { phase: *phase, newest, previous: previous.clone() });
                return;
            }
            Step::Advance(state) => {
                self.state = Some(state.clone());
                return;
            }
            Step::Publish { bundle } => {
                self.sites[*bundle].stored.bundle = self.state().trusted().copied().collect();
                *bundle
            }
            Step::Issue { leaf, signer, .. } => {
                let ca = self
                    .state()
                    .trusted()
                    .find(|ca| ca.id == *signer)
                    .expect("the signer is trusted");
                assert!(ca.has_key && ca.validity.contains(self.wall), "the signer can sign");
                let validity = Validity::starting(self.wall, Duration::from_secs(LEAF_LIFE))
                    .within(ca.validity);
                self.sites[*leaf].stored.leaf =
                    Some(StoredLeaf { id, issuer: Some(*signer), validity, as_specified: true });
                *leaf
            }
        };
        self.sites[index].changed_at.get_or_insert(self.uptime);
    }

    /// Whether every leaf, stored or loaded, is trusted by every bundle, stored or loaded.
    pub(crate) fn all_trust_all(&self) -> bool {
        let in_use = || self.sites.iter().flat_map(|site| [&site.stored, &site.loaded]);
        in_use().filter_map(|files| files.leaf).all(|leaf| {
            in_use().all(|files| files.bundle.iter().any(|ca| Some(ca.id) == leaf.issuer))
        })
    }
}

impl Site {
    pub(crate) fn load(&mut self) {
        (self.loaded, self.changed_at) = (self.stored.clone(), None);
    }

    fn consumer(&self, name: String) -> Consumer {
        let issuer = Seen::Is(self.loaded.leaf.and_then(|leaf| leaf.issuer));
        let trusted: BTreeSet<_> = self.loaded.bundle.iter().map(|ca| ca.id).collect();
        match self.behaviour {
            Behaviour::Dead => {
                Consumer { issuer: Seen::Failed("is down".into()), ..Consumer::named(name) }
            }
            Behaviour::Opaque => Consumer {
                issuer,
                trust: Seen::Unknown("shows only its leaf".into()),
                ..Consumer::named(name)
            },
            _ => Consumer { issuer, trust: Seen::Is(trusted), ..Consumer::named(name) },
        }
    }
}
