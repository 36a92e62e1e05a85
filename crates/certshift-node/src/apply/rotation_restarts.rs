//! The restarts that only a change of CAs or of the token key needs.

use std::time::Duration;

use certshift_core::{Code, Problem};

use super::live_run::{LiveRun, poll};
use super::restart::{
    check_kubelet, check_new_kubeconfig, preflight, restart_process, signal, wait_for_exit,
};
use crate::names::Component;
use crate::observe::components::check_listening;
use crate::observe::container::Container;
use crate::observe::kubeconfig_user::KubeconfigUser;
use crate::observe::process::Process;
use crate::observe::rotation::servers::unhealthy_peer;
use crate::plan::steps::{Flag, ServerRestart};
use crate::problems::{container_problem, not_running};

/// An API server that has closed its port gets this long for the requests that are under way.
/// Without a grace period for watches, it would otherwise wait a minute for those.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// The longest shutdown delay that is waited for.
const MAX_SHUTDOWN_DELAY: Duration = Duration::from_secs(120);
const ETCD_GRACE_PERIOD: Duration = Duration::from_secs(30);

pub(super) async fn reload(run: &mut LiveRun<'_>, user: &KubeconfigUser) -> Result<(), Problem> {
    // A scheduler or a controller-manager exits by itself when its API server is down for a while.
    let stale = |run: &LiveRun<'_>| {
        let running = user.process(run.root, run.inventory)?;
        (running.process.started < run.began || running.outdated.is_some())
            .then_some(running.process)
    };
    if stale(run).is_none() {
        return Ok(());
    }
    preflight(run).check_user(user)?;
    check_new_kubeconfig(run, user).await?;
    match stale(run) {
        Some(process) => restart_process(run, user, &process).await,
        None => Ok(()),
    }
}

/// etcd is stopped only once the API server has gone, so that no request fails for lack of etcd.
pub(super) async fn restart_servers(
    run: &mut LiveRun<'_>,
    step: &ServerRestart,
) -> Result<(), Problem> {
    let api_server = container(run, &Component::ApiServer)?;
    let etcd = step.includes_etcd.then(|| container(run, &Component::Etcd)).transpose()?;
    [api_server].into_iter().chain(etcd).try_for_each(|it| preflight(run).check_container(it))?;
    check_kubelet(run).await?;
    run.options.confirm_permit().await?;
    if let Some(peers) = &step.peers
        && let Some(fault) = unhealthy_peer(run.inventory, peers).await
    {
        let message = format!("is not restarted, because {fault}");
        return Err(Problem::new(
            Code::WaitingForPeers,
            Component::ApiServer,
            message,
            "repair that member",
        ));
    }
    if let Some(process) = Process::of_container(run.root, api_server) {
        signal(run, &Component::ApiServer, &process)?;
        has_closed_port(run, &process).await;
        wait_for_exit(run, &Component::ApiServer, &process, DRAIN_TIME).await?;
    }
    if let Some(process) = etcd.and_then(|etcd| Process::of_container(run.root, etcd)) {
        signal(run, &Component::Etcd, &process)?;
        wait_for_exit(run, &Component::Etcd, &process, ETCD_GRACE_PERIOD).await?;
    }
    Ok(())
}

pub(super) async fn await_flags(run: &mut LiveRun<'_>, flags: &[Flag]) -> Result<(), Problem> {
    let Some(component) = flags.first().map(|flag| &flag.component) else { return Ok(()) };
    let container = container(run, component)?;
    let has_all = |process: &Process| {
        let arguments = process.arguments();
        arguments.is_some_and(|it| flags.iter().all(|flag| it.flag(flag.name) == Some(&flag.value)))
    };
    let old = Process::of_container(run.root, container).filter(|it| !has_all(it));
    // The kubelet would wait 30 s for the old server's watches, and its Node would turn NotReady.
    if let Some(old) = old
        && *component == Component::ApiServer
        && has_closed_port(run, &old).await
    {
        wait_for_exit(run, component, &old, DRAIN_TIME).await?;
    }
    let has_flags = async || {
        Process::of_container(run.root, container).filter(has_all).map(drop).ok_or_else(|| {
            container_problem(Code::NotRunning, component, "is not running with its new flags")
        })
    };
    let what = format!("the kubelet to start {component} with its new flags");
    run.wait_for(&what, run.options.timeout, has_flags).await?;
    if !run.report.restarted.contains(component) {
        run.progress.record_stop(component);
        run.report.restarted.push(component.clone());
    }
    Ok(())
}

/// Waits until an API server that is shutting down takes no more connections.
async fn has_closed_port(run: &LiveRun<'_>, process: &Process) -> bool {
    let Some(listener) = run.components().api_server_listener() else { return false };
    let is_closed = async || {
        let is_open = process.is_running() && check_listening(&listener.endpoint).await.is_ok();
        if is_open { Err(()) } else { Ok(()) }
    };
    poll(MAX_SHUTDOWN_DELAY, is_closed).await.is_ok()
}

fn container<'a>(run: &LiveRun<'a>, component: &Component) -> Result<&'a Container, Problem> {
    run.inventory.layout.container(component).ok_or_else(|| not_running(component))
}
