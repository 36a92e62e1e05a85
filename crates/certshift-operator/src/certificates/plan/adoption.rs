//! Decides whether a Secret or a caBundle is certshift's to write, and what adopting it takes.

use certshift_core::gate::Phase;
use certshift_core::rotation::{CaStore, StoredCa};
use certshift_core::{AltName, Certificate, Code, Problem, duration};
use certshift_kube::annotations::WRITTEN;
use certshift_kube::objects::{InjectionTarget, ObjectMetaExt};
use jiff::Timestamp;

use crate::certificates::observe::Observation;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::state::OwnedTargets;
use crate::certificates::x509::{distinct, root_of};

/// Why certshift may write a Secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SecretOwnership {
    /// certshift wrote it, or it is missing or empty.
    Ours,
    /// Someone else wrote it, and the spec says to take it over.
    ToAdopt,
}

/// Fails if the Secret must be left alone.
pub(crate) fn secret_ownership(
    spec: &ResolvedSpec,
    observation: &Observation,
    store: Option<&CaStore>,
) -> Result<SecretOwnership, Problem> {
    let signers = store.into_iter().flat_map(CaStore::all).filter(|ca| ca.key.is_some());
    let is_from_our_ca = root_of(&observation.chain, signers.map(|ca| &ca.certificate)).is_some();
    let Some(secret) = observation.secret.as_ref().filter(|_| !is_from_our_ca) else {
        return Ok(SecretOwnership::Ours);
    };
    let writer = secret.metadata.other_manager("tls.crt").unwrap_or("someone else");
    match observation.annotated_revision() {
        Some(write_record)
            if observation
                .leaf()
                .is_some_and(|leaf| Some(leaf.fingerprint()) != write_record.leaf) =>
        {
            let message =
                format!("was given another certificate by {writer}, so certshift has stopped");
            let fix = format!(
                "stop that writer, set spec.adopt: true, then run: kubectl -n {} annotate secret {} {WRITTEN}-",
                spec.secret.namespace, spec.secret.name
            );
            Err(Problem::new(Code::FieldConflict, &spec.secret, message, fix))
        }
        Some(_) => Ok(SecretOwnership::Ours),
        None if secret.entries().all(|(key, _)| secret.bytes(key).is_none()) => {
            Ok(SecretOwnership::Ours)
        }
        None if spec.adopts => Ok(SecretOwnership::ToAdopt),
        None => {
            let message = format!("was written by {writer}, so it is left alone");
            let fix = format!(
                "set spec.adopt: true in {} to take it over, or external: {{}} to follow it",
                spec.resource.object
            );
            Err(Problem::new(Code::NotOurs, &spec.secret, message, fix))
        }
    }
}

/// Fails if one of `all_targets` works with the Secret's present `chain`, but calls a name that
/// certshift's leaf would not have.
pub(crate) fn check_no_name_is_dropped(
    spec: &ResolvedSpec,
    chain: &[Certificate],
    all_targets: &[InjectionTarget],
) -> Result<(), Problem> {
    let Some(leaf) = chain.first() else { return Ok(()) };
    let would_break = |target: &&InjectionTarget| {
        let name = target.server_name();
        let is_served = leaf.is_for_host(&name);
        let is_kept = target.service().is_some() && spec.leaf.names.contains(&AltName::Dns(name));
        !target.skips_verification
            && is_served
            && !is_kept
            && root_of(chain, &target.authorities()).is_some()
    };
    let Some(target) = all_targets.iter().find(would_break) else { return Ok(()) };
    let message = format!("would drop the name {}, which {target} calls", target.server_name());
    let fix = match target.service() {
        Some((service, _)) if service.namespace == spec.secret.namespace => {
            format!("add {{name: {}}} to spec.services", service.name)
        }
        _ => "have it call a Service of this namespace, or give it a certificate of its own"
            .to_owned(),
    };
    Err(Problem::new(Code::NameDropped, &spec.resource.object, message, fix))
}

/// Whether the leaf is from a CA that came into use after certshift last managed this Secret. The
/// stored CAs are then obsolete.
pub(crate) fn is_store_outdated(
    observation: &Observation,
    stored_cas: &[Certificate],
    now: Timestamp,
) -> bool {
    let mut published = observation.published_cas();
    published.retain(|ca| !ca.validity().is_expired(now));
    root_of(&observation.chain, &published).is_some()
        && root_of(&observation.chain, stored_cas).is_none()
}

/// Removes from `observation`, and reports, each caBundle that holds only someone else's CAs, unless
/// the spec says to adopt them.
pub(crate) fn exclude_foreign_targets(
    spec: &ResolvedSpec,
    observation: &mut Observation,
    known_cas: &[Certificate],
) -> Vec<Problem> {
    let known_cas = [known_cas, &observation.secret_cas].concat();
    let is_excluded = |target: &mut InjectionTarget| {
        !spec.adopts && is_foreign(target, &observation.owned_targets, &known_cas)
    };
    let report = |target: InjectionTarget| {
        let writer = target.other_manager.as_deref().unwrap_or("someone else");
        let message = format!("has a caBundle from {writer}, so it is left alone");
        let fix = format!("stop that writer and set spec.adopt: true in {}", spec.resource.object);
        Problem::new(Code::NotOurs, target, message, fix)
    };
    observation.targets.extract_if(.., is_excluded).map(report).collect()
}

/// The CAs of the caBundles that are being adopted. Pods may still serve leaves from them.
pub(crate) fn cas_to_adopt(
    spec: &ResolvedSpec,
    observation: &Observation,
    known_cas: &[Certificate],
    now: Timestamp,
) -> Vec<Certificate> {
    let foreign = observation
        .targets
        .iter()
        .filter(|target| is_foreign(target, &observation.owned_targets, known_cas));
    let is_usable = |ca: &Certificate| {
        !spec.requests.compromised.contains(&ca.fingerprint()) && !ca.validity().is_expired(now)
    };
    distinct(foreign.flat_map(InjectionTarget::authorities).filter(is_usable))
}

/// Trusts `adopted` beside the present CAs, until a rotation has seen every Pod on the newest one.
pub(crate) fn add_adopted_cas(store: &mut CaStore, adopted: Vec<Certificate>, now: Timestamp) {
    if !store.phase.trusts_previous() {
        store.phase = Phase::Switching;
        store.since = duration::whole_second(now);
        store.previous.clear();
    }
    store
        .previous
        .extend(adopted.into_iter().map(|certificate| StoredCa { certificate, key: None }));
}

/// The record of owned caBundles to store, or `None` if the stored one is up to date.
pub(crate) fn changed_owned_targets(observation: &Observation) -> Option<OwnedTargets> {
    Some(OwnedTargets::of(&observation.targets)).filter(|owned| *owned != observation.owned_targets)
}

fn is_foreign(target: &InjectionTarget, owned: &OwnedTargets, known_cas: &[Certificate]) -> bool {
    let cas = target.authorities();
    let is_ours = target.was_written_by_us
        || owned.contains(target)
        || cas.iter().any(|ca| known_cas.contains(ca));
    !cas.is_empty() && !is_ours
}
