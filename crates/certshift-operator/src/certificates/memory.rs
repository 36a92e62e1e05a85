//! What a reconciler carries from one plan to the next.
//!
//! None of it is stored. A new leader starts without it, which only makes that leader wait longer.

mod injections;
mod task_memory;

pub(super) use task_memory::Memory;
