use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use testkit::{Dir, Output, output, wait};

pub(crate) fn shell_command(dir: &Dir, script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", script]).current_dir(dir.path());
    command.env("CERTSHIFT", testkit::Process::built("certshift"));
    command
}

/// Runs a script that must succeed, with the binary's path in `$CERTSHIFT`.
#[track_caller]
pub(crate) fn shell(dir: &Dir, script: &str) -> Output {
    output(&mut shell_command(dir, script)).expect(0)
}

/// A request that is made again and again, until this is dropped.
pub(crate) struct Load {
    tally: Arc<Tally>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Tally {
    stop: AtomicBool,
    succeeded: AtomicUsize,
    failures: Mutex<Vec<String>>,
}

impl Load {
    pub(crate) fn start(mut request: impl FnMut() -> Result<(), String> + Send + 'static) -> Self {
        const MOST_REQUESTS: usize = 1_000_000;
        let tally = Arc::<Tally>::default();
        let shared = tally.clone();
        let thread = std::thread::spawn(move || {
            for _ in (0..MOST_REQUESTS).take_while(|_| !shared.stop.load(Relaxed)) {
                match request() {
                    Ok(()) => _ = shared.succeeded.fetch_add(1, Relaxed),
                    Err(failure) => shared.failures.lock().unwrap().push(failure),
                }
            }
        });
        Self { tally, thread: Some(thread) }
    }

    pub(crate) fn succeeded(&self) -> usize {
        self.tally.succeeded.load(Relaxed)
    }

    #[track_caller]
    pub(crate) fn wait_for_more(&self, requests: usize) {
        let goal = self.succeeded() + requests;
        let reached = wait::within(wait::LIMIT, || (self.succeeded() >= goal).then_some(()));
        assert!(reached.is_some(), "requests do not succeed: {:?}", self.take_failures().last());
    }

    pub(crate) fn take_failures(&self) -> Vec<String> {
        std::mem::take(&mut self.tally.failures.lock().unwrap())
    }

    /// Waits for a few more requests, so that it is known to be at work.
    #[track_caller]
    #[expect(clippy::print_stdout, reason = "the figure is shown with --nocapture")]
    pub(crate) fn assert_none_failed(&self, name: &str) {
        self.wait_for_more(3);
        let failures = self.take_failures();
        assert!(failures.is_empty(), "{name}: {} failed, first: {}", failures.len(), failures[0]);
        println!("{name}: {} requests, 0 failed", self.succeeded());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.tally.stop.store(true, Relaxed);
        let result = self.thread.take().unwrap().join();
        assert!(result.is_ok() || std::thread::panicking(), "the load itself panicked");
    }
}

/// Neither its log nor its admin endpoint shows a key, or any of `samples`.
#[track_caller]
pub(crate) fn assert_keeps_secrets(process: &testkit::Process, admin: &str, samples: &[String]) {
    let [metrics, status] =
        ["/metrics", "/status"].map(|path| testkit::net::http("GET", admin, path).unwrap().1);
    let told = [process.log(), metrics, status].concat();
    assert!(!told.contains("PRIVATE") && samples.iter().all(|sample| !told.contains(sample)));
}
