//! Decides whether the stored state and the Secret are this resource's to use.

use certshift_core::rotation::{CaStore, RetiredCa};
use certshift_core::{AltName, Certificate, Code, Problem};
use certshift_kube::annotations::WRITTEN;
use certshift_kube::objects::ObjectMetaExt;

use super::inputs::Inputs;
use crate::certificates::observation::{Observation, Target};
use crate::certificates::state::{OwnedTargets, StateRecords};
use crate::x509::root_of;

pub(super) const MAX_CAS: usize = 32;

/// The stored state, as far as it still applies.
pub(super) struct PriorState {
    pub(super) records: StateRecords,
    pub(super) retired: Vec<RetiredCa>,
}

/// Why certshift may write a Secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SecretOwnership {
    /// certshift wrote it, or it is missing or empty.
    Ours,
    /// Someone else wrote it, and the spec says to take it over.
    ToAdopt,
    /// The same, but it still has the record of an earlier time under certshift.
    ToAdoptAgain,
}

impl PriorState {
    /// The CAs of an earlier Namespace of the same name are retired at once, since no Pod of this
    /// one can need them.
    pub(super) fn of(inputs: Inputs<'_>) -> Result<Self, Problem> {
        let observation = inputs.observation;
        let records = observation.state.records.clone()?;
        let retired = records.retired();
        if !is_from_earlier_namespace(observation, &records.trusted()) {
            return Ok(Self { records, retired });
        }
        let leaving = records.trusted().into_iter().map(RetiredCa::routine);
        let left_behind =
            observation.targets.iter().map(|it| &it.field).filter(|it| it.was_written_by_us);
        let owned_targets =
            OwnedTargets::default().updated(observation.resource.metadata.uid(), left_behind, true);
        Ok(Self {
            records: StateRecords { owned_targets, ..StateRecords::default() },
            retired: RetiredCa::list_after(&retired, leaving, &[], inputs.wall()),
        })
    }
}

/// A Namespace that was restored from a backup has a new UID too, but its leaf shows whose CA it needs.
fn is_from_earlier_namespace(observation: &Observation<'_>, stored_cas: &[Certificate]) -> bool {
    let (state, Some(namespace)) = (&observation.state, &observation.namespace) else {
        return false;
    };
    let is_older = match &state.namespace_uid {
        Some(uid) => *uid != namespace.uid,
        None => state.created < namespace.created,
    };
    is_older
        && observation.resource.status.phase.is_none()
        && !stored_cas.is_empty()
        && root_of(observation.chain(), stored_cas).is_none()
}

/// Fails if the Secret must be left alone, or cannot be taken over without harm.
pub(super) fn check(
    inputs: Inputs<'_>,
    records: &StateRecords,
) -> Result<SecretOwnership, Problem> {
    let ownership = secret_ownership(inputs, records)?;
    if ownership != SecretOwnership::Ours {
        check_ca_count(inputs)?;
        check_no_name_is_dropped(inputs)?;
    }
    Ok(ownership)
}

/// Whether the Secret's leaf is from a CA whose key one of `stores` has.
pub(super) fn is_leaf_from<'a>(
    observation: &Observation<'_>,
    stores: impl IntoIterator<Item = &'a CaStore>,
) -> bool {
    let signers = stores.into_iter().flat_map(CaStore::all).filter(|ca| ca.key.is_some());
    root_of(observation.chain(), signers.map(|ca| &ca.certificate)).is_some()
}

fn secret_ownership(
    Inputs { observation, spec, .. }: Inputs<'_>,
    records: &StateRecords,
) -> Result<SecretOwnership, Problem> {
    let is_from_our_ca = is_leaf_from(observation, &records.store);
    let Some(secret) = observation.secret.as_ref().filter(|_| !is_from_our_ca) else {
        return Ok(SecretOwnership::Ours);
    };
    let writer = secret.other_manager.as_deref().unwrap_or("someone else");
    let leaf = observation.leaf().map(Certificate::fingerprint);
    // The other writer then came while this resource was not issuing, and so is not its rival.
    let is_new_to_issuing =
        observation.resource.status.phase.is_none() || records.external.is_some();
    match &secret.write_record {
        Some(record) if leaf.is_none() || leaf == record.leaf => Ok(SecretOwnership::Ours),
        Some(_) if spec.adopts && is_new_to_issuing => Ok(SecretOwnership::ToAdoptAgain),
        Some(_) if !is_new_to_issuing => {
            let message =
                format!("was given another certificate by {writer}, so certshift has stopped");
            let adopt = if spec.adopts { "" } else { " set spec.adopt: true," };
            let fix = format!(
                "set external: {{}} to follow that writer; or stop that writer,{adopt} then run: kubectl -n {} annotate secret {} {WRITTEN}-",
                spec.secret.namespace, spec.secret.name
            );
            Err(Problem::new(Code::FieldConflict, &spec.secret, message, fix))
        }
        None if secret.is_empty => Ok(SecretOwnership::Ours),
        None if spec.adopts => Ok(SecretOwnership::ToAdopt),
        _ => {
            let message = format!("was written by {writer}, so it is left alone");
            let fix = format!(
                "set spec.adopt: true in {} to take it over, or external: {{}} to follow it",
                spec.resource.object
            );
            Err(Problem::new(Code::NotOurs, &spec.secret, message, fix))
        }
    }
}

/// Fails if a caller works with the Secret's present leaf, but calls a name that certshift's leaf
/// would not have.
fn check_no_name_is_dropped(Inputs { observation, spec, .. }: Inputs<'_>) -> Result<(), Problem> {
    let would_break = |target: &&Target| {
        let name = AltName::Dns(target.field.server_name());
        let is_kept = target.field.service().is_some() && spec.leaf.names.contains(&name);
        !is_kept && target.accepts(observation.chain())
    };
    let Some(Target { field, .. }) = observation.targets.iter().find(would_break) else {
        return Ok(());
    };
    let message = format!("would drop the name {}, which {field} calls", field.server_name());
    let fix = match field.service() {
        Some((service, _)) if service.namespace == spec.secret.namespace => {
            format!("add {{name: {}}} to spec.services", service.name)
        }
        _ => "have it call a Service of this namespace, or give it a certificate of its own"
            .to_owned(),
    };
    Err(Problem::new(Code::NameDropped, &spec.resource.object, message, fix))
}

/// Fails if `ca.crt` has too many certificates to put in a caBundle.
pub(super) fn check_ca_count(Inputs { observation, spec, .. }: Inputs<'_>) -> Result<(), Problem> {
    if observation.secret_cas().len() <= MAX_CAS {
        return Ok(());
    }
    let message = format!("has over {MAX_CAS} certificates in ca.crt");
    Err(Problem::new(Code::Unreadable, &spec.secret, message, "keep only its own CAs there"))
}
