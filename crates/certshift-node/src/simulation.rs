//! A cluster replaces or extends its signers while agents are killed, nodes reboot and kubeadm
//! strips cross-signed certificates.
//!
//! The nodes' files are real, and so is the code that reads, plans and writes them. The processes,
//! the probes and the agents' loop are models. After each rename and each restart, every certificate
//! and token in use must be accepted by its peers, both as they run and as they would start.
//!
//! `CERTSHIFT_TEST_SEEDS=0..500` runs other seeds than the default ones. A seed fixes the order of
//! events, but not the keys.

mod agent;
mod cluster;
mod coordinator;
mod disturbances;
mod invariants;
mod node;
mod outcome;
mod probes;
mod refusals;
mod report;
mod scenario;
mod snapshot;
mod tree;
mod verifier;

use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use self::cluster::{Cluster, Counts, Event};

const DEFAULT_SEEDS: Range<u64> = 0..8;
/// A change that takes more reconciles than this is stuck.
const MAX_RECONCILES: usize = 1000;

#[test]
fn every_certificate_and_token_in_use_is_accepted_through_kills_and_reboots() {
    let (remaining, total) = (Mutex::new(seeds()), Mutex::new(Counts::new()));
    let next_seed = || remaining.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                for (event, count) in std::iter::from_fn(next_seed).flat_map(simulate) {
                    *total.lock().unwrap().entry(event).or_default() += count;
                }
            });
        }
    });
    let total = total.into_inner().unwrap();
    println!("{total:?}");
    if seeds() == DEFAULT_SEEDS {
        let missing: Vec<_> = Event::ALL.iter().filter(|it| !total.contains_key(it)).collect();
        assert!(missing.is_empty(), "no seed has tried {missing:?}");
    }
}

fn simulate(seed: u64) -> Counts {
    let mut cluster = Cluster::of_seed(seed);
    cluster.run_until(Cluster::is_complete);
    cluster.assert_outcome();
    cluster.counts.clone()
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("CERTSHIFT_TEST_SEEDS") else { return DEFAULT_SEEDS };
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.filter(|it| !it.is_empty()).expect("CERTSHIFT_TEST_SEEDS must be a range such as 0..500")
}

impl Cluster {
    fn run_until(&mut self, has_arrived: impl Fn(&Self) -> bool) {
        for _ in 0..MAX_RECONCILES {
            if has_arrived(self) {
                return;
            }
            self.disturb();
            self.reconcile_one_node();
            self.coordinate();
        }
        let reports: Vec<_> = self.nodes.iter().map(|node| (node.name, &node.report)).collect();
        panic!("the change is stuck at {:?}: {reports:#?}", self.rotation().position());
    }

    fn is_complete(&self) -> bool {
        self.nodes.iter().all(|node| node.is_on() && node.is_complete() && node.stripped.is_empty())
    }
}
