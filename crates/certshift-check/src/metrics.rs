//! A report as metrics. They have the names and labels of x509-certificate-exporter, so that its
//! dashboards and alerts work.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;

use certshift_core::{Code, Problem};
use certshift_runtime::listing::{ListedCertificate, Origin};
use certshift_runtime::{Labels, Metrics};
use jiff::Timestamp;

use crate::options::CheckOptions;
use crate::report::{CheckReport, ListedCrl};

const ERROR_METRIC: &str = "x509_cert_error";
const ERROR_HELP: &str = "1 for a source that could not be read";

/// The labels for one attribute of a distinguished name.
struct NameLabels {
    attribute: &'static str,
    subject: &'static str,
    issuer: &'static str,
}

const NAME_LABELS: [NameLabels; 6] = [
    NameLabels { attribute: "C", subject: "subject_C", issuer: "issuer_C" },
    NameLabels { attribute: "ST", subject: "subject_ST", issuer: "issuer_ST" },
    NameLabels { attribute: "L", subject: "subject_L", issuer: "issuer_L" },
    NameLabels { attribute: "O", subject: "subject_O", issuer: "issuer_O" },
    NameLabels { attribute: "OU", subject: "subject_OU", issuer: "issuer_OU" },
    NameLabels { attribute: "CN", subject: "subject_CN", issuer: "issuer_CN" },
];

type OwnedLabels = Vec<(&'static str, String)>;

/// Adds the metrics of `report`. Those that depend on the time are computed for `now`.
pub fn add_metrics(
    metrics: &mut Metrics,
    report: &CheckReport,
    options: &CheckOptions,
    now: Timestamp,
) {
    for listed in &report.certificates {
        add_certificate(metrics, listed, now);
    }
    for listed in &report.crls {
        add_crl(metrics, listed, now);
    }
    add_sources(metrics, &report.problems, options);
    let version: Labels<'_> = &[("version", &env!("CARGO_PKG_VERSION"))];
    metrics.gauge("x509_exporter_build_info", "Always 1", version, 1);
    let help = "When the last scan ended";
    metrics.time("certshift_check_timestamp_seconds", help, &[], report.checked_at);
}

fn add_certificate(metrics: &mut Metrics, listed: &ListedCertificate, now: Timestamp) {
    let owned = certificate_labels(listed);
    let labels = borrowed(&owned);
    let mut gauge = |name, help, value: i64| metrics.gauge(name, help, &labels, value);

    let validity = listed.certificate.validity();
    let not_after = validity.not_after.as_second();
    let not_before = validity.not_before.as_second();
    gauge("x509_cert_not_after", "When the certificate expires", not_after);
    gauge("x509_cert_not_before", "When the certificate becomes valid", not_before);
    gauge("x509_cert_expired", "1 if the certificate has expired", validity.is_expired(now).into());
    gauge("x509_cert_expires_in_seconds", "Time until it expires", not_after - now.as_second());
    gauge(
        "x509_cert_valid_since_seconds",
        "Time since it became valid",
        now.as_second() - not_before,
    );
    gauge(ERROR_METRIC, ERROR_HELP, 0);
}

fn add_crl(metrics: &mut Metrics, listed: &ListedCrl, now: Timestamp) {
    let (crl, mut owned) = (&listed.crl, origin_labels(&listed.origin));
    for NameLabels { attribute, issuer, .. } in NAME_LABELS {
        owned.extend(crl.issuer().values(attribute).next().map(|value| (issuer, value.to_owned())));
    }
    owned.extend(crl.number().map(|number| ("crl_number", number)));
    let labels = borrowed(&owned);
    let mut gauge = |name, help, value: i64| metrics.gauge(name, help, &labels, value);

    let (now, issued) = (now.as_second(), crl.this_update().as_second());
    let number = crl.number().map_or(0, |number| number.parse().unwrap_or(i64::MAX));
    gauge("x509_crl_number", "The CRL's number, or 0 if it has none", number);
    gauge("x509_crl_this_update", "When the CRL was issued", issued);
    gauge("x509_crl_fresh_since_seconds", "Time since it was issued", now - issued);
    let due = crl.next_update().map(Timestamp::as_second);
    gauge(
        "x509_crl_stale",
        "1 if its next update is past",
        due.is_some_and(|due| now >= due).into(),
    );
    if let Some(due) = due {
        gauge("x509_crl_next_update", "When the next CRL is due", due);
        gauge("x509_crl_stale_in_seconds", "Time until the next CRL is due", due - now);
    }
}

/// Adds the metrics that say which files and endpoints could be read.
fn add_sources(metrics: &mut Metrics, problems: &[Problem], options: &CheckOptions) {
    let failures: Vec<_> = problems
        .iter()
        .filter(|problem| matches!(problem.code, Code::Unreadable | Code::Unreachable))
        .collect();
    for problem in &failures {
        let labels = match problem.code {
            Code::Unreachable => vec![("endpoint", problem.source.clone())],
            _ => file_labels(Path::new(&problem.source)),
        };
        metrics.gauge(ERROR_METRIC, ERROR_HELP, &borrowed(&labels), 1);
    }
    metrics.gauge("x509_read_errors", "Sources that could not be read", &[], failures.len());

    let paths = options.paths.iter().map(|path| ("file", path.display().to_string()));
    let endpoints = options.endpoints.iter().chain(&options.served);
    let endpoints = endpoints.map(|endpoint| ("endpoint", endpoint.to_string()));
    // A problem with one of an endpoint's addresses has that address after the endpoint's name.
    let down = failures.iter().map(|problem| match problem.source.split_once(" (") {
        Some((endpoint, _)) if problem.code == Code::Unreachable => endpoint,
        _ => &problem.source,
    });
    let down: HashSet<_> = down.collect();
    for (kind, name) in paths.chain(endpoints) {
        let is_up = !down.contains(name.as_str());
        let labels: Labels<'_> = &[("source_kind", &kind), ("source_name", &name)];
        metrics.gauge("x509_source_up", "1 if the source could be read", labels, is_up);
    }
}

fn certificate_labels(listed: &ListedCertificate) -> OwnedLabels {
    let certificate = &listed.certificate;
    let mut labels = origin_labels(&listed.origin);
    labels.push(("serial_number", certificate.serial_decimal()));
    for NameLabels { attribute, subject, issuer } in NAME_LABELS {
        for (label, name) in [(subject, certificate.subject()), (issuer, certificate.issuer())] {
            labels.extend(name.values(attribute).next().map(|value| (label, value.to_owned())));
        }
    }
    labels
}

fn origin_labels(origin: &Origin) -> OwnedLabels {
    match origin {
        Origin::File(path) => file_labels(path),
        Origin::Embedded { parent, kind, name } => {
            let mut labels = origin_labels(parent);
            labels.extend([("embedded_kind", kind.to_string()), ("embedded_key", name.clone())]);
            labels
        }
        Origin::Endpoint(server) => {
            let address = server.address.map(|address| ("address", address.to_string()));
            [("endpoint", server.target.to_string())].into_iter().chain(address).collect()
        }
        Origin::ConfigMap { namespace, name, key } => vec![
            ("configmap_namespace", namespace.clone()),
            ("configmap_name", name.clone()),
            ("configmap_key", key.clone()),
        ],
        Origin::Secret { namespace, name, key } => vec![
            ("secret_namespace", namespace.clone()),
            ("secret_name", name.clone()),
            ("secret_key", key.clone()),
        ],
        Origin::Bundle { kind, name, entry } => vec![
            ("cabundle_resource_kind", (*kind).to_owned()),
            ("cabundle_resource_name", name.clone()),
            ("cabundle_entry", entry.clone().unwrap_or_default()),
        ],
    }
}

fn file_labels(path: &Path) -> OwnedLabels {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    vec![("filename", name), ("filepath", path.display().to_string())]
}

fn borrowed(labels: &OwnedLabels) -> Vec<(&'static str, &dyn Display)> {
    labels.iter().map(|(name, value)| (*name, value as &dyn Display)).collect()
}
