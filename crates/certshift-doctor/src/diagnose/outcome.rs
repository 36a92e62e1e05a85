//! The outcome of one hop, before it is written into the report.

use std::fmt::Display;

use certshift_core::{Code, Severity};
use certshift_kube::ObjectRef;

use crate::catalogue::{self, KnownError};

/// The report quotes this much of an error that the webhook caused.
const MAX_ERROR_CHARS: usize = 1000;

#[derive(Clone, Debug)]
pub(super) enum HopOutcome {
    Passed(String),
    Failed(HopFailure),
    NotChecked(String),
}

/// What went wrong at one hop. The report adds the webhook's name to make it a `Problem`.
#[derive(Clone, Debug)]
pub(super) struct HopFailure {
    pub(super) code: Code,
    /// Completes a sentence whose subject is the webhook or, in a backend's hop, that backend.
    pub(super) message: String,
    pub(super) fix: String,
    /// The error that users get from the API server.
    pub(super) api_server_error: Option<String>,
    pub(super) severity: Severity,
    /// What the error's text suggests. It is reported only if no other hop shows the cause.
    pub(super) likely_cause: Option<&'static str>,
    /// Whether the program itself was seen to fail, so that nothing in front of it is the cause.
    pub(super) is_in_program: bool,
    /// The object at fault, if that is known and is not the webhook's Service or URL.
    pub(super) object_at_fault: Option<ObjectRef>,
}

impl HopOutcome {
    pub(super) fn passed(detail: impl Display) -> Self {
        Self::Passed(detail.to_string())
    }

    pub(super) fn not_checked(reason: impl Display) -> Self {
        Self::NotChecked(reason.to_string())
    }

    /// The outcome of a hop that cannot be checked until the previous one passes.
    pub(super) fn not_reached() -> Self {
        Self::not_checked("the hop before it has not passed")
    }

    pub(super) fn has_passed(&self) -> bool {
        matches!(self, Self::Passed(_))
    }
}

impl HopFailure {
    /// The API server's error defaults to the catalogue's text for `code`.
    pub(super) fn new(code: Code, message: impl Display, fix: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
            fix: fix.to_string(),
            api_server_error: KnownError::with_code(code).map(|known| known.text.to_owned()),
            severity: Severity::Error,
            likely_cause: None,
            is_in_program: false,
            object_at_fault: None,
        }
    }

    /// Takes the likeliest cause of the API server's `error` from the catalogue.
    pub(super) fn of_live_call(message: &str, error: &str) -> Self {
        let error: String = error.chars().take(MAX_ERROR_CHARS).collect();
        let failure = match catalogue::explain(&error).first() {
            Some(known) => Self {
                likely_cause: Some(known.cause),
                ..Self::new(known.code, message, known.fix)
            },
            None => Self::new(Code::BadResponse, message, "read the webhook's log"),
        };
        failure.with_api_server_error(error)
    }

    pub(super) fn with_api_server_error(self, error: impl Display) -> Self {
        Self { api_server_error: Some(error.to_string()), ..self }
    }

    /// Marks a failure that does not break calls, or not yet.
    pub(super) fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }
}

impl From<HopFailure> for HopOutcome {
    fn from(failure: HopFailure) -> Self {
        Self::Failed(failure)
    }
}
