//! The log of long-running commands, on standard error.

use std::fmt;
use std::io::{self, Write};

use certshift_core::Problem;
use certshift_runtime::log_queue::{self, LogLine};
use clap::ValueEnum;
use jiff::Timestamp;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::output::PrintableJson;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn start(format: LogFormat) -> io::Result<()> {
    log_queue::start()?;
    let level = std::env::var("CERTSHIFT_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(Level::INFO);
    // Other crates' debug output may hold what they send and receive.
    let registry =
        tracing_subscriber::registry().with(Targets::new().with_target("certshift", level));
    // Internal errors would be printed directly, which can block or panic.
    let layer =
        tracing_subscriber::fmt::layer().with_writer(LogLine::default).log_internal_errors(false);
    let _ = match format {
        LogFormat::Text => registry.with(layer.event_format(Plain)).try_init(),
        LogFormat::Json => {
            let layer = layer.with_writer(|| PrintableJson(LogLine::default()));
            registry.with(layer.json().flatten_event(true).with_target(false)).try_init()
        }
    };
    Ok(())
}

/// The problem that ends the command.
pub(crate) fn fatal(problem: &Problem, format: Option<LogFormat>) {
    match format {
        Some(LogFormat::Json) => tracing::error!(
            code = problem.code.as_str(),
            source = problem.source,
            fix = problem.fix,
            "{}",
            problem.summary()
        ),
        Some(LogFormat::Text) => drop(writeln!(LogLine::default(), "error: {problem}")),
        None => drop(writeln!(io::stderr(), "error: {problem}")),
    }
}

/// `2026-01-01T00:00:00.000Z  WARN message [code]; fix: …`, always on one line.
struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Plain
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = Line::default();
        event.record(&mut line);
        let text = line.message + &line.rest;
        writeln!(
            writer,
            "{:.3} {:>5} {}",
            Timestamp::now(),
            event.metadata().level(),
            certshift_core::text::printable(&text)
        )
    }
}

#[derive(Default)]
struct Line {
    message: String,
    rest: String,
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            "code" => self.rest += &format!(" [{value:?}]"),
            name => self.rest += &format!("; {name}: {value:?}"),
        }
    }
}
