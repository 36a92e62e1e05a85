//! Prints a plan without carrying it out.

use super::file_steps::{changed_certificate, describe_write, no_file_line};
use super::report::ChangeReport;
use crate::node::KubeadmNode;
use crate::observe::backup::BackupDir;
use crate::plan::steps::{FileStep, LiveStep, Plan};

pub(crate) fn preview(
    node: &KubeadmNode,
    plan: &Plan,
    print: &dyn Fn(&str),
    report: &mut ChangeReport,
) {
    no_file_line(plan).inspect(|line| print(line));
    for step in &plan.files {
        match step {
            FileStep::FinishKeyChange { source, .. } => {
                print(&format!("would separate {source} from its certificate"));
            }
            FileStep::BackUp(_) => {
                print(&format!("would back up to {}", BackupDir::of(node).path().display()));
            }
            FileStep::Edit(edit) => {
                print(&format!("would write {}: {}", edit.source, edit.reason));
                report.edited.push(edit.source.clone());
            }
            FileStep::Write(write) => {
                print(&format!("would {} {}", plan.command.verb(), describe_write(write)));
                report.changed.push(changed_certificate(write));
            }
        }
    }
    for step in &plan.live {
        for component in step.restarts() {
            print(&format!("would restart {component}"));
            report.restarted.push(component);
        }
        if let LiveStep::VerifyApiServer { may_restart: true, stale: Some(_) } = step {
            print("would prompt kube-apiserver to reload, and restart it if it does not");
        }
    }
}
