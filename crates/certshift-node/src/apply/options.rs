//! How a plan is carried out.

use std::time::Duration;

use certshift_core::Problem;
use futures_util::future::LocalBoxFuture;

#[derive(Clone, Copy)]
pub struct ApplyOptions<'a> {
    /// How long each component may take to come back.
    pub timeout: Duration,
    /// Receives each step, as a line for a person to read.
    pub on_progress: &'a dyn Fn(&str),
    /// This is `None` if the run does not depend on other nodes.
    pub permit: Option<&'a dyn Permit>,
}

/// The right to change this node, which another node may take away.
pub trait Permit {
    /// Is called before each write and each restart. After an error, the run changes nothing more.
    fn confirm(&self) -> LocalBoxFuture<'_, Result<(), Problem>>;
}

impl ApplyOptions<'_> {
    pub(crate) fn report_progress(&self, line: &str) {
        (self.on_progress)(line);
    }

    pub(super) async fn confirm_permit(&self) -> Result<(), Problem> {
        match self.permit {
            Some(permit) => permit.confirm().await,
            None => Ok(()),
        }
    }
}
