//! The API server's error texts, with the cause and the fix of each.

use certshift_core::Code;
use serde::Serialize;

/// One cause of an error that the API server reports.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct KnownError {
    pub cause: &'static str,
    pub code: Code,
    pub fix: &'static str,
    /// A part of the error's text, in which `*` stands for any name.
    pub text: &'static str,
    /// Whether this entry stands for every TLS alert that has no entry of its own.
    #[serde(skip)]
    pub(crate) is_generic_tls_alert: bool,
}

impl KnownError {
    /// The likeliest entry with this code.
    pub(crate) fn with_code(code: Code) -> Option<&'static Self> {
        KNOWN_ERRORS.iter().find(|known| known.code == code)
    }

    fn occurs_in(&self, error: &str) -> bool {
        let mut parts = self.text.split('*');
        parts.try_fold(error, |rest, part| rest.split_once(part).map(|(_, after)| after)).is_some()
    }

    const fn generic_tls_alert(self) -> Self {
        Self { is_generic_tls_alert: true, ..self }
    }
}

/// Returns the likely causes of `error`, the likeliest first. Line breaks and escaped quotes from
/// pasting do not matter.
pub fn explain(error: &str) -> Vec<KnownError> {
    let error = error.replace("\\\"", "\"").split_whitespace().collect::<Vec<_>>().join(" ");
    // A denial quotes the webhook's own message, which may contain any of the other texts.
    let is_denial = error.contains("denied the request");
    KNOWN_ERRORS
        .iter()
        .filter(|known| known.occurs_in(&error))
        .filter(|known| !is_denial || known.code == Code::Forbidden)
        .copied()
        .collect()
}

const fn known(
    text: &'static str,
    code: Code,
    cause: &'static str,
    fix: &'static str,
) -> KnownError {
    KnownError { text, code, cause, fix, is_generic_tls_alert: false }
}

const INJECT: &str = "put the issuing CA in the caBundle, or have a ServiceCertificate do it";
const REISSUE: &str = "issue a certificate for SERVICE.NAMESPACE.svc, with the server usage";
const OPEN_PORT: &str =
    "let the control plane reach the Pod's port, in firewalls and NetworkPolicies";
const READ_LOG: &str = "read the webhook's log";
const CORRECT_REPLY: &str =
    "answer with a review of the same version, whose response.uid is request.uid";
const ONE_MANAGER: &str =
    "take the field out of your manifest or, if it is a selector, copy its live value there";
const CHECK_TUNNEL: &str = "check the konnectivity agents in kube-system";

/// A specific text comes before a general one that it contains. For one text, the likelier cause
/// comes first.
#[rustfmt::skip]
const KNOWN_ERRORS: &[KnownError] = &[
    known("unable to parse bytes as PEM block", Code::CaBundleInvalid, "the caBundle is a placeholder, or is not PEM", INJECT),
    known("The conversion webhook CABundle is invalid", Code::CaBundleInvalid, "the CRD's caBundle is a placeholder", "leave caBundle out of the manifest"),
    known("may not be true if caBundle is present", Code::CaBundleInvalid, "the APIService turns verification off and has a caBundle too", "remove insecureSkipTLSVerify"),
    known("x509: certificate signed by unknown authority", Code::CaMismatch, "the caBundle lacks the Pod's CA: it is stale, a Pod has not reloaded, or an intermediate is not served", INJECT),
    known("x509: certificate signed by unknown authority", Code::CaBundleMissing, "the caBundle is empty", INJECT),
    known("verification error", Code::CaMismatch, "the CA was recreated under the same name", INJECT),
    known("parent certificate cannot sign this kind of certificate", Code::CaMismatch, "the caBundle holds an old leaf, not a CA", INJECT),
    known("x509: certificate has expired or is not yet valid", Code::Expired, "the leaf or its CA has expired, or a clock is wrong", "renew it, and check that every Pod reloads"),
    known("x509: certificate is valid for", Code::NameMismatch, "the certificate is for another name, or another program has the port", REISSUE),
    known("x509: certificate is not valid for any names", Code::NameMismatch, "the certificate has no DNS name, as a mesh's has none", REISSUE),
    known("x509: certificate relies on legacy Common Name field", Code::NameMismatch, "the name is only in the subject", REISSUE),
    known("x509: certificate specifies an incompatible key usage", Code::Nonconforming, "the certificate is not for servers", REISSUE),
    known("insecure algorithm", Code::WeakSignature, "the certificate is signed with SHA-1", REISSUE),
    known("no service port", Code::PortMismatch, "the Service lacks the port that is called, which is 443 by default", "add that port to the Service, or set clientConfig.service.port"),
    known("is not listening on port", Code::PortMismatch, "the Service lacks the port that the APIService calls", "add that port to the Service, or set spec.service.port"),
    known("no endpoints available for service", Code::NoEndpoints, "no Pod is ready, or the Service's selector matches none", "see why with kubectl describe pod"),
    known("no endpoints available for service", Code::SelfDeadlock, "the webhook must admit its own Pods, so they cannot come back", "leave its namespace out with a namespaceSelector"),
    known("have no addresses with port name", Code::NoEndpoints, "no Pod behind the APIService is ready", "see why with kubectl describe pod"),
    known("cannot find endpoint", Code::NoEndpoints, "the APIService's Service selects no Pod", "compare its selector with the Pods' labels"),
    known("endpoints \"*\" not found", Code::NoEndpoints, "the Service has no selector, and nothing has written its endpoints", "give the Service a selector"),
    known("service \"*\" not found", Code::ServiceMissing, "the Service's name or namespace is wrong, or it was uninstalled", "correct clientConfig.service, or delete the configuration"),
    known("service/* is not present", Code::ServiceMissing, "the APIService's Service is gone", "correct spec.service, or delete the APIService"),
    known("cannot route to service with ClusterIP", Code::ServiceMissing, "the Service is headless", "give it a cluster IP"),
    known("no such host", Code::ServiceMissing, "the API server cannot resolve the URL's host, and does not use the cluster's DNS", "use clientConfig.service in place of the URL"),
    known("connect: connection refused", Code::ConnectionRefused, "nothing listens at the targetPort, the program listens on loopback only, or no Pod is ready", "compare the Service's targetPort with the address that the program listens on"),
    known("connect: no route to host", Code::Unreachable, "the endpoint is stale, or the control plane has no route to Pods", OPEN_PORT),
    known("Address is not allowed", Code::Unreachable, "the control plane cannot reach an overlay network, as on EKS", "run the webhook with hostNetwork: true"),
    known("No agent available", Code::Unreachable, "the control plane's tunnel has no agent", CHECK_TUNNEL),
    known("proxy error from", Code::Unreachable, "the control plane's tunnel cannot reach the Pod", CHECK_TUNNEL),
    known("proxyconnect tcp", Code::Unreachable, "the API server sends the call to an HTTP proxy", "add .svc to its NO_PROXY"),
    known("server gave HTTP response to HTTPS client", Code::NotTls, "the port serves plain HTTP, as for metrics or health", "point the Service's targetPort at the TLS port"),
    known("first record does not look like a TLS handshake", Code::NotTls, "the port serves something other than TLS", "point the Service's targetPort at the TLS port"),
    known("tls: certificate required", Code::ClientCertificateRequired, "the webhook wants a client certificate", "give the API server one with --admission-control-config-file, or stop asking for it"),
    known("tls: bad certificate", Code::ClientCertificateRequired, "from the API server: the webhook wants a client certificate. In the webhook's log: the API server does not trust it", "run certshift doctor to tell which"),
    known("remote error: tls:", Code::NotTls, "the webhook has no certificate, or no TLS version, cipher or protocol in common", "have it offer TLS 1.2 or later, and HTTP/1.1").generic_tls_alert(),
    known("context deadline exceeded", Code::Timeout, "packets are dropped on the way, or the handler is slow", OPEN_PORT),
    known("context deadline exceeded", Code::NetworkPolicy, "a NetworkPolicy does not let the API server in", OPEN_PORT),
    known("i/o timeout", Code::Timeout, "packets are dropped on the way", OPEN_PORT),
    known("request canceled", Code::Timeout, "packets are dropped on the way, or the handler is slow", OPEN_PORT),
    known("TLS handshake timeout", Code::Timeout, "the program accepts and then stalls, or large packets are lost", "check the Pod's CPU limit, and the network's MTU"),
    known("EOF", Code::ConnectionClosed, "the connection is closed with no answer: by a sidecar, a crash or a Pod that is ending", "run certshift doctor, whose port-forward bypasses sidecars and tunnels and so shows whether the program itself is at fault"),
    known("EOF", Code::MeshIntercepts, "a sidecar takes the port for HTTP, or wants mutual TLS", "name the Service's port https, and exclude it from the mesh"),
    known("connection reset by peer", Code::ConnectionClosed, "a sidecar, a tunnel or the program drops the connection", "run certshift doctor, whose port-forward bypasses sidecars and tunnels and so shows whether the program itself is at fault"),
    known("the server could not find the requested resource", Code::BadPath, "the webhook answers 404 at this path", "correct clientConfig.service.path"),
    known("received invalid webhook response", Code::BadResponse, "the reply breaks the protocol", CORRECT_REPLY),
    known("couldn't get version/kind", Code::BadResponse, "the reply is not JSON", CORRECT_REPLY),
    known("expected response.uid", Code::BadResponse, "the reply is for another request", CORRECT_REPLY),
    known("received undecodable patch", Code::BadResponse, "the patch is no JSON patch", READ_LOG),
    known("does not accept known AdmissionReview versions", Code::BadResponse, "admissionReviewVersions has neither v1 nor v1beta1", "add v1"),
    known("an error on the server", Code::BadResponse, "the webhook answers with a 5xx status", READ_LOG),
    known("the server is currently unable to handle the request", Code::BadResponse, "an APIService is unavailable, or a webhook answers 503", "run certshift doctor"),
    known("unable to retrieve the complete list of server APIs", Code::BadResponse, "an APIService is unavailable", "run certshift doctor with its name"),
    known("with \"admissionsenforcer\"", Code::FieldConflict, "AKS adds terms to every webhook's namespaceSelector", "copy its terms into your manifest, or annotate the configuration with admissions.enforcer/disabled: \"true\""),
    known("the object has been modified", Code::FieldConflict, "two managers keep rewriting the configuration", ONE_MANAGER),
    known("conflict with \"*\"", Code::FieldConflict, "your manifest declares a field that another manager sets, such as caBundle", ONE_MANAGER),
    known("conflicts with \"*\"", Code::FieldConflict, "your manifest declares several fields that another manager sets", ONE_MANAGER),
    known("denied the request", Code::Forbidden, "the webhook works, and refuses this object", "correct what its message names"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_troubleshooting_page_has_every_text() {
        let page = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/troubleshooting.md"
        ))
        .unwrap();
        for KnownError { text, code, .. } in KNOWN_ERRORS {
            let row = format!("| `{}` | `{code}` |", text.replace('*', "NAME"));
            assert!(page.contains(&row), "{row}");
        }
    }
}
