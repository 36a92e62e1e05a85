//! Plans a nudge: an edit of a ScaledObject or ScaledJob that changes no behaviour and is undone at
//! once. KEDA rebuilds the object's scalers after any edit, and so reads their Secrets again.
//!
//! The first write leaves the annotation `certshift.dev/nudging`, which says what to undo, so a crash
//! between the writes loses nothing.

use certshift_core::{Code, Problem, record};
use certshift_kube::annotations::{NUDGED_OWNERS, NUDGING};
use certshift_kube::objects::{ManagedFieldsExt, ObjectMetaExt};
use certshift_kube::patch::MergePatch;
use certshift_kube::{Kind, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value};

use super::field_owners::AnnotationOwners;
use crate::delivery::parse_go_bool;
use crate::keda_version::KedaVersion;
use crate::on_change::observe::{ScaledResource, ScaledSpec};

const PAUSED: &str = "autoscaling.keda.sh/paused";
const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";
/// In `certshift.dev/nudging` on a ScaledJob, the earlier value of `PAUSED` follows this.
const PAUSED_MARKER: &str = "paused=";
/// Before this version, the mere presence of `PAUSED` pauses, or any reconcile deletes running Jobs.
const SAFE_FOR_JOBS: KedaVersion = KedaVersion::new(2, 15);
const HAS_INITIAL_COOLDOWN: KedaVersion = KedaVersion::new(2, 14);

/// A paused object needs no nudge, because KEDA builds its scalers again when it is resumed.
pub(crate) fn is_paused_in_keda(metadata: &ObjectMeta) -> bool {
    metadata.annotation(PAUSED).is_some_and(|value| parse_go_bool(value) != Some(false))
        || metadata.annotation(PAUSED_REPLICAS).is_some()
}

/// The first write. On a ScaledObject it spells out a default. On a ScaledJob, whose running Jobs a
/// change of the spec would delete, it changes the spelling of "not paused".
pub(crate) fn nudge_patch(
    object: &ObjectRef,
    scaled: &ScaledResource,
    version: Option<KedaVersion>,
) -> Result<MergePatch, Problem> {
    let refuse = |why: &str, fix: &str| {
        Problem::new(
            Code::CannotNudge,
            object,
            format!("keeps its old credentials, because {why}"),
            fix,
        )
    };
    let patch = MergePatch::default().if_unchanged(&scaled.metadata);
    match (object.kind, version) {
        (Kind::ScaledJob, None) => Err(refuse(
            "KEDA's version is unknown, and before 2.15 a nudge deletes Jobs",
            "set --keda-version",
        )),
        (Kind::ScaledJob, Some(version)) if version < SAFE_FOR_JOBS => Err(refuse(
            "this KEDA deletes Jobs when it is nudged",
            "restart keda-operator while no Job runs, or upgrade KEDA to 2.15",
        )),
        (Kind::ScaledJob, Some(_)) => {
            let old = scaled.metadata.annotation(PAUSED).unwrap_or_default();
            let owners = (!old.is_empty()).then(|| AnnotationOwners::of(&scaled.metadata, PAUSED));
            Ok(patch
                .annotation(NUDGED_OWNERS, owners.as_ref().map(record::encode_line).as_deref())
                .annotation(PAUSED, Some(other_spelling_of_false(old)))
                .annotation(NUDGING, Some(&format!("{PAUSED_MARKER}{old}"))))
        }
        _ => {
            let is_usable = |field: &NoOpField| {
                field.is_known_to(version) && field.value_in(&scaled.spec).is_none()
            };
            let fix = "leave one of initialCooldownPeriod, cooldownPeriod and pollingInterval at its default, unwritten";
            let field = NoOpField::ALL.into_iter().find(is_usable);
            let field =
                field.ok_or_else(|| refuse("it sets every field that a nudge can use", fix))?;
            Ok(patch
                .spec(&field.spec_with(field.default_value()))
                .annotation(NUDGING, Some(field.path())))
        }
    }
}

/// The next write that takes a nudge back, or `None` if none is pending. What a user has set
/// meanwhile stays.
pub(crate) fn undo_nudge_patch(
    ScaledResource { metadata, spec }: &ScaledResource,
) -> Option<MergePatch> {
    let marker = metadata.annotation(NUDGING)?;
    let unchanged = MergePatch::default().if_unchanged(metadata);
    let patch = unchanged.clone().annotation(NUDGING, None).annotation(NUDGED_OWNERS, None);
    if let Some(old) = marker.strip_prefix(PAUSED_MARKER) {
        let (value, owners) = (metadata.annotation(PAUSED), AnnotationOwners::of(metadata, PAUSED));
        let was_running = old.is_empty() || parse_go_bool(old) == Some(false);
        let is_ours =
            was_running && value == Some(other_spelling_of_false(old)) && owners.is_empty();
        return Some(if is_ours && old.is_empty() {
            patch.annotation(PAUSED, None)
        } else if is_ours {
            // Whoever changes a value owns it, so giving it back to its owners takes one more write.
            unchanged.annotation(PAUSED, Some(old))
        } else if value == Some(old) {
            let former = metadata.annotation(NUDGED_OWNERS).and_then(record::decode_line);
            let former: AnnotationOwners = former.unwrap_or_default();
            patch.managed_fields(former.restored_in(metadata, PAUSED))
        } else {
            patch
        });
    }
    let is_ours = |field: &NoOpField| {
        let is_declared = metadata
            .managed_fields()
            .iter()
            .any(|entry| !entry.is_ours() && entry.owns(field.name()));
        field.path() == marker
            && !is_declared
            && field.value_in(spec) == Some(field.default_value())
    };
    Some(match NoOpField::ALL.into_iter().find(is_ours) {
        Some(field) => patch.spec(&field.spec_with(Value::Null)),
        None => patch,
    })
}

/// A field of a ScaledObject's spec that can be set to its default without any effect.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NoOpField {
    InitialCooldownPeriod,
    CooldownPeriod,
    PollingInterval,
    Advanced,
    RestoreToOriginalReplicaCount,
}

impl NoOpField {
    /// The most harmless field comes first.
    const ALL: [Self; 5] = [
        Self::InitialCooldownPeriod,
        Self::CooldownPeriod,
        Self::PollingInterval,
        Self::Advanced,
        Self::RestoreToOriginalReplicaCount,
    ];

    /// The path below `spec`, which is also what `certshift.dev/nudging` holds.
    fn path(self) -> &'static str {
        match self {
            Self::InitialCooldownPeriod => "initialCooldownPeriod",
            Self::CooldownPeriod => "cooldownPeriod",
            Self::PollingInterval => "pollingInterval",
            Self::Advanced => "advanced",
            Self::RestoreToOriginalReplicaCount => "advanced/restoreToOriginalReplicaCount",
        }
    }

    fn name(self) -> &'static str {
        self.path().rsplit('/').next().unwrap_or_default()
    }

    fn default_value(self) -> Value {
        match self {
            Self::InitialCooldownPeriod => 0.into(),
            Self::CooldownPeriod => 300.into(),
            Self::PollingInterval => 30.into(),
            Self::Advanced => Map::new().into(),
            Self::RestoreToOriginalReplicaCount => false.into(),
        }
    }

    fn value_in(self, spec: &ScaledSpec) -> Option<Value> {
        match self {
            Self::InitialCooldownPeriod => spec.initial_cooldown_period.map(Value::from),
            Self::CooldownPeriod => spec.cooldown_period.map(Value::from),
            Self::PollingInterval => spec.polling_interval.map(Value::from),
            Self::Advanced => spec.advanced.clone().map(Value::from),
            Self::RestoreToOriginalReplicaCount => {
                spec.advanced.as_ref()?.get(self.name()).cloned()
            }
        }
    }

    fn is_known_to(self, version: Option<KedaVersion>) -> bool {
        self != Self::InitialCooldownPeriod
            || version.is_none_or(|version| version >= HAS_INITIAL_COOLDOWN)
    }

    /// A spec that holds only this field, for a merge patch.
    fn spec_with(self, value: Value) -> Value {
        self.path().rsplit('/').fold(value, |inner, name| Value::from_iter([(name, inner)]))
    }
}

fn other_spelling_of_false(old: &str) -> &'static str {
    if old == "false" { "False" } else { "false" }
}
