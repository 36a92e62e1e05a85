//! `node renew`: renews the certificates that are due.

use certshift_core::Problem;
use jiff::Timestamp;

use crate::apply::lock::lock_node;
use crate::apply::options::ApplyOptions;
use crate::apply::report::ChangeReport;
use crate::change;
use crate::node::KubeadmNode;
use crate::observe::inventory::Inventory;
use crate::plan::renewal::{self, RenewalPolicy};

/// Renews what `policy` selects, and makes every pending restart, even if nothing was due.
pub async fn renew(
    node: &KubeadmNode,
    policy: RenewalPolicy,
    options: ApplyOptions<'_>,
) -> Result<ChangeReport, Problem> {
    let _lock = lock_node(node, options)?;
    let inventory = Inventory::read(&node.root)?;
    let change = renewal::plan(&node.root, &inventory, policy, Timestamp::now());
    change::run(node, &inventory, change, options).await
}
