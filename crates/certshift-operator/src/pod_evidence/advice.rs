//! Reports the Pods that lag for longer than their policy explains, each with what would help it.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::gate::{Evidence, Phase};
use certshift_core::{Code, Problem};

use super::inputs::{PodInputs, SourceRole, TrustState};
use super::memory::PodsMemory;
use super::needs;
use super::pods::{PodEvidence, PodsEvidence};
use super::policy::PolicyGap;
use crate::delivery::RequiredAction;

/// A Pod has this long to reload, once it has the files, before its lagging is a problem.
const RELOAD_GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Advice {
    pub(crate) problems: Vec<Problem>,
    /// When the next grace time ends.
    pub(crate) next_due: Duration,
}

pub(crate) fn for_pods(
    inputs: PodInputs<'_>,
    trust: &TrustState,
    pods: &PodsEvidence<'_>,
    held_by: &[String],
    memory: &PodsMemory,
) -> Advice {
    let held_by: BTreeSet<_> = held_by.iter().collect();
    let deadline = needs::deadline(inputs, trust, pods);
    let gaps = inputs.gaps.iter().filter(|gap| gap.code != Code::Unreachable);
    let mut advice =
        Advice { problems: gaps.cloned().map(Problem::warning).collect(), next_due: Duration::MAX };
    for pod in &pods.pods {
        let (Some(verdict), Some(own)) = (pod.verdict(), memory.pods.get(&pod.pod.uid)) else {
            continue;
        };
        let is_replaced = is_replaced_by_itself(inputs, pod);
        let mut is_overdue = |since: Option<Duration>| {
            let policy = pod.known_policy().and_then(|policy| policy.on_change.as_ref());
            let Some(since) = since else { return false };
            let grace = match policy.filter(|_| is_replaced) {
                Some(policy) if policy.awaits_window(deadline, inputs.wall()) => return false,
                Some(policy) => policy.delay + inputs.settings.rollout_timeout + RELOAD_GRACE * 3,
                None => RELOAD_GRACE,
            };
            let due = needs::has_files_from(inputs, trust, pod, since, memory) + grace;
            if due > inputs.now() {
                advice.next_due = advice.next_due.min(due);
            }
            due <= inputs.now()
        };
        let lagging = match verdict.evidence {
            Evidence::Stale => Some((Code::Stale, stale_fix(inputs, trust, pod))),
            Evidence::Unverified if held_by.contains(&verdict.name) => {
                Some((Code::Unverified, unverified_fix(inputs, trust, pod)))
            }
            _ => None,
        };
        let lagging = lagging.filter(|_| trust.is_complete && is_overdue(own.lagging_since));
        // A CA that was reported stays reported while the next content is on its way.
        let was_overdue = own
            .trusts_retired_since
            .zip(memory.content)
            .is_some_and(|(since, (_, written))| since + RELOAD_GRACE <= written);
        let is_reported = pod.accepted.includes_compromised()
            || (was_overdue && !is_replaced)
            || (trust.is_complete && is_overdue(own.trusts_retired_since));
        let problem =
            |(code, fix)| Problem::new(code, &verdict.name, &verdict.detail, fix).warning();
        advice.problems.extend(lagging.map(problem));
        advice.problems.extend(
            pod.accepted.problem(&verdict.name, &restart_fix(inputs, pod)).filter(|_| is_reported),
        );
    }
    advice
}

/// Whether certshift restarts the workload of `pod`, or evicts it.
fn is_replaced_by_itself(inputs: PodInputs<'_>, pod: &PodEvidence<'_>) -> bool {
    pod.known_policy().is_some_and(|policy| {
        let restarts = policy.action == Some(RequiredAction::Restart)
            || (policy.restarts_if_stale && pod.probe.is_some());
        let evicts = policy.action == Some(RequiredAction::Evict) && pod.pod.is_replaceable();
        (restarts && inputs.settings.has_on_change && policy.workload.is_some())
            || (evicts && inputs.settings.evicts)
    })
}

/// In `Trusting`, no restart gives the new CA to a program that reads cert-manager's `ca.crt`.
fn stale_fix(inputs: PodInputs<'_>, trust: &TrustState, pod: &PodEvidence<'_>) -> String {
    let restart = restart_fix(inputs, pod);
    if inputs.role == SourceRole::CertManager && trust.phase() == Phase::Trusting {
        return format!(
            "check that it reads its CAs from the ConfigMap and not from {}; then: {restart}",
            inputs.source
        );
    }
    restart
}

fn restart_fix(inputs: PodInputs<'_>, pod: &PodEvidence<'_>) -> String {
    let secret = inputs.source;
    if !pod.pod.uses(secret) {
        return format!("have it mount {secret}, or take it from behind the Service");
    }
    let Some(policy) = pod.known_policy() else { return "restart it now".to_owned() };
    let restart = match &policy.workload {
        Some(it) if it.kind.group() == "apps" => {
            format!(
                "kubectl -n {} rollout restart {}/{}",
                it.namespace,
                it.kind.name().to_lowercase(),
                it.name
            )
        }
        _ => "restart it now".to_owned(),
    };
    let is_restarted = policy.restarts_if_stale || policy.action == Some(RequiredAction::Restart);
    match (&policy.workload, policy.action) {
        (_, Some(RequiredAction::Evict)) if !inputs.settings.evicts => {
            format!(
                "{restart}; the operator evicts nothing without --evict, the chart's operator.evict"
            )
        }
        (_, Some(RequiredAction::Evict)) => {
            format!("see its Events; if no eviction is under way: {restart}")
        }
        (Some(_), _) if is_restarted && !inputs.settings.has_on_change => {
            format!("{restart}; the operator restarts nothing while on-change is disabled")
        }
        (Some(workload), _) if is_restarted => {
            format!("see the Events of {workload}; if no restart is under way: {restart}")
        }
        (Some(_), Some(RequiredAction::Refresh)) => format!(
            "{restart}; certshift.dev/on-change: reload-or-restart does that whenever a reload is not enough"
        ),
        (None, Some(RequiredAction::Refresh)) => restart,
        _ => format!(
            "{restart}; certshift.dev/on-change: restart on its workload does that from the next change on"
        ),
    }
}

fn unverified_fix(inputs: PodInputs<'_>, trust: &TrustState, pod: &PodEvidence<'_>) -> String {
    if trust.record.replaces_immutable && pod.is_inferred {
        return format!("scale all that mounts {} to zero, and up again", inputs.source);
    }
    let answers = pod.probe.iter().flat_map(|probe| probe.answers.values());
    let is_silent = inputs.role != SourceRole::CertManager
        && answers.into_iter().any(|answer| answer.chain().is_none());
    let mut options = Vec::new();
    match &pod.policy {
        Some(Err(PolicyGap::Unreadable(problem))) if pod.is_inferred => {
            options.push(problem.fix.clone())
        }
        Some(Ok(policy)) if pod.is_inferred && policy.action != Some(RequiredAction::Refresh) => {
            options.push(restart_fix(inputs, pod));
            if policy.action.is_none() {
                options.push(
                    "or set certshift.dev/on-change: reload if it rereads its files".to_owned(),
                );
            }
        }
        _ => {}
    }
    if is_silent {
        options.push("check that it serves TLS at that port, and that no NetworkPolicy keeps the operator out".to_owned());
    } else if pod.ports.is_empty() && !inputs.is_for_clients && !inputs.shares_trust {
        options.push("or list its port in spec.services".to_owned());
    }
    let setting = match inputs.role {
        SourceRole::OwnCa => "spec.authority.unverified: soak",
        SourceRole::External => "spec.external.unverified: soak",
        SourceRole::Member | SourceRole::Bundle | SourceRole::CertManager => {
            "spec.unverified: soak in the ClusterAuthority"
        }
    };
    options.push(format!("or set {setting}"));
    options.join("; ").trim_start_matches("or ").to_owned()
}
