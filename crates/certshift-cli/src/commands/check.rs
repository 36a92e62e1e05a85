//! `certshift check`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use certshift_check as check;
use certshift_check::Findings;
use certshift_check::Progress;
use certshift_check::Report;
use certshift_check::Request;
use certshift_core::{Code, Problem, duration, text};
use certshift_runtime::Endpoint;
use certshift_runtime::Metrics;
use certshift_runtime::listing::ListedCertificate;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};

use crate::exit::Exit;
use crate::flags::{ClusterFlags, DaemonFlags};
use crate::output::table::{self, Fit, plain};
use crate::output::{Terminal, expiry, with_terminal};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("place").args(ClusterFlags::IDS).multiple(true).requires("cluster"))]
pub(crate) struct Args {
    /// Files, folders, kubeconfigs and endpoints [default: .]
    #[arg(value_name = "PATH | HOST:PORT")]
    targets: Vec<PathBuf>,

    /// Check a cluster's TLS Secrets and caBundles: all of them, or with -n those of one namespace
    #[arg(long)]
    cluster: bool,

    /// An endpoint that should serve a certificate from the files
    #[arg(long, value_name = "HOST:PORT")]
    served: Vec<Endpoint>,

    /// The name to ask endpoints for (SNI)
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    server_name: Option<String>,

    /// A file or folder of CAs that every chain must reach
    #[arg(long, value_name = "PATH")]
    ca: Vec<PathBuf>,

    /// The key of the named files [default: one found in or beside each]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,

    /// Open encrypted keys and PKCS#12 with the first line of this file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// Warn this long before an expiry [default: 28d, or 30% of the lifetime if that is less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    warn: Option<Duration>,

    /// Time for each endpoint to answer
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "5s")]
    timeout: Duration,

    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table", conflicts_with = "admin")]
    output: Format,

    /// With --admin it stays up as an exporter, and scans this often
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "1m", requires = "admin")]
    interval: Duration,

    #[command(flatten)]
    kubectl: ClusterFlags,

    /// With --cluster, the default: every namespace
    #[arg(
        short = 'A',
        long,
        requires = "cluster",
        conflicts_with = "namespace",
        help_heading = "The cluster"
    )]
    all_namespaces: bool,

    #[command(flatten)]
    pub(crate) daemon: DaemonFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Prometheus,
}

pub(crate) async fn run(args: Args) -> Result<Exit, Problem> {
    let request = args.request()?;
    let cluster = if args.cluster { Some(args.kubectl.connect().await?.0) } else { None };
    let in_cluster = async || match &cluster {
        Some(cluster) => {
            certshift_check::cluster::gather(cluster, args.kubectl.namespace.as_deref()).await
        }
        None => Findings::default(),
    };
    if let Some(address) = &args.daemon.admin {
        let interval = args.interval.max(Duration::from_millis(100));
        return check::export(&request, address, interval, in_cluster)
            .await
            .map(|()| Exit::Success);
    }
    let progress = Arc::new(Progress::default());
    let bar = io::stderr().is_terminal().then(|| show_progress(progress.clone()));
    let report = check::check(&request, in_cluster().await, &progress).await;
    bar.inspect(ProgressBar::finish_and_clear);
    let report = report?;

    with_terminal(|terminal| match args.output {
        Format::Table => print_table(terminal, &report),
        Format::Json => terminal.json(&report),
        Format::Prometheus => {
            let mut metrics = Metrics::default();
            report.metrics(&request, &mut metrics, report.now);
            metrics.problems(&report.problems);
            terminal.write_all(metrics.encode().as_bytes())
        }
    })?;
    Ok(Exit::after_report(&report.problems))
}

impl Args {
    fn request(&self) -> Result<Request, Problem> {
        let (mut paths, mut endpoints) = (Vec::new(), Vec::new());
        for target in &self.targets {
            let as_endpoint = |text: &str| Endpoint::of_url(text).or_else(|| text.parse().ok());
            match target.to_str().filter(|_| !target.exists()).and_then(as_endpoint) {
                Some(endpoint) => endpoints.push(endpoint),
                None => paths.push(target.clone()),
            }
        }
        let needs_a_file = [(!self.served.is_empty(), "--served"), (self.key.is_some(), "--key")];
        if let Some((_, flag)) =
            needs_a_file.into_iter().find(|(is_given, _)| *is_given && paths.is_empty())
        {
            return Err(Problem::new(
                Code::InvalidConfig,
                flag,
                "has no file to compare with",
                "name the certificate's file too",
            ));
        }
        if self.targets.is_empty() && !self.cluster {
            paths.push(".".into());
        }
        Ok(Request {
            paths,
            endpoints,
            served: self.served.clone(),
            server_name: self.server_name.clone(),
            ca: self.ca.clone(),
            key: self.key.clone(),
            password_file: self.password_file.clone(),
            warn: self.warn,
            timeout: self.timeout,
        })
    }
}

fn parse_host(name: &str) -> Result<String, String> {
    let endpoint = format!("{name}:443").parse::<Endpoint>().ok().filter(|_| !name.is_empty());
    endpoint
        .map(|endpoint| endpoint.host)
        .ok_or_else(|| "give a DNS name, without a port".to_owned())
}

/// The bar appears only once a scan has turned out to be long.
fn show_progress(progress: Arc<Progress>) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} files");
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let shown = bar.clone();
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_millis(300)).await;
        while !shown.is_finished() {
            if let listed @ 1.. = progress.listed.load(Relaxed) {
                shown.set_length(listed);
                shown.set_position(progress.read.load(Relaxed));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    bar
}

fn print_table(terminal: &mut Terminal, report: &Report) -> io::Result<()> {
    let columns = [
        ("EXPIRES", Fit::Fixed),
        ("ON", Fit::Omit),
        ("USED", Fit::Omit),
        ("STATUS", Fit::Fixed),
        ("SUBJECT", Fit::CutEnd),
        ("SOURCE", Fit::CutStart),
    ];
    let row = |entry: &ListedCertificate| {
        let certificate = &entry.certificate;
        let name = Some(certificate.subject().short()).filter(|name| !name.is_empty());
        let name = name
            .or_else(|| certificate.alt_names().first().map(ToString::to_string))
            .unwrap_or_default();
        let notes: String =
            certificate.defects().iter().map(|defect| format!(" ({defect})")).collect();
        let [expires, on, used, status] = expiry::cells(entry, report.now);
        [expires, on, used, status, plain(name + &notes), plain(&entry.origin)]
    };
    if !report.certificates.is_empty() {
        table::print(terminal, columns, report.certificates.iter().map(row))?;
    }
    terminal.problems(&report.problems)?;
    writeln!(
        terminal,
        "\n{}, {}",
        text::count(report.certificates.len(), "certificate"),
        text::count(report.problems.len(), "problem")
    )
}
