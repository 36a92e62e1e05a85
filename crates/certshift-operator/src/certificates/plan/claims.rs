//! Decides between `ServiceCertificate`s that name the same Secret or Service. The oldest wins.

use std::collections::BTreeMap;
use std::sync::Arc;

use certshift_core::{Code, Problem};
use certshift_kube::ObjectRef;

use crate::certificates::observe::ServiceCertificateSummary;

/// Fails if `own` loses to another of `claims`. A resource that has lost holds nothing, and so
/// blocks nobody else.
pub(crate) fn check(
    own: &ObjectRef,
    mut claims: Vec<(ObjectRef, Arc<ServiceCertificateSummary>)>,
) -> Result<(), Problem> {
    // Creation times are whole seconds. Within one second, a resource that is in use comes first.
    claims.sort_by_cached_key(|(resource, claim)| {
        (claim.created, !claim.has_phase, resource.clone())
    });
    let mut holders = BTreeMap::new();
    for (resource, claim) in &claims {
        match claim.objects.iter().find_map(|object| holders.get_key_value(object)) {
            None => holders.extend(claim.objects.iter().map(|object| (object, resource))),
            Some((object, holder)) if resource == own => {
                let message = format!("claims {object}, which the older {holder} has");
                let fix = "delete one of the two, or take the name out of one";
                return Err(Problem::new(Code::ClaimConflict, own, message, fix));
            }
            Some(_) => {}
        }
    }
    Ok(())
}
