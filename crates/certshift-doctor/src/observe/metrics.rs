//! Reads the API server's counts of its calls to admission webhooks from `/metrics`.

use std::collections::BTreeMap;

use certshift_kube::ApiClient;
use certshift_kube::client::{RawBody, TransportError};

use crate::webhook::Webhook;

/// The metrics from before and after the webhooks were observed. Their difference shows the live
/// calls.
pub(crate) struct MetricsBeforeAndAfter {
    before: Result<AdmissionMetrics, MetricsError>,
    after: Result<AdmissionMetrics, MetricsError>,
}

/// What the metrics say about one admission webhook.
pub(crate) enum CallCountsResult {
    /// Another webhook has the same name, and the API server counts the two as one.
    Ambiguous,
    Unreadable(MetricsError),
    Counted {
        /// The calls from the API server's start until doctor's.
        earlier: CallCounts,
        /// The calls while doctor ran. This is `None` if two different API servers were read.
        during_run: Option<CallCounts>,
    },
}

#[derive(Clone, Copy, Default)]
pub(crate) struct CallCounts {
    pub(crate) calls: u64,
    /// Failed calls whose requests were admitted anyway.
    pub(crate) failed_open: u64,
    /// Failed calls whose requests were refused.
    pub(crate) failed_closed: u64,
}

#[derive(Clone)]
pub(crate) enum MetricsError {
    Forbidden,
    UnexpectedStatus(u16),
    NoResponse(TransportError),
}

/// One reading of `/metrics`.
#[derive(Default)]
struct AdmissionMetrics {
    /// The start time of the process, which tells one API server from another.
    process_start: String,
    /// The keys are the labels `type` and `name`.
    counts: BTreeMap<(String, String), CallCounts>,
}

/// One line of an `apiserver_admission_webhook_*` metric.
struct MetricLine<'a> {
    /// The metric's name without that prefix.
    metric: &'a str,
    labels: &'a str,
    value: u64,
}

impl MetricsBeforeAndAfter {
    /// Reads the metrics before and after `work`.
    pub(crate) async fn around<T>(client: &ApiClient, work: impl Future<Output = T>) -> (T, Self) {
        let before = AdmissionMetrics::read(client).await;
        let output = work.await;
        let after = AdmissionMetrics::read(client).await;
        (output, Self { before, after })
    }

    /// Returns `None` for an APIService or a conversion webhook, whose calls are not counted.
    pub(crate) fn counts_of(&self, webhook: &Webhook) -> Option<CallCountsResult> {
        webhook.is_admission().then(|| match (&self.before, &self.after) {
            _ if webhook.has_duplicate_name => CallCountsResult::Ambiguous,
            (Err(error), _) | (_, Err(error)) => CallCountsResult::Unreadable(error.clone()),
            (Ok(before), Ok(after)) => {
                let earlier = before.counts_of(webhook);
                let is_same_server = before.process_start == after.process_start;
                let during_run = is_same_server.then(|| after.counts_of(webhook).minus(earlier));
                CallCountsResult::Counted { earlier, during_run }
            }
        })
    }
}

impl CallCounts {
    fn minus(self, earlier: Self) -> Self {
        Self {
            calls: self.calls.saturating_sub(earlier.calls),
            failed_open: self.failed_open.saturating_sub(earlier.failed_open),
            failed_closed: self.failed_closed.saturating_sub(earlier.failed_closed),
        }
    }
}

impl AdmissionMetrics {
    async fn read(client: &ApiClient) -> Result<Self, MetricsError> {
        let request = http::Request::get("/metrics");
        let response = client.send(request, RawBody::Empty, ApiClient::MAX_TRUSTED_BYTES).await;
        let response = response.map_err(MetricsError::NoResponse)?;
        match response.status.as_u16() {
            200 => Ok(Self::parse(&String::from_utf8_lossy(&response.body))),
            403 => Err(MetricsError::Forbidden),
            status => Err(MetricsError::UnexpectedStatus(status)),
        }
    }

    fn parse(text: &str) -> Self {
        let mut metrics = Self::default();
        for line in text.lines() {
            if let Some(time) = line.strip_prefix("process_start_time_seconds ") {
                time.clone_into(&mut metrics.process_start);
            }
            let Some(line) = MetricLine::parse(line) else { continue };
            let key = (line.label("type").to_owned(), line.label("name").to_owned());
            let counts = metrics.counts.entry(key).or_default();
            match line.metric {
                "request_total" => counts.calls += line.value,
                "fail_open_count" => counts.failed_open += line.value,
                "rejection_count" if line.label("error_type") == "calling_webhook_error" => {
                    counts.failed_closed += line.value;
                }
                _ => {}
            }
        }
        metrics
    }

    fn counts_of(&self, webhook: &Webhook) -> CallCounts {
        let type_label = if webhook.is_mutating() { "admit" } else { "validating" };
        let key = (type_label.to_owned(), webhook.name().to_owned());
        self.counts.get(&key).copied().unwrap_or_default()
    }
}

impl<'a> MetricLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (metric, rest) = line.strip_prefix("apiserver_admission_webhook_")?.split_once('{')?;
        let (labels, value) = rest.rsplit_once("} ")?;
        Some(Self { metric, labels, value: value.parse::<f64>().ok()? as u64 })
    }

    /// A label that is absent reads as empty.
    fn label(&self, name: &str) -> &str {
        let mut pairs = self.labels.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
    }
}
