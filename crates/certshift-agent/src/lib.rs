//! `certshift node agent`: renews a control-plane node when it is due, and when it is its turn.

mod admin;
mod connect;
mod lock;
mod maintenance_window;
mod peers;
mod plan;
mod publisher;
mod reconciler;

use std::sync::Arc;
use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use certshift_node::Node;
use certshift_runtime::Endpoint;
use certshift_runtime::Shutdown;
use certshift_runtime::admin::AdminServer;

use self::admin::Vitals;
pub use self::lock::{resume, take_turn};
use self::maintenance_window::Window;
pub use self::publisher::{NodeReport, list};
use self::reconciler::Agent;
use certshift_kube::legacy::api::Access;

const API_SERVER: &str = "kube-apiserver";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "agent")]
pub struct Settings {
    /// Renew what has less than this left [default: 90d, or a third of its life if that is less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    renew_before: Option<Duration>,

    /// Of the new certificates, which never outlive their CA
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "1y")]
    lifetime: Duration,

    /// Begin only in this time (UTC), unless an expiry is near: Sat,Sun@02:00-04:00, or 02:00-04:00
    #[arg(long, value_name = "[DAYS@]FROM-TO", value_parser = Window::parse)]
    window: Option<Window>,

    /// Only warn, and change nothing on the node
    #[arg(long)]
    report_only: bool,

    /// Restart the API server for its loopback certificate only with this many healthy peers
    #[arg(long, value_name = "COUNT", default_value = "2")]
    peers_for_api_restart: usize,

    /// How often to check [default: a thirtieth of --renew-before, 10m at most]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    interval: Option<Duration>,

    /// Time for each component to come back; the kubelet's back-off can take 5m
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "6m")]
    timeout: Duration,

    /// The name of this Node [default: the host's name]
    #[arg(long, value_name = "NAME", value_parser = certshift_kube::legacy::api::object_name)]
    node_name: Option<String>,

    #[command(flatten)]
    access: Access,
}

pub async fn run(settings: Settings, node: Node, admin: Option<&Endpoint>) -> Result<(), Problem> {
    if settings.lifetime < Duration::from_secs(10)
        || settings.renew_before.is_some_and(|it| it >= settings.lifetime)
    {
        let message =
            "must be at least 10s, and longer than --renew-before, or each check would renew";
        return Err(Problem::new(
            Code::InvalidConfig,
            "--lifetime",
            message,
            "lengthen it, or shorten --renew-before",
        ));
    }
    let shutdown = Shutdown::on_signals()?;
    let admin = AdminServer::bind(admin).await?;
    certshift_node::check(&node, None).await?;
    let vitals = Arc::new(Vitals::default());
    admin.serve(vec![vitals.clone()]);
    let name = settings
        .node_name
        .clone()
        .unwrap_or_else(|| certshift_kube::legacy::host_name().to_lowercase());
    tracing::info!("looking after {name}, every {}", duration::format(settings.interval()));
    let mut agent = Agent::new(settings, node, name, vitals);
    let work = async {
        loop {
            let pause = agent.round().await;
            tokio::time::sleep(pause).await;
        }
    };
    // Ending halfway is safe. The Lease is kept, so that no other node begins before the next agent
    // here has finished the work.
    tokio::select! { () = work => {}, () = shutdown.requested() => {} }
    Ok(())
}

impl Settings {
    fn lead_time(&self) -> Duration {
        self.renew_before.unwrap_or(duration::days(90).min(self.lifetime / 3))
    }

    fn interval(&self) -> Duration {
        self.interval
            .unwrap_or((self.lead_time() / 30).min(Duration::from_secs(600)))
            .max(Duration::from_secs(1))
    }
}
