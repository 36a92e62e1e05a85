//! Puts the hops of one webhook together.

use futures_util::future::{OptionFuture, join_all};

use super::{certificate, configuration, failure_policy, mesh, network_policy};
use crate::diagnose::backend::{Calls, Scene};
use crate::diagnose::live_call::{self, Trial};
use crate::observe::metrics::Counters;
use crate::observe::port_forward::Call;
use crate::observe::review::Review;
use crate::observe::route::{Route, Stop, unread};
use crate::observe::sample_finder::Samples;
use crate::report::{Check, Diagnosis, Fault};
use crate::webhook::Patient;
use certshift_kube::legacy::api::Cluster;

/// All that was tried for one webhook.
pub(crate) struct Visit<'a> {
    patient: &'a Patient,
    route: Route,
    review: Review,
    calls: Vec<Calls>,
    trial: Trial,
    deadlock: Option<Fault>,
}

/// All calls are made at once, so a webhook that hangs costs one timeout.
pub(crate) async fn visit<'a>(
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
        tokio::join!(join_all(calls), live_call::run(cluster, patient, sample.as_ref()));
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
    pub(crate) fn conclude(self, counters: Result<(&Counters, &Counters), &String>) -> Diagnosis {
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
            .then(|| failure_policy::of(patient, &diagnosis, deadlock.as_ref(), route.stops.len()));
        diagnosis
    }
}

fn history(patient: &Patient, counters: &Counters) -> Check {
    let counts = counters.of(patient);
    let (calls, since) = (counts.calls, "since this API server started");
    match (counts.failed_open, counts.failed_closed) {
        (0, 0) => Check::Passed(format!("0 of {calls} calls failed {since}")),
        (0, failed) => Check::Passed(format!(
            "none failed open; {failed} of {calls} calls failed {since}, and their requests were refused"
        )),
        (failed, _) if !patient.ignores_failure() => Check::Passed(format!(
            "{failed} of {calls} calls failed open {since}, before it was set to Fail"
        )),
        (failed, _) => live_call::failing_open(&format!(
            "has let {failed} of {calls} requests through unchecked {since}"
        ))
        .warning()
        .into(),
    }
}
