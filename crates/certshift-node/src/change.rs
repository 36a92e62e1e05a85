//! The steps that `renew` and `rollback` share: back up, write, restart, verify and check again.

use certshift_core::{Code, Problem};

use crate::apply::dry_run::preview_restarts;
use crate::apply::options::ApplyOptions;
use crate::apply::report::ChangeReport;
use crate::apply::restart_and_verify::restart_and_verify;
use crate::apply::write::back_up_and_write;
use crate::check::files::check_files;
use crate::names::CertificateName;
use crate::node::KubeadmNode;
use crate::observe::inventory::Inventory;
use crate::plan::change::Change;

/// Carries out `change`, which was planned from `inventory`.
pub(crate) async fn run(
    node: &KubeadmNode,
    inventory: &Inventory,
    change: Change,
    options: ApplyOptions<'_>,
) -> Result<ChangeReport, Problem> {
    let mut report = ChangeReport::new(options, change.problems.clone());
    if node.is_live && change.replaces(CertificateName::ApiServerKubeletClient) {
        options.report_progress(
            "note: open `kubectl exec` and `kubectl logs -f` streams through this API server will be cut once",
        );
    }
    back_up_and_write(node, inventory, &change, options, &mut report)?;

    let after = Inventory::read(&node.root)?;
    if node.is_live && options.dry_run {
        preview_restarts(&node.root, &after, &change, options, &mut report).await;
    } else if node.is_live {
        let loopback_renew_before = change.loopback_renew_before;
        restart_and_verify(&node.root, &after, loopback_renew_before, options, &mut report).await;
    } else if !change.writes.is_empty() {
        options.report_progress(
            "no process was touched: once the node runs, `certshift node renew` there restarts what needs it",
        );
    }
    add_remaining_problems(node, &after, &mut report);
    Ok(report)
}

/// Adds what is still wrong with the files. A dry run leaves out the files that it would replace.
fn add_remaining_problems(node: &KubeadmNode, inventory: &Inventory, report: &mut ChangeReport) {
    for problem in check_files(node, inventory, None).problems {
        let would_be_replaced = report.dry_run
            && report.changed.iter().any(|changed| changed.certificate.source == problem.source);
        // The renewal has said already that a certificate is from none of the node's CAs.
        let is_said = problem.code == Code::CaMismatch
            && report.problems.iter().any(|said| said.source == problem.source);
        if !would_be_replaced && !is_said {
            problem.add_if_new(&mut report.problems);
        }
    }
    report.problems.sort_by_key(|problem| problem.severity);
}
