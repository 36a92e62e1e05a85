//! What one participant tells its `ClusterAuthority`.

use std::time::Duration;

use certshift_core::gate::{Evidence, Hold, Stage, Verdict};
use certshift_core::{Code, Fingerprint, Problem};
use certshift_kube::ObjectRef;
use certshift_kube::objects::PodSummary;
use certshift_kube::service_certificate::BundleStatus;

use super::SharedCa;
use crate::pod_evidence::PodsEvidence;

#[derive(Clone, PartialEq)]
pub(crate) struct Report {
    /// The authority's stage that all else is about.
    pub(crate) stage: Stage<Fingerprint>,
    /// The objects that do not have what this phase needs, and why.
    pub(crate) holds: Vec<Hold>,
    pub(crate) bundles: Vec<BundleStatus>,
    pub(crate) pods: Vec<PodReport>,
    /// This is `false` while a watch is briefly down, so that there may be more Pods or bundles.
    pub(crate) is_complete: bool,
    /// The authority's request for fresh evidence that this answers, if any.
    pub(crate) fresh_for: Option<Duration>,
    pub(crate) leaf: IssuedLeaf,
    pub(crate) problems: Vec<Problem>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct PodReport {
    /// The workload that it belongs to, or its own name.
    pub(crate) workload: String,
    pub(crate) verdict: Verdict,
    /// Whether it is unverified only because it has not been looked at yet.
    pub(crate) is_unobserved: bool,
}

/// Whether cert-manager must be asked for a new leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IssuedLeaf {
    NeedsNothing,
    NeedsReissue,
}

impl Report {
    /// The report of a participant that holds nothing up.
    pub(crate) fn empty(ca: &SharedCa) -> Self {
        Self {
            stage: ca.store.state().stage(),
            holds: Vec::new(),
            bundles: Vec::new(),
            pods: Vec::new(),
            fresh_for: ca.gate.awaits_evidence_since,
            is_complete: true,
            leaf: IssuedLeaf::NeedsNothing,
            problems: Vec::new(),
        }
    }

    /// A list that is refused holds the rotation in the name of `object`. One that is briefly down
    /// only makes the report incomplete.
    pub(crate) fn note_gaps<'a>(
        &mut self,
        object: &ObjectRef,
        gaps: impl IntoIterator<Item = &'a Problem>,
    ) {
        let mut gaps = gaps.into_iter().peekable();
        let has_gaps = gaps.peek().is_some();
        let refused = gaps.find(|gap| gap.code != Code::Unreachable);
        self.is_complete = !has_gaps || refused.is_some();
        self.holds.extend(refused.map(|gap| Hold {
            name: object.to_string(),
            detail: format!("cannot be checked: {}", gap.summary()),
        }));
    }
}

impl PodReport {
    pub(crate) fn all(evidence: &PodsEvidence<'_>) -> Vec<Self> {
        let each = evidence.pods.iter().filter_map(|it| {
            let mut verdict = it.verdict()?.clone();
            it.accepted.note_in(&mut verdict);
            Some(Self { workload: workload_of(it.pod), verdict, is_unobserved: it.is_unobserved() })
        });
        each.collect()
    }

    pub(crate) fn stale(pod: &PodSummary, detail: String) -> Self {
        let name = pod.object.to_string();
        let verdict = Verdict {
            name,
            evidence: Evidence::Stale,
            basis: None,
            detail,
            still_trusts: Vec::new(),
        };
        Self { workload: workload_of(pod), verdict, is_unobserved: false }
    }
}

fn workload_of(pod: &PodSummary) -> String {
    match pod.workload() {
        Some((kind, name)) => format!("{}/{}/{name}", kind.to_lowercase(), pod.object.namespace),
        None => pod.object.to_string(),
    }
}
