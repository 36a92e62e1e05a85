//! What the administrator asks for in one run, and how rough the run is.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::rotation::signer::Signer;
use crate::rotation::state::Purpose;
use crate::rotation::step::Step;

/// Successive seeds go through these, each time with another size of cluster.
const REQUESTS: [(Purpose, Option<Step>); 8] = [
    (Purpose::Rotate, None),
    (Purpose::Rotate, None),
    (Purpose::Extend, None),
    (Purpose::Rotate, Some(Step::Switch)),
    (Purpose::Rotate, Some(Step::Wait)),
    (Purpose::Rotate, Some(Step::Kubelets)),
    (Purpose::Rotate, Some(Step::Trust)),
    (Purpose::Rotate, Some(Step::Configure)),
];

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) control_planes: usize,
    pub(super) purpose: Purpose,
    pub(super) signers: BTreeSet<Signer>,
    pub(super) restarts_api_servers: bool,
    pub(super) abort_at: Option<Step>,
    /// The chance that an agent is killed after a write or a restart.
    pub(super) kill_chance: f64,
    /// How many other disturbances there are at most in each step. Since they end, a step cannot
    /// depend on one of them to end.
    pub(super) disturbances_per_step: usize,
}

impl Scenario {
    pub(super) fn new(seed: u64, random: &mut Rng) -> Self {
        let (purpose, mut abort_at) = REQUESTS[seed as usize % REQUESTS.len()];
        if abort_at == Some(Step::Configure) {
            abort_at = random.choice([Step::Enrol, Step::Distribute, Step::Configure]);
        }
        let is_first_round = seed < REQUESTS.len() as u64;
        let signers: BTreeSet<_> = match purpose {
            Purpose::Extend => Signer::CAS.into(),
            Purpose::Rotate if is_first_round || random.bool() => Signer::ALL.into(),
            Purpose::Rotate => {
                let count = random.usize(1..Signer::ALL.len());
                random.choose_multiple(Signer::ALL, count).into_iter().collect()
            }
        };
        let restarts_api_servers = match purpose {
            Purpose::Extend => random.bool(),
            Purpose::Rotate => {
                signers.contains(&Signer::Etcd) || signers.contains(&Signer::ServiceAccount)
            }
        };
        Self {
            control_planes: if seed.is_multiple_of(3) { 3 } else { 1 },
            purpose,
            signers,
            restarts_api_servers,
            abort_at,
            kill_chance: [0.03, 0.1, 0.25][random.usize(..3)],
            disturbances_per_step: random.usize(1..7),
        }
    }
}
