//! A proxy's counters, its rate-limited log of failures, and its part of the admin endpoint.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_files::lock;
use certshift_runtime::admin::AdminSource;
use certshift_runtime::{Endpoint, Labels, Metrics};
use serde_json::{Map, Value, json};

use super::settings::ProxySettings;

/// Each kind of failure is logged at most this often, because anyone who can connect can cause one.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// Why a client was not forwarded.
#[derive(Clone, Copy)]
pub(super) enum ConnectionFailure {
    Handshake,
    Upstream,
    Limit,
}

pub(super) struct ProxyStats {
    listen: Endpoint,
    upstream: Endpoint,
    /// The bound address, while the proxy accepts connections.
    listening: Mutex<Option<Endpoint>>,
    open: AtomicUsize,
    accepted: AtomicU64,
    resumed: AtomicU64,
    handshake_failures: FailureCounter,
    upstream_failures: FailureCounter,
    limit_failures: FailureCounter,
}

#[derive(Default)]
struct FailureCounter {
    count: AtomicU64,
    last_logged: Mutex<Option<Instant>>,
}

/// Counts as an open connection until it is dropped.
pub(super) struct OpenConnection {
    stats: Arc<ProxyStats>,
}

impl ProxyStats {
    pub(super) fn new(settings: &ProxySettings) -> Arc<Self> {
        Arc::new(Self {
            listen: settings.listen.clone(),
            upstream: settings.upstream.clone(),
            listening: Mutex::default(),
            open: AtomicUsize::default(),
            accepted: AtomicU64::default(),
            resumed: AtomicU64::default(),
            handshake_failures: FailureCounter::default(),
            upstream_failures: FailureCounter::default(),
            limit_failures: FailureCounter::default(),
        })
    }

    pub(super) fn set_listening(&self, address: Option<Endpoint>) {
        *lock(&self.listening) = address;
    }

    /// Counts a new connection, or returns `None` if `limit` connections are open.
    pub(super) fn try_open(self: &Arc<Self>, limit: usize) -> Option<OpenConnection> {
        self.open.fetch_update(Relaxed, Relaxed, |open| (open < limit).then_some(open + 1)).ok()?;
        self.accepted.fetch_add(1, Relaxed);
        Some(OpenConnection { stats: self.clone() })
    }

    pub(super) fn count_resumed(&self) {
        self.resumed.fetch_add(1, Relaxed);
    }

    pub(super) fn record_failure(
        &self,
        failure: ConnectionFailure,
        message: impl FnOnce() -> String,
    ) {
        let failures = match failure {
            ConnectionFailure::Handshake => &self.handshake_failures,
            ConnectionFailure::Upstream => &self.upstream_failures,
            ConnectionFailure::Limit => &self.limit_failures,
        };
        failures.count.fetch_add(1, Relaxed);
        let mut logged = lock(&failures.last_logged);
        if logged.is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL) {
            *logged = Some(Instant::now());
            drop(logged);
            tracing::warn!("proxy on {} {}", self.listen, message());
        }
    }

    fn failures(&self) -> [(&'static str, u64); 3] {
        [
            ("handshake", &self.handshake_failures),
            ("upstream", &self.upstream_failures),
            ("limit", &self.limit_failures),
        ]
        .map(|(reason, failures)| (reason, failures.count.load(Relaxed)))
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.stats.open.fetch_sub(1, Relaxed);
    }
}

impl AdminSource for ProxyStats {
    fn not_ready_reason(&self) -> Option<String> {
        lock(&self.listening)
            .is_none()
            .then(|| format!("the proxy on {} is not listening", self.listen))
    }

    fn status(&self, status: &mut Map<String, Value>) {
        let entry = json!({
            "listen": lock(&self.listening).as_ref().unwrap_or(&self.listen).to_string(),
            "upstream": self.upstream.to_string(),
            "open_connections": self.open.load(Relaxed),
            "connections": self.accepted.load(Relaxed),
            "resumed_connections": self.resumed.load(Relaxed),
            "failures": self.failures().into_iter().collect::<BTreeMap<_, _>>(),
        });
        if let Value::Array(proxies) = status.entry("proxies").or_insert_with(|| json!([])) {
            proxies.push(entry);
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
        metrics.counter(
            "certshift_proxy_resumed_connections",
            "Connections let in that resumed a TLS session",
            labels,
            self.resumed.load(Relaxed),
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
