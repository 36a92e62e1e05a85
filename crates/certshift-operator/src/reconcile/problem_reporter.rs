//! Reports each problem of one object once, when it appears: in the log, and as an Event.

use certshift_core::{Code, Problem, ReportOnce};
use certshift_kube::ApiClient;
use certshift_kube::events::EventTarget;
use certshift_runtime::ProblemLog;

pub(crate) struct ProblemReporter {
    log: ProblemLog,
    events: ReportOnce,
    /// An Event about an unreachable API server can be written only if that is another server.
    emits_unreachable: bool,
}

impl ProblemReporter {
    /// For an object that stands for another cluster.
    pub(crate) fn for_another_cluster() -> Self {
        Self { emits_unreachable: true, ..Self::default() }
    }

    /// `problems` are all that hold now. Without a `writer`, as in a dry run, they are only logged.
    pub(crate) async fn report(
        &mut self,
        writer: Option<&ApiClient>,
        target: &EventTarget,
        problems: &[Problem],
    ) {
        self.log.log_new(problems);
        let new = self.events.update(problems);
        let Some(client) = writer else { return };
        for problem in
            new.into_iter().filter(|it| self.emits_unreachable || it.code != Code::Unreachable)
        {
            target.emit_problem(client, problem).await;
        }
    }

    /// Reports problems for which there is no object to put an Event on.
    pub(crate) fn log_only(&mut self, problems: &[Problem]) {
        self.log.log_new(problems);
        self.events.update(problems);
    }
}

impl Default for ProblemReporter {
    fn default() -> Self {
        Self {
            log: ProblemLog::default(),
            events: ReportOnce::comparing_messages(),
            emits_unreachable: false,
        }
    }
}
