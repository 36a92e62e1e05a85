//! Carries out the steps of a plan, or prints them in a dry run.

mod counters;
mod dry_run;
mod keda_nudge;
mod refresh;
mod rollout_slot;
mod steps;
mod work_permit;

pub(super) use counters::ActionCounters;
pub(super) use dry_run::DryRun;
pub(super) use rollout_slot::RolloutSlot;
pub(super) use steps::StepRunner;
pub(super) use work_permit::WorkPermit;
