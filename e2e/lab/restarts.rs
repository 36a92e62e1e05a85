//! Records when the scheduler and the controller-manager of each node stop and start again. It reads
//! the host's `/proc`, so it relies on nothing that certshift says.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::lab::Lab;

/// The kernel keeps 15 characters of a program's name.
const PROGRAMS: [&str; 2] = ["kube-scheduler", "kube-controller"];
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

/// The time from the last sight of a process to the first sight of its successor.
#[derive(Debug)]
pub(crate) struct Restart {
    pub(crate) node: String,
    program: &'static str,
    start: Duration,
    end: Duration,
}

/// Returns the restarts that happen while `scenario` runs, in the order of their starts.
pub(crate) fn record(lab: &Lab, scenario: impl FnOnce()) -> Vec<Restart> {
    let mut watches = Vec::new();
    for node in &lab.nodes {
        let network = lab.on(node, "readlink /proc/self/ns/net").expect(0).stdout;
        watches.extend(PROGRAMS.map(|program| Watch::new(node, network.trim(), program)));
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let sampler = scope.spawn(|| {
            let (began, mut restarts) = (Instant::now(), Vec::new());
            while !is_over.load(Ordering::Relaxed) || watches.iter().any(|it| it.is_down(began)) {
                restarts.extend(watches.iter_mut().filter_map(|watch| watch.sample(began)));
                thread::sleep(SAMPLE_INTERVAL);
            }
            restarts.sort_by_key(|restart| restart.start);
            restarts
        });
        let stop = SetOnDrop(&is_over);
        scenario();
        drop(stop);
        sampler.join().unwrap()
    })
}

#[track_caller]
pub(crate) fn assert_none_overlap(restarts: &[Restart]) {
    for Restart { node, program, start, end } in restarts {
        println!("{node} {program}: from {start:.1?} to {end:.1?}");
    }
    for pair in restarts.windows(2) {
        assert!(pair[0].end <= pair[1].start, "these overlap: {pair:?}");
    }
}

struct Watch {
    node: String,
    network: PathBuf,
    program: &'static str,
    /// Its folder in `/proc`.
    process: PathBuf,
    last_seen: Duration,
}

impl Watch {
    fn new(node: &str, network: &str, program: &'static str) -> Self {
        let (node, network) = (node.to_owned(), network.into());
        let watch =
            Self { node, network, program, process: PathBuf::new(), last_seen: Duration::ZERO };
        Self { process: watch.find().unwrap(), ..watch }
    }

    fn sample(&mut self, began: Instant) -> Option<Restart> {
        let (start, now) = (self.last_seen, began.elapsed());
        if self.is_at(&self.process) {
            self.last_seen = now;
            return None;
        }
        (self.process, self.last_seen) = (self.find()?, began.elapsed());
        Some(Restart { node: self.node.clone(), program: self.program, start, end: self.last_seen })
    }

    /// A process that has been gone for longer than the kubelet's longest back-off is given up.
    fn is_down(&self, began: Instant) -> bool {
        !self.is_at(&self.process) && began.elapsed() < self.last_seen + Duration::from_secs(330)
    }

    fn find(&self) -> Option<PathBuf> {
        fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).find(|it| self.is_at(it))
    }

    fn is_at(&self, process: &Path) -> bool {
        fs::read_to_string(process.join("comm")).is_ok_and(|name| name.trim() == self.program)
            && fs::read_link(process.join("ns/net")).is_ok_and(|network| network == self.network)
    }
}

/// Stops the sampler even if the scenario panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
