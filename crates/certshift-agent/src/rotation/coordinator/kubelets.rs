//! Probes which CAs each node's kubelet accepts.

use std::collections::BTreeSet;

use certshift_node::{Component, Journal};
use futures_util::StreamExt;

use super::{Coordinator, Observed};
use crate::rotation::policy::member::Member;
use crate::rotation::records::Hold;

const KUBELET_PROBES_AT_ONCE: usize = 16;

impl Coordinator<'_> {
    /// Probes the kubelet of each node that has done the step. A worker has no key to do that itself.
    pub(super) async fn probe_kubelets(
        &mut self,
        observed: Observed<'_>,
        journal: &Journal,
        members: &[Member],
        holds: &[Hold],
    ) -> Vec<Hold> {
        let rotation = journal.rotation();
        self.probed.take_if(|(position, _)| *position != rotation.position());
        let (_, passed) = self.probed.get_or_insert_with(|| (rotation.position(), BTreeSet::new()));
        let behind: BTreeSet<_> =
            holds.iter().map(|it| &it.name).chain(&rotation.skipped).collect();
        let due: Vec<_> = members
            .iter()
            .filter(|it| !passed.contains(&it.name) && !behind.contains(&it.name))
            .collect();
        let probes = if due.is_empty() {
            Vec::new()
        } else {
            observed.observation.kubelet_probes(journal.assignment())
        };
        let asked = futures_util::stream::iter(due).map(async |member| {
            for probe in &probes {
                let Some(kubelet) = &member.kubelet else {
                    return (member, Some("its Node has no address".to_owned()));
                };
                if let Some(fault) = probe.ask(Component::Kubelet, kubelet).await.fault() {
                    return (member, Some(fault));
                }
            }
            (member, None)
        });
        let mut faults = Vec::new();
        for (member, fault) in asked.buffered(KUBELET_PROBES_AT_ONCE).collect::<Vec<_>>().await {
            match fault {
                Some(reason) => faults.push(Hold { name: member.name.clone(), reason }),
                None => drop(passed.insert(member.name.clone())),
            }
        }
        faults
    }
}
