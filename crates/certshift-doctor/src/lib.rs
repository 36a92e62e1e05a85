//! `certshift doctor`: checks each hop on the path from the API server to a webhook.
//!
//! [`run()`] shows the whole flow. `observe` does all the I/O and returns plain data, and `diagnose`
//! turns that data into the report, with no I/O and no clock.
//!
//! - A **webhook** is an admission webhook, an APIService or a CRD's conversion webhook.
//! - A **backend** is one address that the API server dials for a webhook, usually a Pod's.
//! - A **test call** is one that doctor makes to a backend, by port-forward or by Pod proxy.
//! - A **live call** is one that the API server makes itself, in response to a request of doctor's.
//!   The report calls this hop `real-call`.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod catalogue;
mod diagnose;
mod lenient;
mod observe;
mod options;
mod report;
mod run;
mod webhook;

pub use catalogue::{KnownError, explain};
pub use options::{DialMode, DoctorOptions};
pub use report::{
    Diagnosis, DoctorProblem, DoctorReport, FailurePolicyAdvice, Hop, HopName, HopState, Safety,
};
pub use run::run;
pub use webhook::FailurePolicy;
