//! Logs what a dry run would do, each step once.

use certshift_kube::ObjectRef;

#[derive(Default)]
pub(crate) struct DryRunLog(Vec<String>);

impl DryRunLog {
    /// `steps` are all that are wanted now, in words that follow "would".
    pub(crate) fn log_new(&mut self, object: &ObjectRef, steps: impl Iterator<Item = String>) {
        let steps: Vec<_> = steps.collect();
        for step in steps.iter().filter(|step| !self.0.contains(step)) {
            tracing::info!("{object}: would {step}");
        }
        self.0 = steps;
    }
}
