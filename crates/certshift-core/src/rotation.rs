//! Rotating a CA and its leaves, as a pure function of what was observed and the time.
//!
//! This is the policy for a CA whose key certshift holds. It decides when to begin, what to write
//! and when a wait must be skipped, and asks the [`crate::gate`] whether a phase may end. The caller
//! observes, calls [`plan`], carries out the steps in order, and observes again.

mod accepted;
mod leaves;
mod observed;
mod planner;
mod requests;
mod retired;
mod state;
mod store;

pub use accepted::{AcceptedCas, KnownCas};
pub use observed::{Bundle, Consumer, Leaf, Now, Observed, Policy, Soak, StoredLeaf};
pub use planner::{Plan, Step, X509_TERMS, finish, follow, plan};
pub use requests::{Requests, RotateScope};
pub use retired::RetiredCa;
pub use state::{Authority, State};
pub use store::{CaStore, StoredCa, Transition};
