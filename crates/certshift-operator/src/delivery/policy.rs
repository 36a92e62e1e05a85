//! What a consumer wants done when a Secret or ConfigMap that it uses changes.

use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use certshift_kube::ObjectRef;
use certshift_kube::annotations::{DELAY, ON_CHANGE};
use certshift_kube::objects::{DataReference, ReadMode, StringMap, Workload};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::ReloaderRules;

const MAX_DELAY: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct OnChangePolicy {
    pub(crate) mode: OnChangeMode,
    /// From `certshift.dev/delay`: how long to wait after a change.
    pub(crate) delay: Duration,
}

/// The value of `certshift.dev/on-change`, or Reloader's annotations in its place.
pub(crate) enum OnChangeMode {
    Restart,
    Reload,
    Auto,
    ReloadOrRestart,
    Reloader(Box<ReloaderRules>),
}

/// What a consumer needs after one Secret or ConfigMap that it uses has changed. If several have
/// changed, only the greatest action is taken, since it includes the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RequiredAction {
    /// The kubelet updates the volume.
    Refresh,
    /// The value was read at the container's start, and the policy allows no restart.
    CannotUpdate,
    Restart,
    /// KEDA is made to rebuild the scalers.
    Nudge,
}

/// The annotations that can set a consumer's policy, in their order of precedence.
#[derive(Clone, Copy)]
pub(crate) struct PolicyAnnotations<'a> {
    pub(crate) object: &'a StringMap,
    pub(crate) pod_template: &'a StringMap,
    /// Whether Reloader's annotations on those two count. They rank above the Namespace's.
    pub(crate) honours_reloader: bool,
    pub(crate) namespace: &'a NamespaceDefaults,
}

/// The annotations of a Namespace that apply to every consumer in it that has none of its own.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct NamespaceDefaults(StringMap);

impl OnChangePolicy {
    /// Returns `None` if nothing is to be done for `consumer`.
    pub(crate) fn of(
        consumer: &ObjectRef,
        annotations: PolicyAnnotations<'_>,
    ) -> Result<Option<Self>, Problem> {
        let PolicyAnnotations {
            object,
            pod_template,
            honours_reloader,
            namespace: NamespaceDefaults(defaults),
        } = annotations;
        let invalid = |name: &str, value: &str, fix: &str| {
            let message = format!(
                "has, or inherits from its Namespace, {name}: {value:?}, so nothing is done for it"
            );
            Problem::new(Code::InvalidConfig, consumer, message, fix)
        };
        let own = object.get(ON_CHANGE).or(pod_template.get(ON_CHANGE));
        let may_use_reloader =
            honours_reloader && own.is_none() && Workload::KINDS.contains(&consumer.kind);
        let reloader = may_use_reloader.then(|| ReloaderRules::of(object, pod_template)).flatten();
        let mode = match (reloader, own.or(defaults.get(ON_CHANGE))) {
            (Some(rules), _) => OnChangeMode::Reloader(Box::new(rules)),
            (None, None) => return Ok(None),
            (None, Some(value)) => match value.trim() {
                "restart" => OnChangeMode::Restart,
                "reload" => OnChangeMode::Reload,
                "auto" => OnChangeMode::Auto,
                "reload-or-restart" => OnChangeMode::ReloadOrRestart,
                "ignore" => return Ok(None),
                _ => {
                    return Err(invalid(ON_CHANGE, value, "write restart, reload, auto or ignore"));
                }
            },
        };
        let delay =
            match [object, pod_template, defaults].into_iter().find_map(|each| each.get(DELAY)) {
                Some(value) => duration::parse(value.trim())
                    .ok()
                    .filter(|delay| *delay <= MAX_DELAY)
                    .ok_or_else(|| invalid(DELAY, value, "write it like 30s; the limit is 1d"))?,
                None => Duration::ZERO,
            };
        Ok(Some(Self { mode, delay }))
    }

    /// `source` is the metadata of the Secret or ConfigMap, if it exists.
    pub(crate) fn required_action(
        &self,
        reference: &DataReference,
        source: Option<&ObjectMeta>,
    ) -> Option<RequiredAction> {
        match (&self.mode, reference.read_mode) {
            (OnChangeMode::Restart, _)
            | (OnChangeMode::Auto | OnChangeMode::ReloadOrRestart, ReadMode::AtStart) => {
                Some(RequiredAction::Restart)
            }
            (
                OnChangeMode::Reload | OnChangeMode::Auto | OnChangeMode::ReloadOrRestart,
                ReadMode::Volume,
            ) => Some(RequiredAction::Refresh),
            (OnChangeMode::Reload, ReadMode::AtStart) => Some(RequiredAction::CannotUpdate),
            (OnChangeMode::Reloader(rules), _) => {
                rules.restarts_for(&reference.source, source).then_some(RequiredAction::Restart)
            }
        }
    }

    pub(crate) fn awaits_window(
        &self,
        _deadline: Option<jiff::Timestamp>,
        _now: jiff::Timestamp,
    ) -> bool {
        false
    }

    /// Whether a Pod that is seen not to have reloaded `source` is restarted.
    pub(crate) fn restarts_if_stale(&self, _source: &ObjectRef) -> bool {
        matches!(self.mode, OnChangeMode::ReloadOrRestart)
    }

    pub(crate) fn reloader_rules(&self) -> Option<&ReloaderRules> {
        if let OnChangeMode::Reloader(rules) = &self.mode { Some(rules) } else { None }
    }
}

impl NamespaceDefaults {
    /// Returns `None` for a Namespace that sets no default.
    pub(crate) fn of(namespace: ObjectMeta) -> Option<Self> {
        let mut annotations = namespace.annotations?;
        annotations.retain(|name, _| name == ON_CHANGE || name == DELAY);
        (!annotations.is_empty()).then_some(Self(annotations))
    }
}
