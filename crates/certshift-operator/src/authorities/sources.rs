//! The participants that have no resource of certshift's: the ConfigMap in each namespace, and each
//! Certificate of cert-manager. A source is the ConfigMap or the Secret that Pods mount.
//!
//! Each has a `reconciler`, which fills an `observation` with the `reader`. `bundle` and `issued`
//! decide what is particular to the two kinds, and `plan` judges the Pods of both.

mod bundle;
mod issued;
mod observation;
mod plan;
mod reader;
mod reconciler;

pub(super) use reconciler::SourceReconciler;
