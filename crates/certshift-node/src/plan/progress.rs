//! Decides which steps of a plan still make sense, after the earlier ones have succeeded or failed.

use std::time::Duration;

use certshift_core::Code;

use super::steps::{LiveStep, Restart};
use crate::names::Component;

/// Without the kubelet, a component that is down stays down, so a long wait would not help.
const STARTUP_TIMEOUT_WITHOUT_KUBELET: Duration = Duration::from_secs(5);

/// What a run has learned so far.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    kubelet_is_down: bool,
    /// Why etcd does not work, if it does not.
    etcd_failure: Option<Code>,
    api_server_is_down: bool,
    stopped: Vec<Component>,
    /// The components that should have been restarted, and were not.
    left_behind: Vec<Component>,
    /// Whatever kept one component from coming back would most likely stop the next one too.
    has_lost_component: bool,
}

impl Progress {
    pub(crate) fn allows(&self, step: &LiveStep) -> bool {
        match step {
            LiveStep::VerifyKubeletHealth | LiveStep::VerifyEtcd => true,
            LiveStep::Restart(Restart { user, .. }) | LiveStep::Reload(user)
                if user.container.is_none() =>
            {
                true
            }
            LiveStep::RestartServers(_) | LiveStep::AwaitFlags(_) => self.can_restart(),
            // While etcd waits for its peers, the user is told that this node needs no second run.
            LiveStep::Restart(_) | LiveStep::Reload(_) => {
                self.can_restart()
                    && (self.api_is_up() || self.etcd_failure == Some(Code::WaitingForPeers))
            }
            LiveStep::RestartApiServer { .. } => self.can_restart() && self.api_is_up(),
            LiveStep::VerifyApiServer { .. } => self.api_is_up(),
            LiveStep::VerifyUser(user) => {
                self.api_is_up() && !self.left_behind.contains(user.component())
            }
        }
    }

    pub(crate) fn can_restart(&self) -> bool {
        !self.kubelet_is_down && !self.has_lost_component
    }

    pub(crate) fn api_is_up(&self) -> bool {
        self.etcd_failure.is_none() && !self.api_server_is_down
    }

    pub(crate) fn has_stopped(&self, component: &Component) -> bool {
        self.stopped.contains(component)
    }

    /// How long to wait for a component that this run has not stopped.
    pub(crate) fn startup_timeout(&self, timeout: Duration) -> Duration {
        if self.kubelet_is_down { STARTUP_TIMEOUT_WITHOUT_KUBELET } else { timeout }
    }

    pub(crate) fn record_stop(&mut self, component: &Component) {
        self.stopped.push(component.clone());
    }

    pub(crate) fn record_failure(&mut self, step: &LiveStep, code: Code) {
        self.kubelet_is_down |= code == Code::KubeletDown;
        match step {
            LiveStep::VerifyKubeletHealth => {}
            LiveStep::VerifyEtcd => self.etcd_failure = Some(code),
            LiveStep::AwaitFlags(_) => self.has_lost_component = true,
            LiveStep::RestartApiServer { .. } | LiveStep::RestartServers(_) => {
                self.api_server_is_down |= self.has_stopped(&Component::ApiServer);
            }
            LiveStep::VerifyApiServer { .. } => self.api_server_is_down = true,
            LiveStep::Restart(Restart { user, .. }) | LiveStep::Reload(user) => {
                self.left_behind.push(user.component().clone());
                self.has_lost_component |= self.has_stopped(user.component());
            }
            LiveStep::VerifyUser(user) => {
                self.has_lost_component |= self.has_stopped(user.component());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::container::Container;
    use crate::observe::kubeconfig_user::KubeconfigUser;
    use crate::plan::steps::Restart;

    fn steps() -> [(&'static str, LiveStep); 7] {
        let user = |component| KubeconfigUser {
            container: Some(Container::on_host(component)),
            kubeconfigs: Vec::new(),
        };
        let restart =
            |component| LiveStep::Restart(Restart { user: user(component), deadline: None });
        [
            ("kubelet", LiveStep::VerifyKubeletHealth),
            ("etcd", LiveStep::VerifyEtcd),
            ("api", LiveStep::VerifyApiServer { may_restart: false, stale: None }),
            ("restart-1", restart(Component::Scheduler)),
            ("verify-1", LiveStep::VerifyUser(user(Component::Scheduler))),
            ("restart-2", restart(Component::ControllerManager)),
            ("verify-2", LiveStep::VerifyUser(user(Component::ControllerManager))),
        ]
    }

    #[test]
    fn a_failure_skips_the_steps_that_depend_on_it() {
        for (failing, code, stops, skipped) in [
            ("none", Code::ActionFailed, true, ""),
            ("kubelet", Code::KubeletDown, true, "restart-1 verify-1 restart-2 verify-2"),
            ("etcd", Code::Unreachable, true, "api restart-1 verify-1 restart-2 verify-2"),
            ("etcd", Code::WaitingForPeers, true, "api verify-1 verify-2"),
            ("api", Code::Unreachable, true, "restart-1 verify-1 restart-2 verify-2"),
            ("restart-1", Code::Refused, false, "verify-1"),
            ("restart-1", Code::KubeletDown, false, "verify-1 restart-2 verify-2"),
            ("restart-1", Code::NotRunning, true, "verify-1 restart-2 verify-2"),
            ("verify-1", Code::ActionFailed, true, "restart-2 verify-2"),
            ("verify-1", Code::ActionFailed, false, ""),
        ] {
            let (mut progress, mut names) = (Progress::default(), Vec::new());
            for (name, step) in steps() {
                if !progress.allows(&step) {
                    names.push(name);
                    if matches!(step, LiveStep::Restart(_)) {
                        progress.record_failure(&step, Code::Stale);
                    }
                    continue;
                }
                if let (LiveStep::Restart(restart), true) = (&step, stops) {
                    progress.record_stop(restart.user.component());
                }
                if name == failing {
                    progress.record_failure(&step, code);
                }
            }
            assert_eq!(names.join(" "), skipped, "{failing} fails with {code:?}");
        }
    }
}
