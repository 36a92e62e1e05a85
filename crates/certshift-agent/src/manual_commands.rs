//! The commands that an administrator runs against the agents' lock: `node resume`, and a manual
//! renewal or rollback.

use std::time::{Duration, Instant};

use certshift_core::{Code, Problem};
use certshift_kube::KubeconfigFlags;
use certshift_kube::lease::unique_identity;
use certshift_node::{ApplyOptions, KubeadmNode, NodeLock};
use certshift_runtime::host_name;

use crate::connect::Connector;
use crate::lock::{LockState, RenewalLock, clear_halt};
use crate::policy::lease_silence::LeaseSilence;
use crate::policy::manual::{
    LeaseWait, ManualDecision, Takeover, decide, describe_wait, manual_identity,
};
use crate::policy::urgency::MIN_LEASE_DURATION;

const READ_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Lets the agents go on after a failed renewal. Returns that failure, if there was one.
pub async fn resume(
    flags: &KubeconfigFlags,
    node: &KubeadmNode,
) -> Result<Option<Problem>, Problem> {
    let client = Connector::new(flags, node).connect().await?;
    let halt = LockState::read(&client).await?.halt();
    if halt.is_some() {
        clear_halt(&client).await?;
    }
    Ok(halt)
}

/// A renewal or a rollback that a person runs.
pub struct ManualRun<'a> {
    pub node: &'a KubeadmNode,
    pub takeover: Takeover,
    pub timeout: Duration,
    pub on_progress: &'a dyn Fn(&str),
}

impl ManualRun<'_> {
    /// Runs `work` under the node's lock. On a live node whose API answers, it holds the Lease too.
    pub async fn locked<T>(
        &self,
        work: impl AsyncFnOnce(&NodeLock, ApplyOptions<'_>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let node_lock = self.lock_node().await?;
        let lease = if self.node.is_live { self.take_lease().await? } else { None };
        let options =
            ApplyOptions { timeout: self.timeout, on_progress: self.on_progress, permit: None };
        let Some(lease) = lease else { return work(&node_lock, options).await };
        let work = work(&node_lock, ApplyOptions { permit: Some(&lease), ..options });
        let result = lease.hold_during(work).await;
        lease.release().await;
        result
    }

    /// A live node's lock is most likely held by its agent, which is soon done.
    async fn lock_node(&self) -> Result<NodeLock, Problem> {
        let (start, mut has_said) = (Instant::now(), false);
        loop {
            let may_wait = self.node.is_live && start.elapsed() < self.timeout;
            match NodeLock::acquire(self.node) {
                Err(problem) if may_wait && problem.code == Code::AlreadyRunning => {
                    if !std::mem::replace(&mut has_said, true) {
                        (self.on_progress)(&format!("waiting, because {}", problem.summary()));
                    }
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                result => return result,
            }
        }
    }

    /// Returns `None` if the run goes on without the Lease.
    async fn take_lease(&self) -> Result<Option<RenewalLock<'_>>, Problem> {
        let node_name = self.node.name()?;
        let unique = unique_identity(&node_name.clone().unwrap_or_else(host_name))?;
        let lock = RenewalLock {
            connector: Connector::as_admin(self.node),
            identity: manual_identity(&unique),
            duration: MIN_LEASE_DURATION,
            timeout: self.timeout,
        };
        let (start, mut silence, mut announced) = (Instant::now(), LeaseSilence::default(), None);
        let cause = loop {
            let state = read_lock(lock.connector).await;
            match &state {
                Ok(state) => silence.record_read(state.held(), Instant::now()),
                Err(_) => silence.record_failed_read(),
            }
            let wait = LeaseWait {
                holder: silence.holder(),
                api_answers: state.is_ok(),
                node_name: node_name.as_deref(),
                takeover: self.takeover,
                elapsed: start.elapsed(),
                timeout: self.timeout,
            };
            match (decide(wait), state) {
                (ManualDecision::GiveUp(problem), _) => return Err(problem),
                (ManualDecision::WaitFor(holder), _) => {
                    if announced.as_ref() != Some(&holder.name) {
                        (self.on_progress)(&describe_wait(&holder));
                    }
                    announced = Some(holder.name);
                }
                (_, Ok(state)) => match lock.take(state).await {
                    Ok(true) => return Ok(Some(lock)),
                    Ok(false) => {}
                    Err(problem) => break problem,
                },
                (_, Err(problem)) => break problem,
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        };
        (self.on_progress)(&format!(
            "note: going on without the Lease, so nothing keeps another node from renewing at the same time: {}",
            cause.summary()
        ));
        Ok(None)
    }
}

async fn read_lock(connector: Connector<'_>) -> Result<LockState, Problem> {
    Ok(LockState::read(&connector.connect().await?.with_timeout(READ_TIMEOUT)).await?)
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
            let (takeover, timeout) = (Takeover::WhenLapsed, Duration::ZERO);
            let run = ManualRun { node: &node, takeover, timeout, on_progress: &on_progress };
            let before = run.locked(async |_, _| Ok(said.take())).await.unwrap();
            assert!(before.contains("without the Lease") && before.contains(cause), "{before}");
        }
    }
}
