//! The hops of one endpoint, from all that was tried for it.

use certshift_core::{Code, duration};
use certshift_runtime::probe::ServedChain;

use super::certificate;
use crate::observe::port_forward::Reach;
use crate::observe::review::Review;
use crate::observe::route::{Route, Stop};
use crate::report::{Check, Fault};
use crate::webhook::Patient;
use certshift_kube::legacy::api::Kind;

pub(crate) struct Calls {
    pub(crate) served: Option<ServedChain>,
    pub(crate) near: Reach,
    pub(crate) far: Reach,
    pub(crate) obstacles: Vec<Check>,
}

pub(crate) struct Scene<'a> {
    pub(crate) patient: &'a Patient,
    pub(crate) route: &'a Route,
    pub(crate) review: &'a Review,
    /// A real call went through, to one endpoint or another.
    pub(crate) is_known_to_work: bool,
}

impl Scene<'_> {
    pub(crate) fn hops(
        &self,
        stop: &Stop,
        Calls { served, near, far, obstacles }: Calls,
    ) -> Vec<(&'static str, Check)> {
        let [near_fault, far_fault] = [&near, &far]
            .map(|reach| if let Reach::Failed(code, _) = reach { Some(*code) } else { None });
        // To the proxy, a refusal for want of a certificate can look like a reset.
        let wants_certificate =
            [near_fault, far_fault].contains(&Some(Code::ClientCertificateRequired));
        let stumbled = !self.review.is_lifelike
            && served.is_some()
            && near_fault == Some(Code::ConnectionClosed);
        let unchecked = |why: &str| Check::NotChecked(why.to_owned());
        // Only the far way shows the path. A failure on the near one counts when there is nothing better.
        let connection = match (&far, near_fault) {
            (Reach::Answered(..), _) => Check::Passed("the API server reaches it".to_owned()),
            _ if wants_certificate
                && (self.is_known_to_work || self.patient.kind() == Kind::ApiService) =>
            {
                unchecked("it wants a client certificate, which only real calls carry")
            }
            _ if self.is_known_to_work && self.route.stops.len() == 1 => {
                Check::Passed("a real call reached it".to_owned())
            }
            _ if wants_certificate => {
                self.failure(stop, Code::ClientCertificateRequired, None, false).into()
            }
            _ if stumbled => {
                unchecked("it closes the connection at a made-up review; try --dry-run-file")
            }
            (Reach::Failed(code, error), _) => self
                .failure(stop, *code, error.as_deref(), matches!(near, Reach::Answered(..)))
                .into(),
            (Reach::Untried(_), Some(code)) => self.failure(stop, code, None, false).into(),
            (Reach::Untried(why), None) => unchecked(why),
        };
        let tls = match (&served, &near) {
            (Some(served), _) => certificate::check_served(self.patient, self.route, served),
            (None, Reach::Untried(why)) => Check::NotChecked(why.clone()),
            (None, _) => Check::NotChecked("it showed no certificate from here".to_owned()),
        };
        let [http, reply] = match (&near, &far) {
            (Reach::Answered(status, body), _) | (_, Reach::Answered(status, body)) => {
                self.review.judge(self.patient, stop, *status, body)
            }
            _ => std::array::from_fn(|_| Check::NotChecked("it gave no answer".to_owned())),
        };

        // What the objects suggest counts only if the wire does not say otherwise.
        let explains =
            |obstacle: Check| match (connection.fault().map(|fault| fault.code), obstacle) {
                (None, _) if connection.has_passed() || self.is_known_to_work => None,
                (None, Check::Failed(fault)) => Some(fault.warning().into()),
                (Some(seen), Check::Failed(fault)) => matches!(
                    (seen, fault.code),
                    (
                        Code::ConnectionClosed | Code::ClientCertificateRequired,
                        Code::MeshIntercepts
                    ) | (Code::Timeout | Code::Unreachable, Code::NetworkPolicy)
                )
                .then_some(Check::Failed(fault)),
                (_, unread) => Some(unread),
            };
        let mut hops: Vec<_> =
            obstacles.into_iter().filter_map(explains).map(|check| ("network", check)).collect();
        hops.extend([("connection", connection), ("tls", tls), ("http", http), ("reply", reply)]);
        hops
    }

    fn failure(&self, stop: &Stop, code: Code, error: Option<&str>, answers_nearby: bool) -> Fault {
        let (port, logs) = (stop.address.port, stop.logs());
        let edit =
            self.patient.site.service().map_or("correct the URL".to_owned(), |(service, _)| {
                format!("kubectl -n {} edit service {}", service.namespace, service.name)
            });
        let (message, fix) = match code {
            Code::ConnectionRefused if answers_nearby => (format!("listens at port {port} on loopback only"), format!("have it listen on 0.0.0.0:{port}")),
            Code::ConnectionRefused => (format!("refuses connections at port {port}"), format!("set the targetPort to the port that it listens on: {edit}")),
            Code::NotTls => (format!("serves no TLS at port {port}"), format!("set the targetPort to its TLS port: {edit}")),
            Code::ClientCertificateRequired => (
                "wants a client certificate".to_owned(),
                "give the API server one with --admission-control-config-file, or stop asking for it".to_owned(),
            ),
            Code::ConnectionClosed if answers_nearby => (
                "answers on a port-forward, but closes connections to its Pod address".to_owned(),
                format!("find the sidecar or proxy in front of port {port}, and have it pass TLS through: {logs}"),
            ),
            Code::ConnectionClosed => ("closes the connection with no answer".to_owned(), logs),
            Code::Timeout if !answers_nearby => (
                format!("does not answer within {}", duration::format(self.patient.timeout())),
                format!("check its CPU limit, and that no firewall drops port {port}: {logs}"),
            ),
            _ => ("is out of the API server's reach".to_owned(), format!("open port {port} of the Pods to the control plane, in firewalls and NetworkPolicies")),
        };
        let fault = Fault::new(code, message, fix);
        error.into_iter().fold(fault, Fault::seen_as)
    }
}
