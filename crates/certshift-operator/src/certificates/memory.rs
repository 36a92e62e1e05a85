//! What a reconciler carries from one plan to the next.
//!
//! None of it is stored. A new leader starts without it, which only makes that leader wait longer.

mod injections;
mod refusals;
mod soak_clock;
mod task_memory;

pub(super) use refusals::{Refusal, StepFailure};
pub(super) use task_memory::Memory;
