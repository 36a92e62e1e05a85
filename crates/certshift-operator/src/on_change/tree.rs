//! `status secret/NAME`: who uses a Secret or ConfigMap, through what, and whether each has it.

use certshift_core::{Code, Problem};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::KEDA_KINDS;
use super::consumer::{Consumer, Reader, References};
use super::fingerprint::{ANNOTATION, KEY_SECRET, Key};
use super::keda::Finder;
use super::policy::{Defaults, Effect, Policy, Rule};
use certshift_kube::legacy::api::{ApiError, Cluster, Filter, Kind, ObjectRef};
use certshift_kube::legacy::objects::{Data, Header, Meta, Pod, Use, WORKLOAD_KINDS};

#[derive(Debug, Serialize)]
pub struct Tree {
    pub source: String,
    pub users: Vec<User>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub struct User {
    pub name: String,
    /// `restart`, `reload`, `auto`, `reloader`, or `ignore`.
    pub on_change: &'static str,
    /// `current`, `stale` or `unknown`.
    pub state: &'static str,
    pub detail: String,
    pub through: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Secret,
    ConfigMap,
}

/// It needs no operator, and reads only.
pub async fn tree(
    cluster: &Cluster,
    kind: Source,
    namespace: &str,
    name: &str,
) -> Result<Tree, Problem> {
    let source = if kind == Source::ConfigMap { Kind::ConfigMap } else { Kind::Secret }
        .named(namespace, name);
    let mut problems = Vec::new();
    let metadata = match cluster.get_metadata::<Header>(&source).await {
        Err(error) if !error.is_forbidden() => return Err(error.into()),
        Ok(None) => {
            problems.push(Problem::new(
                Code::NotFound,
                &source,
                "does not exist",
                "check its name, and the namespace given with -n",
            ));
            None
        }
        found => found.ok().flatten().map(|header| header.metadata),
    };
    let keda = Finder::default();
    let reader = Reader { cluster, alarm: None, keda: &keda };
    let mut note = |error: ApiError| Problem::from(error).warning().add_if_new(&mut problems);
    let here = Filter::within(Some(namespace));
    let mut pods: Vec<Pod> =
        cluster.list(Kind::Pod, &here).await.map_err(&mut note).unwrap_or_default();
    pods.retain(|pod| !pod.has_ended);
    let survey =
        Survey { reader: &reader, source: &source, metadata, keys: keys(cluster).await, pods };

    // The Secrets of KEDA's own namespace serve objects in all namespaces.
    let is_kedas = keda.find(cluster).await.is_ok_and(|keda| keda.namespace == namespace);
    let (mut users, mut selectors) = (Vec::new(), Vec::new());
    for kind in WORKLOAD_KINDS.into_iter().chain(KEDA_KINDS) {
        let filter =
            if is_kedas && KEDA_KINDS.contains(&kind) { Filter::default() } else { here.clone() };
        for value in
            cluster.list::<Value>(kind, &filter).await.map_err(&mut note).unwrap_or_default()
        {
            let Ok(Some(consumer)) = Consumer::of(&reader, kind, value).await.map_err(&mut note)
            else {
                continue;
            };
            if let Ok(Some(user)) = survey.user(&consumer).await.map_err(&mut note) {
                selectors
                    .extend(consumer.workload().map(|workload| workload.spec.selector.clone()));
                users.push(user);
            }
        }
    }
    for pod in survey.pods.iter().filter(|pod| !selectors.iter().any(|it| it.selects(&pod.labels)))
    {
        let through = survey.paths(&pod.uses);
        let (state, detail) = survey.by_start(&[pod]).unwrap_or(UNFOLLOWED);
        if !through.is_empty() {
            users.push(User {
                name: pod.object.to_string(),
                on_change: "ignore",
                state,
                detail: detail.to_owned(),
                through,
            });
        }
    }
    for user in users.iter().filter(|user| user.state == "stale") {
        problems.push(
            Problem::new(
                Code::Stale,
                &user.name,
                &user.detail,
                "see its Events, and check that certshift operator runs",
            )
            .warning(),
        );
    }
    Ok(Tree { source: source.to_string(), users, problems })
}

type State = (&'static str, &'static str);

const UNFOLLOWED: State =
    ("unknown", "may have an older content: certshift.dev/on-change is not set");

struct Survey<'a> {
    reader: &'a Reader<'a>,
    source: &'a ObjectRef,
    metadata: Option<Meta>,
    keys: Vec<Key>,
    pods: Vec<Pod>,
}

impl Survey<'_> {
    async fn user(&self, consumer: &Consumer) -> Result<Option<User>, ApiError> {
        let namespace = Kind::Namespace.named("", &consumer.object.namespace);
        let defaults = self
            .reader
            .cluster
            .get_metadata(&namespace)
            .await
            .ok()
            .flatten()
            .and_then(Defaults::of);
        let policy = consumer.policy(&defaults.unwrap_or_default(), true);
        let (is_misspelt, policy) = (policy.is_err(), policy.ok().flatten());
        let existing =
            |kind| Some(self.source.clone()).filter(|it| it.kind == kind).into_iter().collect();
        let mut uses = consumer.references(self.reader, policy.as_ref(), &existing).await?.uses;
        uses.retain(|each| each.source == *self.source);
        let through = self.paths(&uses);
        if through.is_empty() {
            return Ok(None);
        }
        let selector = consumer.workload().map(|workload| &workload.spec.selector);
        let pods: Vec<_> = self
            .pods
            .iter()
            .filter(|pod| selector.is_some_and(|it| it.selects(&pod.labels)))
            .collect();
        let (state, detail) = match (self.by_start(&pods), &policy) {
            (Some(state), _) => state,
            (None, Some(policy)) => self.by_fingerprint(consumer, policy, uses).await,
            (None, None) if is_misspelt => (
                "unknown",
                "is not followed: its certshift.dev/on-change or certshift.dev/delay is invalid",
            ),
            (None, None) => UNFOLLOWED,
        };
        let on_change = policy.map_or("ignore", |policy| match policy.rule {
            Rule::Restart => "restart",
            Rule::Reload => "reload",
            Rule::Auto => "auto",
            Rule::Reloader(_) => "reloader",
        });
        Ok(Some(User {
            name: consumer.object.to_string(),
            on_change,
            state,
            detail: detail.to_owned(),
            through,
        }))
    }

    fn paths(&self, uses: &[Use]) -> Vec<String> {
        let path =
            |each: &Use| format!("{}: {}", each.key.as_deref().unwrap_or("all keys"), each.through);
        uses.iter().filter(|each| each.source == *self.source).map(path).collect()
    }

    fn by_start(&self, pods: &[&Pod]) -> Option<State> {
        let written: Timestamp =
            self.metadata.as_ref()?.managed_fields.iter().map(|each| each.time).max()?;
        let is_newer = !pods.is_empty() && pods.iter().all(|pod| pod.started_after(written));
        is_newer.then_some(("current", "started after the last write"))
    }

    async fn by_fingerprint(&self, consumer: &Consumer, policy: &Policy, uses: Vec<Use>) -> State {
        let Some(annotation) = consumer.metadata.annotation(ANNOTATION) else {
            return match policy.rule {
                Rule::Reloader(_) => {
                    ("unknown", "has no fingerprint: no operator runs with --reloader-annotations")
                }
                _ => ("unknown", "has no fingerprint: no operator has taken it up"),
            };
        };
        let Some((key, stored)) =
            self.keys.iter().find_map(|key| Some((key, key.parse(annotation)?)))
        else {
            return ("unknown", "has a fingerprint whose key you cannot read");
        };
        let mut references = References { uses, ..References::default() };
        let Ok(inputs) = consumer.inputs(self.reader, policy, key, &mut references).await else {
            return ("unknown", "cannot be compared without reading the content");
        };
        let verdicts: Vec<_> = inputs.iter().map(|input| stored.differs(&input.entry)).collect();
        let restarts = inputs.iter().any(|input| input.effect == Effect::Restart);
        if !references.problems.is_empty() {
            ("stale", "needs a key that is missing")
        } else if verdicts.contains(&Some(true)) {
            ("stale", "has not been given the last change")
        } else if verdicts.is_empty() || verdicts.contains(&None) {
            ("unknown", "has no fingerprint of this content")
        } else if inputs.iter().any(|input| input.effect == Effect::CannotUpdate) {
            (
                "unknown",
                "reads it only at its start, and is never restarted: its Events say if it has missed a change",
            )
        } else if restarts
            && consumer.workload().is_some_and(|it| !it.is_rolled_out(consumer.object.kind))
        {
            ("unknown", "is in the middle of a rollout")
        } else {
            ("current", "was given every change since it opted in")
        }
    }
}

/// The HMAC keys of all operators, as far as the user may read them.
async fn keys(cluster: &Cluster) -> Vec<Key> {
    let filter = Filter::default().fields(format!("metadata.name={KEY_SECRET}"));
    cluster
        .list::<Data>(Kind::Secret, &filter)
        .await
        .unwrap_or_default()
        .iter()
        .filter_map(Key::of)
        .collect()
}
