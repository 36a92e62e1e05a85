//! A `ClusterAuthority` as its participants see it.

use std::sync::Arc;
use std::time::Duration;

use certshift_core::rotation::{CaStore, Policy};
use certshift_core::{Fingerprint, Problem};
use certshift_kube::{Kind, ObjectRef};

use crate::pod_evidence::GateProgress;

#[derive(Clone)]
pub(crate) enum AuthorityView {
    /// Its task has not said anything yet.
    Pending,
    /// It is missing or broken, or does not select the namespace.
    Unusable(Problem),
    Usable(Arc<SharedCa>),
}

#[derive(Clone, PartialEq)]
pub(crate) struct SharedCa {
    pub(crate) name: String,
    pub(crate) store: CaStore,
    /// The Secret that `store` was read from.
    pub(crate) state: ObjectRef,
    pub(crate) state_uid: String,
    pub(crate) state_version: String,
    pub(crate) policy: Policy,
    /// The namespace selector, as kubectl writes it.
    pub(crate) selector: String,
    pub(crate) config_map_name: String,
    /// Whether cert-manager has one of the keys or is about to get one, and so can sign any name.
    pub(crate) has_issuer: bool,
    pub(crate) gate: GateProgress,
    pub(crate) pace: ReissuePace,
}

/// Spreads the new leaves of `Switching` over time. Both are on the monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ReissuePace {
    pub(crate) start: Duration,
    pub(crate) span: Duration,
}

impl SharedCa {
    pub(crate) fn object(&self) -> ObjectRef {
        Kind::ClusterAuthority.named("", &self.name)
    }

    pub(crate) fn config_map_in(&self, namespace: &str) -> ObjectRef {
        Kind::ConfigMap.named(namespace, &self.config_map_name)
    }
}

impl ReissuePace {
    /// When the leaf that has the fingerprint `leaf` gets its turn.
    pub(crate) fn turn_of(self, leaf: Fingerprint) -> Duration {
        let first_byte =
            leaf.to_string().get(..2).and_then(|hex| u32::from_str_radix(hex, 16).ok());
        self.start + self.span * first_byte.unwrap_or(0) / 256
    }
}
