//! The plan of a change to the node. A dry run prints it, a real run carries it out, and the agent
//! decides by it.

use std::path::PathBuf;

use certshift_core::{Problem, Severity};
use certshift_runtime::Endpoint;

use super::expiry::Deadline;
use super::file_write::{FileEdit, FileWrite, KeyPairFiles};
use crate::names::{ChangeCommand, Component};
use crate::observe::combined_key::PairContent;
use crate::observe::inventory::Inventory;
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
    Edit(FileEdit),
}

pub(crate) struct BackupStep {
    pub(crate) includes_keys: bool,
    /// The id of the backup that a rollback restores, which must not be pruned.
    pub(crate) being_restored: Option<String>,
    /// The files to copy besides the leaves.
    pub(crate) other_files: Vec<PathBuf>,
}

pub(crate) enum LiveStep {
    /// Restarts the kubelet or a container, if it has an old file when its turn comes.
    Restart(Restart),
    /// Restarts the API server, because its loopback certificate is due.
    RestartApiServer {
        reason: Problem,
        deadline: Deadline,
    },
    /// Restarts the kubelet or a container, unless it has started since the files were written.
    Reload(KubeconfigUser),
    RestartServers(ServerRestart),
    /// Waits until the kubelet runs the component with the flags that its manifest was given.
    AwaitFlags(Vec<Flag>),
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

/// A restart of the API server, and perhaps of etcd while the API server is down.
pub(crate) struct ServerRestart {
    pub(crate) includes_etcd: bool,
    /// The other API servers. They and the other etcd members must be healthy. This is `None` where
    /// an expired CA has broken them all.
    pub(crate) peers: Option<Vec<Endpoint>>,
}

/// One flag of a static Pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag {
    pub component: Component,
    pub name: &'static str,
    pub value: String,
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

impl FileStep {
    /// Returns the steps that finish what a killed run has left of its changes of keys.
    pub(super) fn unfinished(inventory: &Inventory) -> impl Iterator<Item = Self> {
        inventory.certificates.iter().filter(|it| it.credential.is_changing_key).map(|stored| {
            let (files, content) = KeyPairFiles::of(&stored.credential);
            Self::FinishKeyChange { source: stored.credential.key.source.clone(), files, content }
        })
    }
}

impl LiveStep {
    /// Returns the components that this step is expected to restart.
    pub(crate) fn restarts(&self) -> Vec<Component> {
        match self {
            Self::Restart(Restart { user, deadline: Some(_) }) | Self::Reload(user) => {
                vec![user.component().clone()]
            }
            Self::RestartServers(ServerRestart { includes_etcd: true, .. }) => {
                vec![Component::ApiServer, Component::Etcd]
            }
            Self::RestartApiServer { .. } | Self::RestartServers(_) => vec![Component::ApiServer],
            Self::AwaitFlags(flags) => {
                flags.iter().take(1).map(|it| it.component.clone()).collect()
            }
            _ => Vec::new(),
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
