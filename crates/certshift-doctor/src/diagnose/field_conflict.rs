//! Detects two field managers that keep overwriting the same field of a webhook.
//!
//! Both sources stay JSON. `managedFields` has no schema, and the last-applied annotation holds a
//! manifest as its author wrote it, which may be partial or invalid.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::{Code, duration};
use certshift_kube::objects::{ManagedFieldsExt, ObjectMetaExt};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde::Serialize;
use serde_json::Value;

use super::outcome::HopFailure;
use crate::observe::LAST_APPLIED;
use crate::webhook::{Webhook, WebhookSpec};

/// An installation takes two or three writes. An object of this generation is being rewritten.
const MIN_CONFLICT_GENERATION: i64 = 6;
/// A controller that reacts to another manager's write does so within this time.
const MAX_REACTION_TIME: Duration = Duration::from_secs(60);
/// A conflict whose last write is older than this counts as over.
const MAX_CONFLICT_AGE: Duration = Duration::from_secs(3600);

/// The field manager of AKS's admissions enforcer, which adds terms to every `namespaceSelector`.
const AKS_ENFORCER: &str = "admissionsenforcer";

/// A field that controllers often set, with its value in the cluster.
struct LiveField {
    /// The JSON pointer to the field, from the entry in `webhooks` or from `spec`.
    pointer: &'static str,
    /// This is `Null` if the field is absent.
    value: Value,
}

/// A field manager, with the fields of one webhook that it owns.
struct FieldOwner<'a> {
    entry: &'a ManagedFieldsEntry,
    fields: BTreeSet<&'a str>,
}

pub(super) fn find(webhook: &Webhook, now: Timestamp) -> Option<HopFailure> {
    changed_since_client_side_apply(webhook).or_else(|| rewritten_after_apply(webhook, now))
}

/// Client-side apply and Argo CD keep the manifest, which shows a field that was changed since.
fn changed_since_client_side_apply(webhook: &Webhook) -> Option<HopFailure> {
    let manifest: Value = serde_json::from_str(webhook.metadata.annotation(LAST_APPLIED)?).ok()?;
    let has_name = |it: &&Value| it.get("name").and_then(Value::as_str) == Some(webhook.name());
    let declared = match manifest.get("webhooks").and_then(Value::as_array) {
        Some(webhooks) => webhooks.iter().find(has_name)?,
        None => manifest.get("spec")?,
    };
    let managers = webhook.metadata.managed_fields();
    let applier = managers.iter().find(|entry| entry.owns(LAST_APPLIED))?.manager();
    LiveField::all_of(webhook).into_iter().find_map(|live| {
        let declared = declared.pointer(live.pointer)?;
        if is_kept(declared, &live.value) {
            return None;
        }
        let field = live.pointer.rsplit('/').next()?;
        let other = managers.iter().find(|it| it.manager() != applier && it.owns(field))?.manager();
        let message = format!(
            "has its {field} declared by {applier} and changed by {other}, so each undoes the other"
        );
        Some(conflict(webhook, &[field], other, message))
    })
}

/// Server-side apply keeps no manifest. There a conflict shows only as many writes, of which the
/// last came from another manager just after the applier's.
fn rewritten_after_apply(webhook: &Webhook, now: Timestamp) -> Option<HopFailure> {
    let generation = webhook.metadata.generation();
    if generation < MIN_CONFLICT_GENERATION {
        return None;
    }
    let entries = webhook.metadata.managed_fields().iter().filter(|it| !it.is_for_subresource());
    let mut owners: Vec<_> = entries.map(|entry| FieldOwner::new(webhook, entry)).collect();
    owners.retain(|owner| !owner.fields.is_empty());
    owners.sort_by_key(|owner| owner.fields.len());
    // The manager that owns the most fields is taken to be the one that applies the manifest.
    let applier = owners.pop()?.entry;
    let other = owners.into_iter().find(|other| {
        let (applied, written) = (applier.time(), other.entry.time());
        written >= applied
            && duration::between(applied, written) < MAX_REACTION_TIME
            && duration::between(written, now) < MAX_CONFLICT_AGE
    })?;
    let fields = Vec::from_iter(other.fields);
    let (applier, other) = (applier.manager(), other.entry.manager());
    let message = format!(
        "has been rewritten {generation} times, and {other} set its {} right after {applier} last applied it",
        fields.join(", ")
    );
    Some(conflict(webhook, &fields, other, message))
}

/// Whether a client-side apply of `declared` leaves `live` as it is. It merges maps, so a key that
/// only the live value has is not contested.
fn is_kept(declared: &Value, live: &Value) -> bool {
    match (declared, live) {
        (Value::Object(declared), Value::Object(live)) => declared
            .iter()
            .all(|(key, value)| is_kept(value, live.get(key).unwrap_or(&Value::Null))),
        // The API server stores no empty list or map.
        (Value::Array(items), Value::Null) => items.is_empty(),
        (Value::Object(entries), Value::Null) => entries.is_empty(),
        _ => declared.is_null() || declared == live,
    }
}

/// `other` is the manager that changes `fields` after each apply.
fn conflict(webhook: &Webhook, fields: &[&str], other: &str, message: String) -> HopFailure {
    let (selectors, rest): (Vec<&str>, _) = fields.iter().partition(|it| it.ends_with("Selector"));
    let mut fixes = Vec::new();
    if !rest.is_empty() {
        let reminder = if rest.contains(&"caBundle") { ", even if it is empty there," } else { "" };
        let rest = rest.join(", ");
        fixes.push(format!("take {rest} out of the manifest{reminder} so that one manager has it"));
    }
    // Without its selector a webhook covers more, perhaps its own Pods, so that is never advised.
    for LiveField { pointer, value } in LiveField::all_of(webhook) {
        if let Some(field) = pointer.strip_prefix('/').filter(|it| selectors.contains(it)) {
            fixes.push(format!("make {field} in the manifest equal to the live one: {value}"));
        }
    }
    if other == AKS_ENFORCER {
        fixes.push(
            r#"or have AKS leave it alone with the annotation admissions.enforcer/disabled: "true", after which it may also be called for kube-system"#.to_owned(),
        );
    }
    HopFailure::new(Code::FieldConflict, message, fixes.join("; "))
        .with_api_server_error(format!("conflict with {other:?}"))
        .warning()
}

impl LiveField {
    fn all_of(webhook: &Webhook) -> Vec<Self> {
        let bundle = &webhook.target.ca_bundle;
        match &webhook.spec {
            WebhookSpec::Admission(admission) => vec![
                Self::new("/clientConfig/caBundle", bundle),
                Self::new("/namespaceSelector", &admission.namespace_selector),
                Self::new("/objectSelector", &admission.object_selector),
                Self::new("/failurePolicy", &admission.failure_policy),
                Self::new("/timeoutSeconds", &admission.timeout_seconds),
            ],
            WebhookSpec::ApiService { .. } => vec![Self::new("/caBundle", bundle)],
            WebhookSpec::Conversion(_) => {
                vec![Self::new("/conversion/webhook/clientConfig/caBundle", bundle)]
            }
        }
    }

    fn new(pointer: &'static str, value: &impl Serialize) -> Self {
        Self { pointer, value: serde_json::to_value(value).unwrap_or_default() }
    }
}

impl<'a> FieldOwner<'a> {
    fn new(webhook: &Webhook, entry: &'a ManagedFieldsEntry) -> Self {
        let mut owner = Self { entry, fields: BTreeSet::new() };
        if let Some(owned) = entry.fields_of(webhook.target.webhook_name()) {
            owner.add_fields(owned);
        }
        owner
    }

    /// Descends into the client configuration, so that `caBundle` and `service` are named themselves.
    fn add_fields(&mut self, owned: &'a Value) {
        for (key, children) in owned.as_object().into_iter().flatten() {
            match key.strip_prefix("f:") {
                Some("clientConfig" | "conversion" | "webhook") => self.add_fields(children),
                field => self.fields.extend(field),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use certshift_kube::objects::InjectableObject;
    use serde_json::{from_value, json};

    use super::*;

    fn term(key: &str) -> Value {
        json!({ "key": key, "operator": "NotIn", "values": ["true"] })
    }

    /// The fix for a webhook that was applied with `declared`, and whose selector `manager` changed.
    fn fix_for(declared: &Value, live: &Value, manager: &str) -> Option<String> {
        let manifest = json!({ "webhooks": [{ "name": "hook", "namespaceSelector": declared }] });
        let metadata = json!({
            "annotations": { LAST_APPLIED: manifest.to_string() },
            "managedFields": [
                { "manager": "kubectl", "fieldsV1": { format!("f:{LAST_APPLIED}"): {} } },
                { "manager": manager, "fieldsV1": { "f:namespaceSelector": {} } },
            ],
        });
        let client_config = json!({ "service": { "namespace": "apps", "name": "hook" } });
        let webhook =
            json!({ "name": "hook", "clientConfig": client_config, "namespaceSelector": live });
        let configuration = from_value(json!({ "metadata": metadata, "webhooks": [webhook] }));
        let object = InjectableObject::Validating(configuration.unwrap());
        let webhook = Webhook::all_in(&object).next().unwrap();
        find(&webhook, Timestamp::UNIX_EPOCH).map(|failure| failure.fix)
    }

    #[test]
    fn a_contested_selector_is_to_be_copied_and_never_dropped() {
        let declared = json!({ "matchExpressions": [term("own")] });
        let live = json!({ "matchExpressions": [term("own"), term("control-plane")] });
        for (manager, is_aks) in [(AKS_ENFORCER, true), ("other", false)] {
            let fix = fix_for(&declared, &live, manager).unwrap();
            assert!(fix.contains(&live.to_string()) && !fix.contains("out of"), "{fix}");
            assert_eq!(fix.contains("admissions.enforcer/disabled"), is_aks, "{fix}");
        }
    }

    #[test]
    fn terms_that_an_apply_leaves_alone_are_no_conflict() {
        let labels = json!({ "judged": "yes" });
        let live = json!({ "matchLabels": labels, "matchExpressions": [term("control-plane")] });
        let cases = [
            (Value::Null, false),
            (json!({}), false),
            (json!({ "matchLabels": labels }), false),
            (live.clone(), false),
            (json!({ "matchLabels": { "judged": "no" } }), true),
            (json!({ "matchExpressions": [] }), true),
        ];
        for (declared, is_contested) in cases {
            assert_eq!(
                fix_for(&declared, &live, AKS_ENFORCER).is_some(),
                is_contested,
                "{declared}"
            );
        }
    }
}
