//! Carries out the steps of a plan that concern processes, one at a time.

use certshift_core::Problem;
use jiff::Timestamp;

use super::live_run::LiveRun;
use super::options::ApplyOptions;
use super::report::ChangeReport;
use super::restart::{due_restart, restart_api_server, restart_user};
use super::rotation_restarts::{await_flags, reload, restart_servers};
use super::verify_servers::{verify_api_server, verify_etcd, verify_kubelet_health};
use super::verify_user::verify_user;
use crate::observe::inventory::Inventory;
use crate::plan::progress::Progress;
use crate::plan::steps::LiveStep;
use crate::root::NodeRoot;

/// `inventory` was read after the writes. Failures become problems in `report`.
pub(crate) async fn run(
    root: &NodeRoot,
    inventory: &Inventory,
    steps: &[LiveStep],
    options: ApplyOptions<'_>,
    report: &mut ChangeReport,
) {
    let (progress, began) = (Progress::default(), Timestamp::now());
    let run = &mut LiveRun { root, inventory, options, report, progress, began };
    for step in steps {
        if run.report.has_lost_permit() {
            return;
        }
        let result =
            if run.progress.allows(step) { perform(run, step).await } else { skip(run, step) };
        if let Err(problem) = result {
            run.progress.record_failure(step, problem.code);
            run.report.record_failure(problem);
        }
    }
}

async fn perform(run: &mut LiveRun<'_>, step: &LiveStep) -> Result<(), Problem> {
    match step {
        LiveStep::Restart(restart) => restart_user(run, &restart.user).await,
        LiveStep::RestartApiServer { reason, .. } => restart_api_server(run, reason).await,
        LiveStep::Reload(user) => reload(run, user).await,
        LiveStep::RestartServers(restart) => restart_servers(run, restart).await,
        LiveStep::AwaitFlags(flags) => await_flags(run, flags).await,
        LiveStep::VerifyKubeletHealth => verify_kubelet_health(run).await,
        LiveStep::VerifyEtcd => verify_etcd(run).await,
        LiveStep::VerifyApiServer { may_restart, .. } => verify_api_server(run, *may_restart).await,
        LiveStep::VerifyUser(user) => verify_user(run, user).await,
    }
}

/// Fails if a restart is still owed because the step is skipped.
fn skip(run: &LiveRun<'_>, step: &LiveStep) -> Result<(), Problem> {
    match step {
        LiveStep::Restart(restart) => {
            due_restart(run, &restart.user).map_or(Ok(()), |(_, it)| Err(it))
        }
        LiveStep::RestartApiServer { reason, .. } => Err(reason
            .clone()
            .with_fix("repair what kept it from being restarted, and run this again")),
        _ => Ok(()),
    }
}
