//! Has KEDA rebuild an object's scalers, by a change that means nothing and is then taken back.
//!
//! The first write leaves a marker that says what to take back, so a crash loses nothing.

use certshift_core::{Code, Problem};
use serde_json::{Value, json};

use super::consumer::Consumer;
use super::fingerprint::{ANNOTATION, Fingerprint};
use super::keda::Version;
use super::reloader::go_bool;
use crate::workers::Failure;
use certshift_kube::legacy::api::{Cluster, Kind, MANAGER, ObjectRef, decode};
use certshift_kube::legacy::objects::{Header, Meta};

pub(super) const MARKER: &str = "certshift.dev/nudging";
const PAUSED: &str = "autoscaling.keda.sh/paused";
/// Before it, the annotation's mere presence pauses, or any reconcile deletes running Jobs.
const SAFE_FOR_JOBS: Version = Version(2, 15);

/// Fields of a ScaledObject's spec with their defaults, the most harmless first.
fn defaults() -> [(&'static str, Value); 5] {
    [
        ("initialCooldownPeriod", json!(0)),
        ("cooldownPeriod", json!(300)),
        ("pollingInterval", json!(30)),
        ("advanced", json!({})),
        ("advanced/restoreToOriginalReplicaCount", json!(false)),
    ]
}

/// KEDA builds its scalers anew when it is resumed.
pub(super) fn is_paused(metadata: &Meta) -> bool {
    metadata.annotation(PAUSED).is_some_and(|value| go_bool(value) != Some(false))
        || metadata.annotation("autoscaling.keda.sh/paused-replicas").is_some()
}

/// The first write of a nudge: the patch's `spec`, and its annotations.
pub(super) fn prepare(
    consumer: &Consumer,
    spec: &Value,
    version: Option<Version>,
) -> Result<(Value, Value), Problem> {
    let refuse = |why: &str, fix: &str| {
        let message = format!("keeps its old credentials, because {why}");
        Problem::new(Code::CannotNudge, &consumer.object, message, fix)
    };
    if consumer.object.kind == Kind::ScaledJob {
        let fix = "restart keda-operator while no Job runs, or upgrade KEDA to 2.15";
        let old = consumer.metadata.annotation(PAUSED).unwrap_or_default();
        return match version {
            None => Err(refuse(
                "KEDA's version is unknown, and before 2.15 a nudge deletes Jobs",
                "set --keda-version",
            )),
            Some(version) if version < SAFE_FOR_JOBS => {
                Err(refuse("this KEDA deletes Jobs when it is nudged", fix))
            }
            Some(_) => Ok((
                json!({}),
                json!({ PAUSED: other_false(old), MARKER: format!("paused={old}") }),
            )),
        };
    }
    let is_known = |field: &str| {
        field != "initialCooldownPeriod" || version.is_none_or(|it| it >= Version(2, 14))
    };
    let free = defaults()
        .into_iter()
        .find(|(field, _)| is_known(field) && spec.pointer(&format!("/{field}")).is_none());
    let fix = "leave one of initialCooldownPeriod, cooldownPeriod and pollingInterval at its default, unwritten";
    let (field, default) =
        free.ok_or_else(|| refuse("it sets every field that a nudge can use", fix))?;
    Ok((nest(field, default), json!({ MARKER: field })))
}

pub(super) async fn carry_out(
    cluster: &Cluster,
    consumer: &Consumer,
    (spec, mut annotations): (Value, Value),
    fingerprint: &Fingerprint,
) -> Result<(), Failure> {
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.insert(ANNOTATION.into(), fingerprint.to_string().into());
    }
    let metadata = json!({ "resourceVersion": consumer.metadata.resource_version, "annotations": annotations });
    let stored =
        cluster.merge(&consumer.object, &json!({ "metadata": metadata, "spec": spec })).await?;
    let Header { metadata } = decode(stored.clone()).unwrap_or_default();
    match take_back(
        cluster,
        &consumer.object,
        &metadata,
        stored.get("spec").unwrap_or(&Value::Null),
    )
    .await
    {
        // KEDA has written its status already. The next pass finds the marker.
        Ok(()) | Err(Failure::LostRace) => {}
        Err(failure) => return Err(failure),
    }
    if consumer.object.kind == Kind::ScaledObject
        && metadata.generation == consumer.metadata.generation
    {
        let message =
            "keeps its old credentials, because this KEDA does not know the field that was set";
        return Err(Problem::new(
            Code::CannotNudge,
            &consumer.object,
            message,
            "set --keda-version, and restart keda-operator",
        )
        .into());
    }
    Ok(())
}

/// The second write. What a user has set meanwhile stays.
pub(super) async fn take_back(
    cluster: &Cluster,
    object: &ObjectRef,
    metadata: &Meta,
    spec: &Value,
) -> Result<(), Failure> {
    let Some(marker) = metadata.annotation(MARKER) else { return Ok(()) };
    let mut annotations = json!({ MARKER: null });
    let mut undone = json!({});
    if let Some(old) = marker.strip_prefix("paused=") {
        let was_running = old.is_empty() || go_bool(old) == Some(false);
        if was_running && metadata.annotation(PAUSED) == Some(other_false(old)) {
            annotations = json!({ MARKER: null, PAUSED: Some(old).filter(|old| !old.is_empty()) });
        }
    } else if let Some((field, default)) =
        defaults().into_iter().find(|(field, _)| *field == marker)
    {
        let name = field.rsplit('/').next().unwrap_or(field);
        let is_declared =
            metadata.managed_fields.iter().any(|each| each.manager != MANAGER && each.owns(name));
        if !is_declared && spec.pointer(&format!("/{field}")) == Some(&default) {
            undone = nest(field, Value::Null);
        }
    }
    let metadata =
        json!({ "resourceVersion": metadata.resource_version, "annotations": annotations });
    Ok(cluster.merge(object, &json!({ "metadata": metadata, "spec": undone })).await.map(drop)?)
}

fn other_false(old: &str) -> &'static str {
    if old == "false" { "False" } else { "false" }
}

fn nest(field: &str, value: Value) -> Value {
    field.rsplit('/').fold(value, |inner, name| json!({ name: inner }))
}
