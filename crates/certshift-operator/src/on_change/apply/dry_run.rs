//! Prints a plan in place of carrying it out.

use std::time::Instant;

use certshift_core::text;
use certshift_kube::ObjectRef;

use crate::on_change::plan::{Plan, Step};
use crate::on_change::record::StoredAnnotations;

#[derive(Default)]
pub(crate) struct DryRun {
    /// What would be in the consumer's annotations by now.
    pub(crate) stored: Option<StoredAnnotations>,
    last_reason: String,
}

impl DryRun {
    pub(crate) fn print(&mut self, object: &ObjectRef, plan: &mut Plan) {
        if !plan.reason.is_empty() && (!plan.steps.is_empty() || plan.reason != self.last_reason) {
            tracing::info!("{object}: would {}", text::printable(&plan.reason));
        }
        self.last_reason.clone_from(&plan.reason);
        for step in &plan.steps {
            if let Step::Store(store) | Step::Act { store, .. } = step {
                self.stored = Some(store.clone());
            }
            step.note_in(&mut plan.memory, Instant::now());
        }
        // Nothing was restarted, so there is no rollout to follow.
        plan.memory.rollout = None;
    }
}
