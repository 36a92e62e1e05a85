//! One run of doctor: find the webhooks, observe them, and diagnose each.

use certshift_core::Problem;
use certshift_kube::ApiClient;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use crate::diagnose::{diagnose, group_by_cause};
use crate::observe::{MetricsBeforeAndAfter, Observation, SampleFinder, WebhookList};
use crate::options::DoctorOptions;
use crate::report::{DoctorProblem, DoctorReport};
use crate::webhook::Webhook;

const MAX_CONCURRENT_WEBHOOKS: usize = 64;

/// Checks the webhooks that `options` selects. Nothing is written to the cluster.
pub async fn run(client: &ApiClient, options: &DoctorOptions) -> Result<DoctorReport, Problem> {
    let WebhookList { webhooks, forbidden_kinds } = WebhookList::read(client, options).await?;
    let samples = SampleFinder::new(client, options.dry_run_file.as_deref()).await?;

    let pending: Vec<_> = webhooks
        .iter()
        .map(|webhook| Observation::gather(client, &samples, webhook, options.dial_mode))
        .collect();
    let observe_all = stream::iter(pending).buffered(MAX_CONCURRENT_WEBHOOKS).collect::<Vec<_>>();
    // The API server counts only its calls to admission webhooks.
    let (observations, metrics) = if webhooks.iter().any(Webhook::is_admission) {
        let (observations, metrics) = MetricsBeforeAndAfter::around(client, observe_all).await;
        (observations, Some(metrics))
    } else {
        (observe_all.await, None)
    };

    let now = Timestamp::now();
    let (mut diagnoses, mut findings) = (Vec::new(), Vec::new());
    for (webhook, observation) in webhooks.iter().zip(&observations) {
        let counts = metrics.as_ref().and_then(|metrics| metrics.counts_of(webhook));
        let (diagnosis, found) = diagnose(webhook, observation, counts.as_ref(), now);
        diagnoses.push(diagnosis);
        findings.extend(found.into_iter().map(|finding| (webhook, finding)));
    }
    let mut problems = group_by_cause(&findings);
    problems.extend(forbidden_kinds.into_iter().map(|problem| DoctorProblem {
        problem,
        api_server_error: None,
        webhooks: Vec::new(),
        backends: Vec::new(),
    }));
    Ok(DoctorReport { webhooks: diagnoses, problems })
}
