//! All that talks to a Kubernetes API: the operator, the node agent, `doctor`, and the cluster
//! side of `status`, `rotate` and `check`.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

pub mod agent;
mod api;
pub mod certificates;
pub mod check;
mod cluster_api;
pub mod doctor;
mod objects;
pub mod on_change;
pub mod operator;
mod refresh;
mod workers;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use api::{Access, Cluster, namespace_name};
use certshift_core::{Code, Problem, issue, text};
use jiff::Timestamp;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `not-ours` as `NotOurs`, the form of a reason in an Event or a condition.
fn reason_of(code: Code) -> String {
    let capitalise = |word: &str| {
        let mut letters = word.chars();
        letters
            .next()
            .map(|first| first.to_ascii_uppercase())
            .into_iter()
            .chain(letters)
            .collect::<String>()
    };
    code.as_str().split('-').map(capitalise).collect()
}

fn whole_second() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

/// In a Pod, the Pod's name.
fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

/// For a Lease: new at each start.
fn identity() -> Result<String, Problem> {
    Ok(format!("{}_{}", host_name(), text::hex(&issue::random::<4>()?)))
}
