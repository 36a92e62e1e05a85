//! The read-only admin endpoint of every long-running command.

mod reports;
mod source;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::Problem;
use certshift_core::text::printable_json;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::reports::{metrics, not_ready_reason, status};
pub use self::source::AdminSource;
use crate::Endpoint;

const MAX_CONNECTIONS: usize = 256;
/// The time limit for a connection, which carries one request.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";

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
