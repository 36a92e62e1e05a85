//! The lines that `certshift rotate` prints about a request and its progress.

use std::fmt::Display;
use std::time::Duration;

use certshift_core::gate::{Phase, Verdict};
use certshift_core::rotation::RotateScope;
use certshift_core::{Code, Problem, Severity, text};

use crate::output::print_line;

pub(super) fn describe_scope(scope: RotateScope) -> &'static str {
    match scope {
        RotateScope::Leaves => "new leaves",
        RotateScope::Authority => "a new CA",
        RotateScope::Compromised => "a new CA and new leaves, with no overlap",
    }
}

pub(super) fn describe_under_way(phase: Phase) -> String {
    format!("a CA rotation is under way already, in {phase}")
}

/// Prints each new line of progress that `waiting` reports, until it ends or `timeout` passes.
pub(super) async fn follow<T>(
    source: impl Display,
    timeout: Option<Duration>,
    waiting: impl AsyncFnOnce(&mut dyn FnMut(String)) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let mut last = String::new();
    let mut show = |line| {
        if line != last {
            last = line;
            // The rotation continues whether or not anyone reads this.
            let _ = print_line(&last);
        }
    };
    match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), waiting(&mut show)).await {
        Ok(result) => result.and_then(|last| print_line("done").map(|()| last)),
        Err(_) => {
            let state = if last.is_empty() { "it has not begun" } else { &last };
            let message = format!("has not finished its rotation in time ({state})");
            Err(Problem::new(
                Code::Stale,
                source,
                message,
                "see certshift status; the rotation goes on",
            ))
        }
    }
}

/// Names what still trusts a retired CA after a rotation. It fails if that CA was compromised.
pub(super) fn report_retired_cas(
    consumers: &[Verdict],
    problems: &[Problem],
) -> Result<(), Problem> {
    for Verdict { name, still_trusts, .. } in consumers {
        if !still_trusts.is_empty() {
            let note = format!("note: {name} still trusts {}", still_trusts.join(", "));
            print_line(&text::printable(&note))?;
        }
    }
    let is_compromised =
        |it: &&Problem| it.code == Code::StillTrusts && it.severity == Severity::Error;
    problems.iter().find(is_compromised).cloned().map_or(Ok(()), Err)
}
