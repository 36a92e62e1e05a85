//! The content of the admin endpoint's routes.

use std::sync::Arc;

use certshift_core::text::printable_json;
use certshift_core::{CertificateSummary, Problem};
use certshift_files::FileSetStatus;
use serde_json::{Map, Value, json};

use super::source::AdminSource;
use crate::heartbeat::stalled_loops;
use crate::{Labels, Metrics, log_queue};

/// A route whose body may be large.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Report {
    Status,
    Metrics,
}

impl Report {
    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::Status => "application/json",
            Self::Metrics => "text/plain; version=0.0.4; charset=utf-8",
        }
    }

    pub(super) fn render(self, sources: &[Arc<dyn AdminSource>]) -> String {
        let loaded = certshift_files::statuses();
        match self {
            Self::Status => {
                printable_json(&format!("{:#}\n", status(&loaded, sources))).into_owned()
            }
            Self::Metrics => metrics(&loaded, sources),
        }
    }
}

pub(super) fn unhealthy_reason(sources: &[Arc<dyn AdminSource>]) -> Option<String> {
    let stalled = stalled_loops().first().map(Problem::summary);
    stalled.or_else(|| sources.iter().find_map(|source| source.unhealthy_reason()))
}

pub(super) fn not_ready_reason(sources: &[Arc<dyn AdminSource>]) -> Option<String> {
    let unusable =
        certshift_files::first_unusable().map(|path| format!("{} has expired", path.display()));
    unusable.or_else(|| sources.iter().find_map(|source| source.not_ready_reason()))
}

fn problems(loaded: &[FileSetStatus], sources: &[Arc<dyn AdminSource>]) -> Vec<Problem> {
    let own = sources.iter().flat_map(|source| source.problems());
    loaded
        .iter()
        .flat_map(|status| status.problems.clone())
        .chain(own)
        .chain(stalled_loops())
        .collect()
}

fn status(loaded: &[FileSetStatus], sources: &[Arc<dyn AdminSource>]) -> Value {
    let mut status = Map::new();
    sources.iter().for_each(|source| source.status(&mut status));
    let sets = loaded.iter().map(|set| {
        json!({
            "kind": set.kind.as_str(),
            "paths": set.paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "generation": set.generation,
            "loaded_at": format!("{:.3}", set.loaded_at),
            "failures": set.failures,
            "certificates": set.certificates.iter().map(|each| CertificateSummary::new(set.name(), each)).collect::<Vec<_>>(),
        })
    });
    status.insert("version".to_owned(), env!("CARGO_PKG_VERSION").into());
    status.insert("ready".to_owned(), not_ready_reason(sources).is_none().into());
    status.insert("loaded".to_owned(), sets.collect());
    status.insert("problems".to_owned(), json!(problems(loaded, sources)));
    Value::Object(status)
}

fn metrics(loaded: &[FileSetStatus], sources: &[Arc<dyn AdminSource>]) -> String {
    let mut metrics = Metrics::default();
    metrics.gauge(
        "certshift_build_info",
        "Always 1",
        &[("version", &env!("CARGO_PKG_VERSION"))],
        1,
    );
    metrics.counter(
        "certshift_log_dropped_lines",
        "Log lines that were dropped because standard error was not being read",
        &[],
        log_queue::dropped_lines(),
    );
    metrics.problems(&problems(loaded, sources));
    for set in loaded {
        let (kind, path) = (set.kind.as_str(), set.name());
        let labels: Labels<'_> = &[("kind", &kind), ("path", &path)];
        metrics.counter(
            "certshift_reloads",
            "Changes loaded since the start",
            labels,
            set.generation - 1,
        );
        metrics.counter(
            "certshift_reload_failures",
            "Replacements that were refused",
            labels,
            set.failures,
        );
        metrics.gauge(
            "certshift_reload_failing",
            "1 while something on disk is being refused",
            labels,
            set.failing,
        );
        metrics.time(
            "certshift_loaded_timestamp_seconds",
            "When the value in use was loaded",
            labels,
            set.loaded_at,
        );
        for certificate in &set.certificates {
            metrics.time(
                "certshift_loaded_certificate_expiry_timestamp_seconds",
                "When each loaded certificate expires",
                &[
                    ("kind", &kind),
                    ("path", &path),
                    ("sha256", &certificate.fingerprint()),
                    ("subject", certificate.subject()),
                ],
                certificate.validity().not_after,
            );
        }
    }
    sources.iter().for_each(|source| source.metrics(&mut metrics));
    metrics.encode()
}
