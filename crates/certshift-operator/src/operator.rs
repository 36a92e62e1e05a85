//! `certshift operator`: every replica watches, and the one that holds the Lease works.

mod health;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use certshift_core::{Code, Problem, duration, text};
use certshift_runtime::Endpoint;
use certshift_runtime::ProblemLog;
use certshift_runtime::Shutdown;
use certshift_runtime::admin::{AdminServer, AdminSource};

use self::health::Vitals;
use crate::certificates::Certificates;
use crate::cluster_api::ClusterApi;
use crate::on_change::{self, OnChange};
use crate::workers::Board;
use certshift_kube::legacy::api::{Access, Alarms, Cache, Cluster, Filter, Holder, Kind, Lease};
use certshift_kube::legacy::objects::text_at;

pub(crate) const LEASE: &str = "certshift-operator";

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// Look after this namespace only [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = certshift_kube::legacy::api::namespace_name)]
    pub(crate) namespace: Option<String>,

    /// Where the CA keys and the Lease are kept [default: the operator's own namespace]
    #[arg(long, value_name = "NAME", value_parser = certshift_kube::legacy::api::namespace_name)]
    state_namespace: Option<String>,

    /// Leave a feature off, so that it needs no permissions
    #[arg(long, value_name = "FEATURE")]
    disable: Vec<Feature>,

    /// Log what would be done, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,

    /// The DNS domain of the cluster, for the names in certificates
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local", value_parser = certshift_kube::legacy::api::object_name)]
    pub(crate) cluster_domain: String,

    /// How long a leader may be silent before another replica takes over
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = certshift_kube::legacy::api::lease_duration)]
    lease_duration: Duration,

    /// In a management cluster: have Cluster API measure Machines again after the agent renewed them
    #[arg(long)]
    cluster_api: bool,

    /// How often the workload clusters' Nodes are read
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse, requires = "cluster_api")]
    pub(crate) cluster_api_interval: Duration,

    #[command(flatten)]
    pub(crate) on_change: on_change::Settings,

    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Feature {
    Certificates,
    OnChange,
}

/// What the operator's features share.
pub(crate) struct Context {
    pub(crate) cluster: Cluster,
    pub(crate) alarms: Alarms,
    pub(crate) settings: Settings,
    pub(crate) state_namespace: String,
    /// For each `external` Secret, the version of it whose CAs every caBundle has.
    pub(crate) injected: Board<String>,
}

impl Context {
    /// Narrowed to the namespaces that the operator looks after.
    pub(crate) fn scope(&self) -> Filter {
        Filter::within(self.settings.namespace.as_deref())
    }

    /// `None` in a dry run.
    pub(crate) fn writer(&self) -> Option<&Cluster> {
        (!self.settings.dry_run).then_some(&self.cluster)
    }

    pub(crate) fn cache<T: PartialEq + Send + Sync + 'static>(
        &self,
        kind: Kind,
        filter: Filter,
        digest: impl Fn(serde_json::Value) -> Option<T> + Send + Sync + 'static,
    ) -> Cache<T> {
        Cache::start(&self.cluster, &self.alarms, kind, filter, digest)
    }

    /// Rings at every change, and keeps nothing of the content.
    pub(crate) fn versions(&self, kind: Kind, filter: Filter) -> Cache<String> {
        let version = |object| Some(text_at(&object, "/metadata/resourceVersion").to_owned());
        self.cache(kind, filter.metadata_only(), version)
    }
}

pub async fn run(settings: Settings, admin: Option<&Endpoint>) -> Result<(), Problem> {
    let shutdown = Shutdown::on_signals()?;
    let admin = AdminServer::bind(admin).await?;
    let cluster = settings.access.connect().await?;
    let state_namespace =
        settings.state_namespace.clone().unwrap_or_else(|| cluster.namespace().to_owned());
    let context = Arc::new(Context {
        cluster,
        alarms: Alarms::default(),
        settings,
        state_namespace,
        injected: Board::default(),
    });
    let features = Features::start(&context)?;
    let vitals = Arc::new(Vitals::new(features.watches()));
    admin.serve(features.parts().chain([vitals.clone() as Arc<dyn AdminSource>]).collect());

    if context.settings.dry_run {
        tracing::info!("dry run: nothing is written, and no Lease is taken");
        tokio::select! { () = features.work() => {}, () = shutdown.requested() => {} }
        return Ok(());
    }
    let object = Kind::Lease.named(&context.state_namespace, LEASE);
    let mut lease = Lease::new(
        &context.cluster,
        object,
        certshift_kube::legacy::identity()?,
        context.settings.lease_duration,
    );
    tokio::select! { () = lead(&mut lease, &features, &vitals) => {}, () = shutdown.requested() => {} }
    if vitals.is_leader.load(Relaxed) {
        lease.release().await;
    }
    Ok(())
}

async fn lead(lease: &mut Lease, features: &Features, vitals: &Vitals) {
    let (mut log, mut leader) = (ProblemLog::default(), String::new());
    loop {
        let holder = lease.try_hold().await.map_err(Problem::from);
        log.log_new(holder.as_ref().err().cloned().as_slice());
        vitals.note_lease(holder.as_ref().err().cloned());
        match holder {
            Ok(Holder::Us) => {
                tracing::info!("leading");
                vitals.is_leader.store(true, Relaxed);
                tokio::select! { () = features.work() => {}, () = lease.keep() => {} }
                vitals.is_leader.store(false, Relaxed);
                tracing::warn!("no longer leading, because the Lease could not be renewed");
                leader.clear();
            }
            Ok(Holder::Other(name)) if !name.is_empty() && name != leader => {
                tracing::info!("standing by, because {} leads", text::printable(&name));
                leader = name;
            }
            _ => {}
        }
        tokio::time::sleep(lease.retry_period()).await;
    }
}

struct Features {
    secrets: Option<Arc<Cache<String>>>,
    certificates: Option<Arc<Certificates>>,
    on_change: Option<Arc<OnChange>>,
    cluster_api: Option<Arc<ClusterApi>>,
}

impl Features {
    fn start(context: &Arc<Context>) -> Result<Self, Problem> {
        let is_on = |feature| !context.settings.disable.contains(&feature);
        // Helm's records of its releases are many, large, and nobody's configuration.
        let filter = context.scope().fields("type!=helm.sh/release.v1");
        let secrets = (is_on(Feature::Certificates) || is_on(Feature::OnChange))
            .then(|| Arc::new(context.versions(Kind::Secret, filter)));
        if secrets.is_none() && !context.settings.cluster_api {
            let fix = "leave one feature on";
            return Err(Problem::new(
                Code::InvalidConfig,
                "--disable",
                "leaves nothing to do",
                fix,
            ));
        }
        let place = context
            .settings
            .namespace
            .as_ref()
            .map_or("all namespaces".to_owned(), |name| format!("namespace {name}"));
        let patience = duration::format(context.settings.lease_duration);
        tracing::info!(
            "looking after {place}, with its state in {} and a Lease of {patience}",
            context.state_namespace
        );
        Ok(Self {
            certificates: is_on(Feature::Certificates).then(|| Certificates::start(context)),
            on_change: secrets
                .clone()
                .filter(|_| is_on(Feature::OnChange))
                .map(|secrets| OnChange::start(context, secrets)),
            cluster_api: context.settings.cluster_api.then(|| ClusterApi::new(context)),
            secrets,
        })
    }

    fn watches(&self) -> Vec<certshift_kube::legacy::api::Watch> {
        let secrets = self.secrets.iter().map(|cache| cache.watch.clone());
        let certificates = self.certificates.iter().flat_map(|feature| feature.watches());
        secrets
            .chain(certificates)
            .chain(self.on_change.iter().flat_map(|feature| feature.watches()))
            .collect()
    }

    fn parts(&self) -> impl Iterator<Item = Arc<dyn AdminSource>> {
        let certificates = self.certificates.clone().map(|part| part as Arc<dyn AdminSource>);
        let on_change = self.on_change.clone().map(|part| part as Arc<dyn AdminSource>);
        let cluster_api = self.cluster_api.clone().map(|part| part as Arc<dyn AdminSource>);
        [certificates, on_change, cluster_api].into_iter().flatten()
    }

    async fn work(&self) {
        use futures_util::future::OptionFuture;
        tokio::join!(
            OptionFuture::from(self.certificates.as_ref().map(Certificates::work)),
            OptionFuture::from(self.on_change.as_ref().map(OnChange::work)),
            OptionFuture::from(self.cluster_api.as_ref().map(ClusterApi::work)),
        );
    }
}
