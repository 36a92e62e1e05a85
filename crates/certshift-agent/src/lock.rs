//! The Lease that lets one node renew at a time. An annotation on it halts all agents.

use std::time::Duration;

use certshift_core::record::{self, Record};
use certshift_core::{Code, Problem};
use certshift_kube::annotations::HALTED;
use certshift_kube::lease::{LeaseHolder, LeaseLock, ObservedLease, holder_of, unique_identity};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, Kind, ObjectRef};
use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};

const MIN_LEASE_DURATION: Duration = Duration::from_secs(60);
/// Long enough for an agent's Pod to be replaced, even if an image has to be pulled.
const MAX_LEASE_DURATION: Duration = Duration::from_secs(15 * 60);
const REACQUIRE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_HALT_REASON_CHARS: usize = 1000;

pub(crate) struct RenewalLock {
    client: ApiClient,
    lease: LeaseLock,
    identity: String,
}

impl RenewalLock {
    /// The holder is the node's name, so that an agent's successor takes over its lock. A holder
    /// that dies must leave the other nodes half of `lead_time`.
    pub(crate) fn for_agent(
        client: &ApiClient,
        node_name: &str,
        lead_time: Duration,
        observed: &ObservedLease,
    ) -> Self {
        let duration = (lead_time / 2).clamp(MIN_LEASE_DURATION, MAX_LEASE_DURATION);
        let identity = node_name.to_owned();
        let lease = LeaseLock::new(client, lease_object(), identity.clone(), duration);
        Self { client: client.clone(), lease: lease.with_observed(observed), identity }
    }

    /// A lock for a command that a person runs.
    pub(crate) fn for_manual_run(client: &ApiClient) -> Result<Self, Problem> {
        let identity = format!("{} (by hand)", unique_identity()?);
        let lease = LeaseLock::new(client, lease_object(), identity.clone(), MIN_LEASE_DURATION);
        Ok(Self { client: client.clone(), lease, identity })
    }

    /// Returns `None` if this process now holds the lock, and otherwise the holder's name.
    pub(crate) async fn acquire_or_name_holder(&mut self) -> Result<Option<String>, ApiError> {
        Ok(match self.lease.try_acquire().await? {
            LeaseHolder::Us => None,
            LeaseHolder::Other(name) => Some(name),
            LeaseHolder::Unknown => Some("another node".to_owned()),
        })
    }

    /// Keeps renewing the Lease while `work` runs. The work is finished even if the Lease is lost
    /// or out of reach, as it is during a restart of the API server.
    pub(crate) async fn hold_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::pin!(work);
        loop {
            let renew_then_reacquire = async {
                self.lease.renew_until_lost().await;
                tokio::time::sleep(REACQUIRE_INTERVAL).await;
                self.lease.try_acquire().await
            };
            tokio::select! { result = &mut work => return result, _ = renew_then_reacquire => {} }
        }
    }

    /// Records `failure` on the Lease, which halts all agents.
    pub(crate) async fn halt(&self, failure: &Problem) -> Result<(), ApiError> {
        let halt = Halt {
            node: self.identity.clone(),
            reason: failure.summary().chars().take(MAX_HALT_REASON_CHARS).collect(),
        };
        let patch = MergePatch::default().annotation(HALTED, Some(&record::encode_line(&halt)));
        self.client.merge_patch(&lease_object(), patch).await
    }

    pub(crate) async fn release(&self) {
        self.lease.release().await;
    }
}

/// What the Lease says at one moment.
pub(crate) struct LockState {
    holder: Option<String>,
    /// The failed renewal that halts all agents, if there is one.
    pub(crate) halt: Option<Problem>,
}

impl LockState {
    pub(crate) async fn read(client: &ApiClient) -> Result<Self, ApiError> {
        let lease: Lease = client.get(&lease_object()).await?.unwrap_or_default();
        // An annotation that cannot be read halts the agents all the same.
        let halt = lease
            .metadata
            .annotation(HALTED)
            .map(|text| record::decode_line::<Halt>(text).unwrap_or_default().into_problem());
        Ok(Self { holder: holder_of(&lease).map(str::to_owned), halt })
    }

    pub(crate) fn is_held_by(&self, identity: &str) -> bool {
        self.holder.as_deref() == Some(identity)
    }
}

pub(crate) async fn clear_halt(client: &ApiClient) -> Result<(), ApiError> {
    client.merge_patch(&lease_object(), MergePatch::default().annotation(HALTED, None)).await
}

/// The value of the annotation that halts all agents.
#[derive(Default, Serialize, Deserialize)]
struct Halt {
    node: String,
    reason: String,
}

impl Halt {
    fn into_problem(self) -> Problem {
        let Self { node, reason } = self;
        Problem::new(
            Code::Halted,
            Kind::Node.named("", &node),
            format!("failed its renewal, so no node renews until its expiry is near: {reason}"),
            "mend that node, then run: certshift node resume",
        )
    }
}

impl Record for Halt {
    const VERSION: u32 = 1;
}

fn lease_object() -> ObjectRef {
    Kind::Lease.named("kube-system", "certshift-node-renewal")
}
