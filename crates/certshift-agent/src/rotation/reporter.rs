//! Writes a participant's report into an annotation on its Node.

use std::cell::RefCell;
use std::time::Instant;

use certshift_core::{PrivateKey, Problem, duration};
use certshift_kube::annotations::ROTATION;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, Kind};
use certshift_node::Signed;
use jiff::Timestamp;

use super::policy::member::HEARTBEAT_INTERVAL;
use super::records::Report;

pub(super) struct Reporter<'a> {
    node_name: &'a str,
    last: RefCell<Option<Written>>,
}

struct Written {
    report: Report,
    keys: Vec<PrivateKey>,
    time: Instant,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(node_name: &'a str) -> Self {
        Self { node_name, last: RefCell::default() }
    }

    /// Signs the report with `keys`, of which a worker has none. Returns whether the Node has it.
    /// The renewal loop reports a Node that cannot be written.
    pub(super) async fn publish(
        &self,
        client: &ApiClient,
        report: &Report,
        keys: &[PrivateKey],
    ) -> bool {
        let is_same = |it: &Written| {
            it.report == *report && it.keys == keys && it.time.elapsed() < HEARTBEAT_INTERVAL
        };
        if self.last.borrow().as_ref().is_some_and(is_same) {
            return true;
        }
        let is_written = self.write(client, report, keys).await.is_ok();
        let written =
            || Written { report: report.clone(), keys: keys.to_vec(), time: Instant::now() };
        self.last.replace(is_written.then(written));
        is_written
    }

    async fn write(
        &self,
        client: &ApiClient,
        report: &Report,
        keys: &[PrivateKey],
    ) -> Result<(), Problem> {
        let report = Report { checked: duration::whole_second(Timestamp::now()), ..report.clone() };
        let patch =
            MergePatch::default().annotation(ROTATION, Some(&Signed::new(report, keys)?.encode()));
        Ok(client.strategic_patch_status(&Kind::Node.named("", self.node_name), patch).await?)
    }
}
