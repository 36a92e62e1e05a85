//! Notices that an immutable Secret was replaced. A kubelet keeps its copy of the old one, for new
//! Pods too, while any Pod on its node uses it.

use certshift_kube::objects::ObjectMetaExt;

use crate::certificates::memory::Memory;
use crate::certificates::observation::Observation;

/// Whether a Pod may have such a copy. `was_noted` is what the last write record says.
pub(super) fn is_replaced(observation: &Observation<'_>, memory: &Memory, was_noted: bool) -> bool {
    let uid = observation.secret.as_ref().map(|secret| secret.metadata.uid());
    let mut known = observation.state.immutable_uid.iter().chain(&memory.immutable_uid);
    (was_noted || known.any(|known| Some(known.as_str()) != uid)) && observation.may_have_users()
}

/// The Secret's UID, if it is immutable.
pub(super) fn present_uid(observation: &Observation<'_>) -> Option<String> {
    let secret = observation.secret.as_ref().filter(|secret| secret.is_immutable)?;
    Some(secret.metadata.uid().to_owned())
}
