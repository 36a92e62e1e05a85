//! Probing endpoints, and turning what each serves into groups.

use std::sync::Arc;

use certshift_runtime::listing::Origin;
use certshift_runtime::probe::{Answer, Answers, Probe, ProbeTarget, fallback_server_name};
use futures_util::{StreamExt, stream};

use crate::inventory::{CertificateGroup, Inventory, KeyStatus};
use crate::options::CheckOptions;
use crate::stale::StoredChains;

const MAX_CONCURRENT_PROBES: usize = 32;

/// Probes every endpoint of `options`. `stored` is what was found in files and in the cluster.
pub(crate) async fn probe_all(options: &CheckOptions, stored: &[CertificateGroup]) -> Inventory {
    let stored = StoredChains::new(stored, !options.ca.is_empty());
    let only_listed = options.endpoints.iter().filter(|each| !options.served.contains(each));
    let probes = options.served.iter().chain(only_listed).map(|target| {
        let cas = Arc::new(stored.cas_for(&target.endpoint));
        let stored = options.served.contains(target).then_some(&stored);
        async move {
            let mut found = to_inventory(target, survey(options, target, stored).await, stored);
            found.groups.iter_mut().for_each(|group| group.beside = Some(cas.clone()));
            found
        }
    });
    let mut finished = stream::iter(probes).buffer_unordered(MAX_CONCURRENT_PROBES);
    let mut inventory = Inventory::default();
    while let Some(found) = finished.next().await {
        inventory.append(found);
    }
    inventory
}

/// Unless the user chose an SNI, a `--served` endpoint is also asked for a name of the stored leaf.
async fn survey(
    options: &CheckOptions,
    target: &ProbeTarget,
    stored: Option<&StoredChains<'_>>,
) -> Answers<Vec<Answer>> {
    let probe =
        Probe { target, server_name: options.server_name.as_deref(), timeout: options.timeout };
    let plain = probe.survey().await;
    let Some(stored) = stored.filter(|_| probe.server_name.is_none()) else { return plain };
    let is_current = plain.problems.is_empty()
        && plain
            .servers
            .iter()
            .all(|(_, answers)| answers.iter().any(|it| stored.holds(&it.chain.leaf)));
    let name =
        stored.likeliest_leaf().and_then(|leaf| fallback_server_name(leaf, &target.endpoint.host));
    let Some(name) = name.filter(|_| !is_current) else { return plain };
    let by_name = Probe { server_name: Some(&name), ..probe }.survey().await;
    if by_name.servers.is_empty() { plain } else { by_name }
}

fn to_inventory(
    target: &ProbeTarget,
    answers: Answers<Vec<Answer>>,
    stored: Option<&StoredChains<'_>>,
) -> Inventory {
    let mut inventory = Inventory { problems: answers.problems, ..Inventory::default() };
    let unreached = answers.unreached.iter();
    inventory
        .not_checked
        .extend(unreached.map(|it| format!("{target} at {it}, which cannot be reached from here")));
    for (server, answers) in answers.servers {
        if answers.iter().any(|answer| answer.is_legacy) {
            inventory.not_checked.push(format!(
                "that {server} has its certificate's key, since it offers only old ciphers or TLS versions"
            ));
        }
        let origin = Arc::new(Origin::Endpoint(server));
        for Answer { chain, .. } in &answers {
            let stale = stored.and_then(|stored| stored.stale_problem(&origin, chain, &answers));
            let certificates = [&chain.leaf].into_iter().chain(&chain.others).cloned().collect();
            let group = CertificateGroup::new(origin.clone(), certificates, KeyStatus::Matches);
            inventory.groups.push(CertificateGroup { is_stale: stale.is_some(), ..group });
            inventory.problems.extend(stale);
        }
    }
    inventory
}
