//! What `--dry-run` logs for one certificate.

use certshift_kube::ObjectRef;

/// Logs each planned step once, though every reconcile plans it again.
#[derive(Default)]
pub(super) struct DryRunLog {
    last_steps: Vec<String>,
}

impl DryRunLog {
    pub(super) fn log_new(&mut self, resource: &ObjectRef, steps: Vec<String>) {
        for step in steps.iter().filter(|step| !self.last_steps.contains(step)) {
            tracing::info!("{resource}: would {step}");
        }
        self.last_steps = steps;
    }
}
