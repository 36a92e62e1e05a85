//! A lock that one process holds at a time, by means of a Lease.
//!
//! kube has no leader election, and the agent needs a Lease that outlives its process.

use std::time::{Duration, Instant};

use certshift_core::{Problem, duration, issue};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use crate::objects::state_metadata;
use crate::patch::{JsonPatch, MergePatch};
use crate::{ApiClient, ApiError, Kind, ListFilter, ObjectRef};

/// However long a Lease lasts, it is renewed at least this often, and no request takes longer.
const MAX_RENEW_INTERVAL: Duration = Duration::from_secs(10);
/// How long a released Lease still counts as in use, which leaves time for the next holder.
const HANDOVER_TIME: Duration = Duration::from_secs(10);
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);
const HOLDER: &[&str] = &["spec", "holderIdentity"];

pub struct LeaseLock {
    client: ApiClient,
    object: ObjectRef,
    identity: String,
    duration: Duration,
    /// Another holder's Lease, and when this process first saw it in that state. Its expiry is
    /// counted from then, because the holder's clock is never trusted.
    observed: Option<(LeaseSpec, Instant)>,
    /// When the last write that succeeded was sent.
    renewed: Instant,
}

/// The result of an attempt to acquire a Lease.
#[derive(Debug, PartialEq, Eq)]
pub enum LeaseHolder {
    Us,
    Other(String),
    /// Another process wrote the Lease between our read and our write.
    Unknown,
}

impl LeaseLock {
    pub fn new(
        client: &ApiClient,
        object: ObjectRef,
        identity: String,
        duration: Duration,
    ) -> Self {
        Self {
            client: client.with_timeout((duration / 3).min(MAX_RENEW_INTERVAL)),
            object,
            identity,
            duration,
            observed: None,
            renewed: Instant::now(),
        }
    }

    pub fn retry_period(&self) -> Duration {
        (self.duration / 7).min(MAX_RENEW_INTERVAL)
    }

    /// Acquires or renews the Lease, unless another holder's has not expired yet.
    pub async fn try_acquire(&mut self) -> Result<LeaseHolder, ApiError> {
        let lease: Option<Lease> = self.client.get(&self.object).await?;
        if let Some(holder) = lease.as_ref().and_then(|lease| self.other_holder(lease)) {
            return Ok(LeaseHolder::Other(holder.to_owned()));
        }
        self.take(lease).await
    }

    /// Takes the Lease from whoever holds it, unless it has changed since it was read as `lease`.
    pub async fn take(&mut self, lease: Option<Lease>) -> Result<LeaseHolder, ApiError> {
        let sent = Instant::now();
        match self.write(lease).await {
            Ok(()) => {
                self.renewed = sent;
                Ok(LeaseHolder::Us)
            }
            Err(error) if error.is_conflict() => Ok(LeaseHolder::Unknown),
            Err(error) => Err(error),
        }
    }

    /// Keeps renewing the Lease. Returns when another process has it, or when renewals have failed
    /// for two thirds of its duration, which leaves the caller time to stop.
    pub async fn renew_until_lost(&mut self) {
        // The pause counts from when a request was sent, so a slow response does not add to it.
        let mut sent = self.renewed;
        loop {
            let deadline = self.renewed + self.duration * 2 / 3;
            let renewal = async {
                tokio::time::sleep_until((sent + self.retry_period()).into()).await;
                sent = Instant::now();
                self.renew().await
            };
            match tokio::time::timeout_at(deadline.into(), renewal).await {
                Ok(Ok(())) => self.renewed = sent,
                Ok(Err(error)) if error.is_conflict() || error.is_not_found() => {
                    let holder = tokio::time::timeout_at(deadline.into(), self.try_acquire()).await;
                    if !matches!(holder, Ok(Ok(LeaseHolder::Us))) {
                        return;
                    }
                }
                Ok(Err(_)) => {}
                Err(_) => return,
            }
        }
    }

    /// Lets the next holder begin at once. If this fails, the Lease expires by itself.
    pub async fn release(&self) {
        let _ = self.client.json_patch(&self.object, self.if_held().replace(HOLDER, &"")).await;
    }

    /// Needs no read. It tests the holder and not the resourceVersion, so it also succeeds after a
    /// renewal whose response was lost.
    pub async fn renew(&self) -> Result<(), ApiError> {
        let patch = self
            .if_held()
            .add(&["spec", "renewTime"], &MicroTime(Timestamp::now()))
            .add(&["spec", "leaseDurationSeconds"], &self.duration_seconds());
        self.client.json_patch(&self.object, patch).await
    }

    fn if_held(&self) -> JsonPatch {
        JsonPatch::default().test(HOLDER, &self.identity)
    }

    fn duration_seconds(&self) -> i32 {
        self.duration.as_secs().max(1).try_into().unwrap_or(i32::MAX)
    }

    fn other_holder<'a>(&mut self, lease: &'a Lease) -> Option<&'a str> {
        let holder = holder_of(lease).filter(|holder| *holder != self.identity)?;
        let spec = lease.spec.as_ref()?;
        self.observed.take_if(|(known, _)| known != spec);
        let (_, since) = self.observed.get_or_insert_with(|| (spec.clone(), Instant::now()));
        (since.elapsed() < duration_of(spec)).then_some(holder)
    }

    async fn write(&self, old: Option<Lease>) -> Result<(), ApiError> {
        let now = MicroTime(Timestamp::now());
        let mut spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            renew_time: Some(now.clone()),
            lease_duration_seconds: Some(self.duration_seconds()),
            ..LeaseSpec::default()
        };
        let Some(old) = old else {
            (spec.acquire_time, spec.lease_transitions) = (Some(now), Some(0));
            return self
                .client
                .create(&self.object, Lease { metadata: state_metadata(), spec: Some(spec) })
                .await;
        };
        if holder_of(&old) != Some(&self.identity) {
            let transitions = old.spec.and_then(|spec| spec.lease_transitions).unwrap_or(0);
            (spec.acquire_time, spec.lease_transitions) =
                (Some(now), Some(transitions.saturating_add(1)));
        }
        self.client
            .merge_patch(
                &self.object,
                MergePatch::default().if_unchanged(&old.metadata).spec(&spec),
            )
            .await
    }
}

/// Returns `None` for a Lease that was released.
pub fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// Whether a Lease of this name, in any namespace, was renewed recently by this machine's clock.
pub async fn is_in_use_anywhere(client: &ApiClient, name: &str) -> Result<bool, ApiError> {
    let filter = ListFilter::default().fields(format!("metadata.name={name}"));
    let is_in_use = |lease: &Lease| {
        let Some(spec) = &lease.spec else { return false };
        let limit = if holder_of(lease).is_some() {
            duration_of(spec) + MAX_CLOCK_SKEW
        } else {
            HANDOVER_TIME
        };
        spec.renew_time
            .as_ref()
            .is_some_and(|time| duration::between(time.0, Timestamp::now()) < limit)
    };
    Ok(client.list(Kind::Lease, &filter).await?.iter().any(is_in_use))
}

/// A holder's name that differs at each start of the process.
pub fn unique_identity(name: &str) -> Result<String, Problem> {
    Ok(format!("{name}_{}", issue::random_id::<4>()?))
}

pub fn duration_of(spec: &LeaseSpec) -> Duration {
    Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0))
}
