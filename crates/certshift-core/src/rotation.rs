//! Rotating a CA and its leaves, as a pure function of what was observed and the time.
//!
//! The caller observes, calls [`plan`], carries out the steps in order, and observes again.

mod evidence;
mod leaves;
mod observed;
mod planner;
mod state;
mod store;

pub use evidence::{Evidence, Verdict};
pub use observed::{
    Bundle, Consumer, Leaf, Now, Observed, Policy, Requests, Seen, StoredLeaf, Unverified,
};
pub use planner::{Plan, Soak, Step, plan};
pub use state::{Authority, Phase, State};
pub use store::{Ca, Scope, Store, Transition};
