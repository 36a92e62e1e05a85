//! Looking at the running node without touching it.

use std::time::Duration;

use certshift_core::{Certificate, Code, Problem, Severity};
use certshift_runtime::Endpoint;
use certshift_runtime::listing::Origin;
use jiff::Timestamp;

use crate::Root;
use crate::change::{Conduct, Outcome, Write};
use crate::check::files::{Report, ending};
use crate::observe::components::Wire;
use crate::observe::inventory::{Inventory, Item, default_window};
use crate::observe::layout::API_SERVER;
use crate::observe::process::Process;
use crate::plan::restarts::{self as owed, holders, kubelet_credentials, outdated_in_kubelet};

pub(crate) const ALLOW_API_RESTART: &str =
    "certshift node renew --allow-api-restart; this API server is down while it restarts";

/// Adds what is served and held to a check of the files.
pub(crate) async fn inspect(
    root: &Root,
    inventory: &Inventory,
    warn: Option<Duration>,
    report: &mut Report,
) {
    let wire = Wire(inventory);
    let mut faults = Vec::new();
    for listener in wire.api().into_iter().chain(wire.etcd()).chain(wire.kubelet()) {
        faults.extend(listener.prove().await.err().map(|problem| (problem, Some(listener.item))));
    }
    for holder in holders(root, inventory) {
        let name = &holder.container.name;
        faults.extend(match Process::of(root, holder.container) {
            Some(process) => holder
                .outdated(root, &process)
                .map(|item| (owed::stale(root, name, &process, item), Some(item))),
            None => Some((not_running(name), None)),
        });
    }
    faults.extend(match Process::kubelet() {
        Some(kubelet) => outdated_in_kubelet(root, inventory, &kubelet)
            .map(|item| (owed::stale(root, "kubelet", &kubelet, item), Some(item))),
        None => Some((kubelet_down("it is not running"), None)),
    });
    for (problem, item) in faults {
        let is_its_row = |name: &str| {
            problem.code == Code::Stale && item.is_some_and(|item| item.slot.name == name)
        };
        for listed in report.certificates.iter_mut().filter(|listed| is_its_row(listed.name)) {
            listed.entry.status.get_or_insert(Code::Stale);
        }
        report.problems.push(problem);
    }
    if let Some((endpoint, certificate)) = wire.loopback_certificate().await {
        let problem = loopback_ending(&endpoint, &certificate, warn);
        report.list(
            "apiserver-loopback-client",
            "restart",
            Origin::Endpoint(endpoint),
            &certificate,
            None,
            problem,
        );
    }
}

/// The restarts that `writes`, and whatever is owed already, would bring.
pub(crate) async fn foresee(
    root: &Root,
    inventory: &Inventory,
    writes: &[Write],
    window: Option<Duration>,
    conduct: Conduct<'_>,
    outcome: &mut Outcome,
) {
    let is_written = |item: &Item| writes.iter().any(|write| write.slot.name == item.slot.name);
    let owes_kubelet = |kubelet| {
        kubelet_credentials(inventory).is_some_and(is_written)
            || outdated_in_kubelet(root, inventory, &kubelet).is_some()
    };
    if Process::kubelet().is_some_and(owes_kubelet) {
        outcome.restarted.push("kubelet".to_owned());
    }

    let wire = Wire(inventory);
    let loopback = wire
        .loopback_certificate()
        .await
        .and_then(|(endpoint, certificate)| loopback_ending(&endpoint, &certificate, window));
    match loopback {
        Some(_) if conduct.allow_api_restart => outcome.restarted.push(API_SERVER.to_owned()),
        problem => outcome
            .problems
            .extend(problem.map(|problem| Problem { severity: Severity::Error, ..problem })),
    }
    for holder in holders(root, inventory) {
        let is_owed = |process| {
            holder.kubeconfigs.iter().any(|item| is_written(item))
                || holder.outdated(root, &process).is_some()
        };
        outcome.restarted.extend(
            Process::of(root, holder.container)
                .is_some_and(is_owed)
                .then(|| holder.container.name.clone()),
        );
    }
    outcome.restarted.iter().for_each(|name| (conduct.say)(&format!("would restart {name}")));
}

/// It is made at each start and is never on disk, so only a restart renews it.
pub(crate) fn loopback_ending(
    endpoint: &Endpoint,
    certificate: &Certificate,
    window: Option<Duration>,
) -> Option<Problem> {
    let window = window.unwrap_or_else(|| default_window(certificate.validity()));
    ending(
        &format!("{API_SERVER} at {endpoint}, in its memory,"),
        certificate,
        window,
        ALLOW_API_RESTART,
        Timestamp::now(),
    )
}

pub(crate) fn not_running(name: &str) -> Problem {
    Problem::new(
        Code::NotRunning,
        name,
        "is not running",
        format!("see why: crictl ps -a --name {name}, and journalctl -u kubelet"),
    )
}

pub(crate) fn kubelet_down(why: &str) -> Problem {
    let fix = "start it (systemctl restart kubelet), then run certshift node renew";
    Problem::new(
        Code::KubeletDown,
        "kubelet",
        format!("is down, so it would bring back nothing that stopped: {why}"),
        fix,
    )
}
