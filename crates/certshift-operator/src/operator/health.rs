//! The operator's health, which is that of its watches.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use serde_json::{Map, Value};

use certshift_files::lock;
use certshift_kube::legacy::api::{Health, Watch};

/// A restart is worth a try when a watch has failed for this long while the Lease can be read.
const PATIENCE: Duration = Duration::from_secs(300);

pub(super) struct Vitals {
    pub(super) is_leader: AtomicBool,
    watches: Vec<Watch>,
    /// Since when the Lease has been in reach, or else why it is not.
    lease: Mutex<Result<Instant, Problem>>,
}

impl Vitals {
    pub(super) fn new(watches: Vec<Watch>) -> Self {
        Self { is_leader: AtomicBool::new(false), watches, lease: Mutex::new(Ok(Instant::now())) }
    }

    pub(super) fn note_lease(&self, problem: Option<Problem>) {
        let mut lease = lock(&self.lease);
        match problem {
            Some(problem) => *lease = Err(problem),
            None if lease.is_err() => *lease = Ok(Instant::now()),
            None => {}
        }
    }

    /// A resource that is watched twice has the state of the worse watch.
    fn states(&self) -> BTreeMap<String, (bool, &'static str)> {
        let mut states = BTreeMap::new();
        for watch in &self.watches {
            let state = match watch.health() {
                Health::Starting => (false, "starting"),
                Health::Synced => (true, "synced"),
                Health::Absent => (true, "absent"),
                Health::Failing { .. } => (false, "failing"),
            };
            let known = states.entry(watch.kind.resource()).or_insert(state);
            *known = state.min(*known);
        }
        states
    }
}

impl AdminSource for Vitals {
    fn not_ready_reason(&self) -> Option<String> {
        if lock(&self.lease).is_err() {
            return Some("the Lease is out of reach".to_owned());
        }
        let (resource, (_, state)) = self.states().into_iter().find(|(_, (is_up, _))| !is_up)?;
        Some(format!("the watch of {resource} is {state}"))
    }

    fn unhealthy_reason(&self) -> Option<String> {
        lock(&self.lease).as_ref().ok().filter(|since| since.elapsed() > PATIENCE)?;
        // No restart grants a permission.
        let stuck = self.watches.iter().find(|watch| {
            matches!(watch.health(), Health::Failing { since, problem }
                if since.elapsed() > PATIENCE && problem.code != Code::Forbidden)
        })?;
        Some(format!("the watch of {} keeps failing", stuck.kind.resource()))
    }

    fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = lock(&self.lease).clone().err().into_iter().collect();
        for watch in &self.watches {
            if let Health::Failing { problem, .. } = watch.health() {
                problem.add_if_new(&mut problems);
            }
        }
        problems
    }

    fn status(&self, status: &mut Map<String, Value>) {
        status.insert("leader".into(), self.is_leader.load(Relaxed).into());
        let states = self.states().into_iter().map(|(resource, (_, state))| (resource, state));
        status.insert("watches".into(), states.collect());
    }

    fn metrics(&self, metrics: &mut Metrics) {
        let help = "1 on the replica that holds the Lease";
        metrics.gauge("certshift_leader", help, &[], self.is_leader.load(Relaxed));
        for (resource, (is_up, _)) in self.states() {
            let help = "1 while the watch of a resource is up to date";
            metrics.gauge("certshift_watch_up", help, &[("resource", &resource)], is_up);
        }
    }
}
