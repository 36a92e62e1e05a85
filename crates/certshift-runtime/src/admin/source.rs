//! What a command contributes to the admin endpoint.

use certshift_core::Problem;
use serde_json::{Map, Value};

use crate::Metrics;

/// A part of a command that contributes to the admin endpoint. The files that the process has
/// loaded are always shown, and need no source.
pub trait AdminSource: Send + Sync {
    /// The reason to fail `/readyz`, if there is one.
    fn not_ready_reason(&self) -> Option<String> {
        None
    }

    /// The reason to fail `/healthz`, if a restart might help.
    fn unhealthy_reason(&self) -> Option<String> {
        None
    }

    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// Adds this source's fields to `/status`.
    fn status(&self, status: &mut Map<String, Value>);

    fn metrics(&self, metrics: &mut Metrics);
}
