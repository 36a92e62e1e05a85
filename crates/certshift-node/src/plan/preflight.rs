//! Checks that a component would start again, before it is stopped. A component that runs may have
//! read its files long ago, so it proves nothing about them.

use certshift_core::{Code, Identity, Problem, Severity};
use jiff::Timestamp;

use super::file_write::FileWrite;
use super::trust::distrust;
use crate::names::Component;
use crate::observe::container::Container;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::kubeconfig_user::KubeconfigUser;
use crate::observe::pem_file::{PemFile, Role, SIGNER_FLAGS};

pub(crate) struct Preflight<'a> {
    pub(crate) inventory: &'a Inventory,
    /// The writes that come before the restart.
    pub(crate) writes: &'a [FileWrite],
    pub(crate) now: Timestamp,
}

impl Preflight<'_> {
    /// Checks the user's kubeconfigs too, so that nothing restarts with credentials that cannot work.
    pub(crate) fn check_user(&self, user: &KubeconfigUser) -> Result<(), Problem> {
        let valid = user.certificates(self.inventory).try_for_each(|it| self.check_valid(it));
        valid.map_err(|problem| not_restarted(user.component(), problem))?;
        let servers = user.kubeconfigs.iter().filter_map(|name| self.inventory.server_of(*name));
        let mut faults = servers.filter_map(|server| distrust(self.inventory, server, self.now));
        if let Some(fault) = faults.find(|problem| problem.severity == Severity::Error) {
            return Err(not_restarted(user.component(), fault));
        }
        self.check_files_of(user.component())
    }

    pub(crate) fn check_container(&self, container: &Container) -> Result<(), Problem> {
        self.check_files_of(&container.component)
    }

    fn check_files_of(&self, component: &Component) -> Result<(), Problem> {
        let mut files = self.inventory.pem_files.iter().filter(|it| it.component == *component);
        let checked = files.try_for_each(|file| self.check_file(file));
        checked.map_err(|problem| not_restarted(component, problem))
    }

    fn check_file(&self, file: &PemFile) -> Result<(), Problem> {
        let inventory = self.inventory;
        check_mounted(file)?;
        let mut broken =
            inventory.unreadable.iter().filter(|it| it.file.paths().any(|path| *path == file.path));
        if let Some(broken) = broken.next() {
            let is_restored = self.writes.iter().any(|write| write.name == broken.file.name);
            return if is_restored { Ok(()) } else { Err(broken.error.problem.clone()) };
        }
        check_loadable(inventory, file)?;
        let stored = inventory.certificates.iter().find(|stored| stored.file.path == file.path);
        stored.map_or(Ok(()), |stored| self.check_valid(stored))
    }

    fn check_valid(&self, stored: &StoredCertificate) -> Result<(), Problem> {
        if self.writes.iter().any(|write| write.replaces(stored)) {
            return Ok(());
        }
        stored.credential.identity.check_dates(&stored.source, self.now)
    }
}

pub(crate) fn check_mounted(file: &PemFile) -> Result<(), Problem> {
    if file.is_mounted {
        return Ok(());
    }
    let message =
        format!("is named by --{}, but is not mounted into {}", file.flag, file.component);
    Err(Problem::new(
        Code::Unreadable,
        &file.source,
        message,
        "add a hostPath volume to the manifest",
    ))
}

/// Fails if the file's component would refuse its content at its start.
pub(crate) fn check_loadable(inventory: &Inventory, file: &PemFile) -> Result<(), Problem> {
    let contents = file.contents.as_ref().map_err(Problem::clone)?;
    let key_flag = match file.role {
        Role::Cas => return contents.require_certificates().map(drop),
        Role::Key { .. } => return contents.require_keys().map(drop),
        Role::PublicKeys => return Ok(()),
        Role::Certificate { key_flag } => key_flag,
    };
    let is_signer = SIGNER_FLAGS.iter().any(|(flag, _)| *flag == file.flag);
    if contents.require_certificates()?.len() > 1 && is_signer {
        let message =
            "holds several certificates, but the controller-manager's signer takes only one";
        let fix = format!("give --{} a file of its own, with only the CA that signs", file.flag);
        return Err(Problem::new(Code::Nonconforming, &file.source, message, fix));
    }
    let keys =
        inventory.pem_file(&file.component, key_flag).and_then(|it| it.contents.as_ref().ok());
    match keys.map(|keys| Identity::assemble(contents, keys)) {
        Some(Err(problem)) if problem.code == Code::KeyMismatch => Err(problem),
        _ => Ok(()),
    }
}

fn not_restarted(component: &Component, problem: Problem) -> Problem {
    let message =
        format!("{}; so {component} is not restarted, as it would not work again", problem.message);
    Problem { message, ..problem }
}
