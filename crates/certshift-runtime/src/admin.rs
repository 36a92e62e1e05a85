//! The read-only admin endpoint of every long-running command.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::Problem;
use certshift_files::Status;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::Endpoint;
use crate::Labels;
use crate::Metrics;
use certshift_core::CertificateSummary;

const MAX_CONNECTIONS: usize = 256;
/// Each connection carries one request and has this long for it.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";

/// A part of a command that has something to show. What the process has loaded is always shown.
pub trait AdminSource: Send + Sync {
    /// Why it is not ready, if so.
    fn not_ready_reason(&self) -> Option<String> {
        None
    }

    /// Why a restart might help, if so.
    fn unhealthy_reason(&self) -> Option<String> {
        None
    }

    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// Adds its fields to `/status`.
    fn status(&self, status: &mut Map<String, Value>);

    fn metrics(&self, metrics: &mut Metrics);
}

/// A bound admin port. Binding comes first, so that a wrong address changes nothing.
pub struct AdminServer(Option<TcpListener>);

impl AdminServer {
    pub async fn bind(address: Option<&Endpoint>) -> Result<Self, Problem> {
        match address {
            Some(address) => Ok(Self(Some(address.listen().await?))),
            None => Ok(Self(None)),
        }
    }

    /// Serves in the background until the process ends.
    pub fn serve(self, parts: Vec<Arc<dyn AdminSource>>) {
        let Some(listener) = self.0 else { return };
        if let Ok(address) = listener.local_addr() {
            tracing::info!("admin endpoint on http://{address}");
        }
        tokio::spawn(accept(listener, parts.into()));
    }
}

async fn accept(listener: TcpListener, parts: Arc<[Arc<dyn AdminSource>]>) {
    let mut connections = JoinSet::new();
    let mut oldest_first = std::collections::VecDeque::<tokio::task::AbortHandle>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        oldest_first.retain(|connection| !connection.is_finished());
        // Idle connections must not be able to fail a liveness probe.
        if oldest_first.len() >= MAX_CONNECTIONS {
            oldest_first.pop_front().inspect(|oldest| oldest.abort());
        }
        let parts = parts.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(
                request.method(),
                request.uri().path(),
                &parts,
            )))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        oldest_first
            .push_back(connections.spawn(tokio::time::timeout(CONNECTION_TIME, connection)));
    }
}

fn respond(method: &Method, path: &str, parts: &[Arc<dyn AdminSource>]) -> Response<String> {
    let (code, content_type, body) = match path {
        _ if method != Method::GET && method != Method::HEAD => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "read-only\n".to_owned())
        }
        "/" => (StatusCode::OK, TEXT, "certshift: /healthz /readyz /metrics /status\n".to_owned()),
        "/healthz" => verdict(parts.iter().find_map(|part| part.unhealthy_reason())),
        "/readyz" => verdict(unready(&certshift_files::statuses(), parts)),
        "/status" => (
            StatusCode::OK,
            "application/json",
            format!("{:#}\n", status(&certshift_files::statuses(), parts)),
        ),
        "/metrics" => (
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            metrics(&certshift_files::statuses(), parts),
        ),
        _ => (StatusCode::NOT_FOUND, TEXT, "not found\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

fn verdict(fault: Option<String>) -> (StatusCode, &'static str, String) {
    match fault {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{reason}\n")),
        None => (StatusCode::OK, TEXT, "ok\n".to_owned()),
    }
}

fn unready(loaded: &[Status], parts: &[Arc<dyn AdminSource>]) -> Option<String> {
    let unusable = loaded
        .iter()
        .find(|status| !status.usable)
        .map(|status| format!("{} has expired", status.name()));
    unusable.or_else(|| parts.iter().find_map(|part| part.not_ready_reason()))
}

fn problems(loaded: &[Status], parts: &[Arc<dyn AdminSource>]) -> Vec<Problem> {
    let own = parts.iter().flat_map(|part| part.problems());
    loaded.iter().flat_map(|status| status.problems.clone()).chain(own).collect()
}

fn status(loaded: &[Status], parts: &[Arc<dyn AdminSource>]) -> Value {
    let mut status = Map::new();
    parts.iter().for_each(|part| part.status(&mut status));
    let sets = loaded.iter().map(|set| {
        json!({
            "kind": set.kind,
            "paths": set.paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "generation": set.generation,
            "loaded_at": format!("{:.3}", set.loaded_at),
            "failures": set.failures,
            "certificates": set.certificates.iter().map(|each| CertificateSummary::new(set.name(), each)).collect::<Vec<_>>(),
        })
    });
    status.insert("version".to_owned(), env!("CARGO_PKG_VERSION").into());
    status.insert("ready".to_owned(), unready(loaded, parts).is_none().into());
    status.insert("loaded".to_owned(), sets.collect());
    status.insert("problems".to_owned(), json!(problems(loaded, parts)));
    Value::Object(status)
}

fn metrics(loaded: &[Status], parts: &[Arc<dyn AdminSource>]) -> String {
    let mut metrics = Metrics::default();
    metrics.gauge(
        "certshift_build_info",
        "Always 1",
        &[("version", &env!("CARGO_PKG_VERSION"))],
        1,
    );
    metrics.problems(&problems(loaded, parts));
    for set in loaded {
        let path = set.name();
        let labels: Labels<'_> = &[("kind", &set.kind), ("path", &path)];
        metrics.counter(
            "certshift_reloads",
            "Changes loaded since the start",
            labels,
            set.generation - 1,
        );
        metrics.counter(
            "certshift_reload_failures",
            "Replacements that were refused",
            labels,
            set.failures,
        );
        metrics.gauge(
            "certshift_reload_failing",
            "1 while something on disk is being refused",
            labels,
            set.failing,
        );
        metrics.time(
            "certshift_loaded_timestamp_seconds",
            "When the value in use was loaded",
            labels,
            set.loaded_at,
        );
        for certificate in &set.certificates {
            metrics.time(
                "certshift_loaded_certificate_expiry_timestamp_seconds",
                "When each loaded certificate expires",
                &[
                    ("kind", &set.kind),
                    ("path", &path),
                    ("sha256", &certificate.fingerprint()),
                    ("subject", certificate.subject()),
                ],
                certificate.validity().not_after,
            );
        }
    }
    parts.iter().for_each(|part| part.metrics(&mut metrics));
    metrics.encode()
}
