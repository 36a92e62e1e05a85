//! `certshift status`.

mod authority;
mod cluster;
mod host;
mod resource;
mod rotation;
mod users;

use std::path::PathBuf;

use certshift_core::Problem;
use certshift_host::run::Config;
use certshift_kube::Kind;

use self::cluster::Scope;
use crate::exit::Exit;
use crate::flags::{CLUSTER_HEADING, ClusterFlags};
use crate::output::ReportFormat;
use crate::resource_name;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Name of a ServiceCertificate, or clusterauthority/NAME. Give secret/NAME or configmap/NAME
    /// to list the workloads that use that object [default: all]
    #[arg(value_name = "NAME")]
    name: Option<String>,

    /// Show the status of the `certshift run` process that uses this configuration file, instead of
    /// a cluster
    #[arg(long, value_name = "CONFIG", conflicts_with_all = ClusterFlags::IDS, conflicts_with = "name")]
    config: Option<PathBuf>,

    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ReportFormat,

    #[command(flatten)]
    cluster: ClusterFlags,

    /// Show the ServiceCertificates of all namespaces, and the ClusterAuthorities
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "name", "config"], help_heading = CLUSTER_HEADING)]
    all_namespaces: bool,
}

pub(crate) async fn run(args: &Args) -> Result<Exit, Problem> {
    let shown = match &args.config {
        Some(path) => host::show(&Config::load(path)?, args.output),
        None => show_in_cluster(args).await,
    };
    args.output.or_print_problem(shown)
}

async fn show_in_cluster(args: &Args) -> Result<Exit, Problem> {
    let kinds = [Kind::Secret, Kind::ConfigMap, Kind::ServiceCertificate, Kind::ClusterAuthority];
    let fix = "write secret/NAME, configmap/NAME, clusterauthority/NAME, or the name of a ServiceCertificate";
    let named =
        args.name.as_deref().map(|text| resource_name::parse(text, &kinds, fix)).transpose()?;
    let (client, namespace) = args.cluster.connect().await?;
    let scope = match named {
        Some((Kind::ServiceCertificate, name)) => {
            Scope::Certificate { namespace: &namespace, name }
        }
        Some((Kind::ClusterAuthority, name)) => Scope::Authority(name),
        Some((kind, name)) => {
            return users::show(&client, &kind.named(&namespace, name), args.output).await;
        }
        None if args.all_namespaces => Scope::Cluster,
        None => Scope::Namespace(&namespace),
    };
    cluster::show(&client, scope, args.output).await
}
