//! What a consumer wants done when a Secret or ConfigMap that it uses changes.

use std::time::Duration;

use certshift_core::{Code, MaintenanceWindow, Problem, duration};
use certshift_kube::ObjectRef;
use certshift_kube::annotations::{DELAY, ON_CHANGE, ON_CHANGE_FOR, WINDOW};
use certshift_kube::objects::{DataReference, ReadMode, StringMap, Workload};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::source_modes::SourceModes;
use super::{OnChangeMode, RELOADER_DOMAIN, ReloaderRules};

const MAX_DELAY: Duration = Duration::from_secs(24 * 3600);
/// A restart that waits for the window needs this long after the opening, for the queue and the rollout.
const WINDOW_MARGIN: Duration = Duration::from_secs(3600);

pub(crate) struct OnChangePolicy {
    /// The mode of the sources that `source_modes` does not name.
    mode: OnChangeMode,
    source_modes: SourceModes,
    /// From `certshift.dev/delay`: how long to wait after a change.
    pub(crate) delay: Duration,
    window: Option<MaintenanceWindow>,
}

/// What a consumer needs after one Secret or ConfigMap that it uses has changed. If several have
/// changed, only the greatest action is taken, since it includes the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RequiredAction {
    /// The kubelet updates the volume.
    Refresh,
    /// The value was read at the container's start, and the policy allows no restart.
    CannotUpdate,
    /// Each Pod is evicted, and its owner replaces it.
    Evict,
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
        // A consumer that chooses its own mode takes no mode from its Namespace, for any source.
        let inherited = (own.is_none() && reloader.is_none()).then_some(defaults);
        let mode = match (reloader, own.or(defaults.get(ON_CHANGE))) {
            (Some(rules), _) => OnChangeMode::Reloader(Box::new(rules)),
            (None, None) => OnChangeMode::Ignore,
            (None, Some(value)) => {
                OnChangeMode::parse(value).map_err(|fix| invalid(ON_CHANGE, value, fix))?
            }
        };
        let mut source_modes = SourceModes::default();
        for annotations in [object, pod_template].into_iter().chain(inherited) {
            if let Some(value) = annotations.get(ON_CHANGE_FOR) {
                source_modes.add(value).map_err(|fix| invalid(ON_CHANGE_FOR, value, &fix))?;
            }
        }
        if mode.is_ignore() && source_modes.all_are_ignored() {
            return Ok(None);
        }
        let first = |name| [object, pod_template, defaults].into_iter().find_map(|it| it.get(name));
        let delay =
            match first(DELAY) {
                Some(value) => duration::parse(value.trim())
                    .ok()
                    .filter(|delay| *delay <= MAX_DELAY)
                    .ok_or_else(|| invalid(DELAY, value, "write it like 30s; the limit is 1d"))?,
                None => Duration::ZERO,
            };
        let window = first(WINDOW)
            .map(|value| {
                MaintenanceWindow::parse(value).map_err(|fix| invalid(WINDOW, value, &fix))
            })
            .transpose()?;
        Ok(Some(Self { mode, source_modes, delay, window }))
    }

    /// `source` is the metadata of the Secret or ConfigMap, if it exists.
    pub(crate) fn required_action(
        &self,
        reference: &DataReference,
        source: Option<&ObjectMeta>,
    ) -> Option<RequiredAction> {
        match (self.mode_for(&reference.source), reference.read_mode) {
            (OnChangeMode::Ignore, _) => None,
            (OnChangeMode::Evict, _) => Some(RequiredAction::Evict),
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

    /// Whether a Pod that is seen not to have reloaded `source` is restarted.
    pub(crate) fn restarts_if_stale(&self, source: &ObjectRef) -> bool {
        matches!(self.mode_for(source), OnChangeMode::ReloadOrRestart)
    }

    /// Whether the window holds a restart back. `deadline` is when a Pod that lags stops working.
    pub(crate) fn awaits_window(&self, deadline: Option<Timestamp>, now: Timestamp) -> bool {
        self.awaited_opening(deadline, now).is_some()
    }

    /// When the window opens, if it holds a restart back until then.
    pub(crate) fn awaited_opening(
        &self,
        deadline: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let opening = self.window.as_ref().filter(|it| !it.contains(now))?.next_opening(now);
        let can_wait = deadline.is_none_or(|it| it >= duration::after(opening, WINDOW_MARGIN));
        can_wait.then_some(opening)
    }

    pub(crate) fn mode_for(&self, source: &ObjectRef) -> &OnChangeMode {
        self.source_modes.get(source).unwrap_or(&self.mode)
    }

    /// Whether `certshift.dev/on-change-for` names `source`.
    pub(crate) fn has_mode_for(&self, source: &ObjectRef) -> bool {
        self.source_modes.get(source).is_some()
    }

    /// Whether only the sources in `certshift.dev/on-change-for` are followed.
    pub(crate) fn follows_only_named_sources(&self) -> bool {
        self.mode.is_ignore()
    }

    pub(crate) fn reloader_rules(&self) -> Option<&ReloaderRules> {
        if let OnChangeMode::Reloader(rules) = &self.mode { Some(rules) } else { None }
    }
}

impl NamespaceDefaults {
    /// Returns `None` for a Namespace that sets no default.
    pub(crate) fn of(namespace: ObjectMeta) -> Option<Self> {
        let mut annotations = namespace.annotations?;
        annotations
            .retain(|name, _| [ON_CHANGE, ON_CHANGE_FOR, DELAY, WINDOW].contains(&name.as_str()));
        (!annotations.is_empty()).then_some(Self(annotations))
    }

    pub(crate) fn may_evict(&self) -> bool {
        mentions_evict(&self.0)
    }

    /// Whether a consumer with no annotation of its own may have something done for it.
    pub(crate) fn opts_in(&self) -> bool {
        self.0.contains_key(ON_CHANGE) || self.0.contains_key(ON_CHANGE_FOR)
    }
}

/// The annotations of a workload that may bear on its policy.
pub(crate) fn policy_annotations(workload: ObjectMeta) -> StringMap {
    let mut annotations = workload.annotations.unwrap_or_default();
    annotations
        .retain(|name, _| name.starts_with("certshift.dev/") || name.contains(RELOADER_DOMAIN));
    annotations
}

/// A quick test that passes for all annotations that ask for evictions, and for few others.
pub(crate) fn mentions_evict(annotations: &StringMap) -> bool {
    let values = [ON_CHANGE, ON_CHANGE_FOR].into_iter().filter_map(|name| annotations.get(name));
    values.into_iter().any(|value| value.contains(OnChangeMode::Evict.name()))
}

#[cfg(test)]
mod tests {
    use certshift_kube::Kind;

    use super::*;

    /// Takes the annotations of the object, its template and its Namespace, as `name: value; …`.
    fn policy(levels: [&str; 3]) -> Result<Option<OnChangePolicy>, Problem> {
        let [object, pod_template, namespace] = levels.map(|text| {
            let pairs = text.split("; ").filter_map(|pair| pair.split_once(": "));
            pairs.map(|(name, value)| (format!("certshift.dev/{name}"), value.into())).collect()
        });
        let annotations = PolicyAnnotations {
            object: &object,
            pod_template: &pod_template,
            honours_reloader: false,
            namespace: &NamespaceDefaults(namespace),
        };
        OnChangePolicy::of(&Kind::Deployment.named("a", "web"), annotations)
    }

    #[test]
    fn a_source_gets_the_consumers_mode_before_the_namespaces() {
        let [restart, reload] =
            ["restart", "reload"].map(|it| format!("on-change-for: secret/db={it}"));
        for (levels, expected) in [
            ([&*restart, "", ""], ["restart", "ignore"]),
            (["", "", &restart], ["restart", "ignore"]),
            ([&restart, &reload, "on-change: auto"], ["restart", "auto"]),
            (["on-change: ignore", &reload, &restart], ["reload", "ignore"]),
            (["on-change: auto", "", &restart], ["auto", "auto"]),
            (["on-change-for: ConfigMap/db = reload,", "", &restart], ["restart", "reload"]),
            (["on-change-for: secret/db=ignore", "", "on-change: auto"], ["ignore", "auto"]),
        ] {
            let policy = policy(levels).unwrap().unwrap();
            let modes = [Kind::Secret, Kind::ConfigMap]
                .map(|kind| policy.mode_for(&kind.named("a", "db")).name());
            assert_eq!(modes, expected, "{levels:?}");
        }
        assert!(policy(["on-change: ignore", "", &restart]).unwrap().is_none());
        assert!(policy(["window: 02:00-04:00", "", ""]).unwrap().is_none());
    }

    #[test]
    fn a_bad_value_is_named_with_its_fix() {
        let many: Vec<_> = (0..65).map(|index| format!("secret/s{index}=auto")).collect();
        for (annotation, fix) in [
            ("on-change-for: db=restart", "write \"db=restart\" like"),
            ("on-change-for: secret/a/b=restart", "like secret/NAME=restart"),
            ("on-change-for: secret/db=restrat", "write restart, reload"),
            ("on-change-for: secret/db=auto,secret/db=reload", "only once"),
            (&format!("on-change-for: {}", many.join(",")), "at most 64"),
            ("on-change: auto; window: Sat", "write it like Sat,Sun@"),
        ] {
            let problem = policy([annotation, "", ""]).err().unwrap();
            assert!(problem.fix.contains(fix), "{problem}");
        }
    }

    #[test]
    fn the_window_holds_a_restart_only_if_the_deadline_leaves_time() {
        let policy = policy(["on-change: auto", "", "window: 02:00-04:00"]).unwrap().unwrap();
        let at = |time| format!("2026-01-05T{time}:00Z").parse::<Timestamp>().unwrap();
        for (now, deadline, expected) in [
            ("01:00", None, true),
            ("02:00", None, false),
            ("01:00", Some("03:00"), true),
            ("01:00", Some("02:59"), false),
            ("01:00", Some("00:00"), false),
        ] {
            assert_eq!(policy.awaits_window(deadline.map(at), at(now)), expected, "{deadline:?}");
        }
    }
}
