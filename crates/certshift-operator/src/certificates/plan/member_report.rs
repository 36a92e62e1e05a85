//! What a member tells its `ClusterAuthority`.

use certshift_core::gate::{Hold, Phase};
use certshift_core::{Certificate, Code, Problem};
use certshift_kube::service_certificate::ServiceCertificateStatus;

use super::bundles::Bundles;
use super::inputs::Inputs;
use crate::certificates::observation::Observation;
use crate::pod_evidence::{PodsEvidence, TrustState};
use crate::shared_ca::{PodReport, Report, SharedCa};
use crate::x509::{are_same, root_of};

pub(super) struct Findings<'a> {
    pub(super) trust: &'a TrustState,
    pub(super) bundles: &'a Bundles<'a>,
    pub(super) pods: &'a PodsEvidence<'a>,
    pub(super) status: &'a ServiceCertificateStatus,
    pub(super) is_evidence_fresh: bool,
}

pub(super) fn after_reconcile(inputs: Inputs<'_>, ca: &SharedCa, findings: Findings<'_>) -> Report {
    let Inputs { observation, spec, .. } = inputs;
    let Findings { trust, bundles, pods, status, is_evidence_fresh } = findings;
    let unwritten = |name: String| Hold { name, detail: "is not written yet".to_owned() };
    let mut holds: Vec<_> =
        bundles.lagging(&trust.trusted).map(|it| unwritten(it.field.to_string())).collect();
    holds.extend(
        bundles
            .lagging_former(trust)
            .map(|it| Hold { name: it.name, detail: "lacks the new CA".to_owned() }),
    );
    // A Secret that is still to be made gets all that the phase needs, before any Pod can start.
    if !observation.do_pods_await_secret() {
        if !are_same(observation.secret_cas(), &trust.trusted) {
            holds.push(unwritten(spec.secret.to_string()));
        } else if ca.store.phase != Phase::Trusting
            && root_of(observation.chain(), old_cas(ca)).is_some()
        {
            holds.push(Hold {
                name: spec.secret.to_string(),
                detail: "still has a leaf from the old CA".to_owned(),
            });
        }
    }
    // Its Pods are not checked for their leaves yet, and one may have a leaf from an earlier membership.
    if ca.store.phase == Phase::Switching && trust.phase() == Phase::Trusting {
        holds.push(Hold {
            name: spec.resource.object.to_string(),
            detail: "is still moving onto the shared CA".to_owned(),
        });
    }
    let mut report = Report {
        holds,
        bundles: bundles.statuses(&trust.trusted),
        pods: PodReport::all(pods),
        fresh_for: ca.gate.awaits_evidence_since.filter(|_| is_evidence_fresh),
        problems: status.problems.clone(),
        ..Report::empty(ca)
    };
    report.note_gaps(
        &spec.resource.object,
        observation.pod_gaps.iter().chain(&observation.target_gaps),
    );
    report
}

/// A member that has stopped holds a rotation only if its Secret depends on the shared CA.
pub(super) fn after_failure(
    observation: &Observation<'_>,
    ca: &SharedCa,
    problem: &Problem,
) -> Report {
    let cas = ca.store.certificates();
    let depends_on_it = problem.code != Code::ClaimConflict
        && (observation.secret_cas().iter().any(|it| cas.contains(it))
            || root_of(observation.chain(), &cas).is_some());
    let hold = Hold {
        name: observation.resource.object().to_string(),
        detail: format!("has stopped: {}", problem.summary()),
    };
    Report {
        holds: depends_on_it.then_some(hold).into_iter().collect(),
        problems: vec![problem.clone()],
        ..Report::empty(ca)
    }
}

fn old_cas(ca: &SharedCa) -> impl Iterator<Item = &Certificate> {
    ca.store.previous.iter().map(|old| &old.certificate)
}
