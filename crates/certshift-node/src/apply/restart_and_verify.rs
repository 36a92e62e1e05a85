//! Brings the running components in step with the files, one at a time: the kubelet, etcd, the API
//! server, and then each container that uses a kubeconfig.

use std::fs::File;
use std::time::{Duration, SystemTime};

use certshift_core::{Code, Problem, Severity};
use jiff::Timestamp;

use super::live_run::LiveRun;
use super::options::ApplyOptions;
use super::report::ChangeReport;
use super::restart::{restart_container, stop_process};
use super::verify::{verify_kubeconfig_user, verify_listener};
use crate::names::Component;
use crate::observe::certificate_file::FileFormat;
use crate::observe::etcd::Quorum;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::listener::Listener;
use crate::observe::process::Process;
use crate::plan::expiry::loopback_expiry_problem;
use crate::plan::preflight::check_valid;
use crate::plan::restarts::{
    KubeconfigUser, kubeconfig_users, pending_kubelet_restart, stale_process,
};
use crate::problems::{ALLOW_API_RESTART, container_problem, kubelet_down, not_running};
use crate::root::NodeRoot;

/// systemd starts a failing kubelet again every 10 s.
const KUBELET_START_TIMEOUT: Duration = Duration::from_secs(45);
/// A program that rejects its files has exited by this time.
const MIN_UPTIME_AFTER_RESTART: Duration = Duration::from_secs(2);

/// What the earlier steps mean for the containers that use a kubeconfig.
#[derive(Clone, Copy)]
struct Preconditions {
    api_is_up: bool,
    may_restart: bool,
}

/// Makes the pending restarts and verifies each component. Failures become problems in `report`.
pub(crate) async fn restart_and_verify(
    root: &NodeRoot,
    inventory: &Inventory,
    loopback_renew_before: Option<Duration>,
    options: ApplyOptions<'_>,
    report: &mut ChangeReport,
) {
    let run = &mut LiveRun { root, inventory, options, report, kubelet_is_up: true };
    let kubelet = update_kubelet(run).await;
    run.kubelet_is_up = kubelet.is_ok();
    run.record_failure(kubelet);

    // The API server needs etcd, so there is no point in waiting for it if etcd is down.
    let etcd = verify_etcd(run).await;
    let etcd_awaits_peers =
        etcd.as_ref().is_err_and(|problem| problem.code == Code::WaitingForPeers);
    let api = match etcd {
        Ok(()) => update_api_server(run, loopback_renew_before).await,
        Err(problem) => Err(problem),
    };
    let api_is_up = api.is_ok();
    run.record_failure(api);

    // Restart only if the API is up to verify it, or if etcd awaits its peers: then the user is
    // told that this node needs no second run.
    let mut may_restart = run.kubelet_is_up && (api_is_up || etcd_awaits_peers);
    for user in kubeconfig_users(root, inventory) {
        let earlier_restarts = run.report.restarted.len();
        let preconditions = Preconditions { api_is_up, may_restart };
        let result = update_kubeconfig_user(run, &user, preconditions).await;
        let was_stopped = run.report.restarted.len() > earlier_restarts;
        // Whatever kept this container from coming back would most likely stop the next one too.
        if was_stopped && result.is_err() {
            may_restart = false;
        }
        run.record_failure(result);
    }
}

/// Restarts the kubelet if that is pending, and waits until it is healthy.
async fn update_kubelet(run: &mut LiveRun<'_>) -> Result<(), Problem> {
    if let Some(kubelet) = Process::of_kubelet()
        && let Some(changed) = pending_kubelet_restart(run.root, run.inventory, &kubelet)
    {
        check_valid(changed, Timestamp::now())?;
        // The service manager starts the kubelet again, and its containers keep running meanwhile.
        stop_process(run, &Component::Kubelet, &kubelet).await?;
    }
    let is_healthy = async || {
        Process::of_kubelet().ok_or("it is not running")?;
        run.components().check_kubelet_health().await
    };
    let health = run.wait_for("the kubelet", KUBELET_START_TIMEOUT, is_healthy).await;
    health.map_err(|cause| kubelet_down(&cause))
}

/// Fails if etcd has no quorum. A port that serves an old certificate is only recorded as a
/// problem, since the API server can still work.
async fn verify_etcd(run: &mut LiveRun<'_>) -> Result<(), Problem> {
    let etcd = run.components().etcd();
    let listeners = etcd.listeners();
    if listeners.is_empty() {
        return Ok(());
    }
    match run.wait_for("etcd's quorum", run.startup_timeout(), async || etcd.quorum().await).await {
        Ok(Quorum::Reached) => {}
        Ok(Quorum::WaitingFor(peers)) => {
            let peers = peers.join(", ");
            return Err(Problem::new(
                Code::WaitingForPeers,
                Component::Etcd,
                format!("has no quorum yet. This node has done its part, and waits for {peers}"),
                "run certshift node renew on those nodes",
            ));
        }
        Err(cause) => {
            let message = format!("is not healthy: {cause}");
            return Err(container_problem(Code::Unreachable, &Component::Etcd, &message));
        }
    }
    let restart_by_hand =
        "stop etcd's process while the other members are healthy; the kubelet starts it again";
    for listener in &listeners {
        let result = verify_listener(run, listener).await.map_err(|problem| match problem.code {
            Code::Stale => problem.with_fix(restart_by_hand),
            _ => problem,
        });
        run.record_failure(result);
    }
    Ok(())
}

/// Verifies the API server, and restarts it if that is both needed and allowed. Fails if it is not
/// ready in the end. A restart that is not allowed is only recorded as a problem.
async fn update_api_server(
    run: &mut LiveRun<'_>,
    loopback_renew_before: Option<Duration>,
) -> Result<(), Problem> {
    let components = run.components();
    let container = run.inventory.layout.container(&Component::ApiServer);
    let (Some(listener), Some(container)) = (components.api_server_listener(), container) else {
        return Ok(());
    };
    let is_listening = async || match listener.verify().await {
        Err(problem) if problem.code != Code::Stale => Err(problem),
        _ => Ok(()),
    };
    run.wait_for("the API server", run.startup_timeout(), is_listening).await?;

    if let Some(reason) = reason_to_restart_api(run, &listener, loopback_renew_before).await {
        if run.options.allow_api_restart
            && run.kubelet_is_up
            && let Some(process) = Process::of_container(run.root, container)
        {
            run.options.report_progress(&reason.summary());
            restart_container(run, container, &process).await?;
            let serves_new_file = async || listener.verify().await;
            run.wait_for("the API server", run.options.timeout, serves_new_file).await?;
            let Listener { component, endpoint, expected } = &listener;
            run.record_verified(format!(
                "{component} at {endpoint} serves {} after its restart",
                expected.source
            ));
        } else {
            let problem = Problem { severity: Severity::Error, ..reason };
            run.report.problems.push(problem.with_fix(ALLOW_API_RESTART));
        }
    }

    let is_ready = async || components.check_api_server_ready().await;
    let ready = run.wait_for("the API server to be ready", run.startup_timeout(), is_ready).await;
    ready.map_err(|cause| {
        let message = format!("is not ready: {cause}");
        container_problem(Code::Unreachable, &Component::ApiServer, &message)
    })
}

/// The API server needs a restart if it does not reload its serving certificate, even when
/// prompted, or if its loopback certificate is due.
async fn reason_to_restart_api(
    run: &mut LiveRun<'_>,
    listener: &Listener<'_>,
    loopback_renew_before: Option<Duration>,
) -> Option<Problem> {
    let mut reloaded = verify_listener(run, listener).await;
    if reloaded.is_err() && touch_key(run.root, listener.expected) {
        reloaded = verify_listener(run, listener).await;
    }
    if let Err(problem) = reloaded {
        return Some(problem);
    }
    let loopback = run.components().loopback_certificate().await?;
    loopback_expiry_problem(&loopback, loopback_renew_before, Timestamp::now())
}

/// Prompts the API server to reload, and returns whether the key could be touched. If the old
/// certificate has a hard link, the server's file watch misses its replacement, but the server
/// still watches the key.
fn touch_key(root: &NodeRoot, stored: &StoredCertificate) -> bool {
    let FileFormat::KeyPair { key } = &stored.file.format else { return false };
    File::open(root.resolve(key)).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
}

/// Restarts the container if that is pending, and verifies it if the API is up.
async fn update_kubeconfig_user(
    run: &mut LiveRun<'_>,
    user: &KubeconfigUser<'_>,
    Preconditions { api_is_up, may_restart }: Preconditions,
) -> Result<(), Problem> {
    let (root, container, component) = (run.root, user.container, &user.container.component);
    let timeout = if api_is_up { run.startup_timeout() } else { Duration::ZERO };
    let find_process =
        async || Process::of_container(root, container).ok_or_else(|| not_running(component));
    let mut process = match run.wait_for(component.as_str(), timeout, find_process).await {
        Ok(process) => process,
        // Without the API the container keeps failing. It reads the new file at its next start.
        Err(_) if !api_is_up => return Ok(()),
        Err(problem) => return Err(problem),
    };

    let mut min_uptime = Duration::ZERO;
    if let Some(changed) = user.pending_restart(root, &process) {
        for kubeconfig in &user.kubeconfigs {
            check_valid(kubeconfig, Timestamp::now())?;
        }
        if !may_restart {
            return Err(stale_process(root, component, &process, changed));
        }
        process = restart_container(run, container, &process).await?;
        min_uptime = MIN_UPTIME_AFTER_RESTART;
    }
    if api_is_up {
        verify_kubeconfig_user(run, user, process, min_uptime).await?;
    }
    Ok(())
}
