//! `node check`: lists the node's certificates, and finds the processes that hold older ones.

mod chains;
pub(crate) mod files;
mod live;
pub(crate) mod report;

use std::time::Duration;

use certshift_core::Problem;

use self::report::CheckReport;
use crate::node::KubeadmNode;
use crate::observe::inventory::Inventory;

/// Checks the node without changing it. `warn_before` replaces each certificate's own warning time.
pub async fn check(
    node: &KubeadmNode,
    warn_before: Option<Duration>,
) -> Result<CheckReport, Problem> {
    let inventory = Inventory::read(&node.root)?;
    let mut report = files::check_files(node, &inventory, warn_before);
    if node.is_live {
        live::check_components(&node.root, &inventory, warn_before, &mut report).await;
    }
    report.certificates.sort_by_key(|row| (row.listing.expires, row.name.as_str()));
    report.problems.sort_by_key(|problem| (problem.severity, problem.code));
    Ok(report)
}
