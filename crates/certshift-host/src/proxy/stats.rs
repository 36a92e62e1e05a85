//! What a proxy counts and logs.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_files::lock;
use certshift_runtime::Endpoint;
use certshift_runtime::Labels;
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use serde_json::{Map, Value, json};

use super::Settings;

/// Anyone who can connect can fail, so each kind of failure is logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Failure {
    Handshake,
    Upstream,
    Limit,
}

pub(super) struct Stats {
    listen: Endpoint,
    upstream: Endpoint,
    listening: Mutex<Option<Endpoint>>,
    open: AtomicUsize,
    accepted: AtomicU64,
    handshake: Failures,
    unreachable: Failures,
    limit: Failures,
}

#[derive(Default)]
struct Failures {
    count: AtomicU64,
    logged: Mutex<Option<Instant>>,
}

/// Counts as an open connection until it is dropped.
pub(super) struct Open(Arc<Stats>);

impl Stats {
    pub(super) fn new(settings: &Settings) -> Arc<Self> {
        Arc::new(Self {
            listen: settings.listen.clone(),
            upstream: settings.upstream.clone(),
            listening: Mutex::default(),
            open: AtomicUsize::default(),
            accepted: AtomicU64::default(),
            handshake: Failures::default(),
            unreachable: Failures::default(),
            limit: Failures::default(),
        })
    }

    pub(super) fn set_listening(&self, address: Option<Endpoint>) {
        *lock(&self.listening) = address;
    }

    /// `None` at the limit.
    pub(super) fn open(self: &Arc<Self>, limit: usize) -> Option<Open> {
        self.open.fetch_update(Relaxed, Relaxed, |open| (open < limit).then_some(open + 1)).ok()?;
        self.accepted.fetch_add(1, Relaxed);
        Some(Open(self.clone()))
    }

    pub(super) fn failed(&self, failure: Failure, message: impl FnOnce() -> String) {
        let failures = match failure {
            Failure::Handshake => &self.handshake,
            Failure::Upstream => &self.unreachable,
            Failure::Limit => &self.limit,
        };
        failures.count.fetch_add(1, Relaxed);
        let mut logged = lock(&failures.logged);
        if logged.is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL) {
            *logged = Some(Instant::now());
            drop(logged);
            tracing::warn!("proxy on {} {}", self.listen, message());
        }
    }

    fn failures(&self) -> [(&'static str, u64); 3] {
        [("handshake", &self.handshake), ("upstream", &self.unreachable), ("limit", &self.limit)]
            .map(|(reason, failures)| (reason, failures.count.load(Relaxed)))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

impl AdminSource for Stats {
    fn not_ready_reason(&self) -> Option<String> {
        lock(&self.listening)
            .is_none()
            .then(|| format!("the proxy on {} is not listening", self.listen))
    }

    fn status(&self, status: &mut Map<String, Value>) {
        let own = json!({
            "listen": lock(&self.listening).as_ref().unwrap_or(&self.listen).to_string(),
            "upstream": self.upstream.to_string(),
            "open_connections": self.open.load(Relaxed),
            "connections": self.accepted.load(Relaxed),
            "failures": self.failures().into_iter().collect::<std::collections::BTreeMap<_, _>>(),
        });
        if let Value::Array(proxies) = status.entry("proxies").or_insert_with(|| json!([])) {
            proxies.push(own);
        }
    }

    fn metrics(&self, metrics: &mut Metrics) {
        let labels: Labels<'_> = &[("listen", &self.listen)];
        metrics.gauge(
            "certshift_proxy_open_connections",
            "Connections open now",
            labels,
            self.open.load(Relaxed),
        );
        metrics.counter(
            "certshift_proxy_connections",
            "Connections let in",
            labels,
            self.accepted.load(Relaxed),
        );
        for (reason, count) in self.failures() {
            let labels: Labels<'_> = &[("listen", &self.listen), ("reason", &reason)];
            metrics.counter(
                "certshift_proxy_failures",
                "Connections refused or not forwarded",
                labels,
                count,
            );
        }
    }
}
