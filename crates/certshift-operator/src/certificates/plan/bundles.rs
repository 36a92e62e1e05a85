//! Decides which caBundles are this certificate's to write, and which of their CAs must stay.

use certshift_core::gate::{Phase, Seen};
use certshift_core::rotation::Consumer;
use certshift_core::{Certificate, Code, Problem};
use certshift_kube::objects::{InjectionTarget, ObjectMetaExt, ServiceExt};
use certshift_kube::service_certificate::BundleStatus;

use super::inputs::Inputs;
use super::ownership::PriorState;
use crate::certificate_secret::KeyState;
use crate::certificates::observation::{Observation, Target};
use crate::certificates::state::OwnedTargets;
use crate::certificates::step::{Injection, Step};
use crate::pod_evidence::TrustState;
use crate::x509::{are_same, distinct};

pub(super) struct Bundles<'a> {
    /// The caBundles that certshift writes for this certificate.
    pub(super) managed: Vec<&'a Target>,
    /// Those whose Service has left the spec, while its Pods still use this Secret.
    pub(super) former: Vec<&'a Target>,
    /// The Services outside the spec whose names must stay in the leaf.
    pub(super) kept_services: Vec<&'a str>,
    /// The CAs in the managed ones that a Pod may serve a leaf from.
    pub(super) in_use: Vec<Certificate>,
    /// The same, without what another tool has put in a caBundle that was ours already.
    pub(super) to_adopt: Vec<Certificate>,
    /// What the state should say is ours.
    pub(super) owned: OwnedTargets,
    /// There is one for each caBundle that is someone else's, and one for each former.
    pub(super) problems: Vec<Problem>,
}

impl<'a> Bundles<'a> {
    pub(super) fn of(inputs: Inputs<'a>, prior: &PriorState) -> Self {
        let Inputs { observation, spec, .. } = inputs;
        let is_listed =
            |it: &&Target| it.field.service().is_some_and(|(it, _)| spec.lists_service(it));
        let (listed, unlisted): (Vec<_>, Vec<_>) = observation.targets.iter().partition(is_listed);
        let (managed, foreign): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|target| may_write(inputs, prior, target));
        let calls_own_leaf = |it: &&Target| !spec.is_external && it.accepts(observation.chain());
        let callers: Vec<_> = unlisted.into_iter().filter(calls_own_leaf).collect();
        let former: Vec<_> =
            callers.iter().copied().filter(|it| is_still_served(observation, it)).collect();

        let owned = &prior.records.owned_targets;
        let cas_of = |targets: &mut dyn Iterator<Item = &&Target>| {
            distinct(targets.flat_map(|target| cas_in_use(inputs, prior, target)).cloned())
        };
        // certshift's field manager also writes for other resources, as when a Service has moved.
        let may_bring_cas =
            |it: &&&Target| it.field.was_written_by_us || !owned.contains(&it.field);
        let (uid, is_complete) =
            (observation.resource.metadata.uid(), observation.target_gaps.is_empty());
        let problems = foreign.iter().map(|target| not_ours(inputs, target));
        Self {
            in_use: cas_of(&mut managed.iter()),
            to_adopt: cas_of(&mut managed.iter().filter(may_bring_cas)),
            owned: owned.updated(uid, managed.iter().map(|target| &target.field), is_complete),
            problems: problems.chain(former.iter().map(|it| name_kept(inputs, it))).collect(),
            kept_services: kept_services(observation, &callers),
            managed,
            former,
        }
    }

    pub(super) fn lagging(&self, trusted: &[Certificate]) -> impl Iterator<Item = &Target> {
        self.managed.iter().copied().filter(|target| !are_same(&target.cas, trusted))
    }

    pub(super) fn statuses(&self, trusted: &[Certificate]) -> Vec<BundleStatus> {
        let status = |it: &&Target| BundleStatus {
            name: it.field.to_string(),
            injected: are_same(&it.cas, trusted),
        };
        self.managed.iter().map(status).collect()
    }

    /// The callers of a Service that has moved hold `Trusting` like a Pod that lacks the new CA.
    pub(super) fn lagging_former(&self, trust: &TrustState) -> impl Iterator<Item = Consumer> {
        let newest = trust.trusted.iter().find(|ca| ca.fingerprint() == trust.stage.newest);
        let lacking =
            self.former.iter().filter(move |it| newest.is_some_and(|ca| !it.cas.contains(ca)));
        lacking.filter(|_| trust.phase() == Phase::Trusting).map(|target| Consumer {
            trust: Seen::Failed("lacks the new CA, and calls Pods that use this Secret".to_owned()),
            ..Consumer::named(target.field.to_string())
        })
    }

    /// Whether a leaf from `ca` would be accepted by all of them.
    pub(super) fn all_hold(&self, ca: &Certificate) -> bool {
        self.managed.iter().all(|target| target.cas.contains(ca))
    }

    /// One step for each object with a caBundle that differs. `kept` stays wherever it is already.
    pub(super) fn injections(
        &self,
        trusted: &[Certificate],
        kept: Option<&Certificate>,
    ) -> Vec<Step> {
        let with_wanted_cas = |target: &&Target| {
            let kept = kept.filter(|ca| target.cas.contains(ca) && !trusted.contains(ca));
            let wanted: Vec<_> = kept.into_iter().chain(trusted).cloned().collect();
            (!are_same(&target.cas, &wanted)).then(|| (target.field.clone(), wanted))
        };
        let differing: Vec<_> = self.managed.iter().filter_map(with_wanted_cas).collect();
        let step = |bundles: &[(InjectionTarget, _)]| {
            let object = bundles.first()?.0.object.clone();
            Some(Step::Inject(Injection { object, bundles: bundles.to_vec() }))
        };
        differing.chunk_by(|(a, _), (b, _)| a.object == b.object).filter_map(step).collect()
    }
}

/// Without `adopt`, writing someone else's caBundle must give the Secret's owner nothing new. A CA's
/// certificate is public, so having it in `ca.crt` proves nothing.
fn may_write(inputs: Inputs<'_>, prior: &PriorState, target: &Target) -> bool {
    let observation = inputs.observation;
    let mut signers = prior.records.store.iter().flat_map(|store| store.all());
    let has_working_leaf =
        observation.secret.as_ref().is_some_and(|it| it.key == KeyState::Matches)
            && observation.leaf().is_some_and(|leaf| leaf.validity().contains(inputs.wall()));
    target.cas.is_empty()
        || target.field.was_written_by_us
        || prior.records.owned_targets.contains(&target.field)
        || inputs.spec.adopts
        || signers.any(|ca| ca.key.is_some() && target.cas.contains(&ca.certificate))
        || (has_working_leaf && target.accepts(observation.chain()))
}

/// A retired CA is no longer needed where this resource has seen to that itself. It may be where
/// another has written since.
fn cas_in_use<'t>(
    inputs: Inputs<'_>,
    prior: &PriorState,
    target: &'t Target,
) -> Vec<&'t Certificate> {
    let owned = &prior.records.owned_targets;
    let was_ours_throughout = target.field.was_written_by_us
        && owned.contains(&target.field)
        && owned.is_for(inputs.observation.resource.metadata.uid());
    let is_needed = |ca: &&Certificate| {
        let retired = prior.retired.iter().find(|retired| retired.certificate == **ca);
        ca.validity().contains(inputs.wall())
            && !inputs.spec.requests.compromised.contains(&ca.fingerprint())
            && retired.is_none_or(|retired| !retired.was_compromised && !was_ours_throughout)
    };
    target.cas.iter().filter(is_needed).collect()
}

fn is_still_served(observation: &Observation<'_>, target: &Target) -> bool {
    let service = target.field.service().and_then(|(service, _)| observation.service(service));
    service.is_some_and(|service| observation.users().any(|pod| service.selects(pod)))
}

/// A name goes only when its Service or its callers are seen to be gone, or its Pods to use another
/// Secret. A Service with no Pod may be between two of them.
fn kept_services<'a>(observation: &'a Observation<'_>, callers: &[&'a Target]) -> Vec<&'a str> {
    if !observation.pod_gaps.is_empty() || !observation.target_gaps.is_empty() {
        let own = observation.secret.as_deref().filter(|secret| secret.write_record.is_some());
        let namespace = observation.resource.metadata.namespace();
        return own.into_iter().flat_map(|secret| secret.service_names(namespace)).collect();
    }
    let needed = callers.iter().filter_map(|target| {
        let service = observation.service(target.field.service()?.0)?;
        let has_pods = observation.pods.iter().any(|pod| service.selects(pod));
        (!has_pods || is_still_served(observation, target)).then_some(service.object.name.as_str())
    });
    needed.collect()
}

fn not_ours(inputs: Inputs<'_>, Target { field, .. }: &Target) -> Problem {
    let writer = field.other_manager.as_deref().unwrap_or("someone else");
    let message = format!("has a caBundle from {writer}, so it is left alone");
    let fix =
        format!("stop that writer and set spec.adopt: true in {}", inputs.spec.resource.object);
    Problem::new(Code::NotOurs, field, message, fix)
}

fn name_kept(Inputs { spec, .. }: Inputs<'_>, Target { field, .. }: &Target) -> Problem {
    let message = format!(
        "keeps the name {}, because {field} calls it and its Pods still use {}",
        field.server_name(),
        spec.secret
    );
    let fix = "give those Pods the Secret of the resource that lists that Service now, or list it here again";
    Problem::new(Code::NameDropped, &spec.resource.object, message, fix).warning()
}
