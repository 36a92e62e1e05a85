//! What is wrong with a configuration, whatever its Pods do.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::{Code, duration};
use jiff::Timestamp;
use serde_json::Value;

use crate::observe::route::Route;
use crate::report::{Check, Fault};
use crate::webhook::Patient;
use certshift_kube::legacy::api::Kind;
use certshift_kube::legacy::objects::{Managed, Strings, text_at};

/// An install takes two or three writes. One that has had this many is being rewritten.
const RESTLESS_GENERATION: i64 = 6;
/// A manager that answers another's write does so at once.
const ANSWERED_WITHIN: Duration = Duration::from_secs(60);
const RECENT: Duration = Duration::from_secs(3600);

pub(crate) fn check(patient: &Patient) -> Check {
    if patient.is_admission() && crate::observe::review::version(patient).is_none() {
        let fix = patient
            .patch(&format!("/webhooks/{}/admissionReviewVersions", index(patient)), r#"["v1"]"#);
        let fault = Fault::new(
            Code::BadResponse,
            "accepts no review version that the API server knows",
            fix,
        );
        return fault
            .seen_as("webhook does not accept known AdmissionReview versions (v1, v1beta1)")
            .into();
    }
    match declared_otherwise(patient).or_else(|| rewritten(patient)) {
        Some((message, field)) => {
            let fix = format!(
                "take {field} out of the manifest, even if it is empty there, so that one manager has it"
            );
            Fault::new(Code::FieldConflict, message, fix).warning().into()
        }
        None => Check::Passed("no field is seen to be contested".to_owned()),
    }
}

/// `None` unless its rules and selectors cover the very Pods that serve it.
pub(crate) fn self_deadlock(
    patient: &Patient,
    route: &Route,
    namespace_labels: Option<&Strings>,
) -> Option<Fault> {
    let service = route.service.as_ref()?;
    let namespace = &service.metadata.namespace;
    let by_name = Strings::from([("kubernetes.io/metadata.name".to_owned(), namespace.clone())]);
    let labels = route.pods.first().map_or(&service.spec.selector, |pod| &pod.labels);
    let gates_itself =
        patient.rules().iter().any(|rule| rule.has("CREATE") && rule.covers("", "pods", true))
            && !labels.is_empty()
            && patient.selector("namespaceSelector").selects(namespace_labels.unwrap_or(&by_name))
            && patient.selector("objectSelector").selects(labels);
    let exemption = format!(
        r#"{{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["{namespace}"]}}"#
    );
    let expressions = format!("/webhooks/{}/namespaceSelector/matchExpressions", index(patient));
    let fix = match patient.own.pointer("/namespaceSelector/matchExpressions") {
        Some(_) => patient.patch(&format!("{expressions}/-"), &exemption),
        None => patient.patch(&expressions, &format!("[{exemption}]")),
    };
    let message = "must admit its own Pods, so once none is ready, none can be made";
    gates_itself.then(|| Fault::new(Code::SelfDeadlock, message, fix))
}

fn index(patient: &Patient) -> usize {
    patient.site.entry.as_ref().map_or(0, |(index, _)| *index)
}

/// Client-side apply and Argo CD keep the manifest, so a field that was changed since shows.
fn declared_otherwise(patient: &Patient) -> Option<(String, String)> {
    let manifest: Value = serde_json::from_str(
        patient.metadata.annotation("kubectl.kubernetes.io/last-applied-configuration")?,
    )
    .ok()?;
    let declared = match manifest.get("webhooks").and_then(Value::as_array) {
        Some(webhooks) => webhooks.iter().find(|each| text_at(each, "/name") == patient.name())?,
        None => manifest.get("spec")?,
    };
    let applier = patient
        .metadata
        .managed_fields
        .iter()
        .find(|it| it.owns("kubectl.kubernetes.io/last-applied-configuration"))?;
    let bundle = match patient.kind() {
        Kind::ApiService => "/caBundle",
        Kind::Definition => "/conversion/webhook/clientConfig/caBundle",
        _ => "/clientConfig/caBundle",
    };
    [bundle, "/namespaceSelector", "/objectSelector", "/failurePolicy", "/timeoutSeconds"]
        .into_iter()
        .find_map(|pointer| {
            declared
                .pointer(pointer)
                .filter(|value| !value.is_null() && Some(*value) != patient.own.pointer(pointer))?;
            let field = pointer.rsplit('/').next()?;
            let rival = patient
                .metadata
                .managed_fields
                .iter()
                .find(|it| it.manager != applier.manager && it.owns(field))?;
            let message = format!(
                "has its {field} declared by {} and changed by {}, so each undoes the other",
                applier.manager, rival.manager
            );
            Some((message, field.to_owned()))
        })
}

/// Server-side apply keeps no manifest, so a contest shows only as writes that answer each other.
fn rewritten(patient: &Patient) -> Option<(String, String)> {
    let managers = patient.metadata.managed_fields.iter().filter(|it| it.subresource.is_empty());
    let mut owners: Vec<_> = managers
        .map(|it| (fields_of(patient, it), it))
        .filter(|(fields, _)| !fields.is_empty())
        .collect();
    owners.sort_by_key(|(fields, _)| fields.len());
    let (_, applier) =
        owners.pop().filter(|_| patient.metadata.generation >= RESTLESS_GENERATION)?;
    let (fields, rival) = owners.into_iter().find(|(_, rival)| {
        rival.time >= applier.time
            && duration::between(applier.time, rival.time) < ANSWERED_WITHIN
            && duration::between(rival.time, Timestamp::now()) < RECENT
    })?;
    let field = fields.into_iter().collect::<Vec<_>>().join(", ");
    let message = format!(
        "has been rewritten {} times, and {} set its {field} right after {} last applied it",
        patient.metadata.generation, rival.manager, applier.manager
    );
    Some((message, field))
}

/// The fields of this webhook that `manager` owns, a bundle or service by its own name.
fn fields_of(patient: &Patient, manager: &Managed) -> BTreeSet<String> {
    fn collect(node: &Value, fields: &mut BTreeSet<String>) {
        for (key, below) in node.as_object().into_iter().flatten() {
            match key.strip_prefix("f:") {
                Some("clientConfig" | "conversion" | "webhook") => collect(below, fields),
                name => fields.extend(name.map(str::to_owned)),
            }
        }
    }
    let node = manager.fields_of(patient.is_admission().then(|| patient.name()));
    let mut fields = BTreeSet::new();
    node.inspect(|node| collect(node, &mut fields));
    fields
}
