//! Decides between `ServiceCertificate`s that name the same Secret or Service. The one that has it
//! keeps it, and otherwise the oldest wins.

use std::collections::BTreeMap;
use std::sync::Arc;

use certshift_core::{Code, Problem};
use certshift_kube::ObjectRef;

use crate::certificates::claim::Claim;

/// Returns the Services that `own` must do without. It fails if `own` can do nothing: a new resource
/// needs all that it names, and one in use needs its Secret and one Service. A resource that fails
/// holds nothing, and so blocks nobody else.
pub(super) fn lost_services(
    own: &ObjectRef,
    claims: &[(ObjectRef, Arc<Claim>)],
) -> Result<BTreeMap<ObjectRef, Problem>, Problem> {
    let mut claims: Vec<_> = claims.iter().collect();
    claims.sort_by_key(|(resource, claim)| (!claim.has_phase, claim.created, resource));
    let mut holders = BTreeMap::new();
    for (resource, claim) in claims.iter().filter(|(_, claim)| claim.has_phase) {
        if *holders.entry(&claim.secret).or_insert(resource) == resource {
            for service in claim.services.iter().filter(|it| claim.held_services.contains(it)) {
                holders.entry(service).or_insert(resource);
            }
        }
    }
    for (resource, claim) in claims {
        let holder_of = |object| holders.get(object).filter(|holder| **holder != resource);
        let lost: Vec<_> =
            claim.objects().filter_map(|object| Some((object, *holder_of(object)?))).collect();
        let can_go_on = lost.is_empty()
            || (claim.has_phase
                && holder_of(&claim.secret).is_none()
                && lost.len() < claim.services.len());
        if resource == own {
            let mut problems =
                lost.iter().map(|(it, holder)| ((*it).clone(), conflict(own, it, holder)));
            if !can_go_on && let Some((_, problem)) = problems.next() {
                return Err(problem);
            }
            return Ok(problems.collect());
        }
        for object in claim.objects().filter(|_| can_go_on) {
            holders.entry(object).or_insert(resource);
        }
    }
    Ok(BTreeMap::new())
}

fn conflict(own: &ObjectRef, object: &ObjectRef, holder: &ObjectRef) -> Problem {
    let message = format!("claims {object}, which {holder} has");
    let fix = "delete one of the two, or take the name out of one";
    Problem::new(Code::ClaimConflict, own, message, fix)
}
