//! Repeats a read that the API server throttled with HTTP 429.
//!
//! A write is never repeated here, because callers read an object again before they repeat one.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use kube::client::Body;
use tokio::time::Instant;

/// client-go stops after as many.
const MAX_RETRIES: u32 = 10;
/// The pause after a response that asks for none in particular.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);
/// The size limit for the body of a 429.
const MAX_BODY_BYTES: usize = 64 << 10;

/// Sends `request`. The retries end shortly before `timeout`, so that the caller gets the last 429
/// and does not take throttling for an outage.
pub(super) async fn send_with_retries(
    client: &kube::Client,
    request: Request<Body>,
    timeout: Duration,
) -> kube::Result<Response<Body>> {
    if request.method() != Method::GET {
        return client.send(request).await;
    }
    let deadline = Instant::now() + timeout * 9 / 10;
    let (head, body) = request.into_parts();
    let mut response = client.send(Request::from_parts(head.clone(), body)).await?;
    let mut retries = 0;
    while response.status() == StatusCode::TOO_MANY_REQUESTS {
        let asked = retry_after(response.headers(), Timestamp::now());
        let time_left = deadline.saturating_duration_since(Instant::now());
        let Some(pause) = pause_before_retry(asked, retries, time_left) else { break };
        response = buffered(response).await;
        tokio::time::sleep(pause).await;
        let retry = client.send(Request::from_parts(head.clone(), Vec::new().into()));
        let Ok(next) = tokio::time::timeout_at(deadline, retry).await else { break };
        (response, retries) = (next?, retries + 1);
    }
    Ok(response)
}

/// The pause that `Retry-After` asks for, as a number of seconds or as a date.
pub(super) fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(date.duration_since(now).try_into().unwrap_or_default())
    })
}

fn pause_before_retry(
    asked: Option<Duration>,
    retries: u32,
    time_left: Duration,
) -> Option<Duration> {
    Some(asked.unwrap_or(DEFAULT_PAUSE)).filter(|pause| retries < MAX_RETRIES && *pause < time_left)
}

/// Reads the body, which frees the connection for the retry.
async fn buffered(response: Response<Body>) -> Response<Body> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
    Response::from_parts(head, body.map(|body| body.to_bytes()).unwrap_or_default().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_waits_as_asked_while_tries_and_time_remain() {
        for (asked, retries, time_left, pause) in [
            (Some(3), 0, 27, Some(3)),
            (Some(0), 9, 27, Some(0)),
            (None, 0, 27, Some(1)),
            (Some(1), 10, 27, None),
            (Some(27), 0, 27, None),
            (Some(u64::MAX), 0, 27, None),
            (Some(0), 0, 0, None),
        ] {
            let seconds = Duration::from_secs;
            let found = pause_before_retry(asked.map(seconds), retries, seconds(time_left));
            assert_eq!(found, pause.map(seconds), "{asked:?}, {retries}, {time_left}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        for (value, seconds) in [
            ("7", Some(7)),
            ("Thu, 01 Jan 2026 00:00:05 GMT", Some(5)),
            ("Wed, 31 Dec 2025 00:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{value}");
        }
    }
}
