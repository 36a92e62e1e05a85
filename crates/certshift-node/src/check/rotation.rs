//! What a check has to know about a rotation of the cluster's CAs.

use certshift_core::{Certificate, Code, Problem, duration};
use jiff::Timestamp;

use crate::observe::observation::Observation;
use crate::plan::rotation::leaves::needs_chain;
use crate::rotation::state::{Change, Purpose};

/// A restart that an extension has left is an error from this long before the old expiry.
const RESTART_ERROR_BEFORE: std::time::Duration = duration::days(7);

/// kubeadm drops a cross-signed certificate when it renews a leaf.
pub(super) fn missing_cross_signatures(observation: &Observation) -> impl Iterator<Item = Problem> {
    let Observation { inventory, rotation, now, .. } = observation;
    inventory.certificates.iter().filter(|stored| needs_chain(stored)).filter_map(|stored| {
        let chain = rotation.as_ref()?.chain_of(stored.leaf(), *now);
        let present = stored.credential.certificate.contents().ok()?.certificates;
        let missing = chain.into_iter().find(|cross| !present.contains(cross))?;
        let message = format!(
            "lacks the cross-signed certificate, so whatever trusts only {} refuses it",
            missing.issuer().short()
        );
        let fix = "start certshift node agent, which appends it again";
        Some(Problem::new(Code::ChainIncomplete, &stored.source, message, fix).warning())
    })
}

/// Adjusts the problem of a process that started before the file with `cas` changed. Returns `None`
/// while a rotation is under way, since that restarts the process when it has to.
pub(super) fn old_cas_in_memory(
    observation: &Observation,
    cas: &[Certificate],
    problem: Problem,
) -> Option<Problem> {
    let Observation { rotation, now, .. } = observation;
    let Some(rotation) = rotation else { return Some(problem) };
    let Some(change) =
        rotation.cas.values().find(|change| cas.iter().any(|ca| change.concerns(ca)))
    else {
        return Some(problem);
    };
    if rotation.is_active() && can_await_restart(rotation.purpose, change, *now) {
        return None;
    }
    let expiry = change.old.validity().not_after;
    if change.old == change.new || expiry <= *now {
        return Some(match rotation.purpose {
            Purpose::Extend => problem.with_fix("certshift node extend --allow-api-restart"),
            Purpose::Rotate => problem,
        });
    }
    let is_urgent = duration::between(*now, expiry) <= RESTART_ERROR_BEFORE;
    match rotation.purpose {
        Purpose::Extend if !rotation.is_aborting => {
            let message = format!("{}; that certificate expires at {expiry}", problem.message);
            let problem = Problem { message, ..problem }
                .with_fix("certshift cluster extend --allow-api-restart");
            Some(if is_urgent { problem } else { problem.warning() })
        }
        _ => Some(problem),
    }
}

/// Whether the old certificate lasts long enough for a process that holds it to wait for its restart.
pub(super) fn can_await_restart(
    purpose: Purpose,
    change: &Change<Certificate>,
    now: Timestamp,
) -> bool {
    let margin = match purpose {
        Purpose::Rotate => std::time::Duration::ZERO,
        Purpose::Extend => RESTART_ERROR_BEFORE,
    };
    // An extension that found the CA extended already does not know the certificate in memory.
    change.old != change.new && duration::between(now, change.old.validity().not_after) > margin
}
