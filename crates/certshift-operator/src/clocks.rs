//! The clocks that a plan is given, and which of them dates certificates.

use std::time::Duration;

use certshift_core::{Code, Problem};
use jiff::Timestamp;

/// Certificates are backdated by five minutes, so a smaller difference than this does no harm.
const MAX_SKEW: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Clocks {
    pub(crate) own: Timestamp,
    /// From the `Date` of the API server's last response.
    pub(crate) api_server: Option<Timestamp>,
    /// The time since the controller started. Every wait runs on this.
    pub(crate) monotonic: Duration,
}

impl Clocks {
    /// The API server is what verifies a webhook's certificate, so its clock wins where the two differ.
    pub(crate) fn wall(&self) -> Timestamp {
        self.api_server.filter(|_| !self.agree()).unwrap_or(self.own)
    }

    pub(crate) fn agree(&self) -> bool {
        self.api_server.is_some_and(|time| time.duration_since(self.own).unsigned_abs() <= MAX_SKEW)
    }

    pub(crate) fn skew_problem(&self) -> Option<Problem> {
        let side = if self.api_server? < self.own { "ahead of" } else { "behind" };
        let message = format!(
            "is over 2m {side} the API server's, so certificates are dated by the API server's"
        );
        let fix = "synchronise the clocks of the nodes";
        let problem = Problem::new(Code::ClockSkew, "the operator's clock", message, fix);
        (!self.agree()).then(|| problem.warning())
    }
}
