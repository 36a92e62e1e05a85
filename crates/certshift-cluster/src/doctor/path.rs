//! Puts the hops of one webhook together.

use certshift_core::{Code, duration};
use certshift_ops::probe::Served;
use futures_util::future::{OptionFuture, join_all};

use super::counters::Counters;
use super::diagnosis::{Check, Diagnosis, Fault};
use super::patient::Patient;
use super::review::Review;
use super::route::{Route, Stop, unread};
use super::sample::Samples;
use super::trial::{self, Trial};
use super::wire::{Call, Reach};
use super::{certificate, configuration, mesh, network_policy, verdict};
use crate::api::{Cluster, Kind};

/// All that was tried for one webhook.
pub(super) struct Visit<'a> {
    patient: &'a Patient,
    route: Route,
    review: Review,
    calls: Vec<Calls>,
    trial: Trial,
    deadlock: Option<Fault>,
}

/// All that was tried for one endpoint.
struct Calls {
    served: Option<Served>,
    near: Reach,
    far: Reach,
    obstacles: Vec<Check>,
}

/// All calls are made at once, so a webhook that hangs costs one timeout.
pub(super) async fn visit<'a>(
    cluster: &Cluster,
    samples: &Samples<'_>,
    patient: &'a Patient,
    is_direct: bool,
) -> Visit<'a> {
    let sample = OptionFuture::from(patient.is_admission().then(|| samples.find(patient)));
    let (route, sample) = tokio::join!(Route::find(cluster, patient), sample);
    let sample = sample.flatten();
    let review = Review::new(patient, sample.as_ref());
    let calls = route.stops.iter().map(async |stop| {
        let call = Call { cluster, patient, stop, review: &review, is_direct };
        let ((served, near), far, obstacles) =
            tokio::join!(call.near(), call.far(), obstacles(cluster, patient, &route, stop));
        Calls { served, near, far, obstacles }
    });
    let (calls, trial) =
        tokio::join!(join_all(calls), trial::run(cluster, patient, sample.as_ref()));
    let labels =
        patient.site.service().and_then(|(service, _)| samples.labels_of(&service.namespace));
    Visit {
        deadlock: configuration::self_deadlock(patient, &route, labels),
        patient,
        route,
        review,
        calls,
        trial,
    }
}

async fn obstacles(cluster: &Cluster, patient: &Patient, route: &Route, stop: &Stop) -> Vec<Check> {
    let pod = route.pods.iter().find(|pod| Some(&pod.object) == stop.pod.as_ref());
    let (Some(service), Some(pod), Some((_, port))) = (&route.service, pod, patient.site.service())
    else {
        return route.pods_unread.iter().cloned().collect();
    };
    let target = stop.address.port;
    let (sidecar, policy) = tokio::join!(
        mesh::check(cluster, service, port, pod, target),
        network_policy::check(cluster, service, pod, target)
    );
    [sidecar, policy]
        .into_iter()
        .filter_map(|found| {
            found.map_or_else(|error| Some(unread(error)), |fault| fault.map(Check::from))
        })
        .collect()
}

impl Visit<'_> {
    /// `counters` were read before and after the visit.
    pub(super) fn conclude(self, counters: Result<(&Counters, &Counters), &String>) -> Diagnosis {
        let Self { patient, route, review, calls, trial, deadlock } = self;
        let namesake =
            "another configuration has a webhook of this name, and they are counted as one"
                .to_owned();
        let counters = if patient.has_namesake { Err(&namesake) } else { counters };
        let trial =
            trial.conclude(counters.ok().and_then(|(before, after)| after.since(before, patient)));
        let mut diagnosis = Diagnosis {
            name: patient.site.to_string(),
            calls: patient.calls(),
            failure_policy: patient
                .is_admission()
                .then(|| if patient.ignores_failure() { "Ignore" } else { "Fail" }.to_owned()),
            hops: Vec::new(),
            verdict: None,
            findings: Vec::new(),
        };
        let configured = match deadlock
            .clone()
            .filter(|_| !patient.ignores_failure() && !patient.has_conditions())
        {
            Some(fault) if route.stops.is_empty() => fault.into(),
            Some(fault) => fault.warning().into(),
            None => configuration::check(patient),
        };
        diagnosis.record("configuration", None, configured);
        diagnosis.record("ca-bundle", None, certificate::check_bundle(patient, &route));
        diagnosis.record("service", None, route.service_check.clone());
        diagnosis.record("endpoints", None, route.endpoints_check.clone());
        let scene =
            Scene { patient, route: &route, review: &review, is_known_to_work: trial.has_passed() };
        for (stop, calls) in route.stops.iter().zip(calls) {
            for (hop, check) in scene.hops(stop, calls) {
                diagnosis.record(hop, Some(&stop.name()), check);
            }
        }
        if route.stops.is_empty() {
            for hop in ["connection", "tls", "http", "reply"] {
                diagnosis.record(hop, None, Check::NotChecked("no endpoint is known".to_owned()));
            }
        }
        diagnosis.record("real-call", None, trial);
        if patient.is_admission() {
            let past = counters.map_or_else(
                |why| Check::NotChecked(why.clone()),
                |(before, _)| history(patient, before),
            );
            diagnosis.record("counters", None, past);
        }
        diagnosis.findings.sort_by_key(|finding| finding.problem.severity);
        diagnosis.verdict = patient
            .ignores_failure()
            .then(|| verdict::of(patient, &diagnosis, deadlock.as_ref(), route.stops.len()));
        diagnosis
    }
}

fn history(patient: &Patient, counters: &Counters) -> Check {
    let counts = counters.of(patient);
    let (calls, since) = (counts.calls, "since this API server started");
    match (counts.failed_open, counts.failed_closed) {
        (0, 0) => Check::Passed(format!("0 of {calls} calls failed {since}")),
        (0, failed) => Check::Passed(format!(
            "nothing went unchecked; {failed} of {calls} calls failed {since}"
        )),
        (failed, _) if !patient.ignores_failure() => Check::Passed(format!(
            "{failed} of {calls} calls failed open {since}, before it was set to Fail"
        )),
        (failed, _) => trial::failing_open(&format!(
            "has let {failed} of {calls} requests through unchecked {since}"
        ))
        .warning()
        .into(),
    }
}

struct Scene<'a> {
    patient: &'a Patient,
    route: &'a Route,
    review: &'a Review,
    /// A real call went through, to one endpoint or another.
    is_known_to_work: bool,
}

impl Scene<'_> {
    fn hops(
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
