//! A failure, with the place on the path at which it was found.

use super::outcome::HopFailure;
use crate::report::HopName;

/// A failure at one hop of one webhook.
#[derive(Debug)]
pub(crate) struct Finding {
    pub(super) hop: HopName,
    /// The backend's name, for a hop that is checked once for each backend.
    pub(super) backend: Option<String>,
    pub(super) failure: HopFailure,
}

impl Finding {
    /// Completes a sentence whose subject is the webhook.
    pub(super) fn message(&self) -> String {
        match &self.backend {
            Some(backend) => format!("calls {backend}, which {}", self.failure.message),
            None => self.failure.message.clone(),
        }
    }
}
