//! Restarts one component by stopping its process. The kubelet, or the kubelet's own service
//! manager, starts it again.

use std::io;
use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use jiff::Timestamp;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::live_run::{LiveRun, poll};
use crate::names::Component;
use crate::observe::manifest::Container;
use crate::observe::process::Process;
use crate::plan::preflight::check_would_start;
use crate::problems::{kubelet_down, not_running};

/// The time that the kubelet gives a Pod before it kills it.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// Stops the container's `process` if it is sure to come back, and returns the new process.
pub(super) async fn restart_container(
    run: &mut LiveRun<'_>,
    container: &Container,
    process: &Process,
) -> Result<Process, Problem> {
    let component = &container.component;
    check_would_start(run.root, run.inventory, container, Timestamp::now())?;
    // Check the kubelet before every restart, since nothing else would start the container again.
    run.components().check_kubelet_health().await.map_err(|cause| kubelet_down(&cause))?;
    stop_process(run, component, process).await?;
    let new_process =
        async || Process::of_container(run.root, container).ok_or_else(|| not_running(component));
    let what = format!("the kubelet to start {component}");
    run.wait_for(&what, run.options.timeout, new_process).await
}

/// Sends SIGTERM, and SIGKILL after the grace period. Records the restart once the process has exited.
pub(super) async fn stop_process(
    run: &mut LiveRun<'_>,
    component: &Component,
    process: &Process,
) -> Result<(), Problem> {
    run.options.report_progress(&format!("restarting {component} (process {})", process.pid));
    let failed = |cause: String| {
        Problem::new(
            Code::ActionFailed,
            component,
            format!("could not be stopped: {cause}"),
            "run this as root, on the node itself",
        )
    };
    let has_exited = async || if process.is_running() { Err(()) } else { Ok(()) };
    for signal in [Signal::TERM, Signal::KILL] {
        send_signal(process, signal).map_err(|error| failed(error.to_string()))?;
        if poll(GRACE_PERIOD, has_exited).await.is_ok() {
            run.report.restarted.push(component.clone());
            return Ok(());
        }
    }
    Err(failed(format!("it outlived SIGKILL by {}", duration::format(GRACE_PERIOD))))
}

/// Never signals another process that has taken over the id: the pidfd is opened first, and then
/// the process is checked to be the same.
fn send_signal(process: &Process, signal: Signal) -> io::Result<()> {
    let pid = Pid::from_raw(process.pid).ok_or(io::ErrorKind::InvalidInput)?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty());
    if !process.is_running() {
        return Ok(());
    }
    match pidfd {
        Ok(pidfd) => Ok(pidfd_send_signal(pidfd, signal)?),
        // Linux before 5.3 has no pidfd.
        Err(_) => Ok(kill_process(pid, signal)?),
    }
}
