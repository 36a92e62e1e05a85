//! `node renew`, `extend` and `rollback`: makes the plan, and previews it or carries it out.

use std::time::Duration;

use certshift_agent::{ManualRun, cluster_lifetime};
use certshift_core::Problem;
use certshift_node::{
    ChangeReport, KubeadmNode, Lifetime, NodeExtension, Observation, Plan, RenewalPolicy, Rollback,
    RotationObservation, apply, plan_renewal, preview,
};

use super::args::ApplyArgs;
use super::print;
use crate::exit::Exit;
use crate::output::ReportFormat;

#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Renew(RenewalPolicy),
    Extend(Duration),
    Rollback { backup: Option<&'a str>, only: &'a [String] },
}

pub(super) async fn run(
    change: Change<'_>,
    node: &KubeadmNode,
    args: &ApplyArgs,
    output: ReportFormat,
) -> Result<Exit, Problem> {
    let on_progress = &|line: &str| output.progress(line);
    let planner = Planner { change, node, args, on_progress };
    let report = if args.dry_run {
        planner
            .with_plan(async |observation, plan| Ok(preview(node, observation, plan, on_progress)))
            .await?
    } else {
        let run = ManualRun { node, takeover: args.takeover(), timeout: args.timeout, on_progress };
        run.locked(async |lock, options| {
            planner
                .with_plan(async |observation, plan| {
                    apply(node, lock, observation, plan, options).await
                })
                .await
        })
        .await?
    };
    print::change_report(&report, output)?;
    Ok(if report.has_failed() { Exit::ProblemFound } else { Exit::Success })
}

struct Planner<'a> {
    change: Change<'a>,
    node: &'a KubeadmNode,
    args: &'a ApplyArgs,
    on_progress: &'a dyn Fn(&str),
}

impl Planner<'_> {
    async fn with_plan(
        &self,
        act: impl AsyncFnOnce(&Observation, &Plan) -> Result<ChangeReport, Problem>,
    ) -> Result<ChangeReport, Problem> {
        let observation = Observation::of(self.node).await?;
        let plan = match self.change {
            Change::Extend(lifetime) => Ok(self.plan_extension(lifetime).await?),
            Change::Renew(policy) => Ok(plan_renewal(&observation, self.complete(policy).await)),
            Change::Rollback { backup, only } => {
                Rollback::read(self.node, &observation, backup, only)?.plan(&observation)
            }
        };
        match plan {
            Ok(mut plan) => {
                if !self.args.allow_api_restart {
                    plan.forbid_api_restart();
                }
                act(&observation, &plan).await
            }
            Err(problems) => {
                (self.on_progress)("nothing was restored");
                Ok(ChangeReport { dry_run: self.args.dry_run, problems, ..ChangeReport::default() })
            }
        }
    }

    async fn plan_extension(&self, lifetime: Duration) -> Result<Plan, Problem> {
        let mut observation = RotationObservation::of_files(self.node)?;
        let mut extension = NodeExtension::new(&observation, lifetime)?;
        if self.args.allow_api_restart {
            extension.allow_api_restart();
        }
        if self.node.is_live {
            observation.add_probes(extension.assignment(), &[]).await;
        }
        Ok(extension.plan(&observation))
    }

    /// Adds the lifetime that the cluster is configured for, if the policy follows that.
    async fn complete(&self, policy: RenewalPolicy) -> RenewalPolicy {
        if policy.lifetime != Lifetime::Keep || !self.node.is_live {
            return policy;
        }
        let configured_lifetime = cluster_lifetime(self.node).await.unwrap_or_else(|problem| {
            (self.on_progress)(&format!(
                "note: kubeadm's ConfigMap could not be read, so the lifetimes come from this node's files: {}",
                problem.summary()
            ));
            None
        });
        RenewalPolicy { configured_lifetime, ..policy }
    }
}
