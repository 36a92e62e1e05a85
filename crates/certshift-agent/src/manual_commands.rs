//! The commands that an administrator runs against the agents' lock: `node resume`, and a manual
//! renewal or rollback.

use std::time::{Duration, Instant};

use certshift_core::{Code, Problem, duration};
use certshift_kube::KubeconfigFlags;
use certshift_node::KubeadmNode;

use crate::connect::{connect, connect_as_admin};
use crate::lock::{LockState, RenewalLock, clear_halt};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Lets the agents go on after a failed renewal. Returns that failure, if there was one.
pub async fn resume(
    flags: &KubeconfigFlags,
    node: &KubeadmNode,
) -> Result<Option<Problem>, Problem> {
    let client = connect(flags, node).await?;
    let halt = LockState::read(&client).await?.halt;
    if halt.is_some() {
        clear_halt(&client).await?;
    }
    Ok(halt)
}

/// Runs `work` under the renewal lock if the API answers, and otherwise without it. Fails if
/// another process holds the lock for longer than `timeout`.
pub async fn with_renewal_lock<T>(
    node: &KubeadmNode,
    timeout: Duration,
    on_progress: &dyn Fn(&str),
    work: impl Future<Output = Result<T, Problem>>,
) -> Result<T, Problem> {
    let note_no_lease = |cause: &str| {
        on_progress(&format!(
            "note: going on without the Lease, so nothing keeps another node from renewing at the same time: {cause}"
        ));
    };
    let client = match connect_as_admin(node).await {
        Ok(client) => client,
        Err(problem) => {
            note_no_lease(&problem.summary());
            return work.await;
        }
    };
    let mut lock = RenewalLock::for_manual_run(&client)?;
    let started = Instant::now();
    let mut last_holder: Option<String> = None;
    loop {
        let response = tokio::time::timeout(ACQUIRE_TIMEOUT, lock.acquire_or_name_holder()).await;
        let holder = match (response, &last_holder) {
            (Ok(Ok(None)), _) => break,
            (Ok(Ok(Some(holder))), _) => holder,
            // The API has stopped answering. The holder may be restarting its API server.
            (_, Some(last_holder)) => last_holder.clone(),
            (Ok(Err(error)), None) => {
                note_no_lease(&Problem::from(error).summary());
                return work.await;
            }
            (Err(_), None) => {
                note_no_lease("the API server did not answer in time");
                return work.await;
            }
        };
        if started.elapsed() > timeout {
            return Err(Problem::new(
                Code::AlreadyRunning,
                holder,
                format!("has had its turn to renew for over {}", duration::format(timeout)),
                "see what it is waiting for, and try again",
            ));
        }
        if last_holder.as_ref() != Some(&holder) {
            on_progress(&format!("waiting, because {holder} has its turn"));
        }
        last_holder = Some(holder);
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    let result = lock.hold_during(work).await;
    lock.release().await;
    result
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use certshift_node::NodeRoot;
    use testkit::net;
    use testkit::node::Tree;

    use super::*;

    #[tokio::test]
    async fn work_without_the_lease_is_announced_with_its_cause() {
        const ADMIN: &str = "etc/kubernetes/admin.conf";
        for (from, to, cause) in [
            ("current-context: c", String::new(), "has no current-context"),
            ("127.0.0.1:1", net::free_address(), "the connection was refused"),
        ] {
            let files = Tree::new(-1, 364);
            files.dir.write(ADMIN, files.dir.read(ADMIN).replace(from, &to));
            let root = NodeRoot::new(files.dir.path().to_owned());
            let node = KubeadmNode { root, is_live: true, backup_dir: Default::default() };
            let said = RefCell::new(String::new());
            let on_progress = |line: &str| said.borrow_mut().push_str(line);
            let work = async { Ok(said.take()) };
            let before =
                with_renewal_lock(&node, Duration::ZERO, &on_progress, work).await.unwrap();
            assert!(before.contains("without the Lease") && before.contains(cause), "{before}");
        }
    }
}
