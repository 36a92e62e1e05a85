//! The read-only admin endpoint of every long-running command.

mod rendering;
mod reports;
mod source;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::Problem;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};

use self::rendering::Renderer;
use self::reports::{Report, not_ready_reason, unhealthy_reason};
pub use self::source::AdminSource;
use crate::Endpoint;

const MAX_CONNECTIONS: usize = 256;
/// The time limit for a connection, which carries one request.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 32 * 1024;
/// Without this limit, the kernel would hold megabytes for each client that does not read.
const SEND_BUFFER_BYTES: usize = 128 * 1024;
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
        tokio::spawn(accept(listener, Arc::new(Renderer::new(sources))));
    }
}

async fn accept(listener: TcpListener, renderer: Arc<Renderer>) {
    let mut connections = JoinSet::new();
    let mut oldest_first = VecDeque::<AbortHandle>::new();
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
        oldest_first.push_back(connections.spawn(serve(stream, renderer.clone())));
    }
}

async fn serve(stream: TcpStream, renderer: Arc<Renderer>) {
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, SEND_BUFFER_BYTES);
    let close = Arc::new(Notify::new());
    let service = service_fn(|request| respond(request, &renderer, &close));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection) => {}
        () = close.notified() => {}
    }
}

async fn respond(
    request: Request<Incoming>,
    renderer: &Renderer,
    close: &Arc<Notify>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let text = |code, body: &str| (code, TEXT, Bytes::from(format!("{body}\n")));
    let health = |fault: Option<String>| match fault {
        Some(reason) => text(StatusCode::SERVICE_UNAVAILABLE, &reason),
        None => text(StatusCode::OK, "ok"),
    };
    let report = async |report: Report| match renderer.render(report, close).await {
        Some(body) => (StatusCode::OK, report.content_type(), body),
        None => text(StatusCode::INTERNAL_SERVER_ERROR, "the report could not be made"),
    };
    let (code, content_type, body) = match request.uri().path() {
        _ if request.method() != Method::GET && request.method() != Method::HEAD => {
            text(StatusCode::METHOD_NOT_ALLOWED, "read-only")
        }
        "/" => text(StatusCode::OK, "certshift: /healthz /readyz /metrics /status"),
        "/healthz" => health(unhealthy_reason(&renderer.sources)),
        "/readyz" => health(not_ready_reason(&renderer.sources)),
        "/status" => report(Report::Status).await,
        "/metrics" => report(Report::Metrics).await,
        _ => text(StatusCode::NOT_FOUND, "not found"),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    Ok(response)
}
