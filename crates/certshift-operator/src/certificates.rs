//! `ServiceCertificate`: a Secret, the caBundles that trust it, and the Pods that serve it.

mod bundles;
mod claims;
mod evidence;
mod external;
mod issued;
mod ledger;
mod outcome;
mod request;
mod resource;
mod scene;
mod status;
mod worker;
mod written;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use certshift_core::Problem;
use certshift_runtime::Metrics;
use certshift_runtime::RotationCounters;
use certshift_runtime::RotationMetrics;
use certshift_runtime::admin::AdminSource;
use serde_json::{Map, Value, json};

pub use self::request::{Report, Rotation, list};
pub use self::resource::definition;
pub use self::status::{Bundle, Condition, Status};
use crate::operator::Context;
use crate::workers::{Board, supervise};
use certshift_files::lock;
use certshift_kube::legacy::api::{Cache, Filter, Kind, Watch, decode};
use certshift_kube::legacy::objects::{OWN_LABEL, Pod, SITE_KINDS, Site};

pub(crate) struct Certificates {
    context: Arc<Context>,
    claims: Cache<claims::Claim>,
    sites: [Cache<Vec<Site>>; 4],
    ledgers: Cache<String>,
    /// Only the namespaces that have a `ServiceCertificate` are watched.
    pods: Mutex<HashMap<String, Weak<Cache<Pod>>>>,
    counters: RotationCounters,
    board: Board<Status>,
}

impl Certificates {
    pub(crate) fn start(context: &Arc<Context>) -> Arc<Self> {
        let sites = SITE_KINDS.map(|kind| {
            let digest =
                move |object| Some(Site::all_in(kind, &object)).filter(|all| !all.is_empty());
            context.cache(kind, Filter::default(), digest)
        });
        let own = Filter::within(Some(&context.state_namespace));
        Arc::new(Self {
            claims: context.cache(Kind::ServiceCertificate, context.scope(), claims::Claim::of),
            sites,
            ledgers: context
                .versions(Kind::Secret, own.labels(format!("{}={}", OWN_LABEL.0, OWN_LABEL.1))),
            pods: Mutex::default(),
            counters: RotationCounters::default(),
            board: Board::default(),
            context: context.clone(),
        })
    }

    pub(crate) fn watches(&self) -> Vec<Watch> {
        let sites = self.sites.iter().map(|cache| &cache.watch);
        sites.chain([&self.claims.watch, &self.ledgers.watch]).cloned().collect()
    }

    pub(crate) async fn work(self: &Arc<Self>) {
        let alarm = self.context.alarms.alarm();
        alarm.listen(&Kind::ServiceCertificate.all_in(""));
        let wanted = || self.claims.all().into_iter().map(|(object, _)| object).collect();
        supervise(alarm, wanted, |object| worker::Worker::new(self.clone(), object).run()).await;
    }

    fn pods_in(&self, namespace: &str) -> Arc<Cache<Pod>> {
        let mut caches = lock(&self.pods);
        caches.retain(|_, cache| cache.strong_count() > 0);
        caches.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let digest = |pod| decode::<Pod>(pod).filter(|pod| !pod.has_ended);
            let cache =
                Arc::new(self.context.cache(Kind::Pod, Filter::within(Some(namespace)), digest));
            caches.insert(namespace.to_owned(), Arc::downgrade(&cache));
            cache
        })
    }
}

impl AdminSource for Certificates {
    fn problems(&self) -> Vec<Problem> {
        self.board.all().into_values().flat_map(|status| status.problems).collect()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        let each = self.board.all().into_iter().map(|(object, status)| {
            json!({ "namespace": object.namespace, "name": object.name, "status": status })
        });
        status.insert("service_certificates".into(), each.collect());
    }

    fn metrics(&self, metrics: &mut Metrics) {
        self.counters.metrics(metrics);
        for (object, status) in self.board.all() {
            let own: certshift_runtime::Labels<'_> =
                &[("namespace", &object.namespace), ("name", &object.name)];
            for Condition { kind, status, .. } in &status.conditions {
                let help = "1 while a condition of a ServiceCertificate is true";
                let labels = [own, &[("condition", kind)]].concat();
                metrics.gauge(
                    "certshift_service_certificate_condition",
                    help,
                    &labels,
                    status == "True",
                );
            }
            let Status { phase: Some(phase), since: Some(since), .. } = status else { continue };
            let Status { held_by, consumers, leaf, authorities, .. } = &status;
            RotationMetrics {
                phase,
                since,
                held: held_by.len(),
                consumers,
                leaves: leaf.as_slice(),
                authorities,
            }
            .metrics(own, metrics);
        }
    }
}
