//! The Lease that lets one node renew at a time. An annotation on it halts all agents.

use std::time::{Duration, Instant};

use certshift_core::record::{self, Record};
use certshift_core::{Code, Problem, duration};
use certshift_kube::annotations::HALTED;
use certshift_kube::lease::{LeaseHolder, LeaseLock, duration_of, holder_of};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, Kind, ObjectRef};
use certshift_node::Permit;
use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};

use crate::connect::Connector;
use crate::policy::lease_silence::HeldLease;

const RENEW_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_HALT_REASON_CHARS: usize = 1000;

/// One holder's side of the Lease.
pub(crate) struct RenewalLock<'a> {
    pub(crate) connector: Connector<'a>,
    /// An agent uses its node's name, so that its successor takes over the lock.
    pub(crate) identity: String,
    pub(crate) duration: Duration,
    /// How long a step waits for the API to confirm that the Lease is still this holder's.
    pub(crate) timeout: Duration,
}

impl RenewalLock<'_> {
    /// Returns false if the Lease has changed since it was read as `seen`. A halt changes it too.
    pub(crate) async fn take(&self, seen: LockState) -> Result<bool, Problem> {
        Ok(self.lease().await?.take(seen.0).await? == LeaseHolder::Us)
    }

    /// Keeps renewing the Lease while `work` runs. The work learns of a loss through [`Permit`].
    pub(crate) async fn hold_during<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::pin!(work);
        loop {
            let renewal = async {
                tokio::time::sleep(RENEW_INTERVAL).await;
                self.renew().await
            };
            tokio::select! { result = &mut work => return result, _ = renewal => {} }
        }
    }

    /// Records `failure` on the Lease, which halts all agents.
    pub(crate) async fn halt(&self, failure: &Problem) -> Result<(), Problem> {
        let halt = Halt {
            node: self.identity.clone(),
            reason: failure.summary().chars().take(MAX_HALT_REASON_CHARS).collect(),
        };
        let patch = MergePatch::default().annotation(HALTED, Some(&record::encode_line(&halt)));
        Ok(self.connector.connect().await?.merge_patch(&lease_object(), patch).await?)
    }

    pub(crate) async fn release(&self) {
        if let Ok(lease) = self.lease().await {
            lease.release().await;
        }
    }

    /// Returns false if the Lease has another holder or none.
    async fn renew(&self) -> Result<bool, Problem> {
        match self.lease().await?.renew().await {
            Ok(()) => Ok(true),
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    async fn lease(&self) -> Result<LeaseLock, Problem> {
        let client = self.connector.connect().await?;
        Ok(LeaseLock::new(&client, lease_object(), self.identity.clone(), self.duration))
    }
}

impl Permit for RenewalLock<'_> {
    fn confirm(&self) -> LocalBoxFuture<'_, Result<(), Problem>> {
        Box::pin(async {
            let start = Instant::now();
            let cause = loop {
                match self.renew().await {
                    Ok(true) => return Ok(()),
                    Ok(false) => break "was taken or deleted".to_owned(),
                    Err(problem) if start.elapsed() >= self.timeout => {
                        let timeout = duration::format(self.timeout);
                        break format!(
                            "could not be renewed for {timeout} ({})",
                            problem.summary()
                        );
                    }
                    Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
                }
            };
            let message = format!("{cause}, so this node changes nothing more");
            let fix = "the next renewal on this node finishes the work";
            Err(Problem::new(Code::LeaseLost, lease_object(), message, fix))
        })
    }
}

/// The Lease at one moment.
#[derive(Default)]
pub(crate) struct LockState(Option<Lease>);

impl LockState {
    pub(crate) async fn read(client: &ApiClient) -> Result<Self, ApiError> {
        Self::read_named(client, &lease_object()).await
    }

    /// Reads another Lease than the renewal lock.
    pub(crate) async fn read_named(
        client: &ApiClient,
        lease: &ObjectRef,
    ) -> Result<Self, ApiError> {
        client.get(lease).await.map(Self)
    }

    pub(crate) fn into_lease(self) -> Option<Lease> {
        self.0
    }

    pub(crate) fn held(&self) -> Option<HeldLease> {
        let lease = self.0.as_ref()?;
        let spec = lease.spec.as_ref()?;
        Some(HeldLease {
            holder: holder_of(lease)?.to_owned(),
            renew_time: spec.renew_time.as_ref().map(|time| time.0),
            duration: duration_of(spec),
        })
    }

    /// Returns the failed renewal that halts all agents. An annotation that cannot be read halts
    /// them all the same.
    pub(crate) fn halt(&self) -> Option<Problem> {
        let text = self.0.as_ref()?.metadata.annotation(HALTED)?;
        Some(record::decode_line::<Halt>(text).unwrap_or_default().into_problem())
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
            "repair that node, then run: certshift node resume",
        )
    }
}

impl Record for Halt {
    const VERSION: u32 = 1;
}

fn lease_object() -> ObjectRef {
    Kind::Lease.named("kube-system", "certshift-node-renewal")
}
