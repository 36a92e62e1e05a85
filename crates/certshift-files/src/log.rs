//! Logging a problem.

use certshift_core::Problem;
use certshift_core::text::printable;

/// Logs a problem as a warning, with the fields that every command uses.
pub fn warn(problem: &Problem) {
    tracing::warn!(code = problem.code.as_str(), fix = %printable(&problem.fix), "{}", problem.summary());
}
