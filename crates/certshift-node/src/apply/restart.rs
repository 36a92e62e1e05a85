//! Restarts one component by stopping its process. The kubelet, or the kubelet's own service
//! manager, starts it again.

use std::io;
use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use jiff::Timestamp;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::live_run::{LiveRun, poll};
use crate::names::Component;
use crate::observe::container::Container;
use crate::observe::kubeconfig_user::KubeconfigUser;
use crate::observe::process::Process;
use crate::plan::preflight::Preflight;
use crate::problems::{cannot_use_server, kubelet_down, not_running, stale_process};

/// The time that the kubelet gives a Pod before it kills it.
const GRACE_PERIOD: Duration = Duration::from_secs(30);
/// A load balancer needs some time to find that this node's API server is back.
const SERVER_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the process of `user` if it holds an old file, with the problem that says so.
pub(super) fn due_restart(run: &LiveRun<'_>, user: &KubeconfigUser) -> Option<(Process, Problem)> {
    let running = user.process(run.root, run.inventory)?;
    let file = &run.inventory.certificate(running.outdated?)?.source;
    let problem = stale_process(run.root, user.component(), running.process.pid, file);
    Some((running.process, problem))
}

pub(super) async fn restart_user(
    run: &mut LiveRun<'_>,
    user: &KubeconfigUser,
) -> Result<(), Problem> {
    if due_restart(run, user).is_none() {
        return Ok(());
    }
    // A write that the plan counted on may have failed.
    preflight(run).check_user(user)?;
    check_new_kubeconfig(run, user).await?;
    match due_restart(run, user) {
        Some((process, _)) => restart_process(run, user, &process).await,
        None => Ok(()),
    }
}

pub(super) async fn restart_process(
    run: &mut LiveRun<'_>,
    user: &KubeconfigUser,
    process: &Process,
) -> Result<(), Problem> {
    match &user.container {
        Some(container) => restart_container(run, container, process).await,
        // The service manager starts the kubelet again, and its containers keep running meanwhile.
        None => stop_process(run, &Component::Kubelet, process).await,
    }
}

pub(super) async fn restart_api_server(
    run: &mut LiveRun<'_>,
    reason: &Problem,
) -> Result<(), Problem> {
    let component = &Component::ApiServer;
    let container =
        run.inventory.layout.container(component).ok_or_else(|| not_running(component))?;
    let process =
        Process::of_container(run.root, container).ok_or_else(|| not_running(component))?;
    preflight(run).check_container(container)?;
    run.options.report_progress(&reason.summary());
    restart_container(run, container, &process).await
}

pub(super) fn preflight<'a>(run: &LiveRun<'a>) -> Preflight<'a> {
    Preflight { inventory: run.inventory, writes: &[], now: Timestamp::now() }
}

/// A container that works is not stopped for a kubeconfig that does not. The kubelet and kube-vip
/// cannot be checked in advance, since their server may be down until they are back.
pub(super) async fn check_new_kubeconfig(
    run: &LiveRun<'_>,
    user: &KubeconfigUser,
) -> Result<(), Problem> {
    let can_check = user.container.is_some() && user.virtual_address().is_none();
    for name in user.kubeconfigs.iter().filter(|_| can_check && run.progress.api_is_up()) {
        let Some(client) = run.components().client(*name, user.master()) else { continue };
        let what = format!("{} to accept {name}", client.endpoint);
        let access =
            run.wait_for(&what, SERVER_TIMEOUT, async || client.check_access().await).await;
        access.map_err(|error| {
            let problem = cannot_use_server(&client.credentials.source, &client.endpoint, &error);
            let message = format!("{}; so {} is not restarted", problem.message, user.component());
            Problem { message, ..problem }
        })?;
    }
    Ok(())
}

/// Stops the container's `process`, and waits until the kubelet has started another.
async fn restart_container(
    run: &mut LiveRun<'_>,
    container: &Container,
    process: &Process,
) -> Result<(), Problem> {
    let component = &container.component;
    check_kubelet(run).await?;
    stop_process(run, component, process).await?;
    // Without the API it would only fail again, and the kubelet may be backing off for minutes.
    if !run.progress.api_is_up() {
        return Ok(());
    }
    let new_process =
        async || Process::of_container(run.root, container).ok_or_else(|| not_running(component));
    let what = format!("the kubelet to start {component}");
    run.wait_for(&what, run.options.timeout, new_process).await.map(drop)
}

/// The kubelet is checked before every restart, since nothing else would start a container again.
pub(super) async fn check_kubelet(run: &LiveRun<'_>) -> Result<(), Problem> {
    let health = run.components().check_kubelet_health().await;
    health.map_err(|cause| kubelet_down(&cause.to_string()))
}

async fn stop_process(
    run: &mut LiveRun<'_>,
    component: &Component,
    process: &Process,
) -> Result<(), Problem> {
    run.options.confirm_permit().await?;
    signal(run, component, process)?;
    wait_for_exit(run, component, process, GRACE_PERIOD).await
}

/// Asks the process to stop.
pub(super) fn signal(
    run: &LiveRun<'_>,
    component: &Component,
    process: &Process,
) -> Result<(), Problem> {
    run.options.report_progress(&format!("restarting {component} (process {})", process.pid));
    send_signal(process, Signal::TERM).map_err(|error| not_signalled(component, &error))
}

/// Sends SIGKILL after `grace_period`. Records the restart once the process has exited.
pub(super) async fn wait_for_exit(
    run: &mut LiveRun<'_>,
    component: &Component,
    process: &Process,
    grace_period: Duration,
) -> Result<(), Problem> {
    let has_exited = async || if process.is_running() { Err(()) } else { Ok(()) };
    if poll(grace_period, has_exited).await.is_err() {
        send_signal(process, Signal::KILL).map_err(|error| not_signalled(component, &error))?;
    }
    if poll(GRACE_PERIOD, has_exited).await.is_ok() {
        run.progress.record_stop(component);
        run.report.restarted.push(component.clone());
        return Ok(());
    }
    let message =
        format!("could not be stopped: it outlived SIGKILL by {}", duration::format(GRACE_PERIOD));
    Err(Problem::new(
        Code::ActionFailed,
        component,
        message,
        "see what it waits for, in the kernel's log",
    ))
}

/// Missing rights give `EPERM`. Only a security module gives `EACCES`.
fn not_signalled(component: &Component, error: &io::Error) -> Problem {
    let fix = if Errno::from_io_error(error) == Some(Errno::ACCESS) {
        "AppArmor or SELinux forbids the signal: run certshift unconfined (in the chart, agent.unconfined=true)"
    } else {
        "run this as root, on the node itself"
    };
    Problem::new(Code::ActionFailed, component, format!("could not be stopped: {error}"), fix)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_that_a_security_module_forbids_names_apparmor() {
        let fix = |errno: Errno| not_signalled(&Component::Kubelet, &errno.into()).fix;
        assert!(fix(Errno::ACCESS).contains("AppArmor") && fix(Errno::PERM).contains("as root"));
    }
}
