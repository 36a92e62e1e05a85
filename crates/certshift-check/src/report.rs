//! The result of a check, as JSON and as x509-certificate-exporter's metrics.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;

use certshift_core::{Code, Problem, rfc3339};
use jiff::Timestamp;
use serde::Serialize;

use super::{ListedCertificate, Origin, Request};
use certshift_runtime::Metrics;

const NAME_LABELS: [(&str, &str, &str); 6] = [
    ("C", "subject_C", "issuer_C"),
    ("ST", "subject_ST", "issuer_ST"),
    ("L", "subject_L", "issuer_L"),
    ("O", "subject_O", "issuer_O"),
    ("OU", "subject_OU", "issuer_OU"),
    ("CN", "subject_CN", "issuer_CN"),
];

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Soonest to expire first.
    pub certificates: Vec<ListedCertificate>,
    /// Errors first.
    pub problems: Vec<Problem>,
    #[serde(rename = "checked_at", serialize_with = "rfc3339")]
    pub now: Timestamp,
}

impl Report {
    pub fn sort(&mut self) {
        self.certificates.sort_by_cached_key(|entry| {
            (entry.expires, entry.origin.to_string(), entry.certificate.is_ca())
        });
        self.problems.sort_by(|a, b| {
            (a.severity, a.code, &a.source, &a.message)
                .cmp(&(b.severity, b.code, &b.source, &b.message))
        });
        self.problems.dedup();

        // A stale process is found apart from the certificate that it concerns.
        let stale: HashSet<_> = self
            .problems
            .iter()
            .filter(|problem| problem.code == Code::Stale)
            .map(|problem| &problem.source)
            .collect();
        for entry in self
            .certificates
            .iter_mut()
            .filter(|entry| !stale.is_empty() && !entry.certificate.is_ca())
        {
            entry.status =
                entry.status.or(stale.contains(&entry.origin.to_string()).then_some(Code::Stale));
        }
    }

    /// With that exporter's names and labels, so that its dashboards and alerts work.
    pub fn metrics(&self, request: &Request, metrics: &mut Metrics, now: Timestamp) {
        for entry in &self.certificates {
            let owned = labels_of(entry);
            let labels: Vec<_> =
                owned.iter().map(|(name, value)| (*name, value as &dyn Display)).collect();
            let validity = entry.certificate.validity();
            let seconds_until = |time: Timestamp| time.as_second() - now.as_second();
            metrics.time(
                "x509_cert_not_after",
                "When the certificate expires",
                &labels,
                validity.not_after,
            );
            metrics.time(
                "x509_cert_not_before",
                "When the certificate becomes valid",
                &labels,
                validity.not_before,
            );
            metrics.gauge(
                "x509_cert_expired",
                "1 if the certificate has expired",
                &labels,
                validity.is_expired(now),
            );
            metrics.gauge(
                "x509_cert_expires_in_seconds",
                "Time until it expires",
                &labels,
                seconds_until(validity.not_after),
            );
            metrics.gauge(
                "x509_cert_valid_since_seconds",
                "Time since it became valid",
                &labels,
                -seconds_until(validity.not_before),
            );
            metrics.gauge("x509_cert_error", "1 for a source that could not be read", &labels, 0);
        }
        let failed: Vec<_> = self
            .problems
            .iter()
            .filter(|problem| matches!(problem.code, Code::Unreadable | Code::Unreachable))
            .collect();
        for problem in &failed {
            let owned = match problem.code {
                Code::Unreachable => vec![("endpoint", problem.source.clone())],
                _ => file_labels(Path::new(&problem.source)),
            };
            let labels: Vec<_> =
                owned.iter().map(|(name, value)| (*name, value as &dyn Display)).collect();
            metrics.gauge("x509_cert_error", "1 for a source that could not be read", &labels, 1);
        }
        let paths = request.paths.iter().map(|path| ("file", path.display().to_string()));
        let endpoints = request
            .endpoints
            .iter()
            .chain(&request.served)
            .map(|endpoint| ("endpoint", endpoint.to_string()));
        for (kind, name) in paths.chain(endpoints) {
            let is_up = failed.iter().all(|problem| problem.source != name);
            metrics.gauge(
                "x509_source_up",
                "1 if the source could be read",
                &[("source_kind", &kind), ("source_name", &name)],
                is_up,
            );
        }
        metrics.gauge("x509_read_errors", "Sources that could not be read", &[], failed.len());
        metrics.gauge(
            "x509_exporter_build_info",
            "Always 1",
            &[("version", &env!("CARGO_PKG_VERSION"))],
            1,
        );
        metrics.time(
            "certshift_check_timestamp_seconds",
            "When the last scan ended",
            &[],
            self.now,
        );
    }
}

fn labels_of(entry: &ListedCertificate) -> Vec<(&'static str, String)> {
    let mut labels = match &*entry.origin {
        Origin::File(path) => file_labels(path),
        Origin::Embedded { file, kind, name } => [
            file_labels(file),
            vec![("embedded_kind", kind.to_string()), ("embedded_key", name.clone())],
        ]
        .concat(),
        Origin::Endpoint(endpoint) => vec![("endpoint", endpoint.to_string())],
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
    };
    labels.push(("serial_number", entry.certificate.serial_decimal()));
    for (attribute, subject, issuer) in NAME_LABELS {
        for (label, name) in
            [(subject, entry.certificate.subject()), (issuer, entry.certificate.issuer())]
        {
            labels.extend(name.values(attribute).next().map(|value| (label, value.to_owned())));
        }
    }
    labels
}

fn file_labels(path: &Path) -> Vec<(&'static str, String)> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    vec![("filename", name), ("filepath", path.display().to_string())]
}
