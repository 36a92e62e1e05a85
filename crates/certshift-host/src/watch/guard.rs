//! Ending the supervised program when `watch` dies without a chance to do so, as on SIGKILL.
//!
//! The *guard* is a second process of this binary. `watch` writes to its standard input what it
//! supervises, and the kernel closes that pipe however `watch` ends. Linux's parent-death signal
//! would not do: it reaches only the direct child, and is lost when that changes its user.

use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The guard's `argv[0]`, by which the binary knows that it is one.
const PROCESS_NAME: &str = "certshift-guard";

pub(super) struct Guard {
    /// This is `None` if there is no guard process.
    pipe: Option<ChildStdin>,
    stop_timeout: Duration,
}

impl Guard {
    pub(super) fn start(stop_timeout: Duration) -> Self {
        let mut command = Command::new("/proc/self/exe");
        // In a group of its own, it does not get the signals that are meant for `watch`.
        command.arg0(PROCESS_NAME).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // When PID 1 ends, the kernel ends all the other processes.
        let child = (std::process::id() != 1).then(|| command.spawn()).transpose();
        let child = child.unwrap_or_else(|error| {
            tracing::warn!("the program will outlive a killed watch, which has no guard: {error}");
            None
        });
        Self { pipe: child.and_then(|child| child.stdin), stop_timeout }
    }

    /// `target` is a process, or a negated process group, as for `kill`.
    pub(super) fn protect(&mut self, target: Pid) {
        self.send(&format!("{target} {}\n", self.stop_timeout.as_millis()));
    }

    /// The target has ended, and its id may pass to another process.
    pub(super) fn release(&mut self) {
        self.send("\n");
    }

    fn send(&mut self, line: &str) {
        // This fails only if someone has killed the guard.
        let _ = self.pipe.as_mut().map(|pipe| pipe.write_all(line.as_bytes()));
    }
}

/// If this process was started as a guard, does that job and returns true.
pub fn run_if_guard() -> bool {
    if std::env::args_os().next().is_none_or(|name| name != PROCESS_NAME) {
        return false;
    }
    let last_line = io::stdin().lock().lines().map_while(Result::ok).last();
    if let Some((target, stop_timeout)) = last_line.as_deref().and_then(parse) {
        let began = Instant::now();
        let mut is_alive = kill(target, Signal::SIGTERM).is_ok();
        while is_alive && began.elapsed() < stop_timeout {
            std::thread::sleep(Duration::from_millis(20));
            is_alive = kill(target, None).is_ok();
        }
        if is_alive {
            let _ = kill(target, Signal::SIGKILL);
        }
    }
    true
}

fn parse(line: &str) -> Option<(Pid, Duration)> {
    let (target, milliseconds) = line.split_once(' ')?;
    // To `kill`, -1 means every process, and 0 the caller's own group.
    let target = target.parse().ok().filter(|id: &i32| id.unsigned_abs() > 1)?;
    Some((Pid::from_raw(target), Duration::from_millis(milliseconds.parse().ok()?)))
}
