//! Answers an [`Inquiry`] in the background: it probes Pods, and reads their owners.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift_core::Problem;
use certshift_kube::objects::PodSummary;
use certshift_kube::watch::Subscription;
use certshift_kube::{Kind, ObjectRef};
use certshift_runtime::Endpoint;
use certshift_runtime::probe::{ExpectedChain, Probe, ProbeTarget, ServedChain, Starttls};
use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;

use super::facts::{Inquiry, Lookup, OwnerFacts, PodFacts, PodProbe, PortAnswer, ProbeRequest};
use super::ports::PortUse;
use crate::context::Context;
use crate::reconcile::FairSemaphore;

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// One certificate has at most this many Pods in a probe at a time.
const MAX_CONCURRENT_PROBES: usize = 32;

pub(crate) struct Gatherer {
    pub(crate) facts: PodFacts,
    sources: Sources,
    /// It holds at most one task, and ends that when it is dropped.
    running: JoinSet<PodFacts>,
}

/// The limits on the work of all certificates together.
#[derive(Clone)]
pub(crate) struct Permits {
    /// One is held for each reconcile and each lookup.
    pub(crate) requests: Arc<FairSemaphore>,
    pub(crate) probes: Arc<FairSemaphore>,
}

#[derive(Clone)]
struct Sources {
    namespace: String,
    context: Arc<Context>,
    subscription: Arc<Subscription>,
    permits: Permits,
    /// The zero of the monotonic clock.
    started: Instant,
}

impl Gatherer {
    pub(crate) fn new(
        namespace: &str,
        context: Arc<Context>,
        subscription: Arc<Subscription>,
        permits: Permits,
        started: Instant,
    ) -> Self {
        let sources =
            Sources { namespace: namespace.to_owned(), context, subscription, permits, started };
        Self { facts: PodFacts::default(), sources, running: JoinSet::new() }
    }

    /// Does nothing while an earlier inquiry is open, since the plan after that one asks again.
    pub(crate) fn start(&mut self, inquiry: Inquiry) {
        if self.running.is_empty() && !inquiry.is_empty() {
            self.running.spawn(self.sources.clone().answer(inquiry));
        }
    }

    /// Returns once an inquiry has been answered. With none open, it never returns.
    pub(crate) async fn answered(&mut self) {
        match self.running.join_next().await {
            Some(result) => self.facts.merge(result.unwrap_or_default()),
            None => std::future::pending().await,
        }
    }

    /// Marks the lookups whose objects have changed.
    pub(crate) fn note_changes(&mut self) {
        for (object, lookup) in &mut self.facts.lookups {
            self.sources.subscription.subscribe(object);
            // A change during an inquiry may be later than its read, and so is left for after it.
            lookup.is_outdated |=
                self.running.is_empty() && self.sources.subscription.take_change(object);
        }
    }

    pub(crate) fn retain(&mut self, pods: &[Arc<PodSummary>]) {
        self.facts.retain(&Kind::Namespace.named("", &self.sources.namespace), pods);
    }
}

impl Sources {
    async fn answer(self, Inquiry { probes, expected, lookups }: Inquiry) -> PodFacts {
        let probes =
            stream::iter(probes).map(|request| Box::pin(self.probe(request, expected.as_ref())));
        let probes = probes.buffer_unordered(MAX_CONCURRENT_PROBES);
        let (mut probes, lookups): (Vec<_>, _) =
            tokio::join!(probes.collect(), self.look_up(lookups.into_iter().collect()));
        share_equal_chains(&mut probes);
        PodFacts {
            probes: probes.into_iter().map(|it| (it.pod.uid.clone(), it)).collect(),
            lookups,
        }
    }

    /// Also reads the controller of each ReplicaSet, which the next plan would ask for.
    async fn look_up(&self, mut unread: Vec<ObjectRef>) -> BTreeMap<ObjectRef, Lookup> {
        let mut lookups = BTreeMap::new();
        while let Some(object) = unread.pop() {
            if lookups.contains_key(&object) {
                continue;
            }
            let _permit = self.permits.requests.acquire(&self.namespace).await;
            self.subscription.take_change(&object);
            let metadata = Box::pin(self.context.client.get_metadata(&object)).await;
            let result = metadata.map(|it| it.map(OwnerFacts::from)).map_err(Problem::from);
            if let (Kind::ReplicaSet, Ok(Some(facts))) = (object.kind, &result) {
                unread.extend(facts.controller.clone().filter(|it| it.kind != Kind::ReplicaSet));
            }
            lookups
                .insert(object, Lookup { result, at: self.started.elapsed(), is_outdated: false });
        }
        lookups
    }

    async fn probe(&self, request: ProbeRequest, expected: Option<&ExpectedChain>) -> PodProbe {
        let _permit = self.permits.probes.acquire(&self.namespace).await;
        let (began, mut answers) = (self.started.elapsed(), BTreeMap::new());
        for (port, PortUse { address, server_name, starttls, .. }) in request.ports {
            let endpoint = Endpoint::from(SocketAddr::new(address, port));
            let mut answer = ask(&endpoint, starttls, &server_name, expected).await;
            // A port's name and number only suggest its protocol.
            if starttls.is_some()
                && matches!(answer, PortAnswer::Silent { is_refused: false, .. })
                && let served @ PortAnswer::Served(_) =
                    ask(&endpoint, None, &server_name, expected).await
            {
                answer = served;
            }
            answers.insert(port, answer);
        }
        PodProbe { pod: request.pod, began, answers }
    }
}

async fn ask(
    endpoint: &Endpoint,
    starttls: Option<Starttls>,
    server_name: &str,
    expected: Option<&ExpectedChain>,
) -> PortAnswer {
    let target = &ProbeTarget { endpoint: endpoint.clone(), starttls };
    let probe = Probe { target, server_name: Some(server_name), timeout: PROBE_TIMEOUT };
    let answers = match expected {
        Some(expected) => probe.look_for(expected).await,
        None => probe.as_a_client().await,
    };
    match answers.servers.into_iter().next() {
        Some((_, answer)) => PortAnswer::Served(Arc::new(answer.chain)),
        None => PortAnswer::Silent {
            why: answers.problems.into_iter().next().map(|it| it.message).unwrap_or_default(),
            is_refused: answers.is_refused,
        },
    }
}

/// Replicas nearly always answer alike, so each chain is kept in memory only once.
fn share_equal_chains(probes: &mut [PodProbe]) {
    let mut by_leaf: BTreeMap<_, Arc<ServedChain>> = BTreeMap::new();
    for answer in probes.iter_mut().flat_map(|probe| probe.answers.values_mut()) {
        if let PortAnswer::Served(chain) = answer {
            let key = (chain.leaf.fingerprint(), chain.accepted_cas.len());
            let first = by_leaf.entry(key).or_insert_with(|| chain.clone());
            if first == chain {
                *chain = first.clone();
            }
        }
    }
}
