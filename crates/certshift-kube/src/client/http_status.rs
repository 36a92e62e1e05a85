//! Keeps the HTTP status of an error that comes from a proxy in front of the API server.
//!
//! `kube::Api` takes the code from any JSON body, and reports 0 if that has none. A proxy's 503
//! would then pass for a refusal and not for an outage.

use std::time::Duration;

use http::Response;
use jiff::Timestamp;
use kube::client::Body;
use serde_json::json;
use tower::BoxError;

use super::RawResponse;
use super::server_clock::ServerClock;
use super::throttling::{retry_after, send_with_retries};

/// The size limit for the body of an error.
const MAX_ERROR_BYTES: usize = 4 << 20;

/// Returns a client whose every error response is a `Status` with the HTTP status as its code. It
/// repeats throttled reads within `timeout`.
pub(super) fn with_status_errors(
    client: kube::Client,
    timeout: Duration,
    clock: ServerClock,
) -> kube::Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| {
        let (client, clock) = (client.clone(), clock.clone());
        async move {
            let response = send_with_retries(&client, request, timeout).await?;
            // An error may be a proxy's own, and so have its date.
            if response.status().is_success() {
                clock.note(response.headers());
            }
            error_as_status(response).await
        }
    });
    kube::Client::new(service, namespace)
}

async fn error_as_status(response: Response<Body>) -> Result<Response<Body>, BoxError> {
    let code = response.status();
    if code.is_success() || code.is_informational() {
        return Ok(response);
    }
    let pause = retry_after(response.headers(), Timestamp::now()).unwrap_or_default();
    let details = json!({ "retryAfterSeconds": pause.as_secs().min(u32::MAX.into()) });
    let message = RawResponse::read(response, MAX_ERROR_BYTES).await?.message();
    let status = json!({ "code": code.as_u16(), "message": message, "details": details });
    Ok(Response::builder().status(code).body(serde_json::to_vec(&status)?.into())?)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};

    use crate::client::ApiFailure;
    use crate::{ApiClient, Kind};

    #[tokio::test]
    async fn an_error_keeps_its_http_status_whatever_its_body() {
        let cases: [(u16, &[u8], &str); 5] = [
            (403, br#"{"kind":"Status","code":403,"message":"cannot get"}"#, "cannot get"),
            (503, br#"{"message":"no healthy upstream"}"#, "no healthy upstream"),
            (401, br#"{"error":"expired"}"#, r#"{"error":"expired"}"#),
            (429, br#"{"code":8,"message":"slow down"}"#, "slow down"),
            (502, b"Pas de r\xe9ponse\n", "Pas de r\u{fffd}ponse"),
        ];
        for (status, body, message) in cases {
            let address = testkit::net::server(move |mut stream| {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n", body.len());
                stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
            });
            let client = ApiClient::for_test(&address);
            let error = client.get_metadata(&Kind::Secret.named("a", "b")).await.unwrap_err();
            assert_eq!(error.failure, ApiFailure::refused(status, message));
        }
    }
}
