//! The operator's readiness and liveness, which follow its watches and its Lease.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use certshift_files::lock;
use certshift_kube::watch::{WatchHealth, WatchMonitor};
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use serde_json::{Map, Value};

/// A restart is worth a try when a watch has failed for this long while the Lease can be read.
const UNHEALTHY_AFTER: Duration = Duration::from_secs(300);

pub(crate) struct OperatorHealth {
    is_leader: AtomicBool,
    monitors: Vec<WatchMonitor>,
    /// Since when the Lease has been reachable, or else why it is not.
    lease: Mutex<Result<Instant, Problem>>,
}

/// A watch's health without its details. The variants are ordered from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WatchState {
    Failing,
    Starting,
    Absent,
    Synced,
}

impl OperatorHealth {
    pub(crate) fn new(monitors: Vec<WatchMonitor>) -> Self {
        Self { is_leader: AtomicBool::new(false), monitors, lease: Mutex::new(Ok(Instant::now())) }
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.is_leader.load(Relaxed)
    }

    pub(crate) fn set_leader(&self, is_leader: bool) {
        self.is_leader.store(is_leader, Relaxed);
    }

    pub(crate) fn set_lease_problem(&self, problem: Option<Problem>) {
        let mut lease = lock(&self.lease);
        match problem {
            Some(problem) => *lease = Err(problem),
            None if lease.is_err() => *lease = Ok(Instant::now()),
            None => {}
        }
    }

    /// A resource that is watched twice has the state of the worse watch.
    fn states_by_resource(&self) -> BTreeMap<String, WatchState> {
        let mut states = BTreeMap::new();
        for monitor in &self.monitors {
            let state = WatchState::of(&monitor.health());
            let known = states.entry(monitor.kind.resource()).or_insert(state);
            *known = state.min(*known);
        }
        states
    }
}

impl AdminSource for OperatorHealth {
    fn not_ready_reason(&self) -> Option<String> {
        if lock(&self.lease).is_err() {
            return Some("the Lease is out of reach".to_owned());
        }
        let (resource, state) =
            self.states_by_resource().into_iter().find(|(_, state)| !state.is_up())?;
        Some(format!("the watch of {resource} is {}", state.as_str()))
    }

    fn unhealthy_reason(&self) -> Option<String> {
        lock(&self.lease).as_ref().ok().filter(|since| since.elapsed() > UNHEALTHY_AFTER)?;
        // A restart would not grant a missing permission.
        let stuck = self.monitors.iter().find(|monitor| {
            matches!(monitor.health(), WatchHealth::Failing { since, problem }
                if since.elapsed() > UNHEALTHY_AFTER && problem.code != Code::Forbidden)
        })?;
        Some(format!("the watch of {} keeps failing", stuck.kind.resource()))
    }

    fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = lock(&self.lease).clone().err().into_iter().collect();
        for monitor in &self.monitors {
            if let WatchHealth::Failing { problem, .. } = monitor.health() {
                problem.add_if_new(&mut problems);
            }
        }
        problems
    }

    fn status(&self, status: &mut Map<String, Value>) {
        status.insert("leader".into(), self.is_leader().into());
        let states = self
            .states_by_resource()
            .into_iter()
            .map(|(resource, state)| (resource, state.as_str()));
        status.insert("watches".into(), states.collect());
    }

    fn metrics(&self, metrics: &mut Metrics) {
        metrics.gauge(
            "certshift_leader",
            "1 on the replica that holds the Lease",
            &[],
            self.is_leader(),
        );
        for (resource, state) in self.states_by_resource() {
            let help = "1 while the watch of a resource is up to date";
            metrics.gauge("certshift_watch_up", help, &[("resource", &resource)], state.is_up());
        }
    }
}

impl WatchState {
    fn of(health: &WatchHealth) -> Self {
        match health {
            WatchHealth::Failing { .. } => Self::Failing,
            WatchHealth::Starting => Self::Starting,
            WatchHealth::Absent => Self::Absent,
            WatchHealth::Synced => Self::Synced,
        }
    }

    fn is_up(self) -> bool {
        matches!(self, Self::Absent | Self::Synced)
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::Starting => "starting",
            Self::Absent => "absent",
            Self::Synced => "synced",
        }
    }
}
