//! What there is to do on this node, and doing it. No API is involved.

use std::time::Duration;

use certshift_core::{Code, Problem, duration, text};
use certshift_node::{Conduct, Due, Listed, Node, Outcome, Report};
use jiff::Timestamp;

use super::{API_SERVER, Settings};

/// What a renewal would do now.
pub(crate) struct Work {
    pub(crate) preview: Outcome,
    /// Until the first expiry that it would avert.
    left: Duration,
    lead_time: Duration,
}

impl Work {
    pub(crate) async fn foresee(settings: &Settings, node: &Node) -> Result<Self, Problem> {
        let preview = renew(settings, node, true, true).await?;
        let report = certshift_node::check(node, None).await?;
        let is_due = |listed: &&Listed| match listed.renewed_by {
            "restart" => preview.restarted.iter().any(|name| name == API_SERVER),
            _ => preview.changed.iter().any(|changed| changed.name == listed.name),
        };
        let (now, lead_time) = (Timestamp::now(), settings.lead_time());
        let first =
            report.certificates.iter().filter(is_due).map(|listed| listed.entry.expires).min();
        // What a process still holds cannot be read. It had the lead time left when it was replaced.
        let replaced =
            renewable(&report).map(|it| it.entry.certificate.validity().not_before).max();
        let held_until = replaced.map(|time| duration::after(time, lead_time));
        Ok(Self {
            left: duration::between(now, first.or(held_until).unwrap_or(now)),
            preview,
            lead_time,
        })
    }

    pub(crate) fn is_none(&self) -> bool {
        self.preview.changed.is_empty() && self.preview.restarted.is_empty()
    }

    /// It is the rest of a renewal that was cut off, or that someone else made.
    pub(crate) fn is_half_done(&self) -> bool {
        self.preview.changed.is_empty() && self.preview.restarted.iter().any(|it| it != API_SERVER)
    }

    pub(crate) fn is_only_an_api_restart(&self) -> bool {
        self.preview.changed.is_empty() && self.preview.restarted == [API_SERVER]
    }

    /// It waits for nothing but its turn.
    pub(crate) fn is_urgent(&self) -> bool {
        !self.is_none() && self.left < self.lead_time / 3
    }

    /// It does not even wait for an API.
    pub(crate) fn is_last_chance(&self) -> bool {
        !self.is_none() && self.left < self.lead_time / 10
    }
}

pub(crate) async fn renew(
    settings: &Settings,
    node: &Node,
    dry_run: bool,
    allow_api_restart: bool,
) -> Result<Outcome, Problem> {
    let say = |line: &str| {
        if !dry_run {
            tracing::info!("{}", text::printable(line));
        }
    };
    let conduct = Conduct { dry_run, allow_api_restart, timeout: settings.timeout, say: &say };
    let due = settings.renew_before.map_or(Due::ByDefault, Due::FilesWithin);
    certshift_node::renew(node, due, settings.lifetime, conduct).await
}

/// `--renew-before` is the warning time of what the agent renews, and only if it `is_late` with that.
/// All else keeps its own.
pub(crate) async fn check(
    settings: &Settings,
    node: &Node,
    is_late: bool,
) -> Result<Report, Problem> {
    let mut report = certshift_node::check(node, None).await?;
    let ours: Vec<_> = renewable(&report).map(|listed| listed.entry.origin.to_string()).collect();
    let is_ours =
        |problem: &Problem| problem.code == Code::Expiring && ours.contains(&problem.source);
    report.problems.retain(|problem| !is_ours(problem));
    if is_late {
        let files = Node { is_live: false, ..node.clone() };
        let timely = certshift_node::check(&files, settings.renew_before).await?;
        report.problems.extend(timely.problems.into_iter().filter(is_ours));
    }
    Ok(report)
}

fn renewable(report: &Report) -> impl Iterator<Item = &Listed> {
    report.certificates.iter().filter(|listed| listed.renewed_by == "certshift")
}
