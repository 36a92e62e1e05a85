//! Verifies that the kubelet or a container works with the kubeconfig that is on disk.
//!
//! A component's `/healthz` is not asked, because it says ok even with expired credentials.

use std::time::Duration;

use certshift_core::{Code, Problem};
use jiff::Timestamp;
use tokio::time::Instant;

use super::live_run::LiveRun;
use crate::names::Component;
use crate::observe::components::{KubeconfigClient, check_listening, secure_port};
use crate::observe::container::Container;
use crate::observe::http::RequestError;
use crate::observe::kubeconfig_user::KubeconfigUser;
use crate::observe::process::Process;
use crate::problems::{container_problem, not_running};

/// A program that rejects its files has exited by this time.
const MIN_UPTIME_AFTER_RESTART: Duration = Duration::from_secs(2);

/// Waits until one process has stayed up with the current files, and each kubeconfig works with its
/// own server and CA. A leader's Lease shows nothing about a standby, so a standby is held to the
/// same checks on this node.
pub(super) async fn verify_user(
    run: &mut LiveRun<'_>,
    user: &KubeconfigUser,
) -> Result<(), Problem> {
    let (root, inventory, component) = (run.root, run.inventory, user.component());
    for stored in user.certificates(inventory) {
        stored.credential.identity.check_dates(&stored.source, Timestamp::now())?;
    }
    let is_running = async || user.process(root, inventory).ok_or_else(|| not_running(component));
    let running = run.wait_for(component.as_str(), run.startup_timeout(), is_running).await?;

    let clients =
        user.kubeconfigs.iter().filter_map(|it| run.components().client(*it, user.master()));
    let clients: Vec<_> = clients.collect();
    let min_uptime =
        if run.progress.has_stopped(component) { MIN_UPTIME_AFTER_RESTART } else { Duration::ZERO };
    let mut observed = ObservedProcess::of(running.process);
    let works = async || {
        let running = user.process(root, inventory).ok_or("it has ended")?;
        if running.outdated.is_some() || !running.process.is_same_as(&observed.process) {
            observed = ObservedProcess::of(running.process);
            return Err("it keeps ending, or does not have the new file".into());
        }
        if observed.since.elapsed() < min_uptime {
            return Err("it has only just started".into());
        }
        observed.check(user.container.as_ref(), &clients).await
    };
    let result = run.wait_for(&format!("{component} to work"), run.options.timeout, works).await;
    let evidence = result.map_err(|cause| {
        container_problem(Code::ActionFailed, component, &format!("does not work: {cause}"))
    })?;

    for KubeconfigClient { credentials, endpoint, is_own_server, .. } in &clients {
        let caveat = if *is_own_server { "" } else { " (its own server could not be asked)" };
        let source = &credentials.source;
        run.record_verified(format!(
            "{component} runs on {source}, which the API at {endpoint} accepts{caveat}{evidence}"
        ));
    }
    Ok(())
}

/// What has been seen of one process.
struct ObservedProcess {
    process: Process,
    since: Instant,
    first_renew_time: Option<Option<Timestamp>>,
}

impl ObservedProcess {
    fn of(process: Process) -> Self {
        Self { process, since: Instant::now(), first_renew_time: None }
    }

    /// Returns what else was seen to work, as the end of a sentence.
    async fn check(
        &mut self,
        container: Option<&Container>,
        clients: &[KubeconfigClient<'_>],
    ) -> Result<String, RequestError> {
        for client in clients {
            client.check_access().await.map_err(|error| {
                RequestError::Failed(format!(
                    "{} at {}: {error}",
                    client.credentials.name(),
                    client.endpoint
                ))
            })?;
        }
        let Some(container) = container else { return Ok(String::new()) };
        if let Some(address) = container.virtual_address() {
            check_listening(&address).await?;
            return Ok(format!(", and {address} answers"));
        }
        if let Some(port) = secure_port(container) {
            check_listening(&port).await?;
        }
        let Some(client) = clients.first().filter(|_| elects_leader(container)) else {
            return Ok(String::new());
        };
        let lease = client.leader_lease(container).await?;
        if *self.first_renew_time.get_or_insert(lease.renew_time) == lease.renew_time {
            return Err("nobody renews its Lease".into());
        }
        // The holder's identity is its host's name and a random suffix.
        let holder = lease.holder_identity.unwrap_or_default();
        let host = holder.rsplit_once('_').map_or(holder.as_str(), |(host, _)| host);
        Ok(format!(", and its Lease is being renewed by {host}"))
    }
}

fn elects_leader(container: &Container) -> bool {
    matches!(container.component, Component::Scheduler | Component::ControllerManager)
        && container.flag("leader-elect") != Some("false")
}
