//! The hops of one backend, from `network` to `reply`.

use certshift_core::{Code, Severity, duration};
use certshift_kube::Kind;
use jiff::Timestamp;

use super::connection::{ConnectionEvidence, ConnectionVerdict};
use super::outcome::{HopFailure, HopOutcome};
use super::reply::{self, ResponseHops};
use super::symptom::network_cause_explains;
use super::{certificate, fix, mesh, network_policy};
use crate::observe::{BackendObservation, CallOutcome, ReadError, Review, WebhookEndpoints};
use crate::options::DialMode;
use crate::report::HopName;
use crate::webhook::Webhook;

/// Checks each backend of one webhook.
pub(super) struct BackendChecker<'a> {
    pub(super) webhook: &'a Webhook,
    pub(super) endpoints: &'a WebhookEndpoints,
    pub(super) review: Option<&'a Review>,
    /// Whether the live call passed. It is not known which backend that call reached.
    pub(super) has_live_call_passed: bool,
    pub(super) now: Timestamp,
}

impl BackendChecker<'_> {
    pub(super) fn hops(&self, observed: &BackendObservation) -> Vec<(HopName, HopOutcome)> {
        let connection = self.check_connection(observed);
        let network = self.check_network(observed, &connection);
        let ResponseHops { http, reply } = self.check_response(observed);
        let mut hops: Vec<_> = network.into_iter().map(|it| (HopName::Network, it)).collect();
        hops.extend([
            (HopName::Connection, connection),
            (HopName::Tls, self.check_tls(observed)),
            (HopName::Http, http),
            (HopName::Reply, reply),
        ]);
        hops
    }

    fn check_connection(&self, observed: &BackendObservation) -> HopOutcome {
        let evidence = ConnectionEvidence {
            proxied: &observed.via_pod_proxy.outcome,
            new_connection: &observed.via_pod_proxy.new_connection,
            own: &observed.via_port_forward.outcome,
            has_own_handshake: observed.via_port_forward.served.is_some(),
            has_live_call_passed: self.has_live_call_passed,
            is_only_backend: self.endpoints.backends.len() == 1,
            is_api_service: self.webhook.kind() == Kind::ApiService,
            is_review_made_up: self.review.is_some_and(|review| !review.is_realistic),
        };
        let failure = match evidence.verdict() {
            ConnectionVerdict::Reached(detail) => return HopOutcome::passed(detail),
            ConnectionVerdict::NotChecked(reason) => return HopOutcome::not_checked(reason),
            ConnectionVerdict::Failed { code, api_server_error: None } => {
                self.connection_failure(observed, code)
            }
            ConnectionVerdict::Failed { code, api_server_error: Some(error) } => {
                self.connection_failure(observed, code).with_api_server_error(error)
            }
            ConnectionVerdict::HandshakeRefused { api_server_error } => {
                let message = "refuses TLS handshakes, as a server does that has no certificate";
                HopFailure::new(Code::NotTls, message, fix::read_logs(&observed.backend))
                    .with_api_server_error(api_server_error)
            }
            ConnectionVerdict::FailedFromHere(code) => {
                let failure = self.connection_failure(observed, code).warning();
                let message = format!(
                    "{} when doctor connects; the API server's calls pass, by another path or on a connection that was already open",
                    failure.message
                );
                HopFailure { message, ..failure }
            }
        };
        let own = &observed.via_port_forward;
        let is_in_program =
            own.dial_mode == DialMode::PortForward && own.outcome.failure_code().is_some();
        HopFailure { is_in_program, ..failure }.into()
    }

    fn connection_failure(&self, observed: &BackendObservation, code: Code) -> HopFailure {
        let (port, logs) = (observed.backend.address.port, fix::read_logs(&observed.backend));
        // If the port-forward got an answer, the program works and the path to it does not.
        let answers_on_port_forward = observed.via_port_forward.outcome.is_answered();
        let edit = match self.webhook.target.service() {
            Some((it, _)) => format!("kubectl -n {} edit service {}", it.namespace, it.name),
            None => "correct the URL".to_owned(),
        };
        let (message, fix) = match code {
            Code::ConnectionRefused if answers_on_port_forward => (
                format!("listens at port {port} on loopback only"),
                format!("have it listen on 0.0.0.0:{port}"),
            ),
            Code::ConnectionRefused => (
                format!("refuses connections at port {port}"),
                format!("set the targetPort to the port that it listens on: {edit}"),
            ),
            Code::NotTls => (
                format!("serves no TLS at port {port}"),
                format!("set the targetPort to its TLS port: {edit}"),
            ),
            Code::ClientCertificateRequired => (
                "wants a client certificate".to_owned(),
                "give the API server one with --admission-control-config-file, or stop asking for it".to_owned(),
            ),
            Code::ConnectionClosed if answers_on_port_forward => (
                "answers on a port-forward, but closes connections to its Pod address".to_owned(),
                format!("find the sidecar or proxy in front of port {port}, and have it pass TLS through: {logs}"),
            ),
            Code::ConnectionClosed => ("closes the connection with no answer".to_owned(), logs),
            Code::Timeout if !answers_on_port_forward => (
                format!("does not answer within {}", duration::format(self.webhook.timeout())),
                format!("check its CPU limit, and that no firewall drops port {port}: {logs}"),
            ),
            _ => (
                "is out of the API server's reach".to_owned(),
                format!("open port {port} of the Pods to the control plane, in firewalls and NetworkPolicies"),
            ),
        };
        HopFailure::new(code, message, fix)
    }

    /// Meshes and NetworkPolicies are judged from objects alone, and may not be enforced. They are
    /// therefore reported only where the calls do not show otherwise.
    fn check_network(
        &self,
        observed: &BackendObservation,
        connection: &HopOutcome,
    ) -> Vec<HopOutcome> {
        let report = |cause: Result<HopFailure, ReadError>| match (connection, cause) {
            (HopOutcome::Passed(_), _) => None,
            (HopOutcome::NotChecked(_), _) if self.has_live_call_passed => None,
            (_, Err(error)) => Some(HopOutcome::not_checked(error)),
            // A cause that is only a warning may not apply, so it needs a failure to go with it.
            (HopOutcome::NotChecked(_), Ok(cause)) => {
                (cause.severity == Severity::Error).then(|| cause.warning().into())
            }
            (HopOutcome::Failed(symptom), Ok(cause)) => {
                network_cause_explains(cause.code, symptom.code)
                    .then(|| HopFailure { severity: symptom.severity, ..cause }.into())
            }
        };
        self.possible_network_causes(observed).into_iter().filter_map(report).collect()
    }

    /// What the objects suggest could block the backend, and the objects that could not be read.
    fn possible_network_causes(
        &self,
        observed: &BackendObservation,
    ) -> Vec<Result<HopFailure, ReadError>> {
        let (Some(network), Some(service), Some((_, service_port))) =
            (&observed.network, &self.endpoints.service, self.webhook.target.service())
        else {
            return self.endpoints.pods_error.iter().cloned().map(Err).collect();
        };
        let pod_port = observed.backend.address.port;
        let mesh = mesh::check(network, pod_port, service, service_port);
        let policies = network.network_policies.as_ref().map_err(ReadError::clone);
        let isolation =
            policies.map(|all| network_policy::check(all, &network.pod, pod_port, service));
        [mesh, isolation].into_iter().filter_map(Result::transpose).collect()
    }

    fn check_tls(&self, observed: &BackendObservation) -> HopOutcome {
        match (&observed.via_port_forward.served, &observed.via_port_forward.outcome) {
            (Some(served), _) => {
                certificate::check_served(self.webhook, self.endpoints, served, self.now)
            }
            (None, CallOutcome::Inconclusive(reason) | CallOutcome::TlsAlert(reason)) => {
                HopOutcome::not_checked(reason)
            }
            (None, _) => HopOutcome::not_checked("it showed no certificate from here"),
        }
    }

    fn check_response(&self, observed: &BackendObservation) -> ResponseHops {
        match (&observed.via_port_forward.outcome, &observed.via_pod_proxy.outcome) {
            (CallOutcome::Answered { status, body }, _)
            | (_, CallOutcome::Answered { status, body }) => {
                reply::check(self.webhook, &observed.backend, self.review, *status, body)
            }
            _ => {
                let no_answer = HopOutcome::not_checked("it gave no answer");
                ResponseHops { http: no_answer.clone(), reply: no_answer }
            }
        }
    }
}
