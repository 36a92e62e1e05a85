//! Why something in the cluster could not be read.

use std::fmt::{self, Display};

use certshift_core::{Code, Problem};
use certshift_kube::ApiError;

/// A failed request, worded for the report. It names the missing permission, if that is the cause.
#[derive(Clone, Debug)]
pub(crate) struct ReadError {
    pub(crate) reason: String,
}

impl From<ApiError> for ReadError {
    fn from(error: ApiError) -> Self {
        let reason = match Problem::from(error) {
            Problem { code: Code::Forbidden, fix, .. } => format!("not allowed: {fix}"),
            problem => format!("{} {}", problem.source, problem.message),
        };
        Self { reason }
    }
}

impl Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}
