//! What was found of one webhook.

use std::fmt::Display;

use certshift_core::{Problem, Severity};
use serde::Serialize;

use crate::Verdict;

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub name: String,
    pub calls: String,
    /// Only an admission webhook has one.
    pub failure_policy: Option<String>,
    pub hops: Vec<Hop>,
    /// For `failurePolicy: Ignore`: whether it could be `Fail`.
    pub verdict: Option<Verdict>,
    #[serde(skip)]
    pub(crate) findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Hop {
    pub hop: &'static str,
    /// The Pod or address, for a hop that each endpoint has.
    pub endpoint: Option<String>,
    pub state: State,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Passed,
    Failed,
    NotChecked,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub problem: Problem,
    /// What users see of it.
    pub api_server_error: Option<String>,
}

/// How one hop went.
#[derive(Clone, Debug)]
pub(crate) enum Check {
    Passed(String),
    Failed(Box<Fault>),
    NotChecked(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) code: certshift_core::Code,
    /// Completes a sentence about the webhook or, in a hop of an endpoint, about that.
    pub(crate) message: String,
    pub(crate) fix: String,
    pub(crate) error: Option<String>,
    pub(crate) severity: Severity,
}

impl Fault {
    /// With the catalogue's error text for `code`.
    pub(crate) fn new(
        code: certshift_core::Code,
        message: impl Display,
        fix: impl Display,
    ) -> Self {
        let error = crate::catalogue::first_of(code).map(|cause| cause.text.to_owned());
        Self {
            code,
            message: message.to_string(),
            fix: fix.to_string(),
            error,
            severity: Severity::Error,
        }
    }

    pub(crate) fn seen_as(self, error: impl Display) -> Self {
        Self { error: Some(error.to_string()), ..self }
    }

    /// Calls do not fail because of it, or not yet.
    pub(crate) fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }
}

impl From<Fault> for Check {
    fn from(fault: Fault) -> Self {
        Self::Failed(Box::new(fault))
    }
}

impl Check {
    pub(crate) fn has_passed(&self) -> bool {
        matches!(self, Self::Passed(_))
    }

    pub(crate) fn fault(&self) -> Option<&Fault> {
        if let Self::Failed(fault) = self { Some(fault) } else { None }
    }
}

impl Diagnosis {
    pub(crate) fn record(&mut self, hop: &'static str, endpoint: Option<&str>, check: Check) {
        let (state, detail) = match check {
            Check::Passed(detail) => (State::Passed, detail),
            Check::NotChecked(detail) => (State::NotChecked, detail),
            Check::Failed(fault) => {
                let detail = format!("{}: {}", fault.code, fault.message);
                self.add(endpoint, *fault);
                (State::Failed, detail)
            }
        };
        self.hops.push(Hop { hop, endpoint: endpoint.map(str::to_owned), state, detail });
    }

    /// The API server's own words for a fault that is known already only replace the catalogue's.
    fn add(
        &mut self,
        endpoint: Option<&str>,
        Fault { code, message, fix, error, severity }: Fault,
    ) {
        if endpoint.is_none()
            && let Some(known) = self.findings.iter_mut().find(|it| it.problem.code == code)
        {
            known.api_server_error = error.or(known.api_server_error.take());
            return;
        }
        let message = endpoint
            .map_or_else(|| message.clone(), |name| format!("calls {name}, which {message}"));
        let problem = Problem { severity, ..Problem::new(code, &self.name, message, fix) };
        self.findings.push(Finding { problem, api_server_error: error });
    }

    pub(crate) fn states_of(&self, hop: &str) -> impl Iterator<Item = State> {
        self.hops.iter().filter(move |each| each.hop == hop).map(|each| each.state)
    }
}
