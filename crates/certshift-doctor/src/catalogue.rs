//! The API server's error texts, and what lies behind each.

use certshift_core::Code;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cause {
    /// A part of the error.
    pub text: &'static str,
    pub code: Code,
    pub cause: &'static str,
    pub fix: &'static str,
}

const fn cause(text: &'static str, code: Code, cause: &'static str, fix: &'static str) -> Cause {
    Cause { text, code, cause, fix }
}

const INJECT: &str = "put the issuing CA in the caBundle, or have a ServiceCertificate do it";
const REISSUE: &str = "issue a certificate for SERVICE.NAMESPACE.svc, with the server usage";
const OPEN_PORT: &str =
    "let the control plane reach the Pod's port, in firewalls and NetworkPolicies";
const READ_LOG: &str = "read the webhook's log";
const MEND_REPLY: &str =
    "answer with a review of the same version, whose response.uid is request.uid";
const TUNNEL: &str = "check the konnectivity agents in kube-system";

/// The more telling text comes before the one that it contains, and the likelier cause first.
#[rustfmt::skip]
const CAUSES: &[Cause] = &[
    cause("unable to parse bytes as PEM block", Code::CaBundleInvalid, "the caBundle is a placeholder, or is not PEM", INJECT),
    cause("The conversion webhook CABundle is invalid", Code::CaBundleInvalid, "the CRD's caBundle is a placeholder", "leave caBundle out of the manifest"),
    cause("may not be true if caBundle is present", Code::CaBundleInvalid, "the APIService turns verification off and has a caBundle too", "remove insecureSkipTLSVerify"),
    cause("x509: certificate signed by unknown authority", Code::CaMismatch, "the caBundle lacks the Pod's CA: it is stale, a Pod has not reloaded, or an intermediate is not served", INJECT),
    cause("x509: certificate signed by unknown authority", Code::CaBundleMissing, "the caBundle is empty", INJECT),
    cause("verification error", Code::CaMismatch, "the CA was made anew under the same name", INJECT),
    cause("parent certificate cannot sign this kind of certificate", Code::CaMismatch, "the caBundle holds an old leaf, not a CA", INJECT),
    cause("x509: certificate has expired or is not yet valid", Code::Expired, "the leaf or its CA has expired, or a clock is wrong", "renew it, and check that every Pod reloads"),
    cause("x509: certificate is valid for", Code::NameMismatch, "the certificate is for another name, or another program has the port", REISSUE),
    cause("x509: certificate is not valid for any names", Code::NameMismatch, "the certificate has no DNS name, as a mesh's has none", REISSUE),
    cause("x509: certificate relies on legacy Common Name field", Code::NameMismatch, "the name is only in the subject", REISSUE),
    cause("x509: certificate specifies an incompatible key usage", Code::Nonconforming, "the certificate is not for servers", REISSUE),
    cause("insecure algorithm", Code::WeakSignature, "the certificate is signed with SHA-1", REISSUE),
    cause("no service port", Code::PortMismatch, "the Service lacks the port that is called, which is 443 by default", "add that port to the Service, or set clientConfig.service.port"),
    cause("is not listening on port", Code::PortMismatch, "the Service lacks the port that the APIService calls", "add that port to the Service, or set spec.service.port"),
    cause("no endpoints available for service", Code::NoEndpoints, "no Pod is ready, or the Service's selector matches none", "see why with kubectl describe pod"),
    cause("no endpoints available for service", Code::SelfDeadlock, "the webhook must admit its own Pods, so they cannot come back", "leave its namespace out with a namespaceSelector"),
    cause("have no addresses with port name", Code::NoEndpoints, "no Pod behind the APIService is ready", "see why with kubectl describe pod"),
    cause("cannot find endpoint", Code::NoEndpoints, "the APIService's Service selects no Pod", "compare its selector with the Pods' labels"),
    cause("service \"*\" not found", Code::ServiceMissing, "the Service's name or namespace is wrong, or it was uninstalled", "correct clientConfig.service, or delete the configuration"),
    cause("service/* is not present", Code::ServiceMissing, "the APIService's Service is gone", "correct spec.service, or delete the APIService"),
    cause("cannot route to service with ClusterIP", Code::ServiceMissing, "the Service is headless", "give it a cluster IP"),
    cause("no such host", Code::ServiceMissing, "the API server cannot resolve the URL's host, and does not use the cluster's DNS", "use clientConfig.service in place of the URL"),
    cause("connect: connection refused", Code::ConnectionRefused, "nothing listens at the targetPort, the program listens on loopback only, or no Pod is ready", "compare the Service's targetPort with the address that the program listens on"),
    cause("connect: no route to host", Code::Unreachable, "the endpoint is stale, or the control plane has no route to Pods", OPEN_PORT),
    cause("Address is not allowed", Code::Unreachable, "the control plane cannot reach an overlay network, as on EKS", "run the webhook with hostNetwork: true"),
    cause("No agent available", Code::Unreachable, "the control plane's tunnel has no agent", TUNNEL),
    cause("proxy error from", Code::Unreachable, "the control plane's tunnel cannot reach the Pod", TUNNEL),
    cause("proxyconnect tcp", Code::Unreachable, "the API server sends the call to an HTTP proxy", "add .svc to its NO_PROXY"),
    cause("server gave HTTP response to HTTPS client", Code::NotTls, "the port serves plain HTTP, as for metrics or health", "point the Service's targetPort at the TLS port"),
    cause("first record does not look like a TLS handshake", Code::NotTls, "the port serves something other than TLS", "point the Service's targetPort at the TLS port"),
    cause("tls: certificate required", Code::ClientCertificateRequired, "the webhook wants a client certificate", "give the API server one with --admission-control-config-file, or stop asking for it"),
    cause("tls: bad certificate", Code::ClientCertificateRequired, "from the API server: the webhook wants a client certificate. In the webhook's log: the API server does not trust it", "run certshift doctor to tell which"),
    cause("remote error: tls:", Code::NotTls, "the webhook has no certificate, or no TLS version, cipher or protocol in common", "have it offer TLS 1.2 or later, and HTTP/1.1"),
    cause("context deadline exceeded", Code::Timeout, "packets are dropped on the way, or the handler is slow", OPEN_PORT),
    cause("context deadline exceeded", Code::NetworkPolicy, "a NetworkPolicy does not let the API server in", OPEN_PORT),
    cause("i/o timeout", Code::Timeout, "packets are dropped on the way", OPEN_PORT),
    cause("request canceled", Code::Timeout, "packets are dropped on the way, or the handler is slow", OPEN_PORT),
    cause("TLS handshake timeout", Code::Timeout, "the program accepts and then stalls, or large packets are lost", "check the Pod's CPU limit, and the network's MTU"),
    cause("EOF", Code::ConnectionClosed, "the connection is closed with no answer: by a sidecar, a crash or a Pod that is ending", "run certshift doctor: a port-forward passes by what does it"),
    cause("EOF", Code::MeshIntercepts, "a sidecar takes the port for HTTP, or wants mutual TLS", "name the Service's port https, and exclude it from the mesh"),
    cause("connection reset by peer", Code::ConnectionClosed, "a sidecar, a tunnel or the program drops the connection", "run certshift doctor: a port-forward passes by what does it"),
    cause("the server could not find the requested resource", Code::BadPath, "the webhook answers 404 at this path", "correct clientConfig.service.path"),
    cause("received invalid webhook response", Code::BadResponse, "the reply breaks the protocol", MEND_REPLY),
    cause("couldn't get version/kind", Code::BadResponse, "the reply is not JSON", MEND_REPLY),
    cause("expected response.uid", Code::BadResponse, "the reply is for another request", MEND_REPLY),
    cause("received undecodable patch", Code::BadResponse, "the patch is no JSON patch", READ_LOG),
    cause("does not accept known AdmissionReview versions", Code::BadResponse, "admissionReviewVersions has neither v1 nor v1beta1", "add v1"),
    cause("an error on the server", Code::BadResponse, "the webhook answers with a 5xx status", READ_LOG),
    cause("the server is currently unable to handle the request", Code::BadResponse, "an APIService is unavailable, or a webhook answers 503", "run certshift doctor"),
    cause("unable to retrieve the complete list of server APIs", Code::BadResponse, "an APIService is unavailable", "run certshift doctor with its name"),
    cause("the object has been modified", Code::FieldConflict, "two managers keep rewriting the configuration", "take the contested field out of your manifest"),
    cause("conflict with \"*\"", Code::FieldConflict, "your manifest declares a field that another manager sets, such as caBundle", "take that field out of your manifest"),
    cause("denied the request", Code::Forbidden, "the webhook works, and refuses this object", "mend what its message names"),
];

/// The likely causes of an error that was pasted, however its lines were broken.
pub fn explain(error: &str) -> Vec<Cause> {
    let error = error.replace("\\\"", "\"").split_whitespace().collect::<Vec<_>>().join(" ");
    let occurs = |cause: &&Cause| {
        let mut parts = cause.text.split('*');
        parts.try_fold(error.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
    };
    // What a webhook says in a refusal is its own affair.
    let is_refusal = error.contains("denied the request");
    CAUSES
        .iter()
        .filter(occurs)
        .filter(|it| !is_refusal || it.code == Code::Forbidden)
        .copied()
        .collect()
}

pub(crate) fn first_of(code: Code) -> Option<&'static Cause> {
    CAUSES.iter().find(|cause| cause.code == code)
}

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
        for Cause { text, code, .. } in CAUSES {
            let row = format!("| `{}` | `{code}` |", text.replace('*', "NAME"));
            assert!(page.contains(&row), "{row}");
        }
    }
}
