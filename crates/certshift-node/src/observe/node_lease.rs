//! The Lease that a kubelet renews for as long as it reaches the API.

use std::time::Duration;

use certshift_core::duration;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::components::LocalComponents;
use super::http::RequestError;
use super::inventory::Inventory;
use crate::names::CertificateName;

/// The kubelet's default for `nodeLeaseDurationSeconds`.
const DEFAULT_TERM: Duration = Duration::from_secs(40);
/// When the API returns, a kubelet tries again within 10 s.
const RETRY_ALLOWANCE: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct NodeLease {
    /// The later of its last renewal and the kubelet's start. Both are by this node's clock.
    silent_since: Timestamp,
    term: Duration,
    read_at: Timestamp,
}

impl NodeLease {
    /// Reads it with the kubelet's files, and returns `None` if they do not reach the API. A Lease that
    /// has lapsed is read again for a while, because the API may have only just come back.
    pub(super) async fn read(inventory: &Inventory, kubelet_started: Timestamp) -> Option<Self> {
        let client = LocalComponents::new(inventory).client(CertificateName::KubeletConf, None)?;
        let (node, start) = (inventory.node_name()?, Instant::now());
        loop {
            let (renewed, seconds) = match client.lease("kube-node-lease", &node).await {
                Ok(spec) => (spec.renew_time, spec.lease_duration_seconds),
                // It is deleted with its Node, and a kubelet that works creates it again.
                Err(RequestError::NotFound(_)) => (None, None),
                Err(_) => return None,
            };
            let lease = Self::new(renewed, seconds, kubelet_started, Timestamp::now());
            if !lease.has_lapsed() || start.elapsed() >= RETRY_ALLOWANCE {
                return Some(lease);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn new(
        renewed: Option<Timestamp>,
        seconds: Option<u32>,
        kubelet_started: Timestamp,
        read_at: Timestamp,
    ) -> Self {
        Self {
            silent_since: renewed.map_or(kubelet_started, |it| it.max(kubelet_started)),
            term: seconds.map_or(DEFAULT_TERM, |it| Duration::from_secs(it.into())),
            read_at,
        }
    }

    /// Whether the kubelet has run for a whole term without renewing it.
    pub(crate) fn has_lapsed(&self) -> bool {
        duration::after(self.silent_since, self.term) < self.read_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_has_lapsed_only_after_the_kubelet_had_a_whole_term_to_renew_it() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (renewed, seconds, now, expected) in [
            (Some(2000), Some(40), 2040, false),
            (Some(2000), Some(40), 2041, true),
            (Some(2000), Some(120), 2100, false),
            (Some(0), Some(40), 1040, false),
            (Some(0), Some(40), 1041, true),
            (None, None, 1040, false),
            (None, None, 1041, true),
        ] {
            let lease = NodeLease::new(renewed.map(at), seconds, at(1000), at(now));
            assert_eq!(lease.has_lapsed(), expected, "{renewed:?} {seconds:?} {now}");
        }
    }
}
