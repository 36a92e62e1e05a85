//! The operator's main loop. Every replica watches, and the one that holds the Lease reconciles.

use std::sync::Arc;

use certshift_core::{Code, Problem, duration, text};
use certshift_kube::Kind;
use certshift_kube::lease::{self, LeaseHolder, LeaseLock};
use certshift_kube::watch::{WatchIndex, WatchMonitor};
use certshift_runtime::admin::{AdminServer, AdminSource};
use certshift_runtime::{Endpoint, Heartbeat, ProblemLog, Shutdown};
use futures_util::future::OptionFuture;

use crate::authorities::AuthorityController;
use crate::certificates::CertificateController;
use crate::cluster_api::ClusterApiController;
use crate::context::{Context, LEADER_LEASE, ResourceVersionCache};
use crate::delivery::CertificateNeedsMap;
use crate::health::OperatorHealth;
use crate::on_change::OnChangeController;
use crate::settings::{ControllerName, OperatorSettings};

pub async fn run(settings: OperatorSettings, admin: Option<&Endpoint>) -> Result<(), Problem> {
    let shutdown = Shutdown::on_signals()?;
    let admin = AdminServer::bind(admin).await?;
    let client = settings.kubeconfig.connect().await?;
    let state_namespace =
        settings.state_namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
    let index = WatchIndex::default();
    let certificate_needs = CertificateNeedsMap::new(&index);
    let context = Arc::new(Context { client, index, settings, certificate_needs, state_namespace });
    let controllers = Controllers::start(&context)?;
    let health = Arc::new(OperatorHealth::new(controllers.monitors()));
    admin.serve(
        controllers.admin_sources().chain([health.clone() as Arc<dyn AdminSource>]).collect(),
    );

    let heartbeat = Heartbeat::start("the main loop");
    if context.settings.dry_run {
        tracing::info!("dry run: nothing is written, and no Lease is taken");
        tokio::select! { () = heartbeat.during(controllers.run()) => {}, () = shutdown.requested() => {} }
        return Ok(());
    }
    let object = Kind::Lease.named(&context.state_namespace, LEADER_LEASE);
    let mut lease = LeaseLock::new(
        &context.client,
        object,
        lease::unique_identity(&certshift_runtime::host_name())?,
        context.settings.lease_duration,
    );
    let lead = heartbeat.during(run_while_leading(&mut lease, &controllers, &health));
    tokio::select! { () = lead => {}, () = shutdown.requested() => {} }
    if health.is_leader() {
        lease.release().await;
    }
    Ok(())
}

/// Competes for the Lease for ever, and runs the controllers whenever this replica holds it.
async fn run_while_leading(
    lease: &mut LeaseLock,
    controllers: &Controllers,
    health: &OperatorHealth,
) {
    let (mut log, mut leader) = (ProblemLog::default(), String::new());
    loop {
        let holder = lease.try_acquire().await.map_err(Problem::from);
        let problem = holder.as_ref().err().cloned();
        log.log_new(problem.as_slice());
        health.set_lease_problem(problem);
        match holder {
            Ok(LeaseHolder::Us) => {
                tracing::info!("leading");
                health.set_leader(true);
                // The Lease comes first, so that a process that was suspended notices its loss.
                tokio::select! { biased; () = lease.renew_until_lost() => {}, () = controllers.run() => {} }
                health.set_leader(false);
                tracing::warn!("no longer leading, because the Lease could not be renewed");
                leader.clear();
            }
            Ok(LeaseHolder::Other(name)) if name != leader => {
                tracing::info!("standing by, because {} leads", text::printable(&name));
                leader = name;
            }
            _ => {}
        }
        tokio::time::sleep(lease.retry_period()).await;
    }
}

/// The controllers that are enabled.
struct Controllers {
    /// One watch of Secrets serves both `certificates` and `on_change`.
    secrets: Option<Arc<ResourceVersionCache>>,
    certificates: Option<Arc<CertificateController>>,
    authorities: Option<Arc<AuthorityController>>,
    on_change: Option<Arc<OnChangeController>>,
    cluster_api: Option<Arc<ClusterApiController>>,
}

impl Controllers {
    /// Starts their watches. Nothing is reconciled until `run`.
    fn start(context: &Arc<Context>) -> Result<Self, Problem> {
        let settings = &context.settings;
        let [has_certificates, has_on_change] =
            [ControllerName::Certificates, ControllerName::OnChange]
                .map(|it| settings.is_enabled(it));
        if !(has_certificates || has_on_change || settings.cluster_api) {
            return Err(Problem::new(
                Code::InvalidConfig,
                "--disable",
                "leaves nothing to do",
                "leave one feature on",
            ));
        }
        let scope = settings
            .namespace
            .as_ref()
            .map_or("all namespaces".to_owned(), |name| format!("namespace {name}"));
        tracing::info!(
            "managing {scope}, with its state in {} and a Lease of {}",
            context.state_namespace,
            duration::format(settings.lease_duration)
        );

        // Helm's records of its releases are many and large, and no workload uses them.
        let filter = context.scope().fields("type!=helm.sh/release.v1");
        let secrets = (has_certificates || has_on_change)
            .then(|| Arc::new(context.watch_versions(Kind::Secret, filter)));
        let start_certificates = |secrets| Arc::new(CertificateController::start(context, secrets));
        let start_on_change = |secrets| Arc::new(OnChangeController::start(context, secrets));
        let certificates = secrets.clone().filter(|_| has_certificates).map(start_certificates);
        Ok(Self {
            authorities: certificates
                .as_ref()
                .map(|it| Arc::new(AuthorityController::new(it.shared.clone()))),
            certificates,
            on_change: secrets.clone().filter(|_| has_on_change).map(start_on_change),
            cluster_api: settings.cluster_api.then(|| Arc::new(ClusterApiController::new(context))),
            secrets,
        })
    }

    fn monitors(&self) -> Vec<WatchMonitor> {
        let secrets = self.secrets.iter().map(|cache| cache.monitor.clone());
        let certificates = self.certificates.iter().flat_map(|controller| controller.monitors());
        let on_change = self.on_change.iter().flat_map(|controller| controller.monitors());
        secrets.chain(certificates).chain(on_change).collect()
    }

    fn admin_sources(&self) -> impl Iterator<Item = Arc<dyn AdminSource>> {
        let certificates = self.certificates.clone().map(|it| it as Arc<dyn AdminSource>);
        let on_change = self.on_change.clone().map(|it| it as Arc<dyn AdminSource>);
        let cluster_api = self.cluster_api.clone().map(|it| it as Arc<dyn AdminSource>);
        let authorities = self.authorities.clone().map(|it| it as Arc<dyn AdminSource>);
        [certificates, authorities, on_change, cluster_api].into_iter().flatten()
    }

    async fn run(&self) {
        tokio::join!(
            OptionFuture::from(self.certificates.as_deref().map(CertificateController::run)),
            OptionFuture::from(self.authorities.as_deref().map(AuthorityController::run)),
            OptionFuture::from(self.on_change.as_deref().map(OnChangeController::run)),
            OptionFuture::from(self.cluster_api.as_deref().map(ClusterApiController::run)),
        );
    }
}
