//! The `real-call` hop of an APIService: whether a resource can be read through it.

use certshift_core::Code;
use certshift_kube::client::TransportError;

use super::fix;
use super::outcome::{HopFailure, HopOutcome};
use crate::observe::{
    AggregatedApiCalls, EXTERNAL_METRICS, ReadKind, RequestError, ResourceRead, WebhookEndpoints,
};
use crate::webhook::{Webhook, WebhookSpec};

/// The report quotes this much of the server's answer to a read.
const MAX_MESSAGE_CHARS: usize = 300;
/// The aggregator begins with this when its own connection to the server fails.
const PROXY_ERROR: &str = "error trying to reach service";

pub(super) fn check(
    webhook: &Webhook,
    endpoints: &WebhookEndpoints,
    calls: &AggregatedApiCalls,
) -> HopOutcome {
    let path = webhook.path();
    let logs = endpoints.backends.first().map_or("read its log".to_owned(), fix::read_logs);
    let resource_count = match &calls.resource_count {
        Ok(count) => *count,
        Err(error) => return check_failed_discovery(&path, error),
    };
    let source = match &webhook.spec {
        WebhookSpec::ApiService { group, .. } if group == EXTERNAL_METRICS => {
            "the source of its metrics, which for KEDA is keda-operator"
        }
        _ => "the service or storage that it reads from",
    };
    let fix = format!("check {source}: {logs}");
    let outcomes = calls.reads.iter().map(|read| check_read(read, &fix));
    // One read that passes shows that the API works, and so that the others' faults are their own.
    let decisive = outcomes.min_by_key(|outcome| match outcome {
        HopOutcome::Passed(_) => (0, None),
        HopOutcome::Failed(failure) => (1, Some(failure.severity)),
        HopOutcome::NotChecked(_) => (2, None),
    });
    decisive.unwrap_or_else(|| match resource_count {
        Some(0) => {
            HopOutcome::Passed(format!("the API server relays {path}, which has no resource"))
        }
        _ => HopOutcome::NotChecked(format!("{path} is relayed, but lists nothing to read")),
    })
}

fn check_failed_discovery(path: &str, error: &RequestError) -> HopOutcome {
    match error {
        RequestError::Rejected { status, message } if is_aggregator_unknown(*status, message) => {
            aggregator_unknown(message).into()
        }
        RequestError::Rejected { status: status @ (403 | 429), .. } => {
            HopOutcome::NotChecked(format!("{path} is answered with {status}"))
        }
        RequestError::Rejected { message, .. } => {
            HopFailure::of_live_call(&format!("fails at {path}"), message).into()
        }
        RequestError::NoResponse(error) => {
            let message = format!("fails at {path}: {error}");
            let fix = "check that the control plane reaches its Pods, and read their logs";
            HopFailure::new(Code::Timeout, message, fix).into()
        }
    }
}

fn check_read(read: &ResourceRead, fix: &str) -> HopOutcome {
    let path = read.path.split('?').next().unwrap_or_default();
    let hangs = || {
        let message = format!("answers discovery, but a read of {path} does not end in time");
        HopFailure::new(Code::Timeout, message, fix)
    };
    let (status, message) = match &read.result {
        Ok(()) => return HopOutcome::Passed(format!("the API server relays a read of {path}")),
        Err(RequestError::NoResponse(TransportError::Timeout)) => return hangs().into(),
        Err(RequestError::NoResponse(error)) => {
            return HopOutcome::NotChecked(format!("a read of {path} ended early: {error}"));
        }
        Err(RequestError::Rejected { status, message }) => {
            (*status, message.chars().take(MAX_MESSAGE_CHARS).collect::<String>())
        }
    };
    let fails = format!("answers discovery, but fails a read of {path} with {status}");
    let failure = HopFailure::new(Code::BadResponse, &fails, fix).with_api_server_error(&message);
    match (status, read.kind) {
        _ if is_aggregator_unknown(status, &message) => aggregator_unknown(&message).into(),
        (403, _) => HopOutcome::NotChecked(format!("not allowed: {message}")),
        (500.., _) if message.starts_with(PROXY_ERROR) => {
            HopFailure::of_live_call(&fails, &message).into()
        }
        (504, _) => hangs().with_api_server_error(message).into(),
        (502 | 503, _) | (500.., ReadKind::List) => failure.into(),
        // The fault may lie with the one system that this metric measures.
        (500.., ReadKind::AutoscalerMetric) => failure.warning().into(),
        (_, ReadKind::MadeUpMetric) => HopOutcome::NotChecked(format!(
            "no autoscaler's metric was found to read, and it answers a made-up one with {status}"
        )),
        _ => {
            HopOutcome::NotChecked(format!("it answers a read of {path} with {status}: {message}"))
        }
    }
}

/// The API server has accepted doctor's credentials, so such a refusal is the aggregated server's.
fn is_aggregator_unknown(status: u16, message: &str) -> bool {
    status == 401 || (status == 403 && message.contains(r#"User "system:anonymous""#))
}

fn aggregator_unknown(error: &str) -> HopFailure {
    let message = "does not accept the API server's front-proxy client certificate";
    let fix = "restart its Pods, so that they read the front-proxy CA from the ConfigMap kube-system/extension-apiserver-authentication again";
    let error: String = error.chars().take(MAX_MESSAGE_CHARS).collect();
    HopFailure::new(Code::ClientCertificateRequired, message, fix).with_api_server_error(error)
}

#[cfg(test)]
mod tests {
    use certshift_kube::objects::InjectableObject;
    use serde_json::{from_value, json};

    use super::*;
    use crate::observe::EndpointLookup;
    use crate::observe::ReadKind::{AutoscalerMetric, List, MadeUpMetric};

    fn rejected<T>(status: u16, message: &str) -> Result<T, RequestError> {
        Err(RequestError::Rejected { status, message: message.to_owned() })
    }

    fn hang() -> Result<(), RequestError> {
        Err(RequestError::NoResponse(TransportError::Timeout))
    }

    fn verdict(
        resource_count: Result<Option<usize>, RequestError>,
        reads: Vec<(ReadKind, Result<(), RequestError>)>,
    ) -> String {
        let spec = json!({ "group": "a.io", "service": { "namespace": "apps", "name": "api" } });
        let object = InjectableObject::ApiService(from_value(json!({ "spec": spec })).unwrap());
        let webhook = Webhook::all_in(&object).next().unwrap();
        let read = |(kind, result)| ResourceRead { kind, path: "/path".into(), result };
        let calls =
            AggregatedApiCalls { resource_count, reads: reads.into_iter().map(read).collect() };
        match check(&webhook, &WebhookEndpoints::empty(EndpointLookup::Url), &calls) {
            HopOutcome::Passed(_) => "passed".to_owned(),
            HopOutcome::NotChecked(_) => "not checked".to_owned(),
            HopOutcome::Failed(it) => format!("{} {}", it.severity.as_str(), it.code),
        }
    }

    #[test]
    fn only_a_read_that_succeeds_passes_an_api_with_resources() {
        let refused = "error trying to reach service: dial tcp: connect: connection refused";
        let cases = [
            (vec![], "not checked"),
            (vec![(List, Ok(()))], "passed"),
            (vec![(List, hang())], "error timeout"),
            (vec![(MadeUpMetric, hang())], "error timeout"),
            (vec![(List, rejected(504, ""))], "error timeout"),
            (vec![(List, rejected(500, "etcd: connection refused"))], "error bad-response"),
            (vec![(List, rejected(503, refused))], "error connection-refused"),
            (vec![(List, rejected(401, ""))], "error client-certificate-required"),
            (vec![(List, rejected(403, r#"User "me" cannot list"#))], "not checked"),
            (vec![(List, rejected(400, "needs a selector"))], "not checked"),
            (vec![(List, rejected(429, ""))], "not checked"),
            (vec![(MadeUpMetric, rejected(500, "name is not specified"))], "not checked"),
            (vec![(MadeUpMetric, rejected(503, ""))], "error bad-response"),
            (vec![(AutoscalerMetric, rejected(500, ""))], "warning bad-response"),
            (vec![(AutoscalerMetric, rejected(500, "")), (AutoscalerMetric, Ok(()))], "passed"),
            (
                vec![(AutoscalerMetric, rejected(500, "")), (AutoscalerMetric, hang())],
                "error timeout",
            ),
            (vec![(List, rejected(403, "")), (List, hang())], "error timeout"),
        ];
        for (index, (reads, expected)) in cases.into_iter().enumerate() {
            assert_eq!(verdict(Ok(Some(1)), reads), expected, "{index}");
        }
    }

    #[test]
    fn discovery_decides_if_it_fails_or_lists_nothing() {
        let anonymous = r#"User "system:anonymous" cannot get path"#;
        let cases = [
            (Ok(Some(0)), "passed"),
            (Ok(None), "not checked"),
            (rejected(503, "service unavailable"), "error bad-response"),
            (rejected(401, "Unauthorized"), "error client-certificate-required"),
            (rejected(403, anonymous), "error client-certificate-required"),
            (rejected(403, r#"User "me" cannot get path"#), "not checked"),
        ];
        for (index, (resource_count, expected)) in cases.into_iter().enumerate() {
            assert_eq!(verdict(resource_count, vec![]), expected, "{index}");
        }
    }
}
