//! The plan of a renewal or a rollback. A dry run prints it, a real run carries it out, and the agent
//! decides by it.

use certshift_core::{Problem, Severity};

use super::expiry::Deadline;
use super::file_write::{FileWrite, KeyPairFiles};
use crate::names::{ChangeCommand, Component};
use crate::observe::combined_key::PairContent;
use crate::observe::kubeconfig_user::KubeconfigUser;
use crate::problems::ALLOW_API_RESTART;

pub struct Plan {
    pub(crate) command: ChangeCommand,
    pub(crate) files: Vec<FileStep>,
    /// The steps that follow the writes. A tree whose processes are out of reach has none.
    pub(crate) live: Vec<LiveStep>,
    /// What should change and cannot, and what the user should know about the rest.
    pub(crate) problems: Vec<Problem>,
    /// What the user should know beforehand, such as the interruptions to expect.
    pub(crate) notes: Vec<String>,
}

pub(crate) enum FileStep {
    /// Separates a certificate and a key that a killed run left in one file.
    FinishKeyChange {
        source: String,
        files: KeyPairFiles,
        content: PairContent,
    },
    BackUp(BackupStep),
    Write(FileWrite),
}

pub(crate) struct BackupStep {
    pub(crate) includes_keys: bool,
    /// The id of the backup that a rollback restores, which must not be pruned.
    pub(crate) being_restored: Option<String>,
}

pub(crate) enum LiveStep {
    /// Restarts the kubelet or a container, if it has an old file when its turn comes.
    Restart(Restart),
    /// Restarts the API server, because its loopback certificate is due.
    RestartApiServer {
        reason: Problem,
        deadline: Deadline,
    },
    VerifyKubeletHealth,
    VerifyEtcd,
    /// Verifies that the API server serves the file on disk, and is ready.
    VerifyApiServer {
        /// Whether it is restarted if it does not reload.
        may_restart: bool,
        /// The deadline of the old certificate, if it is known to serve one already.
        stale: Option<Deadline>,
    },
    /// Verifies that the kubelet or a container works with its kubeconfig.
    VerifyUser(KubeconfigUser),
}

pub(crate) struct Restart {
    pub(crate) user: KubeconfigUser,
    /// The deadline of what its process holds. This is `None` if it was not running, and then it
    /// needs the restart only if it starts before its file is written.
    pub(crate) deadline: Option<Deadline>,
}

/// How much a plan changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    None,
    Restarts,
    /// Files are written, and restarts may follow.
    Files,
}

impl Plan {
    pub fn work(&self) -> Work {
        if !self.files.is_empty() {
            Work::Files
        } else if self.live.iter().any(|step| step.deadline().is_some()) {
            Work::Restarts
        } else {
            Work::None
        }
    }

    /// Returns the deadline of each certificate that the plan takes out of use.
    pub fn deadlines(&self) -> Vec<Deadline> {
        let writes = self.writes().filter_map(|write| write.deadline);
        writes.chain(self.live.iter().filter_map(LiveStep::deadline)).collect()
    }

    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// Takes out every restart of the API server. One that is needed becomes an error.
    pub fn forbid_api_restart(&mut self) {
        self.live.retain_mut(|step| match step {
            LiveStep::RestartApiServer { reason, .. } => {
                let problem = Problem { severity: Severity::Error, ..reason.clone() };
                self.problems.push(problem.with_fix(ALLOW_API_RESTART));
                false
            }
            LiveStep::VerifyApiServer { may_restart, .. } => {
                *may_restart = false;
                true
            }
            _ => true,
        });
    }

    /// Takes out every step that concerns a process.
    pub fn keep_only_files(&mut self) {
        self.live.clear();
        self.notes.clear();
    }

    pub(crate) fn writes(&self) -> impl Iterator<Item = &FileWrite> {
        self.files.iter().filter_map(|step| match step {
            FileStep::Write(write) => Some(write),
            _ => None,
        })
    }
}

impl LiveStep {
    /// Returns the component that this step is expected to restart.
    pub(crate) fn restarts(&self) -> Option<&Component> {
        match self {
            Self::Restart(Restart { user, deadline: Some(_) }) => Some(user.component()),
            Self::RestartApiServer { .. } => Some(&Component::ApiServer),
            _ => None,
        }
    }

    fn deadline(&self) -> Option<Deadline> {
        match self {
            Self::Restart(restart) => restart.deadline,
            Self::RestartApiServer { deadline, .. } => Some(*deadline),
            Self::VerifyApiServer { may_restart: true, stale } => *stale,
            _ => None,
        }
    }
}
