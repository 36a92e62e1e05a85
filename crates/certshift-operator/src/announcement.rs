//! What the log, the metrics and an Event say once a new phase or CA is stored.

use certshift_core::Code;
use certshift_core::gate::Phase;
use certshift_core::rotation::{Plan, Transition};
use certshift_kube::ApiClient;
use certshift_kube::events::EventTarget;
use certshift_runtime::RotationCounters;

#[derive(Clone)]
pub(crate) struct Announcement {
    /// The reason of the Event.
    pub(crate) reason: String,
    pub(crate) line: String,
    pub(crate) kind: ChangeKind,
    /// Why a CA is made, if one is.
    pub(crate) new_ca_reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChangeKind {
    Routine,
    /// Something was lost, and is being recovered from.
    Recovery,
    /// A wait is skipped, which may fail some TLS handshakes.
    ShortCut,
}

impl Announcement {
    pub(crate) fn of(next: &Transition, plan: &Plan) -> Self {
        let kind = match next.is_unusual {
            _ if plan.short_cut => ChangeKind::ShortCut,
            true => ChangeKind::Recovery,
            false => ChangeKind::Routine,
        };
        let new_ca_reason = next.is_new.then(|| plan.reason.clone());
        Self { reason: next.store.phase.to_string(), line: next.line.clone(), kind, new_ca_reason }
    }

    /// For a change that makes no CA.
    pub(crate) fn of_phase(phase: Phase, why: &str, kind: ChangeKind) -> Self {
        Self {
            reason: phase.to_string(),
            line: format!("{phase}: {why}"),
            kind,
            new_ca_reason: None,
        }
    }

    /// Words that follow "would", for a dry run.
    pub(crate) fn describe(&self) -> String {
        match &self.new_ca_reason {
            Some(why) => format!("make a CA and go to {}, because {why}", self.reason),
            None => format!("go to {}", self.line),
        }
    }

    pub(crate) async fn publish(
        &self,
        client: &ApiClient,
        resource: &EventTarget,
        counters: &RotationCounters,
    ) {
        let (object, line) = (&resource.object, &self.line);
        match self.kind {
            ChangeKind::Routine => tracing::info!("{object}: {line}"),
            ChangeKind::Recovery => tracing::warn!("{object}: {line}"),
            ChangeKind::ShortCut => {
                tracing::warn!(code = Code::ShortCut.as_str(), "{object}: {line}");
                counters.count_short_cut();
            }
        }
        if self.new_ca_reason.is_some() {
            counters.count_authority();
        }
        resource.emit(client, &self.reason, line).await;
    }
}
