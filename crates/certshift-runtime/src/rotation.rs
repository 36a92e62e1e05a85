//! The log lines and metrics of a rotation, which `run` and the operator share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use certshift_core::Code;
use certshift_core::gate::{Evidence, Phase, Verdict};
use certshift_core::rotation::Plan;
use jiff::Timestamp;

use crate::Labels;
use crate::Metrics;
use certshift_core::CertificateSummary;
use certshift_core::rotation::Transition;

/// Logs a transition once it is stored.
pub fn log_transition(transition: &Transition, plan: &Plan) {
    let line = &transition.line;
    if plan.short_cut {
        tracing::warn!(code = Code::ShortCut.as_str(), "{line}");
    } else if transition.is_unusual {
        tracing::warn!("{line}");
    } else {
        tracing::info!("{line}");
    }
}

#[derive(Debug, Default)]
pub struct RotationCounters {
    leaves: AtomicU64,
    authorities: AtomicU64,
    short_cuts: AtomicU64,
}

impl RotationCounters {
    pub fn count_leaf(&self) {
        self.leaves.fetch_add(1, Relaxed);
    }

    pub fn count_authority(&self) {
        self.authorities.fetch_add(1, Relaxed);
    }

    pub fn count_short_cut(&self) {
        self.short_cuts.fetch_add(1, Relaxed);
    }

    pub fn count_phase(&self, plan: &Plan, stored: &Transition) {
        self.short_cuts.fetch_add(plan.short_cut.into(), Relaxed);
        self.authorities.fetch_add(stored.is_new.into(), Relaxed);
    }

    pub fn metrics(&self, metrics: &mut Metrics) {
        for (kind, count) in [("leaf", &self.leaves), ("authority", &self.authorities)] {
            let help = "Certificates issued since the start";
            metrics.counter("certshift_issued", help, &[("kind", &kind)], count.load(Relaxed));
        }
        let (help, count) = ("Waits that had to be skipped", self.short_cuts.load(Relaxed));
        metrics.counter("certshift_rotation_short_cuts", help, &[], count);
    }
}

/// The present state of one rotation, to be exported as gauges.
pub struct RotationMetrics<'a> {
    pub phase: Phase,
    pub since: Timestamp,
    pub held: usize,
    pub consumers: &'a [Verdict],
    pub leaves: &'a [CertificateSummary],
    pub authorities: &'a [CertificateSummary],
}

impl RotationMetrics<'_> {
    /// Adds the gauges. `rotation_labels` tell this rotation from the others of the same process.
    pub fn metrics(&self, rotation_labels: Labels<'_>, metrics: &mut Metrics) {
        for phase in [Phase::Steady, Phase::Trusting, Phase::Switching, Phase::Retiring] {
            let (help, labels) = (
                "1 for the phase of the CA rotation",
                [rotation_labels, &[("phase", &phase)]].concat(),
            );
            metrics.gauge("certshift_rotation_phase", help, &labels, phase == self.phase);
        }
        let start = "certshift_rotation_phase_start_timestamp_seconds";
        metrics.time(start, "When the phase began", rotation_labels, self.since);
        metrics.gauge(
            "certshift_rotation_held",
            "How many things hold the rotation up",
            rotation_labels,
            self.held,
        );
        for evidence in [Evidence::Current, Evidence::Unverified, Evidence::Stale] {
            let count = self.consumers.iter().filter(|each| each.evidence == evidence).count();
            let name = evidence.as_str();
            let labels = [rotation_labels, &[("evidence", &name)]].concat();
            metrics.gauge(
                "certshift_consumers",
                "Consumers by what is known of them",
                &labels,
                count,
            );
        }
        for (kind, records) in [("leaf", self.leaves), ("authority", self.authorities)] {
            for record in records {
                let labels: Labels<'_> = &[
                    ("kind", &kind),
                    ("path", &record.source),
                    ("sha256", &record.sha256),
                    ("subject", &record.subject),
                ];
                metrics.time(
                    "certshift_stored_certificate_expiry_timestamp_seconds",
                    "When each certificate that certshift keeps expires",
                    &[rotation_labels, labels].concat(),
                    record.not_after,
                );
            }
        }
    }
}
