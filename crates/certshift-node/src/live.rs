//! The running side of a node: its processes and what they serve.

mod http;
mod inspect;
mod owed;
mod preflight;
mod process;
mod settle;
mod wire;

pub(crate) use inspect::{foresee, inspect};
pub(crate) use owed::RECOVERED_SUFFIX;
pub(crate) use settle::settle;
