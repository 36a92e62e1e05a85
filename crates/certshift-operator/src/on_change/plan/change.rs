//! A group of inputs that have changed, and that one action delivers.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::delivery::RequiredAction;
use crate::on_change::observe::{Input, Source};

pub(super) struct Change<'a> {
    pub(super) inputs: Vec<&'a Input>,
    pub(super) required_action: RequiredAction,
}

impl<'a> Change<'a> {
    /// How long the content must stay the same before it is delivered.
    pub(super) fn quiet_time(&self, debounce: Duration) -> Duration {
        match self.required_action {
            // A Pod is known to have a certificate only if it started in a later second than the
            // write. Helm writes a workload just after its Secret, which may save the restart.
            RequiredAction::Restart
                if self.sources().any(|it| it.is_certificate || it.is_from_helm) =>
            {
                debounce.max(Duration::from_secs(1))
            }
            RequiredAction::Restart | RequiredAction::Evict => debounce,
            // KEDA reads Secrets from a cache of its own, which must have caught up.
            RequiredAction::Nudge => {
                debounce.clamp(Duration::from_millis(250), Duration::from_secs(1))
            }
            RequiredAction::Refresh | RequiredAction::CannotUpdate => {
                debounce.min(Duration::from_millis(200))
            }
        }
    }

    /// Whether only certificates have changed. Each CA rotation changes its Secret three times.
    pub(super) fn is_routine(&self) -> bool {
        self.inputs.iter().all(|input| input.source.as_ref().is_some_and(|it| it.is_certificate))
    }

    pub(super) fn content_hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.inputs.iter().for_each(|input| input.fingerprint.content.hash(&mut hasher));
        hasher.finish()
    }

    /// The names of the changed inputs, for a message.
    pub(super) fn names(&self) -> String {
        let names: BTreeSet<_> = self.inputs.iter().map(|input| input.name.as_str()).collect();
        names.into_iter().collect::<Vec<_>>().join(", ")
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &'a Source> {
        self.inputs.iter().filter_map(|input| input.source.as_deref())
    }
}
