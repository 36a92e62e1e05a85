//! Translates between a cluster and core's rotation planner, for a CA that certshift holds.

use certshift_core::issue::{self, Issued};
use certshift_core::rotation::{
    Authority, Bundle, CaStore, Consumer, Leaf, Observed, Plan, Soak, Step, StoredLeaf,
};
use certshift_core::{Certificate, Identity, Problem, duration};
use certshift_kube::annotations::MANAGED_LABEL;
use certshift_kube::objects::{InjectionTarget, ObjectMetaExt};
use jiff::Timestamp;

use crate::certificates::observe::Observation;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::write_record::SecretWriteRecord;
use crate::certificates::x509::{are_same, root_of};

/// One write to the certificate's Secret. The leaf, its key, `ca.crt` and the write record change
/// together.
pub(crate) struct SecretUpdate {
    pub(crate) new_leaf: Option<NewLeaf>,
    /// The new content of `ca.crt`, if that changes.
    pub(crate) cas: Option<Vec<Certificate>>,
    pub(crate) write_record: SecretWriteRecord,
}

pub(crate) struct NewLeaf {
    pub(crate) issued: Issued,
    /// A line for the log and the Event.
    pub(crate) summary: String,
}

/// Whether every caBundle holds the CAs that it should.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BundleState {
    Complete,
    Lagging,
}

/// Every CA in the store, oldest first.
pub(crate) fn stored_cas(store: Option<&CaStore>) -> Vec<Certificate> {
    store.into_iter().flat_map(CaStore::all).map(|ca| ca.certificate.clone()).collect()
}

/// The input of the rotation planner.
pub(crate) fn planner_input(
    spec: &ResolvedSpec,
    observation: &Observation,
    store: Option<&CaStore>,
    consumers: Vec<Consumer>,
    soak: Option<Soak>,
) -> Observed {
    let bundle = |name: String, cas: &[Certificate]| Bundle {
        name,
        holds: cas.iter().map(Authority::of).collect(),
    };
    // `ca.crt` comes first, so that an adopted CA keeps its place there: cert-controller reads only one.
    let ca_crt = bundle(spec.secret.to_string(), &observation.secret_cas);
    let ca_bundles =
        observation.targets.iter().map(|target| bundle(target.to_string(), &target.authorities()));
    Observed {
        policy: spec.policy,
        state: store.map(CaStore::state),
        bundles: [ca_crt].into_iter().chain(ca_bundles).collect(),
        leaves: vec![Leaf {
            name: spec.secret.to_string(),
            lifetime: spec.leaf.lifetime,
            stored: stored_leaf(spec, observation, store),
        }],
        consumers,
        requests: spec.requests.clone(),
        soak,
    }
}

/// What `plan` means for the Secret, or `None` if that is up to date.
pub(crate) fn secret_update(
    spec: &ResolvedSpec,
    observation: &Observation,
    store: &CaStore,
    plan: &Plan,
    bundles: BundleState,
    now: Timestamp,
) -> Result<Option<SecretUpdate>, Problem> {
    let (trusted, known) = (store.bundle(), stored_cas(Some(store)));
    // A leaf from another CA waits for the caBundles, unless the present leaf cannot wait.
    let may_change_ca =
        bundles == BundleState::Complete || !can_keep_leaf(spec, observation, store, now);
    let new_leaf = match plan.renewal(0) {
        Some((signer, reason))
            if may_change_ca || root_of(&observation.chain, &known) == Some(signer) =>
        {
            store.signer(signer).map(|signer| new_leaf(spec, &signer, reason, now)).transpose()?
        }
        _ => None,
    };
    let chain = new_leaf.as_ref().map_or(observation.chain.as_slice(), |leaf| {
        std::slice::from_ref(&leaf.issued.certificate)
    });
    let old_record = observation.annotated_revision();
    let write_record = SecretWriteRecord::after(
        old_record.as_ref(),
        chain.first(),
        root_of(chain, &known),
        &trusted,
        now,
    );
    let cas = (!are_same(&observation.secret_cas, &trusted)).then_some(trusted);

    let is_labelled = observation
        .secret
        .as_ref()
        .is_some_and(|it| it.metadata.labels().contains_key(MANAGED_LABEL));
    let is_current = new_leaf.is_none()
        && cas.is_none()
        && old_record.as_ref() == Some(&write_record)
        && is_labelled;
    let is_needed = !chain.is_empty() && !is_current;
    Ok(is_needed.then_some(SecretUpdate { new_leaf, cas, write_record }))
}

/// The steps of `plan` in words that follow "would", for a dry run.
pub(crate) fn describe_steps(plan: &Plan, observed: &Observed) -> Vec<String> {
    let describe = |step: &Step| match step {
        Step::NewAuthority { phase, .. } => {
            format!("make a CA and go to {phase}, because {}", plan.reason)
        }
        Step::Advance(state) => format!("go to {}, because {}", state.phase, plan.reason),
        Step::Publish { bundle } => {
            format!(
                "write the CAs to {}",
                observed.bundles.get(*bundle).map_or("a bundle", |it| &it.name)
            )
        }
        Step::Issue { reason, .. } => format!("issue a leaf, because {reason}"),
    };
    plan.steps.iter().map(describe).collect()
}

fn new_leaf(
    spec: &ResolvedSpec,
    signer: &Issued,
    reason: &str,
    now: Timestamp,
) -> Result<NewLeaf, Problem> {
    let issued = issue::leaf(&spec.leaf, signer, now)?;
    let (issuer, lifetime) =
        (signer.certificate.subject().short(), issued.certificate.validity().lifetime());
    let summary = format!(
        "new leaf from {issuer}, good for {}, because {reason}",
        duration::format(lifetime)
    );
    Ok(NewLeaf { issued, summary })
}

fn stored_leaf(
    spec: &ResolvedSpec,
    observation: &Observation,
    store: Option<&CaStore>,
) -> Option<StoredLeaf> {
    let secret = observation.secret.as_ref()?;
    let identity = Identity::assemble(
        &secret.contents_or_empty("tls.crt"),
        &secret.contents_or_empty("tls.key"),
    )
    .ok()?;
    let leaf = identity.leaf();
    // `ca.crt` is left out, or whoever may write the Secret could bring a CA into a caBundle.
    let in_bundles: Vec<_> =
        observation.targets.iter().flat_map(InjectionTarget::authorities).collect();
    let issuer = root_of(&observation.chain, stored_cas(store).iter().chain(&in_bundles));
    let is_adopted = issuer.zip(store).is_none_or(|(id, store)| store.signer(id).is_none());
    Some(StoredLeaf {
        id: leaf.fingerprint(),
        issuer,
        validity: leaf.validity(),
        as_specified: is_adopted || spec.leaf.describes(leaf),
    })
}

/// Whether the stored leaf is from a trusted CA, and has over a tenth of its lifetime left.
fn can_keep_leaf(
    spec: &ResolvedSpec,
    observation: &Observation,
    store: &CaStore,
    now: Timestamp,
) -> bool {
    let has_time_left = |leaf: StoredLeaf| {
        duration::between(now, leaf.validity.not_after) > leaf.validity.lifetime() / 10
    };
    root_of(&observation.chain, &store.bundle()).is_some()
        && stored_leaf(spec, observation, Some(store)).is_some_and(has_time_left)
}
