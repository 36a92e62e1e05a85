//! What differs between a consumer's stored fingerprint and the present content.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_kube::ObjectRef;

use crate::delivery::RequiredAction;
use crate::on_change::fingerprint::{Comparison, ConsumerFingerprint};
use crate::on_change::observe::Input;

/// The inputs that have changed since a consumer was last given them. There is at least one.
pub(crate) struct Change<'a> {
    pub(crate) inputs: Vec<&'a Input>,
    /// The greatest action among them.
    pub(crate) required_action: RequiredAction,
}

/// What was done about a change, as metrics and Events name it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ActionTaken {
    Restart,
    Reload,
    Nudge,
}

impl<'a> Change<'a> {
    /// Nothing counts as changed for a consumer that has no stored fingerprint yet.
    pub(crate) fn find(stored: Option<&ConsumerFingerprint>, inputs: &'a [Input]) -> Option<Self> {
        let stored = stored?;
        let inputs: Vec<_> = inputs
            .iter()
            .filter(|input| stored.compare(&input.fingerprint) == Comparison::Changed)
            .collect();
        Some(Self {
            required_action: inputs.iter().map(|input| input.required_action).max()?,
            inputs,
        })
    }

    /// How long the content must stay the same before it is delivered.
    pub(crate) fn quiet_time(&self, debounce: Duration) -> Duration {
        match self.required_action {
            // A Pod is known to have a certificate only if it started in a later second than the write.
            RequiredAction::Restart if self.inputs.iter().any(|input| input.is_certificate) => {
                debounce.max(Duration::from_secs(1))
            }
            RequiredAction::Restart => debounce,
            // KEDA reads Secrets from a cache of its own, which must have caught up.
            RequiredAction::Nudge => {
                debounce.clamp(Duration::from_millis(250), Duration::from_secs(1))
            }
            RequiredAction::Refresh | RequiredAction::CannotUpdate => {
                debounce.min(Duration::from_millis(200))
            }
        }
    }

    /// The names of the changed inputs, for a message.
    pub(crate) fn names(&self) -> String {
        let names: BTreeSet<_> = self.inputs.iter().map(|input| input.name.as_str()).collect();
        names.into_iter().collect::<Vec<_>>().join(", ")
    }

    /// The sources whose volumes the kubelet can update.
    pub(crate) fn refreshable_sources(&self) -> Vec<&'a ObjectRef> {
        let refreshable = self
            .inputs
            .iter()
            .filter(|input| input.required_action != RequiredAction::CannotUpdate);
        refreshable.filter_map(|input| input.source.as_ref()).collect()
    }

    /// The warning for a change that only a restart could deliver, where the policy allows none.
    pub(crate) fn undeliverable(&self, consumer: &ObjectRef) -> Option<Problem> {
        let input = self
            .inputs
            .iter()
            .find(|input| input.required_action == RequiredAction::CannotUpdate)?;
        let message = format!(
            "still has the old {}, since env, subPath and init containers cannot update",
            input.name
        );
        let fix = "restart it, and set certshift.dev/on-change: auto";
        Some(Problem::new(Code::NeverUpdates, consumer, message, fix).warning())
    }

    /// The warning for a change that is held back because its source changes too often.
    pub(crate) fn flapping(&self, consumer: &ObjectRef) -> Problem {
        let message =
            format!("is acted on ever more slowly, because {} keeps changing", self.names());
        Problem::new(Code::Stale, consumer, message, "find what keeps writing it").warning()
    }
}

impl ActionTaken {
    pub(crate) const ALL: [Self; 3] = [Self::Restart, Self::Reload, Self::Nudge];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Restart => "restart",
            Self::Reload => "reload",
            Self::Nudge => "nudge",
        }
    }

    pub(crate) fn event_reason(self) -> &'static str {
        match self {
            Self::Restart => "Restarted",
            Self::Reload => "Refreshed",
            Self::Nudge => "Nudged",
        }
    }
}
