//! A certificate whose CA certshift keeps: carries out what the planner says.

mod ownership;

use certshift_core::gate::Phase;
use certshift_core::record;
use certshift_core::rotation::CaStore;
use certshift_core::rotation::{self, Authority, Leaf, Now, Observed, Plan, Step, StoredLeaf};
use certshift_core::{Certificate, Identity, Problem, duration, issue};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::bundles::pem;
use super::evidence::Inquiry;
use super::ledger::STATE;
use super::outcome::Outcome;
use super::resource::Wanted;
use super::scene::Scene;
use super::worker::{Round, Worker};
use super::written::{WRITTEN, Written, ids, root_of};
use crate::workers::Failure;
use certshift_kube::legacy::MANAGED_LABEL;
use certshift_kube::legacy::api::Cluster;
use certshift_kube::legacy::objects::{Site, encode_data};

impl Worker {
    pub(super) async fn keep_issued(
        &mut self,
        wanted: &Wanted,
        mut scene: Scene,
        is_cached: bool,
    ) -> Result<Round, Failure> {
        let shared = self.shared.clone();
        let context = &*shared.context;
        let mut store = scene.ledger.store()?;
        let marker = ownership::marker(&scene);
        let is_adopting =
            ownership::check(&shared, wanted, &scene, store.as_ref(), marker.as_ref())?;
        let mut problems = scene.leave_foreign_sites(wanted, &authorities(store.as_ref()));
        if is_adopting && ownership::has_moved_on(&scene, store.as_ref()) {
            store = None;
        }

        let known = authorities(store.as_ref());
        let newcomers = scene.newcomers(wanted, &known);
        if let Some(store) = store.as_mut().filter(|_| !newcomers.is_empty()) {
            ownership::take_in(store, newcomers);
            if let Some(cluster) = context.writer() {
                if !is_cached {
                    scene.ledger.put(cluster, STATE, &store.record()).await?;
                    tracing::warn!(
                        "{}: {}: adopted a caBundle, whose CA stays until no Pod needs it",
                        wanted.object,
                        store.phase
                    );
                }
                return Ok(Round::Again);
            }
        }
        let written = Written::after(
            marker.as_ref(),
            scene.chain.first(),
            root_of(&scene.chain, &known),
            &scene.announced,
        );
        let is_steady = store.as_ref().is_none_or(|store| store.phase == Phase::Steady);
        let inquiry = Inquiry {
            context,
            wanted,
            scene: &scene,
            written: &written,
            authorities: &known,
            is_steady,
        };
        let observed = Observed {
            policy: wanted.policy,
            state: store.as_ref().map(CaStore::state),
            bundles: bundles(wanted, &scene),
            leaves: vec![Leaf {
                name: wanted.secret.to_string(),
                lifetime: wanted.leaf.lifetime,
                stored: stored_leaf(wanted, &scene, store.as_ref()),
            }],
            consumers: inquiry.consumers().await?,
            requests: wanted.requests.clone(),
            soak: self.soak.clone(),
        };
        let plan = rotation::plan(
            &observed,
            Now { wall: Timestamp::now(), monotonic: self.started.elapsed() },
        );
        if is_cached && !plan.steps.is_empty() {
            return Ok(Round::Again);
        }
        self.soak = plan.soak.clone();

        let transition = CaStore::after(
            store.as_ref(),
            &plan,
            wanted.policy,
            &scene.published(),
            Timestamp::now(),
        )?;
        match (context.writer(), transition, &store) {
            (None, transition, _) => {
                self.preview(describe(&plan, &observed));
                store = store.or(transition.map(|next| next.store));
            }
            (Some(cluster), Some(mut next), _) => {
                scene.ledger.put(cluster, STATE, &next.store.record()).await?;
                cluster
                    .tell(&wanted.object, &wanted.uid, &next.store.phase.to_string(), &next.line)
                    .await;
                next.line = format!("{}: {}", wanted.object, next.line);
                certshift_runtime::log_transition(&next, &plan);
                shared.counters.count_phase(&plan, &next);
                return Ok(Round::Again);
            }
            (Some(cluster), None, Some(store)) => {
                if scene.claim_sites(cluster).await? {
                    return Ok(Round::Again);
                }
                // Trust goes out before any leaf that needs it.
                let injection =
                    self.injector.inject(cluster, &scene.sites, &store.bundle()).await?;
                let may_switch = !injection.is_partial || !can_wait(wanted, &scene, store);
                let change =
                    Change { wanted, scene: &scene, store, plan: &plan, marker: marker.as_ref() };
                if self.write_secret(cluster, &change, may_switch).await? || injection.has_written {
                    return Ok(Round::Again);
                }
                problems.extend(injection.problems);
                problems.extend(
                    inquiry.refresh_pods().await.err().map(|error| Problem::from(error).warning()),
                );
            }
            (Some(_), None, None) => {}
        }
        let store = store.ok_or(Failure::LostRace)?;
        Ok(Round::Settled(Box::new(Outcome {
            phase: store.phase,
            since: store.since,
            written_at: written.at,
            authorities: authorities(Some(&store)),
            trusted: store.bundle(),
            scene,
            plan,
            problems,
        })))
    }

    /// The leaf, its key, `ca.crt` and the marker change in one write. Returns whether it made one.
    async fn write_secret(
        &self,
        cluster: &Cluster,
        change: &Change<'_>,
        may_switch: bool,
    ) -> Result<bool, Failure> {
        let Change { wanted, scene, store, plan, marker } = *change;
        let (trusted, known) = (store.bundle(), authorities(Some(store)));
        let mut chain = scene.chain.clone();
        let mut data = Map::new();
        let mut news = None;
        if let Some((id, reason)) = plan.renewal(0)
            && (may_switch || root_of(&chain, &known) == Some(id))
            && let Some(signer) = store.signer(id)
        {
            let leaf = issue::leaf(&wanted.leaf, &signer, Timestamp::now())?;
            data.insert("tls.crt".into(), encode_data(leaf.certificate.to_pem()));
            data.insert("tls.key".into(), encode_data(leaf.key.to_pem()));
            // cert-controller makes a new CA when this key goes, so it stays for as long as its leaf.
            if scene.secret.as_ref().is_some_and(|secret| secret.has("ca.key")) {
                data.insert("ca.key".into(), Value::Null);
            }
            let (life, issuer) = (
                duration::format(leaf.certificate.validity().lifetime()),
                signer.certificate.subject().short(),
            );
            news = Some(format!("new leaf from {issuer}, good for {life}, because {reason}"));
            chain = vec![leaf.certificate];
        }
        if ids(&scene.announced) != ids(&trusted) {
            data.insert("ca.crt".into(), encode_data(pem(&trusted)));
        }
        let written = Written::after(marker, chain.first(), root_of(&chain, &known), &trusted);
        let is_labelled =
            scene.secret.as_ref().is_some_and(|it| it.metadata.labels.contains_key(MANAGED_LABEL));
        if chain.is_empty() || (data.is_empty() && marker == Some(&written) && is_labelled) {
            return Ok(false);
        }

        let labels = json!({ MANAGED_LABEL: "true" });
        let annotations = json!({ WRITTEN: record::encode_line(&written) });
        if let Some(secret) = &scene.secret {
            let version = &secret.metadata.resource_version;
            let metadata =
                json!({ "resourceVersion": version, "labels": labels, "annotations": annotations });
            cluster.merge(&wanted.secret, &json!({ "metadata": metadata, "data": data })).await?;
        } else {
            let metadata = json!({ "labels": labels, "annotations": annotations });
            cluster
                .create(
                    &wanted.secret,
                    json!({ "metadata": metadata, "type": "kubernetes.io/tls", "data": data }),
                )
                .await?;
        }
        if let Some(news) = news {
            self.shared.counters.count_leaf();
            tracing::info!("{}: {news}", wanted.secret);
            cluster.tell(&wanted.object, &wanted.uid, "Issued", &news).await;
        }
        Ok(true)
    }
}

#[derive(Clone, Copy)]
struct Change<'a> {
    wanted: &'a Wanted,
    scene: &'a Scene,
    store: &'a CaStore,
    plan: &'a Plan,
    marker: Option<&'a Written>,
}

fn authorities(store: Option<&CaStore>) -> Vec<Certificate> {
    store.into_iter().flat_map(CaStore::all).map(|ca| ca.certificate.clone()).collect()
}

/// `ca.crt` comes first, so that an adopted CA keeps its place there: cert-controller reads only one.
fn bundles(wanted: &Wanted, scene: &Scene) -> Vec<rotation::Bundle> {
    let bundle = |name: String, holds: &[Certificate]| rotation::Bundle {
        name,
        holds: holds.iter().map(Authority::of).collect(),
    };
    let sites = scene.sites.iter().map(|site| bundle(site.to_string(), &site.authorities()));
    [bundle(wanted.secret.to_string(), &scene.announced)].into_iter().chain(sites).collect()
}

fn stored_leaf(wanted: &Wanted, scene: &Scene, store: Option<&CaStore>) -> Option<StoredLeaf> {
    let secret = scene.secret.as_ref()?;
    let identity =
        Identity::assemble(&secret.readable("tls.crt"), &secret.readable("tls.key")).ok()?;
    let leaf = identity.leaf();
    // Whoever may write the Secret must not be able to bring a CA into a caBundle that way.
    let in_bundles: Vec<_> = scene.sites.iter().flat_map(Site::authorities).collect();
    let issuer = root_of(&scene.chain, authorities(store).iter().chain(&in_bundles));
    let is_adopted = issuer.zip(store).is_none_or(|(id, store)| store.signer(id).is_none());
    Some(StoredLeaf {
        id: leaf.fingerprint(),
        issuer,
        validity: leaf.validity(),
        as_specified: is_adopted || wanted.leaf.describes(leaf),
    })
}

/// Whether the stored leaf can stay in use while a bundle is out of reach.
fn can_wait(wanted: &Wanted, scene: &Scene, store: &CaStore) -> bool {
    root_of(&scene.chain, &store.bundle()).is_some()
        && stored_leaf(wanted, scene, Some(store)).is_some_and(|leaf| {
            duration::between(Timestamp::now(), leaf.validity.not_after)
                > leaf.validity.lifetime() / 10
        })
}

fn describe(plan: &Plan, observed: &Observed) -> Vec<String> {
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
