//! Holds what each authority has published and what its participants have reported, and wakes the
//! tasks that a change concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use certshift_core::{Code, Problem};
use certshift_files::lock;
use certshift_kube::annotations::ROTATE;
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::watch::{Subscription, SummaryCache, Topic, WatchHealth, WatchIndex};
use certshift_kube::{Kind, ListFilter, ObjectRef};

use super::{AuthorityView, Report, SharedCa};
use crate::context::Context;
use crate::reconcile::ReconcileError;
use crate::settings::ControllerName;

pub(crate) struct SharedCas {
    /// This is `None` if the operator does not manage `ClusterAuthority`s.
    pub(crate) resources: Option<SummaryCache<Revision>>,
    published: Mutex<BTreeMap<String, Published>>,
    /// By the authority's name and the participant.
    reports: Mutex<BTreeMap<String, BTreeMap<ObjectRef, Arc<Report>>>>,
    /// For each state Secret, when its last read began and the version that it found.
    last_reads: tokio::sync::Mutex<BTreeMap<ObjectRef, (Instant, Option<String>)>>,
    index: WatchIndex,
}

/// The UID, the generation and the request, so that only an edit by a user wakes the authority.
type Revision = (String, i64, Option<String>);

struct Published {
    ca: Result<Arc<SharedCa>, Problem>,
    namespaces: BTreeSet<String>,
}

impl SharedCas {
    pub(crate) fn start(context: &Context) -> Self {
        let Context { client, index, settings, .. } = context;
        let is_enabled =
            settings.namespace.is_none() && settings.is_enabled(ControllerName::Authorities);
        let watch = || {
            SummaryCache::watch_metadata(
                client,
                index,
                Kind::ClusterAuthority,
                ListFilter::default(),
                |it| {
                    Some((
                        it.uid().to_owned(),
                        it.generation(),
                        it.annotation(ROTATE).map(str::to_owned),
                    ))
                },
            )
        };
        Self {
            resources: is_enabled.then(watch),
            published: Mutex::default(),
            reports: Mutex::default(),
            last_reads: tokio::sync::Mutex::default(),
            index: index.clone(),
        }
    }

    /// The authority `name` for a participant in `namespace`, which is woken when that changes.
    pub(crate) fn view(
        &self,
        name: &str,
        namespace: &str,
        subscription: &Subscription,
    ) -> AuthorityView {
        let object = Kind::ClusterAuthority.named("", name);
        subscription.subscribe(ca_topic(name));
        subscription.subscribe(selection_topic(name, namespace));
        let unusable = |code, message: &str, fix: &str| {
            AuthorityView::Unusable(Problem::new(code, &object, message, fix))
        };
        match lock(&self.published).get(name) {
            Some(Published { ca: Err(problem), .. }) => {
                return AuthorityView::Unusable(problem.clone());
            }
            Some(Published { ca: Ok(ca), namespaces }) if namespaces.contains(namespace) => {
                return AuthorityView::Usable(ca.clone());
            }
            Some(Published { ca: Ok(ca), .. }) => {
                let fix =
                    format!("have an administrator label the namespace to match {}", ca.selector);
                let message = format!("does not select the namespace {namespace}");
                return unusable(Code::Forbidden, &message, &fix);
            }
            None => {}
        }
        let Some(resources) = &self.resources else {
            let fix = "run the operator without --namespace and without --disable authorities";
            return unusable(Code::NotRunning, "is not managed by this operator", fix);
        };
        match resources.monitor.health() {
            WatchHealth::Failing { problem, .. } if problem.code != Code::Unreachable => {
                AuthorityView::Unusable(problem)
            }
            WatchHealth::Synced | WatchHealth::Absent if resources.get(&object).is_none() => {
                unusable(
                    Code::NotFound,
                    "does not exist",
                    "create it, or correct spec.authorityRef",
                )
            }
            _ => AuthorityView::Pending,
        }
    }

    /// The CA of the authority `name`, if it is usable. The caller is woken when that changes.
    pub(crate) fn get(&self, name: &str, subscription: &Subscription) -> Option<Arc<SharedCa>> {
        subscription.subscribe(ca_topic(name));
        lock(&self.published).get(name)?.ca.clone().ok()
    }

    /// Whether the authority `name` exists. `None` means that this cannot be known now.
    pub(crate) fn exists(&self, name: &str) -> Option<bool> {
        let resources =
            self.resources.as_ref().filter(|it| it.monitor.health() == WatchHealth::Synced)?;
        Some(resources.get(&Kind::ClusterAuthority.named("", name)).is_some())
    }

    /// Fails unless the API server still has the state that `ca` was read from. A deposed leader
    /// that has seen a newer write of another object then cannot undo it. Callers that wait at the
    /// same time share one request.
    pub(crate) async fn confirm(
        &self,
        context: &Context,
        ca: &SharedCa,
    ) -> Result<(), ReconcileError> {
        let asked = Instant::now();
        let mut last_reads = self.last_reads.lock().await;
        let version = match last_reads.get(&ca.state) {
            Some((began, version)) if *began > asked => version.clone(),
            _ => {
                let began = Instant::now();
                let version = context
                    .client
                    .get_metadata(&ca.state)
                    .await?
                    .and_then(|it| it.resource_version);
                last_reads.insert(ca.state.clone(), (began, version.clone()));
                version
            }
        };
        if version.as_ref() == Some(&ca.state_version) {
            Ok(())
        } else {
            Err(ReconcileError::Conflict)
        }
    }

    /// The reports for the authority `name`, whose task is woken when one changes.
    pub(crate) fn reports(
        &self,
        name: &str,
        subscription: &Subscription,
    ) -> BTreeMap<ObjectRef, Arc<Report>> {
        subscription.subscribe(reports_topic(name));
        lock(&self.reports).get(name).cloned().unwrap_or_default()
    }

    fn set_report(&self, name: &str, participant: &ObjectRef, report: Option<Report>) {
        let mut all = lock(&self.reports);
        let reports = all.entry(name.to_owned()).or_default();
        let has_changed = reports.get(participant).map(Arc::as_ref) != report.as_ref();
        match report {
            Some(report) => reports.insert(participant.clone(), Arc::new(report)),
            None => reports.remove(participant),
        };
        if reports.is_empty() {
            all.remove(name);
        }
        drop(all);
        if has_changed {
            self.index.notify(reports_topic(name));
        }
    }
}

/// Publishes one authority, until it is dropped.
pub(crate) struct AuthorityEntry {
    all: Arc<SharedCas>,
    name: String,
}

impl AuthorityEntry {
    pub(crate) fn new(all: Arc<SharedCas>, name: &str) -> Self {
        Self { all, name: name.to_owned() }
    }

    /// A namespace that joins or leaves wakes only its own participants.
    pub(crate) fn publish(&self, ca: Result<SharedCa, Problem>, namespaces: &BTreeSet<String>) {
        let (ca, name) = (ca.map(Arc::new), &self.name);
        let new = Published { ca: ca.clone(), namespaces: namespaces.clone() };
        let old = lock(&self.all.published).insert(name.clone(), new);
        match old.filter(|old| old.ca == ca) {
            Some(old) => (old.namespaces.symmetric_difference(namespaces))
                .for_each(|namespace| self.all.index.notify(selection_topic(name, namespace))),
            None => self.all.index.notify(ca_topic(name)),
        }
    }
}

impl Drop for AuthorityEntry {
    fn drop(&mut self) {
        lock(&self.all.published).remove(&self.name);
        self.all.index.notify(ca_topic(&self.name));
    }
}

/// Sets one participant's report. Dropping the entry withdraws it.
pub(crate) struct ReportEntry {
    all: Arc<SharedCas>,
    participant: ObjectRef,
    /// The authority that has its report.
    authority: Option<String>,
}

impl ReportEntry {
    pub(crate) fn new(all: Arc<SharedCas>, participant: &ObjectRef) -> Self {
        Self { all, participant: participant.clone(), authority: None }
    }

    pub(crate) fn set(&mut self, authority: &str, report: Report) {
        if self.authority.as_deref() != Some(authority) {
            self.withdraw();
            self.authority = Some(authority.to_owned());
        }
        self.all.set_report(authority, &self.participant, Some(report));
    }

    pub(crate) fn withdraw(&mut self) {
        if let Some(authority) = self.authority.take() {
            self.all.set_report(&authority, &self.participant, None);
        }
    }
}

impl Drop for ReportEntry {
    fn drop(&mut self) {
        self.withdraw();
    }
}

fn ca_topic(name: &str) -> Topic {
    Topic::of(("shared CA", name))
}

fn selection_topic(name: &str, namespace: &str) -> Topic {
    Topic::of(("selection of", name, namespace))
}

fn reports_topic(name: &str) -> Topic {
    Topic::of(("reports for", name))
}
