//! Sums up the reports of all participants, with the Pods grouped by workload.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::Fingerprint;
use certshift_core::gate::{Evidence, Hold, Seen, Stage, Verdict};
use certshift_core::rotation::Consumer;
use certshift_kube::ObjectRef;

use crate::shared_ca::{PodReport, Report};

pub(super) struct Participants<'a> {
    pub(super) count: usize,
    /// The reports that are about the present stage.
    pub(super) reports: Vec<(&'a ObjectRef, &'a Report)>,
    /// The participants that have none, or an incomplete one.
    pub(super) unchecked: Vec<&'a ObjectRef>,
    /// Each Pod once, with the worst that any of its Secrets and ConfigMaps shows.
    pub(super) pods: Vec<&'a PodReport>,
    /// The worst come first, and equal ones by namespace.
    pub(super) workloads: Vec<Workload>,
}

pub(super) struct Workload {
    pub(super) verdict: Verdict,
    /// Whether it lags only because some Pods have not been looked at yet.
    pub(super) is_unobserved: bool,
}

impl<'a> Participants<'a> {
    pub(super) fn of(
        expected: impl Iterator<Item = &'a ObjectRef>,
        all: &'a BTreeMap<ObjectRef, Arc<Report>>,
        stage: &Stage<Fingerprint>,
    ) -> Self {
        let (mut count, mut reports, mut unchecked) = (0, Vec::new(), Vec::new());
        for participant in expected {
            count += 1;
            let report = all.get(participant).filter(|report| report.stage == *stage);
            reports.extend(report.map(|report| (participant, &**report)));
            unchecked.extend(report.is_none_or(|it| !it.is_complete).then_some(participant));
        }
        let mut pods: Vec<_> = reports.iter().flat_map(|(_, report)| &report.pods).collect();
        pods.sort_by_key(|pod| (&pod.workload, &pod.verdict.name, Reverse(badness(pod))));
        pods.dedup_by_key(|pod| &pod.verdict.name);
        let mut workloads: Vec<_> =
            pods.chunk_by(|a, b| a.workload == b.workload).filter_map(Workload::of).collect();
        workloads.sort_by_cached_key(|Workload { verdict, is_unobserved }| {
            let namespace = verdict.name.split('/').nth(1).map(str::to_owned);
            (
                Reverse((verdict.evidence, !is_unobserved, !verdict.still_trusts.is_empty())),
                namespace,
            )
        });
        Self { count, reports, unchecked, pods, workloads }
    }

    pub(super) fn holds(&self) -> impl Iterator<Item = &'a Hold> {
        self.reports.iter().flat_map(|(_, report)| &report.holds)
    }

    /// What the gate is asked about. The reports have judged the Pods already, so a consumer here
    /// only carries a verdict.
    pub(super) fn consumers(&self) -> Vec<Consumer> {
        let workloads = self.workloads.iter().map(|Workload { verdict, .. }| {
            let issuer = match verdict.evidence {
                Evidence::Current => Seen::Unused,
                Evidence::Unverified => Seen::Unknown(verdict.detail.clone()),
                Evidence::Stale => Seen::Failed(verdict.detail.clone()),
            };
            Consumer { issuer, ..Consumer::named(&verdict.name) }
        });
        self.holds().map(holding).chain(workloads).collect()
    }

    pub(super) fn unchecked_hold(&self) -> Option<Hold> {
        let (first, others) = self.unchecked.split_first()?;
        let detail = match others.len() {
            0 => "has not been checked yet".to_owned(),
            count => format!("and {count} more have not been checked yet"),
        };
        Some(Hold { name: first.to_string(), detail })
    }

    /// Whether every report answers the request for fresh evidence that was made at `asked`.
    pub(super) fn are_fresh(&self, asked: Option<Duration>) -> bool {
        asked.is_some() && self.reports.iter().all(|(_, report)| report.fresh_for == asked)
    }
}

impl Workload {
    fn of(pods: &[&PodReport]) -> Option<Self> {
        let worst = pods.iter().rev().max_by_key(|pod| badness(pod))?;
        let mut verdict = Verdict { name: worst.workload.clone(), ..worst.verdict.clone() };
        if worst.workload != worst.verdict.name {
            let alike = pods.iter().filter(|pod| pod.verdict.evidence == verdict.evidence).count();
            let (name, evidence) =
                (worst.verdict.name.rsplit('/').next()?, verdict.evidence.as_str());
            verdict.detail = match pods.len() {
                1 => format!("has one Pod, {name}, which {}", verdict.detail),
                total => {
                    format!("has {alike} of {total} Pods {evidence}: {name} {}", verdict.detail)
                }
            };
        }
        Some(Self { verdict, is_unobserved: worst.is_unobserved })
    }
}

pub(super) fn holding(hold: &Hold) -> Consumer {
    Consumer { issuer: Seen::Failed(hold.detail.clone()), ..Consumer::named(&hold.name) }
}

/// Among current Pods, the one with the weakest basis stands for all.
fn badness(PodReport { verdict, is_unobserved, .. }: &PodReport) -> impl Ord + use<> {
    (verdict.evidence, !is_unobserved, !verdict.still_trusts.is_empty(), verdict.basis)
}
