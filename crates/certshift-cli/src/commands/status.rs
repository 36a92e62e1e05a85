//! `certshift status`.

mod cluster;
mod host;
mod rotation;
mod users;

use std::path::PathBuf;

use certshift_core::{Code, Problem};
use certshift_host::run::Config;
use certshift_kube::Kind;

use crate::exit::Exit;
use crate::flags::{CLUSTER_HEADING, ClusterFlags};
use crate::output::ReportFormat;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Name of a ServiceCertificate, or secret/NAME or configmap/NAME to see what uses it [default: all]
    #[arg(value_name = "NAME")]
    name: Option<String>,

    /// Show the `certshift run` that has this configuration, instead of a cluster
    #[arg(long, value_name = "CONFIG", conflicts_with_all = ClusterFlags::IDS, conflicts_with = "name")]
    config: Option<PathBuf>,

    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ReportFormat,

    #[command(flatten)]
    cluster: ClusterFlags,

    /// Show the ServiceCertificates of all namespaces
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
    let (kind, name) = match args.name.as_deref().and_then(|text| text.split_once('/')) {
        Some((kind, name)) => (parse_kind(kind)?, Some(name)),
        None => (None, args.name.as_deref()),
    };
    let (client, namespace) = args.cluster.connect().await?;
    match kind {
        Some(kind) => {
            users::show(&client, &kind.named(&namespace, name.unwrap_or_default()), args.output)
                .await
        }
        None => {
            let namespace = (!args.all_namespaces).then_some(namespace.as_str());
            cluster::show(&client, namespace, name, args.output).await
        }
    }
}

/// Takes kubectl's spellings of a kind. `None` stands for `ServiceCertificate`.
fn parse_kind(kind: &str) -> Result<Option<Kind>, Problem> {
    let kind = kind.to_lowercase();
    match kind.trim_end_matches('s') {
        "secret" => Ok(Some(Kind::Secret)),
        "configmap" | "cm" => Ok(Some(Kind::ConfigMap)),
        "servicecertificate" | "svccert" => Ok(None),
        _ => {
            let fix = "write secret/NAME, configmap/NAME, or the name of a ServiceCertificate";
            Err(Problem::new(Code::InvalidConfig, kind, "is no kind that status shows", fix))
        }
    }
}
