//! The test call through the API server's Pod proxy.
//!
//! This call takes the same network path as live calls. It shows nothing about the certificate,
//! because the proxy does not verify it.

use std::time::Duration;

use certshift_core::Code;
use certshift_kube::client::{RawBody, RawResponse, TransportError, url_segment};
use certshift_kube::{ApiClient, ObjectRef};
use http::Method;

use super::call_outcome::CallOutcome;
use super::endpoints::Backend;
use super::review::Review;
use super::status_body::StatusBody;
use crate::catalogue;
use crate::webhook::Webhook;

/// The time that the detour through the API server may add to the webhook's timeout.
const TIMEOUT_MARGIN: Duration = Duration::from_millis(500);

pub(super) async fn call(
    client: &ApiClient,
    webhook: &Webhook,
    backend: &Backend,
    review: Option<&Review>,
) -> CallOutcome {
    let Some(pod) = &backend.pod else {
        let why = "only a Pod can be reached through the API server's proxy";
        return CallOutcome::Inconclusive(why.to_owned());
    };
    let json = review.map(Review::to_json);
    let (method, body) = match &json {
        Some(json) => (Method::POST, RawBody::Json(json)),
        None => (Method::GET, RawBody::Empty),
    };
    let path = proxy_path(pod, backend.address.port, &webhook.path());
    let request = http::Request::builder().method(method).uri(path);
    let client = client.with_timeout(webhook.timeout() + TIMEOUT_MARGIN);
    match client.send(request, body, ApiClient::MAX_UNTRUSTED_BYTES).await {
        Ok(response) => classify(response, pod, review),
        Err(TransportError::Timeout) => CallOutcome::failed(Code::Timeout),
        Err(error) => CallOutcome::Inconclusive(format!("the API server's proxy failed: {error}")),
    }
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
        Some(known) if known.is_generic_tls_alert => {
            CallOutcome::Inconclusive(format!("the proxy's handshake is refused: {error}"))
        }
        known => CallOutcome::Failed {
            code: known.map_or(Code::ConnectionClosed, |known| known.code),
            api_server_error: Some(error.to_owned()),
        },
    }
}
