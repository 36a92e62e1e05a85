//! Verifies the kubelet, etcd and the API server, on which everything else depends.

use std::fs::File;
use std::time::{Duration, SystemTime};

use certshift_core::{Code, Problem};

use super::live_run::{LiveRun, poll};
use super::restart::restart_api_server;
use crate::names::Component;
use crate::observe::etcd::Quorum;
use crate::observe::inventory::StoredCertificate;
use crate::observe::listener::Listener;
use crate::observe::process::Process;
use crate::problems::{ALLOW_API_RESTART, container_problem, kubelet_down};

/// systemd starts a failing kubelet again every 10 s.
const KUBELET_START_TIMEOUT: Duration = Duration::from_secs(45);
/// The API server and etcd reload a certificate within a second.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn verify_kubelet_health(run: &LiveRun<'_>) -> Result<(), Problem> {
    let is_healthy = async || {
        Process::of_kubelet().ok_or("it is not running")?;
        run.components().check_kubelet_health().await
    };
    let health = run.wait_for("the kubelet", KUBELET_START_TIMEOUT, is_healthy).await;
    health.map_err(|cause| kubelet_down(&cause.to_string()))
}

/// Fails if etcd has no quorum. A port that serves an old certificate is only recorded as a
/// problem, since the API server can still work.
pub(super) async fn verify_etcd(run: &mut LiveRun<'_>) -> Result<(), Problem> {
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
    for listener in &listeners {
        match poll(RELOAD_TIMEOUT, async || listener.verify().await).await {
            Ok(()) => record_served(run, listener),
            Err(problem) if problem.code == Code::Stale => run.report.record_failure(
                problem.with_fix("restart etcd while the other members are healthy"),
            ),
            Err(problem) => run.report.record_failure(problem),
        }
    }
    Ok(())
}

/// Fails if the API server is not ready in the end. If it keeps an old certificate and may not be
/// restarted, that is only recorded as a problem.
pub(super) async fn verify_api_server(
    run: &mut LiveRun<'_>,
    may_restart: bool,
) -> Result<(), Problem> {
    let components = run.components();
    let Some(listener) = components.api_server_listener() else { return Ok(()) };
    let is_listening = async || match listener.verify().await {
        Err(problem) if problem.code != Code::Stale => Err(problem),
        _ => Ok(()),
    };
    run.wait_for("the API server", run.startup_timeout(), is_listening).await?;

    let serves_new_file = async || listener.verify().await;
    let mut reloaded = poll(RELOAD_TIMEOUT, serves_new_file).await;
    if reloaded.is_err() && touch_key(listener.expected) {
        reloaded = poll(RELOAD_TIMEOUT, serves_new_file).await;
    }
    match reloaded {
        Ok(()) => record_served(run, &listener),
        Err(reason) if may_restart && run.progress.can_restart() => {
            restart_api_server(run, &reason).await?;
            run.wait_for("the API server", run.options.timeout, serves_new_file).await?;
            record_served(run, &listener);
        }
        Err(reason) if may_restart => run.report.record_failure(reason),
        Err(reason) => run.report.record_failure(reason.with_fix(ALLOW_API_RESTART)),
    }

    let is_ready = async || components.check_api_server_ready().await;
    let ready = run.wait_for("the API server to be ready", run.startup_timeout(), is_ready).await;
    ready.map_err(|cause| {
        let message = format!("is not ready: {cause}");
        container_problem(Code::Unreachable, &Component::ApiServer, &message)
    })
}

fn record_served(run: &mut LiveRun<'_>, listener: &Listener<'_>) {
    let Listener { component, endpoint, expected, .. } = listener;
    let when = if run.progress.has_stopped(component) { " after its restart" } else { "" };
    run.record_verified(format!("{component} at {endpoint} serves {}{when}", expected.source));
}

/// Prompts the API server to reload, and returns whether the key could be touched. If the old
/// certificate has a hard link, the server's file watch misses its replacement, but the server
/// still watches the key.
fn touch_key(stored: &StoredCertificate) -> bool {
    let key = File::open(&stored.credential.key.target);
    key.and_then(|file| file.set_modified(SystemTime::now())).is_ok()
}
