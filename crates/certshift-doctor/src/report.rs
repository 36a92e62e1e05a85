//! The report that doctor prints. Its field names and values are the JSON output.

use std::fmt::{self, Display};

use certshift_core::Problem;
use serde::{Serialize, Serializer};

use crate::webhook::FailurePolicy;

#[derive(Debug, Serialize)]
pub struct DoctorReport {
    pub webhooks: Vec<Diagnosis>,
    /// Each cause appears once. Errors come first, and for each webhook the likeliest cause.
    pub problems: Vec<DoctorProblem>,
}

/// The hops of one webhook.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub name: String,
    /// The name that the API server's errors use, which need not be unique.
    #[serde(skip)]
    pub short_name: String,
    /// The URL that the API server calls.
    pub calls: String,
    /// Only an admission webhook has a failure policy.
    pub failure_policy: Option<FailurePolicy>,
    pub hops: Vec<Hop>,
    /// This is given only for `failurePolicy: Ignore`.
    #[serde(rename = "verdict")]
    pub advice: Option<FailurePolicyAdvice>,
}

/// One step on the path from the API server to a webhook, and how it went.
#[derive(Debug, Serialize)]
pub struct Hop {
    #[serde(rename = "hop")]
    pub name: HopName,
    /// The backend's Pod or address, for a hop that is checked once for each backend.
    #[serde(rename = "endpoint")]
    pub backend: Option<String>,
    pub state: HopState,
    pub detail: String,
}

/// The hops, in the order of the report. `docs/reference/doctor.md` says how each is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HopName {
    Configuration,
    CaBundle,
    Service,
    Endpoints,
    Network,
    Connection,
    Tls,
    Http,
    Reply,
    LiveCall,
    Counters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum HopState {
    Passed,
    Failed,
    NotChecked,
}

/// One cause, with what it affects. The problem is worded for the first webhook and backend.
#[derive(Clone, Debug, Serialize)]
pub struct DoctorProblem {
    #[serde(flatten)]
    pub problem: Problem,
    /// The error that users get from the API server because of the problem.
    pub api_server_error: Option<String>,
    /// The names of all webhooks that have the problem.
    pub webhooks: Vec<String>,
    /// The Pods or addresses at which the problem was seen.
    #[serde(rename = "endpoints")]
    pub backends: Vec<String>,
}

/// Whether a webhook with `failurePolicy: Ignore` could be set to `Fail`.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct FailurePolicyAdvice {
    pub fail_is: Safety,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Safety {
    Safe,
    NotSafe,
    Unknown,
}

impl Display for HopName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configuration => "configuration",
            Self::CaBundle => "ca-bundle",
            Self::Service => "service",
            Self::Endpoints => "endpoints",
            Self::Network => "network",
            Self::Connection => "connection",
            Self::Tls => "tls",
            Self::Http => "http",
            Self::Reply => "reply",
            Self::LiveCall => "real-call",
            Self::Counters => "counters",
        })
    }
}

impl Serialize for HopName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
