//! Whether a failure is only a symptom of one at an earlier hop of the same webhook.

use certshift_core::{Code, Severity};

use super::finding::Finding;
use crate::report::HopName;

pub(super) fn explains(cause: &Finding, symptom: &Finding) -> bool {
    let (cause_code, code) = (cause.failure.code, symptom.failure.code);
    // A warning breaks no call, except that of the `network` hop, which only lacks the proof.
    if cause.failure.severity != Severity::Error && cause.hop != HopName::Network {
        return false;
    }
    match (cause.hop, symptom.hop) {
        (HopName::CaBundle, HopName::Tls) => cause_code == Code::Expired && code == Code::Expired,
        (HopName::Network, HopName::Connection) => {
            cause.backend == symptom.backend
                && !symptom.failure.is_in_program
                && network_cause_explains(cause_code, code)
        }
        // With no backend, the error depends on how the API server routes to Services.
        (HopName::Service | HopName::Endpoints, HopName::LiveCall | HopName::Counters) => true,
        (_, HopName::LiveCall | HopName::Counters) if code == Code::FailingOpen => true,
        (HopName::Network, HopName::LiveCall) => network_cause_explains(cause_code, code),
        (HopName::Connection, HopName::LiveCall) => is_connection_failure(code),
        (HopName::CaBundle, HopName::LiveCall) => code == cause_code || code == Code::CaMismatch,
        (_, HopName::LiveCall) => code == cause_code,
        _ => false,
    }
}

/// Gives `cause` what `symptom` adds: proof that calls fail, and the API server's exact words.
pub(super) fn absorb(cause: &mut Finding, symptom: Finding) {
    cause.failure.severity = cause.failure.severity.min(symptom.failure.severity);
    if symptom.failure.code != Code::FailingOpen && symptom.failure.api_server_error.is_some() {
        cause.failure.api_server_error = symptom.failure.api_server_error;
    }
}

/// A mesh closes or refuses connections, while a NetworkPolicy drops their packets.
pub(super) fn network_cause_explains(cause: Code, symptom: Code) -> bool {
    matches!(
        (cause, symptom),
        (Code::MeshIntercepts, Code::ConnectionClosed | Code::ClientCertificateRequired)
            | (Code::NetworkPolicy, Code::Timeout | Code::Unreachable)
    )
}

/// An APIService that cannot be reached is answered for with 503, which reads as `BadResponse`.
fn is_connection_failure(code: Code) -> bool {
    matches!(
        code,
        Code::ConnectionRefused
            | Code::ConnectionClosed
            | Code::Timeout
            | Code::Unreachable
            | Code::NotTls
            | Code::ClientCertificateRequired
            | Code::BadResponse
    )
}

#[cfg(test)]
mod tests {
    use Code::*;
    use HopName::{
        CaBundle, Configuration, Connection, Counters, Endpoints, LiveCall, Network, Tls,
    };

    use super::*;
    use crate::diagnose::outcome::HopFailure;

    fn finding((hop, code): (HopName, Code)) -> Finding {
        Finding { hop, backend: None, failure: HopFailure::new(code, "message", "fix") }
    }

    #[test]
    fn a_cause_explains_only_the_failures_that_it_leads_to() {
        let cases = [
            ((Endpoints, NoEndpoints), (LiveCall, ConnectionRefused), true),
            ((Endpoints, NoEndpoints), (LiveCall, BadResponse), true),
            ((Endpoints, NoEndpoints), (Counters, FailingOpen), true),
            ((Tls, CaMismatch), (LiveCall, FailingOpen), true),
            ((LiveCall, FailingOpen), (Counters, FailingOpen), true),
            ((Tls, CaMismatch), (LiveCall, CaMismatch), true),
            ((Tls, CaMismatch), (LiveCall, Timeout), false),
            ((Tls, CaMismatch), (Tls, CaMismatch), false),
            ((CaBundle, CaBundleMissing), (LiveCall, CaMismatch), true),
            ((CaBundle, CaBundleMissing), (LiveCall, ConnectionRefused), false),
            ((CaBundle, CaBundleMissing), (Endpoints, NoEndpoints), false),
            ((CaBundle, Expired), (Tls, Expired), true),
            ((CaBundle, Expired), (Tls, NameMismatch), false),
            ((Connection, Unreachable), (LiveCall, Timeout), true),
            ((Connection, ConnectionRefused), (LiveCall, CaMismatch), false),
            ((Network, MeshIntercepts), (Connection, ConnectionClosed), true),
            ((Network, MeshIntercepts), (Connection, Timeout), false),
            ((Network, NetworkPolicy), (LiveCall, Timeout), true),
            ((Configuration, SelfDeadlock), (Endpoints, NoEndpoints), false),
        ];
        for (cause, symptom, expected) in cases {
            let found = explains(&finding(cause), &finding(symptom));
            assert_eq!(found, expected, "{cause:?} {symptom:?}");
        }
    }

    #[test]
    fn a_warning_hides_no_error() {
        let mut cause = finding((Connection, Timeout));
        cause.failure.severity = Severity::Warning;
        assert!(!explains(&cause, &finding((LiveCall, Timeout))));
        assert!(!explains(&cause, &finding((LiveCall, FailingOpen))));
    }

    #[test]
    fn a_mesh_explains_neither_another_backend_nor_a_fault_of_the_program() {
        let mesh = finding((Network, MeshIntercepts));
        let closed = || finding((Connection, ConnectionClosed));
        assert!(!explains(&mesh, &Finding { backend: Some("pod/b".into()), ..closed() }));
        let mut in_program = closed();
        in_program.failure.is_in_program = true;
        assert!(!explains(&mesh, &in_program));
    }
}
