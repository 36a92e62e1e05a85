//! A Lease that one process holds at a time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_core::duration;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{ApiError, Cluster, Filter, Kind, ObjectRef};
use crate::legacy::objects::{Meta, OWN_LABEL};

/// However long a Lease lasts, it is renewed this often, and a request gets no longer.
const SLOWEST: Duration = Duration::from_secs(10);

pub struct Lease {
    cluster: Cluster,
    object: ObjectRef,
    identity: String,
    duration: Duration,
    seen: Sighting,
    /// When the last write that succeeded was sent.
    renewed: Instant,
}

/// Another holder's record, and when it was first seen. Its own clock is never trusted.
#[derive(Clone, Default)]
pub struct Sighting(Arc<Mutex<Option<(Spec, Instant)>>>);

#[derive(Debug, PartialEq, Eq)]
pub enum Holder {
    Us,
    /// The name is empty after a lost race.
    Other(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    metadata: Meta,
    spec: Spec,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
    renew_time: String,
    lease_duration_seconds: u64,
    lease_transitions: u32,
}

impl Lease {
    pub fn new(cluster: &Cluster, object: ObjectRef, identity: String, duration: Duration) -> Self {
        let cluster = cluster.with_timeout((duration / 3).min(SLOWEST));
        Self {
            cluster,
            object,
            identity,
            duration,
            seen: Sighting::default(),
            renewed: Instant::now(),
        }
    }

    /// For a caller that connects anew for each try.
    pub fn remembering(self, seen: &Sighting) -> Self {
        Self { seen: seen.clone(), ..self }
    }

    pub fn retry_period(&self) -> Duration {
        (self.duration / 7).min(SLOWEST)
    }

    /// Takes or renews it, unless another holder is alive.
    pub async fn try_hold(&mut self) -> Result<Holder, ApiError> {
        let record: Option<Record> = self.cluster.get(&self.object).await?;
        if let Some(Record { spec, .. }) = &record
            && self.is_anothers(spec)
        {
            return Ok(Holder::Other(spec.holder_identity.clone()));
        }
        let sent = Instant::now();
        match self.write(record).await {
            Err(error) if error.is_lost_race() => Ok(Holder::Other(String::new())),
            result => result.map(|()| {
                self.renewed = sent;
                Holder::Us
            }),
        }
    }

    /// Renews it, and returns while a third of its time is left if that no longer works.
    pub async fn keep(&mut self) {
        loop {
            let (deadline, pause) = (self.renewed + self.duration * 2 / 3, self.retry_period());
            let renewal = async {
                tokio::time::sleep(pause).await;
                self.try_hold().await
            };
            match tokio::time::timeout_at(deadline.into(), renewal).await {
                Ok(Ok(Holder::Other(holder))) if !holder.is_empty() => return,
                Ok(_) => {}
                Err(_) => return,
            }
        }
    }

    /// Lets the next holder begin at once. If this fails, the Lease runs out by itself.
    pub async fn release(&self) {
        let release = json!([
            { "op": "test", "path": "/spec/holderIdentity", "value": self.identity },
            { "op": "replace", "path": "/spec/holderIdentity", "value": "" },
        ]);
        let _ = self.cluster.json_patch(&self.object, &release).await;
    }

    /// Whether some Lease of this name, in any namespace, was renewed lately by this clock.
    pub async fn is_kept_anywhere(cluster: &Cluster, name: &str) -> Result<bool, ApiError> {
        let filter = Filter::default().fields(format!("metadata.name={name}"));
        let all: Vec<Record> = cluster.list(Kind::Lease, &filter).await?;
        Ok(all.iter().any(|Record { spec, .. }| {
            // Room for a hand-over, and for clocks that differ.
            let patience = if spec.holder_identity.is_empty() {
                10
            } else {
                spec.lease_duration_seconds.saturating_add(60)
            };
            spec.renew_time
                .parse()
                .is_ok_and(|time| duration::between(time, Timestamp::now()).as_secs() < patience)
        }))
    }

    fn is_anothers(&self, spec: &Spec) -> bool {
        if spec.holder_identity.is_empty() || spec.holder_identity == self.identity {
            return false;
        }
        let mut seen = certshift_files::lock(&self.seen.0);
        seen.take_if(|(seen, _)| seen != spec);
        let (_, since) = seen.get_or_insert_with(|| (spec.clone(), Instant::now()));
        since.elapsed().as_secs() < spec.lease_duration_seconds
    }

    async fn write(&self, record: Option<Record>) -> Result<(), ApiError> {
        let now = format!("{:.6}", Timestamp::now());
        let mut spec = json!({
            "holderIdentity": self.identity,
            "renewTime": now,
            "leaseDurationSeconds": self.duration.as_secs().max(1),
        });
        let old = record.as_ref().map(|record| &record.spec);
        if let Some(spec) = spec.as_object_mut()
            && old.is_none_or(|old| old.holder_identity != self.identity)
        {
            spec.insert("acquireTime".into(), now.into());
            let transitions = old.map_or(0, |old| old.lease_transitions.saturating_add(1));
            spec.insert("leaseTransitions".into(), transitions.into());
        }
        match record {
            None => {
                let metadata = json!({ "labels": { OWN_LABEL.0: OWN_LABEL.1 } });
                self.cluster
                    .create(&self.object, json!({ "metadata": metadata, "spec": spec }))
                    .await
            }
            Some(Record { metadata, .. }) => {
                let metadata = json!({ "resourceVersion": metadata.resource_version });
                let patch = json!({ "metadata": metadata, "spec": spec });
                self.cluster.merge(&self.object, &patch).await.map(drop)
            }
        }
    }
}
