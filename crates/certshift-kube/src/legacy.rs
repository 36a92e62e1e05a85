//! The untyped client, until its last users have moved to the typed one.
#![allow(dead_code, unreachable_pub)]

pub mod api;
pub mod node_status;
pub mod objects;

pub use api::{Access, Cluster, namespace_name};
use certshift_core::{Code, Problem, issue, text};
use jiff::Timestamp;

pub const MANAGED_LABEL: &str = "certshift.dev/managed";

/// `not-ours` as `NotOurs`, the form of a reason in an Event or a condition.
pub fn reason_of(code: Code) -> String {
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

pub fn whole_second() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

/// In a Pod, the Pod's name.
pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

/// For a Lease: new at each start.
pub fn identity() -> Result<String, Problem> {
    Ok(format!("{}_{}", host_name(), text::hex(&issue::random::<4>()?)))
}
