//! Decides whether KEDA is made to rebuild an object's scalers.

use std::time::Duration;

use certshift_kube::Kind;

use super::draft::Draft;
use super::keda_nudge::{is_paused_in_keda, nudge_patch};
use super::{Action, problems};
use crate::delivery::RequiredAction;
use crate::on_change::fingerprint::Comparison;
use crate::on_change::observe::{Input, Observation, ScaledResource, missing};

/// No watch tells when KEDA is upgraded.
const KEDA_VERSION_INTERVAL: Duration = Duration::from_secs(15);

impl<'a> Draft<'a> {
    pub(super) fn plan_nudge(&mut self, scaled: &ScaledResource) -> Option<()> {
        let Observation { consumer, keda_version, .. } = self.observation;
        if let Some(input) = self.vanished_input() {
            self.plan.problems.push(missing(&consumer.object, &input.name));
            self.explain(|| format!("not have KEDA take {} as empty", input.name));
            return None;
        }
        let change = self.behind(RequiredAction::Nudge);
        if !self.is_due(&change) {
            return Some(());
        } else if is_paused_in_keda(&scaled.metadata) {
            change.inputs.iter().for_each(|input| self.state.mark_given(input));
            self.plan.memory.updates.clear_pending();
            return Some(());
        } else if self.plan.memory.is_nudge_dropped {
            self.plan.problems.push(problems::nudge_dropped(&consumer.object));
            return Some(());
        }
        match nudge_patch(&consumer.object, scaled, *keda_version) {
            Ok(patch) => {
                let reason =
                    format!("have KEDA rebuild its scalers, because {} changed", change.names());
                self.act(Action::Nudge(patch), &change, reason);
            }
            Err(problem) => {
                self.plan.problems.push(problem);
                if consumer.object.kind == Kind::ScaledJob {
                    self.requeue(KEDA_VERSION_INTERVAL);
                }
            }
        }
        Some(())
    }

    /// An absent key that KEDA had a value for, or that has taken the place of one that it had.
    fn vanished_input(&self) -> Option<&'a Input> {
        let Observation { key, stored, inputs, .. } = self.observation;
        let records = stored.record().inputs;
        let was_absent = |input: &Input| {
            records.values().any(|it| it.absent_key.is_some() && it.absent_key == input.absent_key)
        };
        let stored = key.parse(stored.fingerprint.as_deref()?)?;
        let present = key.fingerprint(inputs.iter().map(|input| &input.fingerprint));
        inputs.iter().filter(|input| !input.exists).find(|input| {
            match stored.compare(&input.fingerprint) {
                Comparison::Same => false,
                Comparison::Changed => true,
                Comparison::NotRecorded => stored.has_more_than(&present) && !was_absent(input),
            }
        })
    }
}
