//! The `configuration` hop: what is wrong with a webhook's configuration, whatever its Pods do.

use certshift_core::Code;
use certshift_kube::objects::ObjectMetaExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::outcome::{HopFailure, HopOutcome};
use super::{field_conflict, fix};
use crate::observe::{Observation, Operation, ResourceType, WebhookEndpoints};
use crate::webhook::{AdmissionSpec, FailurePolicy, Webhook};

/// `deadlock` is the result of [`self_deadlock`].
pub(super) fn check(
    webhook: &Webhook,
    endpoints: &WebhookEndpoints,
    deadlock: Option<&HopFailure>,
    now: Timestamp,
) -> HopOutcome {
    // Under `Ignore` the Pods are admitted anyway, and `matchConditions` may exempt them.
    if let Some(deadlock) = deadlock.cloned()
        && webhook.failure_policy() == Some(FailurePolicy::Fail)
        && !webhook.has_match_conditions()
    {
        let is_deadlocked_now = endpoints.backends.is_empty();
        return if is_deadlocked_now { deadlock } else { deadlock.warning() }.into();
    }
    match unknown_review_versions(webhook).or_else(|| field_conflict::find(webhook, now)) {
        Some(failure) => failure.into(),
        None => HopOutcome::passed("no field is seen to be contested"),
    }
}

/// Returns a failure if the webhook's rules and selectors match the Pods that serve it, whatever
/// its failure policy is.
pub(super) fn self_deadlock(webhook: &Webhook, observation: &Observation) -> Option<HopFailure> {
    let (admission, endpoints) = (webhook.admission()?, &observation.endpoints);
    let service = endpoints.service.as_ref()?;
    // With no Pod to look at, the Service's selector gives the labels that one would have.
    let pod_labels = match endpoints.pods.first() {
        Some(pod) => &pod.labels,
        None => service.spec.as_ref()?.selector.as_ref()?,
    };
    let pods = ResourceType::of::<Pod>();
    let admits_own_pods = admission.rules.iter().any(|rule| pods.matches(rule, Operation::Create))
        && !pod_labels.is_empty()
        && admission.selects_namespace(observation.service_namespace_labels.as_ref()?)
        && admission.selects_object(pod_labels);
    admits_own_pods.then(|| {
        let message = "must admit its own Pods, so once none is ready, none can be made";
        let fix = exempt_namespace(webhook, admission, service.metadata.namespace());
        HopFailure::new(Code::SelfDeadlock, message, fix)
    })
}

fn unknown_review_versions(webhook: &Webhook) -> Option<HopFailure> {
    let admission = webhook.admission().filter(|_| webhook.review_version().is_none())?;
    let path = format!("/webhooks/{}/admissionReviewVersions", admission.index);
    let message = "accepts no review version that the API server knows";
    let error = "webhook does not accept known AdmissionReview versions (v1, v1beta1)";
    let fix = fix::patch(webhook, &path, r#"["v1"]"#);
    Some(HopFailure::new(Code::BadResponse, message, fix).with_api_server_error(error))
}

/// A command that takes `namespace` out of the webhook's `namespaceSelector`.
fn exempt_namespace(webhook: &Webhook, admission: &AdmissionSpec, namespace: &str) -> String {
    let expression = format!(
        r#"{{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["{namespace}"]}}"#
    );
    let path = format!("/webhooks/{}/namespaceSelector/matchExpressions", admission.index);
    let selector = admission.namespace_selector.as_ref();
    if selector.is_some_and(|selector| selector.match_expressions.is_some()) {
        fix::patch(webhook, &format!("{path}/-"), &expression)
    } else {
        fix::patch(webhook, &path, &format!("[{expression}]"))
    }
}
