//! Verifies that a component works with the files that are on disk.

use std::time::Duration;

use certshift_core::{Code, Problem};
use jiff::Timestamp;
use tokio::time::Instant;

use super::live_run::{LiveRun, poll};
use crate::names::Component;
use crate::observe::listener::Listener;
use crate::observe::manifest::Container;
use crate::observe::process::Process;
use crate::plan::preflight::check_valid;
use crate::plan::restarts::KubeconfigUser;
use crate::problems::container_problem;

/// The API server and etcd reload a certificate within a second.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(5);

/// Waits briefly for `listener` to serve the certificate that is on disk.
pub(super) async fn verify_listener(
    run: &mut LiveRun<'_>,
    listener: &Listener<'_>,
) -> Result<(), Problem> {
    poll(RELOAD_TIMEOUT, async || listener.verify().await).await?;
    let Listener { component, endpoint, expected } = listener;
    run.record_verified(format!("{component} at {endpoint} serves {}", expected.source));
    Ok(())
}

/// Waits until the container has kept one process with the current kubeconfig for `min_uptime`,
/// the API server accepts that kubeconfig, and the component's Lease, if any, is being renewed.
///
/// The component's `/healthz` is not asked, because it says ok even with expired credentials.
pub(super) async fn verify_kubeconfig_user(
    run: &mut LiveRun<'_>,
    user: &KubeconfigUser<'_>,
    mut process: Process,
    min_uptime: Duration,
) -> Result<(), Problem> {
    let Some(kubeconfig) = user.kubeconfigs.first() else { return Ok(()) };
    check_valid(kubeconfig, Timestamp::now())?;

    let (root, components, container) = (run.root, run.components(), user.container);
    let (component, has_lease) = (&container.component, elects_leader(container));
    let mut running_since = Instant::now();
    let mut first_renew_time = None;
    let works = async || {
        let is_stable = Process::of_container(root, container).is_some_and(|current| {
            user.pending_restart(root, &current).is_none() && current.is_same_as(&process)
        });
        if !is_stable {
            running_since = Instant::now();
            first_renew_time = None;
            process = Process::of_container(root, container).ok_or("it has ended")?;
            return Err("it keeps ending, or does not have the new file".to_owned());
        }
        if running_since.elapsed() < min_uptime {
            return Err("it has only just started".to_owned());
        }
        if !has_lease {
            return components.check_api_access(kubeconfig).await;
        }
        let renew_time = components.lease_renew_time(container, kubeconfig).await?;
        if *first_renew_time.get_or_insert_with(|| renew_time.clone()) == renew_time {
            return Err("nobody renews its Lease".to_owned());
        }
        Ok(())
    };
    let result = run.wait_for(&format!("{component} to work"), run.options.timeout, works).await;
    result.map_err(|cause| {
        container_problem(Code::ActionFailed, component, &format!("does not work: {cause}"))
    })?;

    let lease = if has_lease { ", and its Lease is being renewed" } else { "" };
    let source = &kubeconfig.source;
    run.record_verified(format!("{component} runs on {source}, which the API accepts{lease}"));
    Ok(())
}

fn elects_leader(container: &Container) -> bool {
    matches!(container.component, Component::Scheduler | Component::ControllerManager)
        && container.flag("leader-elect") != Some("false")
}
