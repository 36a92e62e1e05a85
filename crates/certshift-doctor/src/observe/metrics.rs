//! The API server's own counts of its calls to admission webhooks.

use std::collections::BTreeMap;

use crate::webhook::Patient;
use certshift_kube::legacy::api::{Cluster, Kind};

#[derive(Default)]
pub(crate) struct Counters {
    /// Tells one API server from another.
    started: String,
    /// By the webhook's type and name.
    counts: BTreeMap<(String, String), Counts>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) calls: u64,
    pub(crate) failed_open: u64,
    /// Requests refused because the call failed.
    pub(crate) failed_closed: u64,
}

impl Counters {
    /// The error says why not.
    pub(crate) async fn read(cluster: &Cluster) -> Result<Self, String> {
        match cluster.send(http::Request::get("/metrics"), None).await? {
            (200, text) => Ok(Self::parse(&String::from_utf8_lossy(&text))),
            (403, _) => Err("not allowed: grant get on the non-resource URL /metrics".to_owned()),
            (status, _) => Err(format!("the API server answers {status} at /metrics")),
        }
    }

    pub(crate) fn of(&self, patient: &Patient) -> Counts {
        let kind = if patient.kind() == Kind::Mutating { "admit" } else { "validating" };
        self.counts.get(&(kind.to_owned(), patient.name().to_owned())).copied().unwrap_or_default()
    }

    /// `None` if another API server answered the second time.
    pub(crate) fn since(&self, before: &Self, patient: &Patient) -> Option<Counts> {
        let (now, then) = (self.of(patient), before.of(patient));
        (self.started == before.started).then(|| Counts {
            calls: now.calls.saturating_sub(then.calls),
            failed_open: now.failed_open.saturating_sub(then.failed_open),
            failed_closed: now.failed_closed.saturating_sub(then.failed_closed),
        })
    }

    fn parse(text: &str) -> Self {
        let mut counters = Self::default();
        for line in text.lines() {
            if let Some(time) = line.strip_prefix("process_start_time_seconds ") {
                time.clone_into(&mut counters.started);
            }
            let sample = line.strip_prefix("apiserver_admission_webhook_").and_then(|rest| {
                let (metric, rest) = rest.split_once('{')?;
                let (labels, value) = rest.rsplit_once("} ")?;
                Some((metric, labels, value.parse::<f64>().ok()? as u64))
            });
            let Some((metric, labels, value)) = sample else { continue };
            let label = |name: &str| {
                let mut all = labels.split(',').filter_map(|pair| pair.split_once('='));
                all.find(|(key, _)| *key == name)
                    .map_or("", |(_, value)| value.trim_matches('"'))
                    .to_owned()
            };
            let counts = counters.counts.entry((label("type"), label("name"))).or_default();
            match metric {
                "request_total" => counts.calls += value,
                "fail_open_count" => counts.failed_open += value,
                "rejection_count" if label("error_type") == "calling_webhook_error" => {
                    counts.failed_closed += value
                }
                _ => {}
            }
        }
        counters
    }
}
