//! The CAs or the CRLs of one file, and whether they may replace that file's earlier ones.

use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Crl, CrlStanding, Problem, Revocations};
use jiff::Timestamp;

use super::review::foreign_crl;
use crate::File;

/// What an input was named for.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Roots,
    Crls,
}

pub(super) struct FileContents {
    pub(super) roots: Vec<Certificate>,
    pub(super) crls: Vec<Crl>,
}

impl FileContents {
    pub(super) fn read(file: &File, role: Role, password: Option<&str>) -> Result<Self, Problem> {
        let contents = Contents::parse(file.path.display(), file.bytes()?, password)?;
        Ok(match role {
            Role::Roots => {
                Self { roots: contents.require_certificates()?.to_vec(), crls: Vec::new() }
            }
            Role::Crls => Self { roots: Vec::new(), crls: contents.require_crls()?.to_vec() },
        })
    }

    /// Refuses contents that would admit nobody or revoke nobody. `trusted` are all the CAs.
    pub(super) fn check_replacement(
        &self,
        previous: &Self,
        path: &str,
        trusted: &[Certificate],
        now: Timestamp,
    ) -> Result<(), Problem> {
        let problem = self
            .dates_problem(path, now)
            .or_else(|| self.leaves_problem(path).filter(|_| previous.has_anchor()))
            .or_else(|| self.crls_problem(previous, path, trusted));
        problem.map_or(Ok(()), Err)
    }

    /// The problem of a file that has CAs, none of which is valid at `now`.
    fn dates_problem(&self, path: &str, now: Timestamp) -> Option<Problem> {
        let all_outdated = self.roots.iter().all(|root| !root.validity().contains(now));
        // Report the CA that expires last. That prefers one that is not valid yet, whose problem is
        // retried.
        let latest = self.roots.iter().max_by_key(|root| root.validity().not_after);
        latest.filter(|_| all_outdated)?.date_problem(path, now)
    }

    /// The problem of a file that has only leaves, as when `tls.crt` is copied over `ca.crt`.
    fn leaves_problem(&self, path: &str) -> Option<Problem> {
        let leaf = self.roots.first().filter(|_| !self.has_anchor())?;
        let message = format!("holds a leaf ({leaf}) and no CA, so it would admit nobody");
        Some(Problem::new(Code::NoTrust, path, message, "write the CA that signed it"))
    }

    /// Whether it has a CA, or a self-signed certificate that is trusted as itself.
    fn has_anchor(&self) -> bool {
        self.roots.iter().any(|root| root.may_issue() || root.is_self_issued())
    }

    /// The problem of a file whose lists were all signed by another key than their CA's. Loading
    /// it would lift the revocations of `previous`.
    fn crls_problem(
        &self,
        previous: &Self,
        path: &str,
        trusted: &[Certificate],
    ) -> Option<Problem> {
        let are_all_foreign = |crls: &[Crl]| {
            let lists = Revocations::new(trusted, crls.iter().cloned());
            lists.standings().values().all(|standing| *standing == CrlStanding::Foreign)
        };
        let first = self.crls.first().filter(|_| self.crls != previous.crls)?;
        (are_all_foreign(&self.crls) && !are_all_foreign(&previous.crls))
            .then(|| foreign_crl(path, first))
    }
}
