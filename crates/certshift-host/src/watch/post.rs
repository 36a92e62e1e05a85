//! `watch --post`: an empty POST to a program's reload URL.

use std::error::Error;
use std::io;
use std::time::Duration;

use certshift::ClientTls;
use certshift_runtime::{explain, http_client};
use http::header::{CONTENT_LENGTH, HOST};
use http::{Request, StatusCode, Uri};
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Posts to `url` on a new connection, with `tls` if the URL is `https`. An error completes a
/// sentence that begins with the action.
pub(super) async fn post(url: &Uri, tls: Option<&ClientTls>) -> Result<(), String> {
    match tokio::time::timeout(TIMEOUT, send(url, tls)).await {
        Ok(Ok(status)) if status.is_success() => Ok(()),
        Ok(Ok(status)) => Err(format!("was answered with {status}")),
        Ok(Err(error)) => Err(format!("failed: {}", root_cause(&error))),
        Err(_) => Err("got no answer in time".to_owned()),
    }
}

async fn send(url: &Uri, tls: Option<&ClientTls>) -> io::Result<StatusCode> {
    let request = request(url).map_err(io::Error::other)?;
    // The host of an IPv6 literal includes its brackets.
    let host = url.host().unwrap_or_default();
    let port = url.port_u16().unwrap_or(default_port(url));
    match tls {
        Some(tls) => {
            let stream = tls.with_alpn(["http/1.1"]).connect(&format!("{host}:{port}")).await?;
            http_client::status(stream, request).await
        }
        None => {
            let stream = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
            http_client::status(stream, request).await
        }
    }
}

/// Builds the request in origin form: the target is the path and the query, and the `Host` header
/// has the port unless that is the scheme's default.
fn request(url: &Uri) -> http::Result<Request<String>> {
    let target = match url.query() {
        Some(query) => format!("{}?{query}", url.path()),
        None => url.path().to_owned(),
    };
    let host = url.host().unwrap_or_default();
    let host_header = match url.port_u16() {
        Some(port) if port != default_port(url) => format!("{host}:{port}"),
        _ => host.to_owned(),
    };
    Request::post(target).header(CONTENT_LENGTH, "0").header(HOST, host_header).body(String::new())
}

fn default_port(url: &Uri) -> u16 {
    if url.scheme_str() == Some("https") { 443 } else { 80 }
}

fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.downcast_ref().map_or_else(|| error.to_string(), explain::connection_error)
}
