//! The one function that decides everything about a `ClusterAuthority`.

use std::collections::BTreeSet;
use std::time::Duration;

use certshift_core::gate::Phase;
use certshift_core::{Certificate, Code, Problem, Severity};
use certshift_kube::cluster_authority::ClusterAuthorityStatus;
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::{Kind, ObjectRef};
use kube::core::SelectorExt;

use super::ca::{self, Change, Holds, Inputs};
use super::issuer::{self, FeedAction, Issuer};
use super::participants::Participants;
use super::reissue;
use super::status::{self, Outcome};
use crate::announcement::Announcement;
use crate::authorities::memory::Memory;
use crate::authorities::observation::Observation;
use crate::authorities::spec::AuthoritySpec;
use crate::authorities::state::{AuthorityRecords, IssuerRecord};
use crate::authorities::step::Step;
use crate::clocks::Clocks;
use crate::shared_ca::{ReissuePace, SharedCa};

/// At rest, a plan is made this often. That costs no request.
const MAX_REQUEUE: Duration = Duration::from_secs(30);
/// No watch shows that another has recovered, or that a time has passed.
const REQUEUE_WHILE_WAITING: Duration = Duration::from_secs(1);
/// In `Switching`, 50 members get a new leaf each second.
const TIME_PER_LEAF: Duration = Duration::from_millis(20);

pub(crate) struct Plan {
    /// None of them depends on another.
    pub(crate) steps: Vec<Step>,
    /// What the participants are told. With `None`, what they were told before still holds.
    pub(crate) selection: Option<Selection>,
    /// This is `None` while it is not worth a write.
    pub(crate) status: Option<ClusterAuthorityStatus>,
    /// The problems that no member reports for itself.
    pub(crate) problems: Vec<Problem>,
    pub(crate) memory: Memory,
    pub(crate) requeue_after: Duration,
}

pub(crate) struct Selection {
    pub(crate) ca: Result<SharedCa, Problem>,
    pub(crate) namespaces: BTreeSet<String>,
    /// The ConfigMaps and cert-manager's Certificates, which each get a task.
    pub(crate) sources: BTreeSet<ObjectRef>,
}

pub(crate) fn plan(observation: &Observation, memory: &Memory, clocks: Clocks) -> Plan {
    let planned = AuthoritySpec::of(&observation.resource)
        .and_then(|spec| converge(Inputs { observation, spec: &spec, clocks }, memory.clone()));
    planned.unwrap_or_else(|problem| {
        let ca = Err(problem.clone());
        let selection = Selection { ca, namespaces: BTreeSet::new(), sources: BTreeSet::new() };
        Plan {
            selection: Some(selection),
            ..stop(observation, memory.clone(), Some(problem), clocks)
        }
    })
}

fn converge(inputs: Inputs<'_>, mut memory: Memory) -> Result<Plan, Problem> {
    let (observation, now) = (inputs.observation, inputs.clocks.monotonic);
    let records = observation.state.records.as_ref().map_err(Problem::clone)?.as_ref();
    let published = ca::last_published(inputs);
    let mut known = published.clone();
    if let Some(AuthorityRecords { store, .. }) = records {
        known.extend(
            store
                .certificates()
                .into_iter()
                .chain(store.retired.iter().map(|it| it.certificate.clone())),
        );
    }
    let issuer = Issuer::of(inputs, records.and_then(|it| it.issuer.as_ref()), &known);
    let Some(records) =
        records.filter(|it| !ca::is_outdated(&it.store, &published, inputs.clocks.wall()))
    else {
        let step = first_state(inputs, records, &issuer, &published)?;
        return Ok(first(inputs, step, memory));
    };

    let (namespaces, sources) = select(inputs, records);
    let members = || observation.members.iter().filter(|it| namespaces.contains(&it.namespace));
    let participants = Participants::of(
        members().chain(&sources),
        &observation.reports,
        &records.store.state().stage(),
    );
    let mut feeding = issuer.feeding(inputs, records);
    let (ca_bundles, injection_warning) = issuer::foreign_injections(inputs, records);
    let holds = Holds { firm: feeding.hold.take(), ca_bundles };
    let decided = ca::decide(inputs, &records.store, &participants, &holds, &mut memory)?;

    let mut steps = Vec::new();
    if let Some(change) = decided.change {
        steps.push(store_change(inputs, change, records.issuer.clone()));
    } else if let Issuer::ToAdopt(object, secret) = issuer {
        match issuer::refuse_while_injected(inputs, object, &records.store) {
            Some(problem) => feeding.problem = Some(problem),
            None => {
                let (change, record) = issuer::adopt(inputs, object, secret, Some(records))?;
                steps.push(store_change(inputs, change, Some(record)));
            }
        }
    } else if let Some(action) = feeding.action.take() {
        steps.push(match action {
            FeedAction::Record(record) => store_state(
                inputs,
                AuthorityRecords { issuer: Some(record), ..records.clone() },
                None,
            ),
            FeedAction::Write { object, version, signer } => {
                Step::FeedIssuer { object, version, signer }
            }
        });
    }
    let mut is_waiting = feeding.problem.is_some();
    if let Some(issuer) = observation.issuer.as_ref().filter(|_| steps.is_empty()) {
        let signer =
            feeding.signer.filter(|id| *id == records.store.newest.certificate.fingerprint());
        let reissues = reissue::plan(issuer, &participants, signer, &mut memory, now);
        steps.extend(reissues.now.into_iter().map(Step::Reissue));
        is_waiting |= reissues.is_any_open;
    }
    let mut problems: Vec<_> =
        feeding.problem.into_iter().chain(decided.left_behind).chain(injection_warning).collect();
    is_waiting |= postpone_refused(&mut steps, &mut problems, &mut memory, now);

    let count = u32::try_from(members().count()).unwrap_or(u32::MAX);
    let pace = memory.pace.unwrap_or(ReissuePace { start: now, span: TIME_PER_LEAF * count });
    memory.pace = (records.store.phase == Phase::Switching).then_some(pace);
    let has_issuer = records.has_shared_a_key()
        || (observation.issuer.is_some()
            && issuer::injected(inputs, &records.store).next().is_none());
    let outcome = Outcome {
        store: &records.store,
        rotation: &decided.rotation,
        participants: &participants,
        namespaces: namespaces.len(),
        has_issuer,
        problems: &problems,
    };
    let status = status::after_reconcile(inputs, &outcome);
    let is_due =
        status::is_due(&observation.resource.status, &status, &participants, &mut memory, now);
    is_waiting |= !is_due && status != observation.resource.status;
    problems.extend(status::problems_of_sources(&participants));

    let ca = shared_ca(inputs, records, has_issuer, &memory);
    let requeue_after =
        [decided.rotation.requeue_after, is_waiting.then_some(REQUEUE_WHILE_WAITING)];
    Ok(Plan {
        steps,
        selection: Some(Selection { ca: Ok(ca), namespaces, sources }),
        status: is_due.then_some(status),
        problems,
        memory,
        requeue_after: requeue_after.into_iter().flatten().fold(MAX_REQUEUE, Duration::min),
    })
}

/// The selected namespaces, and the sources in them. A Certificate counts in any namespace, since
/// its leaf needs the CA wherever it is.
fn select(
    Inputs { observation, spec, .. }: Inputs<'_>,
    records: &AuthorityRecords,
) -> (BTreeSet<String>, BTreeSet<ObjectRef>) {
    let selected =
        observation.namespaces.iter().filter(|(_, labels)| spec.namespaces.matches(labels));
    let namespaces: BTreeSet<_> = selected.map(|(object, _)| object.name.clone()).collect();
    let name = observation.resource.config_map_name();
    let config_maps = namespaces.iter().map(|namespace| Kind::ConfigMap.named(namespace, &name));
    let issuer = observation.issuer.iter().filter(|_| records.issuer.is_some());
    let certificates = issuer.flat_map(|it| &it.certificates).map(|(object, _)| object.clone());
    let sources = config_maps.chain(certificates).collect();
    (namespaces, sources)
}

/// The state that takes the place of none, or of one that is older than the CAs in use.
fn first_state(
    inputs: Inputs<'_>,
    outdated: Option<&AuthorityRecords>,
    issuer: &Issuer<'_>,
    in_use: &[Certificate],
) -> Result<Step, Problem> {
    let is_new = inputs.observation.resource.status.bundle.is_empty();
    match issuer {
        Issuer::ToAdopt(object, secret) if is_new => {
            let (change, record) = issuer::adopt(inputs, object, secret, None)?;
            return Ok(store_change(inputs, change, Some(record)));
        }
        // A CA that is made now could not become the one that is to be adopted.
        Issuer::Blocked(problem)
            if is_new && (inputs.spec.adopts || problem.severity == Severity::Error) =>
        {
            return Err(Problem { severity: Severity::Error, ..problem.clone() });
        }
        Issuer::Ours(object, _) if is_new && inputs.spec.adopts => {
            let fix = "check spec.certManager.namespace, or remove spec.adopt to have a CA made";
            return Err(Problem::new(Code::NotFound, object, "has no CA to adopt", fix));
        }
        _ => {}
    }
    let change = ca::begin(inputs, outdated.map(|it| &it.store), in_use)?;
    // Nothing shows any more which keys cert-manager has had, so it may have had any.
    let record = issuer.secret().filter(|_| !is_new).map(|secret| IssuerRecord {
        secret: secret.to_string(),
        keys: in_use.iter().map(|ca| ca.fingerprint()).collect(),
    });
    Ok(store_change(inputs, change, record.or(outdated.and_then(|it| it.issuer.clone()))))
}

/// The plan for a step that must be stored before there is anything to tell the participants.
fn first(inputs: Inputs<'_>, step: Step, mut memory: Memory) -> Plan {
    let (mut steps, mut problems) = (vec![step], Vec::new());
    postpone_refused(&mut steps, &mut problems, &mut memory, inputs.clocks.monotonic);
    Plan { steps, ..stop(inputs.observation, memory, problems.pop(), inputs.clocks) }
}

fn stop(
    observation: &Observation,
    mut memory: Memory,
    problem: Option<Problem>,
    clocks: Clocks,
) -> Plan {
    memory.gate.soak_clock.pause();
    Plan {
        steps: Vec::new(),
        selection: None,
        status: problem
            .as_ref()
            .and_then(|it| status::after_failure(&observation.resource, it, clocks.wall())),
        problems: problem.into_iter().collect(),
        memory,
        requeue_after: REQUEUE_WHILE_WAITING,
    }
}

/// Takes out the steps that have just failed, and returns whether there were any.
fn postpone_refused(
    steps: &mut Vec<Step>,
    problems: &mut Vec<Problem>,
    memory: &mut Memory,
    now: Duration,
) -> bool {
    let Memory { refusals, reissues, .. } = memory;
    refusals.retain(|object| {
        reissues.contains_key(object) || steps.iter().any(|step| step.object() == object)
    });
    let objects: BTreeSet<_> = steps.iter().map(Step::object).chain(reissues.keys()).collect();
    problems.extend(objects.into_iter().filter_map(|object| refusals.problem(object)));
    steps.extract_if(.., |step| refusals.retry_at(step.object(), now).is_some()).count() > 0
}

fn shared_ca(
    inputs: Inputs<'_>,
    records: &AuthorityRecords,
    has_issuer: bool,
    memory: &Memory,
) -> SharedCa {
    let Observation { resource, state, .. } = inputs.observation;
    SharedCa {
        name: resource.metadata.name().to_owned(),
        store: records.store.clone(),
        state: state.object.clone(),
        state_uid: state.uid.clone(),
        state_version: state.version.clone().unwrap_or_default(),
        policy: inputs.spec.policy,
        selector: inputs.spec.namespaces.to_string(),
        config_map_name: resource.config_map_name(),
        has_issuer,
        gate: memory.gate.progress(),
        pace: memory.pace.unwrap_or_default(),
    }
}

fn store_change(inputs: Inputs<'_>, change: Change, issuer: Option<IssuerRecord>) -> Step {
    store_state(inputs, AuthorityRecords { store: change.store, issuer }, Some(change.announcement))
}

fn store_state(
    inputs: Inputs<'_>,
    records: AuthorityRecords,
    announcement: Option<Announcement>,
) -> Step {
    let state = &inputs.observation.state;
    Step::StoreState {
        object: state.object.clone(),
        version: state.version.clone(),
        records: Box::new(records),
        announcement,
    }
}
