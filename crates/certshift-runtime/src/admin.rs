//! The read-only admin endpoint of every long-running command.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::text::printable_json;
use certshift_core::{CertificateSummary, Problem};
use certshift_files::FileSetStatus;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::{Endpoint, Labels, Metrics, log_queue};

const MAX_CONNECTIONS: usize = 256;
/// The time limit for a connection, which carries one request.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";

/// A part of a command that contributes to the admin endpoint. The files that the process has
/// loaded are always shown, and need no source.
pub trait AdminSource: Send + Sync {
    /// The reason to fail `/readyz`, if there is one.
    fn not_ready_reason(&self) -> Option<String> {
        None
    }

    /// The reason to fail `/healthz`, if a restart might help.
    fn unhealthy_reason(&self) -> Option<String> {
        None
    }

    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// Adds this source's fields to `/status`.
    fn status(&self, status: &mut Map<String, Value>);

    fn metrics(&self, metrics: &mut Metrics);
}

/// A bound admin port. Commands bind it first, so that a wrong address fails before anything is
/// changed.
pub struct AdminServer(Option<TcpListener>);

impl AdminServer {
    pub async fn bind(address: Option<&Endpoint>) -> Result<Self, Problem> {
        match address {
            Some(address) => Ok(Self(Some(address.listen().await?))),
            None => Ok(Self(None)),
        }
    }

    /// Serves in the background until the process ends.
    pub fn serve(self, sources: Vec<Arc<dyn AdminSource>>) {
        let Some(listener) = self.0 else { return };
        if let Ok(address) = listener.local_addr() {
            tracing::info!("admin endpoint on http://{address}");
        }
        tokio::spawn(accept(listener, sources.into()));
    }
}

async fn accept(listener: TcpListener, sources: Arc<[Arc<dyn AdminSource>]>) {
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
        let sources = sources.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(
                request.method(),
                request.uri().path(),
                &sources,
            )))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        oldest_first
            .push_back(connections.spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection)));
    }
}

fn respond(method: &Method, path: &str, sources: &[Arc<dyn AdminSource>]) -> Response<String> {
    let (code, content_type, body) = match path {
        _ if method != Method::GET && method != Method::HEAD => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "read-only\n".to_owned())
        }
        "/" => (StatusCode::OK, TEXT, "certshift: /healthz /readyz /metrics /status\n".to_owned()),
        "/healthz" => health_response(sources.iter().find_map(|source| source.unhealthy_reason())),
        "/readyz" => health_response(not_ready_reason(sources)),
        "/status" => (
            StatusCode::OK,
            "application/json",
            printable_json(&format!("{:#}\n", status(&certshift_files::statuses(), sources)))
                .into_owned(),
        ),
        "/metrics" => (
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            metrics(&certshift_files::statuses(), sources),
        ),
        _ => (StatusCode::NOT_FOUND, TEXT, "not found\n".to_owned()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

fn health_response(fault: Option<String>) -> (StatusCode, &'static str, String) {
    match fault {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{reason}\n")),
        None => (StatusCode::OK, TEXT, "ok\n".to_owned()),
    }
}

fn not_ready_reason(sources: &[Arc<dyn AdminSource>]) -> Option<String> {
    let unusable =
        certshift_files::first_unusable().map(|path| format!("{} has expired", path.display()));
    unusable.or_else(|| sources.iter().find_map(|source| source.not_ready_reason()))
}

fn problems(loaded: &[FileSetStatus], sources: &[Arc<dyn AdminSource>]) -> Vec<Problem> {
    let own = sources.iter().flat_map(|source| source.problems());
    loaded.iter().flat_map(|status| status.problems.clone()).chain(own).collect()
}

fn status(loaded: &[FileSetStatus], sources: &[Arc<dyn AdminSource>]) -> Value {
    let mut status = Map::new();
    sources.iter().for_each(|source| source.status(&mut status));
    let sets = loaded.iter().map(|set| {
        json!({
            "kind": set.kind.as_str(),
            "paths": set.paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "generation": set.generation,
            "loaded_at": format!("{:.3}", set.loaded_at),
            "failures": set.failures,
            "certificates": set.certificates.iter().map(|each| CertificateSummary::new(set.name(), each)).collect::<Vec<_>>(),
        })
    });
    status.insert("version".to_owned(), env!("CARGO_PKG_VERSION").into());
    status.insert("ready".to_owned(), not_ready_reason(sources).is_none().into());
    status.insert("loaded".to_owned(), sets.collect());
    status.insert("problems".to_owned(), json!(problems(loaded, sources)));
    Value::Object(status)
}

fn metrics(loaded: &[FileSetStatus], sources: &[Arc<dyn AdminSource>]) -> String {
    let mut metrics = Metrics::default();
    metrics.gauge(
        "certshift_build_info",
        "Always 1",
        &[("version", &env!("CARGO_PKG_VERSION"))],
        1,
    );
    metrics.counter(
        "certshift_log_dropped_lines",
        "Log lines that were dropped because standard error was not being read",
        &[],
        log_queue::dropped_lines(),
    );
    metrics.problems(&problems(loaded, sources));
    for set in loaded {
        let (kind, path) = (set.kind.as_str(), set.name());
        let labels: Labels<'_> = &[("kind", &kind), ("path", &path)];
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
                    ("kind", &kind),
                    ("path", &path),
                    ("sha256", &certificate.fingerprint()),
                    ("subject", certificate.subject()),
                ],
                certificate.validity().not_after,
            );
        }
    }
    sources.iter().for_each(|source| source.metrics(&mut metrics));
    metrics.encode()
}
