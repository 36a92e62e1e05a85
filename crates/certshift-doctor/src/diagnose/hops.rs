//! Checks the hops of one webhook, in the order of the report.

use certshift_core::Severity;
use jiff::Timestamp;

use super::backend::BackendChecker;
use super::finding::Finding;
use super::outcome::HopOutcome;
use super::recorder::HopRecorder;
use super::{certificate, configuration, counters, failure_policy, live_call, service};
use crate::observe::{CallCountsResult, Observation};
use crate::report::{Diagnosis, HopName};
use crate::webhook::{FailurePolicy, Webhook};

/// Returns the webhook's hops, and its findings with errors before warnings. Only an admission
/// webhook has `counts`.
pub(crate) fn diagnose(
    webhook: &Webhook,
    observation: &Observation,
    counts: Option<&CallCountsResult>,
    now: Timestamp,
) -> (Diagnosis, Vec<Finding>) {
    let Observation { endpoints, review, backends, .. } = observation;
    let mut recorder = HopRecorder::default();

    let deadlock = configuration::self_deadlock(webhook, observation);
    let configuration = configuration::check(webhook, endpoints, deadlock.as_ref(), now);
    recorder.record(HopName::Configuration, configuration);
    recorder.record(HopName::CaBundle, certificate::check_bundle(webhook, endpoints, now));
    recorder.record(HopName::Service, service::check_service(webhook, endpoints));
    recorder.record(HopName::Endpoints, service::check_endpoints(endpoints));

    // The live call is reported after the backends, but it decides how their test calls are read.
    let live_call = live_call::check(webhook, observation, counts);
    let checker = BackendChecker {
        webhook,
        endpoints,
        review: review.as_ref(),
        has_live_call_passed: live_call.has_passed()
            || observation.live_call.has_discovery_passed(),
        now,
    };
    for observed in backends {
        for (hop, outcome) in checker.hops(observed) {
            recorder.record_for_backend(&observed.backend.name(), hop, outcome);
        }
    }
    if backends.is_empty() {
        for hop in [HopName::Connection, HopName::Tls, HopName::Http, HopName::Reply] {
            recorder.record(hop, HopOutcome::not_checked("no endpoint is known"));
        }
    }
    let live_call = match live_call {
        HopOutcome::Passed(detail) if recorder.findings.iter().any(fails_new_connections) => {
            HopOutcome::Passed(format!("{detail}, perhaps on a connection that was already open"))
        }
        outcome => outcome,
    };
    recorder.record(HopName::LiveCall, live_call);
    if let Some(counts) = counts {
        recorder.record(HopName::Counters, counters::check(webhook, counts));
    }

    let HopRecorder { hops, mut findings } = recorder;
    findings.sort_by_key(|finding| finding.failure.severity);
    let failure_policy = webhook.failure_policy();
    let advice = (failure_policy == Some(FailurePolicy::Ignore)).then(|| {
        failure_policy::advise(webhook, &hops, &findings, deadlock.as_ref(), backends.len())
    });
    let (name, short_name) = (webhook.target.to_string(), webhook.name().to_owned());
    (Diagnosis { name, short_name, calls: webhook.url(), failure_policy, hops, advice }, findings)
}

fn fails_new_connections(finding: &Finding) -> bool {
    matches!(finding.hop, HopName::Network | HopName::Connection | HopName::Tls)
        && finding.failure.severity == Severity::Error
}
