//! What every staged rotation shares: its phases, the evidence about its consumers, and the soak.
//!
//! A rotation replaces a *signer*, such as a CA or a token key. The gate knows signers only by
//! opaque ids, and decides one thing: whether the present phase may end. What to write in each
//! phase, and when to begin, is up to the policy on top, such as [`crate::rotation`].

mod decision;
mod evidence;
mod phase;

pub use decision::{Decision, Gate, Hold, Soak};
pub use evidence::{Basis, Consumer, Evidence, Inferred, Seen, Terms, UnverifiedPolicy, Verdict};
pub use phase::{Phase, Stage};
