//! Collecting Prometheus metrics for one scrape.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use certshift_core::Problem;
use certshift_core::text::printable;
use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// The samples of one scrape. They are gathered afresh each time, so no series outlives its subject.
#[derive(Debug, Default)]
pub struct Metrics(BTreeMap<&'static str, Family>);

pub type Labels<'a> = &'a [(&'static str, &'a dyn Display)];

#[derive(Debug)]
struct Family {
    help: &'static str,
    kind: MetricType,
    samples: BTreeMap<Vec<(&'static str, String)>, i64>,
}

impl Metrics {
    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: Labels<'_>,
        value: impl TryInto<i64>,
    ) {
        self.add(name, help, MetricType::Gauge, labels, value.try_into().unwrap_or(i64::MAX));
    }

    pub fn time(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: Labels<'_>,
        time: Timestamp,
    ) {
        self.gauge(name, help, labels, time.as_second());
    }

    /// Adds a counter. `_total` is appended to its name.
    pub fn counter(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: Labels<'_>,
        value: u64,
    ) {
        self.add(name, help, MetricType::Counter, labels, value.try_into().unwrap_or(i64::MAX));
    }

    pub fn problems(&mut self, problems: &[Problem]) {
        let mut counts = BTreeMap::<_, i64>::new();
        for problem in problems {
            *counts.entry((problem.code, problem.severity, &problem.source)).or_default() += 1;
        }
        for ((code, severity, source), count) in counts {
            let labels: Labels<'_> =
                &[("code", &code), ("severity", &severity.as_str()), ("source", source)];
            self.gauge("certshift_problems", "Problems that hold now", labels, count);
        }
    }

    /// Encodes the samples in Prometheus's text format.
    pub fn encode(self) -> String {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }

    /// A repeated series would fail the whole scrape, so only its first value is kept.
    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        kind: MetricType,
        labels: Labels<'_>,
        value: i64,
    ) {
        let labels = labels
            .iter()
            .map(|(label, value)| (*label, printable(&value.to_string()).into_owned()))
            .collect();
        self.0
            .entry(name)
            .or_insert(Family { help, kind, samples: BTreeMap::new() })
            .samples
            .entry(labels)
            .or_insert(value);
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, Family { help, kind, samples }) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let sample = family.encode_family(labels)?;
                match kind {
                    MetricType::Counter => {
                        ConstCounter::new(value.unsigned_abs()).encode(sample)?
                    }
                    _ => ConstGauge::new(*value).encode(sample)?,
                }
            }
        }
        Ok(())
    }
}
