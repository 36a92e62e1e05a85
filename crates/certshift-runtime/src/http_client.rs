//! The one HTTP client: a single HTTP/1.1 request on a connection that the caller has opened, so
//! that every request proves a fresh handshake. The caller sets the time limit.

use std::io;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

/// Sends `request` and reads the response, whose body may have up to `max_body` bytes.
pub async fn fetch(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
    max_body: usize,
) -> io::Result<Response<Bytes>> {
    let read_body = async |response: Response<Incoming>| {
        let (head, body) = response.into_parts();
        let body = Limited::new(body, max_body).collect().await.map_err(io::Error::other)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    exchange(stream, request, read_body).await
}

/// Sends `request` and returns the status, without waiting for the body.
pub async fn status(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
) -> io::Result<StatusCode> {
    exchange(stream, request, async |response: Response<Incoming>| Ok(response.status())).await
}

async fn exchange<T, F: Future<Output = io::Result<T>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
    read: impl FnOnce(Response<Incoming>) -> F,
) -> io::Result<T> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let response =
        async { read(sender.send_request(request).await.map_err(io::Error::other)?).await };
    tokio::pin!(response);
    // The request is queued first, so that it gets any error of the connection. That may end
    // while its last bytes still wait to be read.
    tokio::select! { biased; result = &mut response => result, _ = connection => response.await }
}
