//! `certshift check`: its flags, its progress bar and its table.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use certshift_check::{
    CheckOptions, CheckReport, Inventory, ListedCrl, ScanProgress, add_metrics, check, export,
};
use certshift_core::{Code, Problem, Validity, duration, text};
use certshift_runtime::listing::ListedCertificate;
use certshift_runtime::probe::ProbeTarget;
use certshift_runtime::{Endpoint, Metrics};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;

use crate::exit::Exit;
use crate::flags::{ClusterFlags, DaemonFlags};
use crate::output::table::{self, Fit, plain};
use crate::output::{Terminal, expiry, with_terminal};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("place").args(ClusterFlags::IDS).multiple(true).requires("cluster"))]
#[command(mut_arg("namespace", |arg| arg.help("Check only this namespace")))]
pub(crate) struct Args {
    /// Files, folders, kubeconfigs and endpoints to check [default: .]
    #[arg(value_name = "PATH | HOST:PORT | URL")]
    targets: Vec<PathBuf>,

    /// Check the Secrets, ConfigMaps and caBundles of a cluster. Use -n to check only one namespace
    #[arg(long)]
    cluster: bool,

    /// Check that this endpoint serves one of the certificate chains in the files; may be repeated
    #[arg(long, value_name = "HOST:PORT | URL")]
    served: Vec<ProbeTarget>,

    /// Server name (SNI) to send to endpoints
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    server_name: Option<String>,

    /// Require every chain to lead to a CA in this file or folder; may be repeated
    #[arg(long, value_name = "PATH")]
    ca: Vec<PathBuf>,

    /// Private key that the certificates in the named files must match [default: a key in or beside
    /// each file]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,

    /// File whose first line is the password of encrypted keys and PKCS#12 files
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// Warn this long before a certificate expires [default: 28d, or 30% of its lifetime if that is
    /// less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    warn: Option<Duration>,

    /// Time limit for each TLS handshake with an endpoint
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "5s")]
    timeout: Duration,

    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table", conflicts_with = "admin")]
    output: Format,

    /// Time between scans. With --admin, check keeps running as a Prometheus exporter
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "1m", requires = "admin")]
    interval: Duration,

    #[command(flatten)]
    kubectl: ClusterFlags,

    /// Check every namespace, which is the default with --cluster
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
    let options = args.options()?;
    let cluster = if args.cluster { Some(args.kubectl.connect().await?.0) } else { None };
    let scan_cluster = async || match &cluster {
        Some(cluster) => {
            certshift_check::cluster::gather(cluster, args.kubectl.namespace.as_deref(), &options)
                .await
        }
        None => Inventory::default(),
    };
    if let Some(address) = &args.daemon.admin {
        let interval = args.interval.max(Duration::from_millis(100));
        return export(&options, address, interval, scan_cluster).await.map(|()| Exit::Success);
    }
    let progress = Arc::new(ScanProgress::default());
    let bar = io::stderr().is_terminal().then(|| show_progress(progress.clone()));
    let report = check(&options, scan_cluster().await, &progress).await;
    bar.inspect(ProgressBar::finish_and_clear);
    let report = report?;

    with_terminal(|terminal| match args.output {
        Format::Table => print_table(terminal, &report),
        Format::Json => terminal.json(&report),
        Format::Prometheus => {
            let mut metrics = Metrics::default();
            add_metrics(&mut metrics, &report, &options, report.checked_at);
            metrics.problems(&report.problems);
            terminal.write_all(metrics.encode().as_bytes())
        }
    })?;
    Ok(Exit::after_report(&report.problems))
}

impl Args {
    fn options(&self) -> Result<CheckOptions, Problem> {
        let (mut paths, mut endpoints) = (Vec::new(), Vec::new());
        for target in &self.targets {
            match as_endpoint(target)? {
                Some(endpoint) => endpoints.push(endpoint),
                None => paths.push(target.clone()),
            }
        }
        if paths.is_empty() && !self.served.is_empty() {
            return Err(needs_a_file("--served"));
        }
        if paths.is_empty() && self.key.is_some() {
            return Err(needs_a_file("--key"));
        }
        if self.targets.is_empty() && !self.cluster {
            paths.push(".".into());
        }
        Ok(CheckOptions {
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

/// Reads a target as a URL or `HOST:PORT`, unless a file or folder has that name.
fn as_endpoint(target: &Path) -> Result<Option<ProbeTarget>, Problem> {
    let Some(text) = target.to_str().filter(|_| !target.exists()) else { return Ok(None) };
    match (text.parse(), text.split_once("://")) {
        // The rest of the URL may hold a password.
        (Err(fix), Some((scheme, _))) => {
            let source = format!("the {scheme}:// URL");
            Err(Problem::new(Code::InvalidConfig, source, "names no endpoint to check", fix))
        }
        (parsed, _) => Ok(parsed.ok()),
    }
}

fn needs_a_file(flag: &str) -> Problem {
    let fix = "name the certificate's file too";
    Problem::new(Code::InvalidConfig, flag, "has no file to compare with", fix)
}

fn parse_host(name: &str) -> Result<String, String> {
    let endpoint = format!("{name}:443").parse::<Endpoint>().ok().filter(|_| !name.is_empty());
    endpoint
        .map(|endpoint| endpoint.host)
        .ok_or_else(|| "give a DNS name, without a port".to_owned())
}

/// Starts a progress bar, which appears only if the scan takes long.
fn show_progress(progress: Arc<ScanProgress>) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} files");
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let updated_bar = bar.clone();
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_millis(300)).await;
        while !updated_bar.is_finished() {
            if let listed @ 1.. = progress.listed.load(Relaxed) {
                updated_bar.set_length(listed);
                updated_bar.set_position(progress.read.load(Relaxed));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    bar
}

fn print_table(terminal: &mut Terminal, report: &CheckReport) -> io::Result<()> {
    let columns = [
        ("EXPIRES", Fit::Fixed),
        ("ON", Fit::Omit),
        ("USED", Fit::Omit),
        ("STATUS", Fit::Fixed),
        ("SUBJECT", Fit::CutEnd),
        ("SOURCE", Fit::CutStart),
    ];
    let row = |listed: &ListedCertificate| {
        let certificate = &listed.certificate;
        let mut name = certificate.subject().short();
        if name.is_empty()
            && let Some(alt_name) = certificate.alt_names().first()
        {
            name = alt_name.to_string();
        }
        let notes: String = listed.notes().map(|note| format!(" ({note})")).collect();
        let [expires, on, used, status] = expiry::cells(listed, report.checked_at);
        [expires, on, used, status, plain(name + &notes), plain(&listed.origin)]
    };
    let crl_row = |listed: &ListedCrl| {
        let crl = &listed.crl;
        let not_after = crl.next_update().unwrap_or(Timestamp::MAX);
        let validity = Validity { not_before: crl.this_update(), not_after };
        let [expires, on, used, status] =
            expiry::cells_of(validity, listed.status, report.checked_at);
        let name = format!("CRL of {}", crl.issuer().short());
        [expires, on, used, status, plain(name), plain(&listed.origin)]
    };
    if !report.certificates.is_empty() || !report.crls.is_empty() {
        let rows = report.certificates.iter().map(row).chain(report.crls.iter().map(crl_row));
        table::print(terminal, columns, rows)?;
    }
    terminal.problems(&report.problems)?;
    writeln!(terminal)?;
    for what in &report.not_checked {
        writeln!(terminal, "not checked: {}", text::printable(what))?;
    }
    write!(terminal, "{}, ", text::count(report.certificates.len(), "certificate"))?;
    if !report.crls.is_empty() {
        write!(terminal, "{}, ", text::count(report.crls.len(), "CRL"))?;
    }
    writeln!(terminal, "{}", text::count(report.problems.len(), "problem"))
}
