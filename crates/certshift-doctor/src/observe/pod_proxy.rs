//! The test call through the API server's Pod proxy.
//!
//! This call takes the same network path as live calls. It shows nothing about the certificate,
//! because the proxy does not verify it. The proxy keeps its connections open, so a second request
//! checks that a new one can be made.

use std::time::Duration;

use certshift_core::Code;
use certshift_kube::client::{RawBody, RawResponse, TransportError, url_segment};
use certshift_kube::objects::PodSummary;
use certshift_kube::{ApiClient, ObjectRef};
use http::{Method, header};

use super::call_outcome::CallOutcome;
use super::endpoints::Backend;
use super::review::Review;
use super::status_body::StatusBody;
use crate::catalogue;
use crate::webhook::Webhook;

/// The time that the detour through the API server may add to the webhook's timeout.
const TIMEOUT_MARGIN: Duration = Duration::from_millis(500);
/// A path that no backend serves, so that a request for it runs none of the backend's handlers.
const UNSERVED_PATH: &str = "/certshift-doctor";

pub(crate) struct PodProxyResult {
    pub(crate) outcome: CallOutcome,
    /// This is tried only if the call was answered.
    pub(crate) new_connection: NewConnection,
}

/// Whether the API server can open a new connection to the backend.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NewConnection {
    Opened,
    Failed {
        code: Code,
        api_server_error: Option<String>,
    },
    /// The backend ended the handshake with a TLS alert. This is the API server's error.
    TlsAlert(String),
    Unknown,
}

pub(super) async fn call(
    client: &ApiClient,
    webhook: &Webhook,
    backend: &Backend,
    summary: Option<&PodSummary>,
    review: Option<&Review>,
) -> PodProxyResult {
    let skipped = |why: &str| PodProxyResult {
        outcome: CallOutcome::Inconclusive(why.to_owned()),
        new_connection: NewConnection::Unknown,
    };
    let Some(pod) = &backend.pod else {
        return skipped("only a Pod can be reached through the API server's proxy");
    };
    if summary
        .zip(backend.address.host.parse().ok())
        .is_some_and(|(it, called)| it.is_second_address(called))
    {
        return skipped(
            "the API server's proxy dials the Pod's first address, and the Service leads to its second",
        );
    }
    let json = review.map(Review::to_json);
    let (method, body) = match &json {
        Some(json) => (Method::POST, RawBody::Json(json)),
        None => (Method::GET, RawBody::Empty),
    };
    let path = proxy_path(pod, backend.address.port, &webhook.path());
    let request = http::Request::builder().method(method).uri(path);
    let client = client.with_timeout(webhook.timeout() + TIMEOUT_MARGIN);
    let outcome = match client.send(request, body, ApiClient::MAX_UNTRUSTED_BYTES).await {
        Ok(response) => classify(response, pod, review),
        Err(TransportError::Timeout) => CallOutcome::failed(Code::Timeout),
        Err(error) => CallOutcome::Inconclusive(format!("the API server's proxy failed: {error}")),
    };
    let new_connection = match &outcome {
        CallOutcome::Answered { .. } => connect_anew(&client, pod, backend.address.port).await,
        _ => NewConnection::Unknown,
    };
    PodProxyResult { outcome, new_connection }
}

/// For a request that asks to upgrade the protocol, the proxy always dials a new connection.
async fn connect_anew(client: &ApiClient, pod: &ObjectRef, port: u16) -> NewConnection {
    // The API server closes doctor's connection afterwards, so no other request may reuse it.
    let request = http::Request::get(proxy_path(pod, port, UNSERVED_PATH))
        .header(header::CONNECTION, "Upgrade, close")
        .header(header::UPGRADE, "certshift-doctor");
    match client.send(request, RawBody::Empty, ApiClient::MAX_UNTRUSTED_BYTES).await {
        Ok(response) => classify_upgrade(response.status.as_u16(), &response.body),
        Err(TransportError::Timeout) => {
            NewConnection::Failed { code: Code::Timeout, api_server_error: None }
        }
        Err(_) => NewConnection::Unknown,
    }
}

/// The proxy relays a backend's error response, and replaces any other with an error of its own.
fn classify_upgrade(status: u16, body: &[u8]) -> NewConnection {
    let StatusBody { is_status, message } = StatusBody::parse(body);
    if let Some(error) = message.strip_prefix("error dialing backend: ") {
        return match connection_failure(error) {
            CallOutcome::Failed { code, api_server_error } => {
                NewConnection::Failed { code, api_server_error }
            }
            CallOutcome::TlsAlert(error) => NewConnection::TlsAlert(error),
            _ => NewConnection::Unknown,
        };
    }
    // An aggregated API refuses an unknown client, and names the path when it does.
    let is_from_backend = message.starts_with("invalid upgrade response")
        || (status == 404 && !is_status)
        || (status == 403 && message.contains(UNSERVED_PATH));
    if is_from_backend { NewConnection::Opened } else { NewConnection::Unknown }
}

/// Each segment of the webhook's path is escaped, so that it cannot lead out of the Pod's proxy.
fn proxy_path(pod: &ObjectRef, port: u16, webhook_path: &str) -> String {
    let (namespace, name) = (url_segment(&pod.namespace), url_segment(&pod.name));
    let path = webhook_path.split('/').map(url_segment).collect::<Vec<_>>().join("/");
    format!("/api/v1/namespaces/{namespace}/pods/https:{name}:{port}/proxy{path}")
}

/// Tells the backend's own response from an error of the proxy.
fn classify(response: RawResponse, pod: &ObjectRef, review: Option<&Review>) -> CallOutcome {
    let status = response.status.as_u16();
    let StatusBody { is_status, message } = StatusBody::parse(&response.body);
    if status == 503
        && let Some(error) = message.strip_prefix("error trying to reach service: ")
    {
        return connection_failure(error);
    }
    if status == 403 && message.contains("pods/proxy") {
        let namespace = &pod.namespace;
        return CallOutcome::Inconclusive(format!(
            "not allowed: grant get and create on pods/proxy in namespace {namespace}"
        ));
    }
    // The API server sends its own refusals as a `Status`. An aggregated API, which gets no review,
    // refuses an unknown client in the same form, so there the status and the message must decide.
    let is_about_the_pod =
        ["pods \"", "webhook \"", "address not allowed"].iter().any(|text| message.contains(text));
    if status >= 400 && is_status && (review.is_some() || status == 429 || is_about_the_pod) {
        return CallOutcome::Inconclusive(format!("the API server's proxy says: {message}"));
    }
    CallOutcome::Answered { status, body: response.body }
}

/// `error` is the API server's account of why it could not reach the Pod.
fn connection_failure(error: &str) -> CallOutcome {
    match catalogue::explain(error).first() {
        // Unlike a live call, the proxy sends no server name and offers HTTP/2. A backend may refuse
        // that and still accept live calls.
        Some(known) if known.is_generic_tls_alert => CallOutcome::TlsAlert(error.to_owned()),
        known => CallOutcome::Failed {
            code: known.map_or(Code::ConnectionClosed, |known| known.code),
            api_server_error: Some(error.to_owned()),
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_response_of_the_backend_shows_a_new_connection() {
        let status = |message: &str| json!({ "kind": "Status", "message": message }).to_string();
        let failed = |code, error: &str| NewConnection::Failed {
            code,
            api_server_error: Some(error.to_owned()),
        };
        let refused = "dial tcp 10.0.0.2:9443: connect: connection refused";
        let anonymous = r#"User "system:anonymous" cannot get path "/certshift-doctor""#;
        let cases = [
            (404, "404 page not found".to_owned(), NewConnection::Opened),
            (500, status("invalid upgrade response: status code 200"), NewConnection::Opened),
            (403, status(anonymous), NewConnection::Opened),
            (
                500,
                status(&format!("error dialing backend: {refused}")),
                failed(Code::ConnectionRefused, refused),
            ),
            (500, status("error dialing backend: EOF"), failed(Code::ConnectionClosed, "EOF")),
            (
                500,
                status("error dialing backend: remote error: tls: internal error"),
                NewConnection::TlsAlert("remote error: tls: internal error".to_owned()),
            ),
            (500, status("unexpected EOF"), NewConnection::Unknown),
            (404, status(r#"pods "hook" not found"#), NewConnection::Unknown),
            (403, status(r#"cannot get resource "pods/proxy""#), NewConnection::Unknown),
            (400, "upgrades are not allowed".to_owned(), NewConnection::Unknown),
        ];
        for (status, body, expected) in cases {
            assert_eq!(classify_upgrade(status, body.as_bytes()), expected, "{body}");
        }
    }
}
