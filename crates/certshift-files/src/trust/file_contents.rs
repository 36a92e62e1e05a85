//! The CAs or the CRLs of one file, and whether they may replace that file's earlier ones.

use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Crl, Problem};
use jiff::Timestamp;

use super::kept_crls::{KeptCrl, kept_crls};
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
    pub(super) kept_crls: Vec<KeptCrl>,
}

impl FileContents {
    pub(super) fn read(file: &File, role: Role, password: Option<&str>) -> Result<Self, Problem> {
        let contents = Contents::parse(file.path.display(), file.bytes()?, password)?;
        let (roots, crls) = match role {
            Role::Roots => (contents.require_certificates()?.to_vec(), Vec::new()),
            Role::Crls => (Vec::new(), contents.require_crls()?.to_vec()),
        };
        Ok(Self { roots, crls, kept_crls: Vec::new() })
    }

    /// Refuses CAs that would admit nobody. Keeps those lists of `previous` whose loss would lift
    /// revocations by mistake. `trusted` are all the CAs.
    pub(super) fn replacing(
        mut self,
        previous: &Self,
        path: &str,
        trusted: &[Certificate],
        now: Timestamp,
    ) -> Result<Self, Problem> {
        let problem = self
            .dates_problem(path, now)
            .or_else(|| self.leaves_problem(path).filter(|_| previous.has_anchor()));
        problem.map_or(Ok(()), Err)?;
        self.kept_crls = kept_crls(&previous.crls, &previous.kept_crls, &self.crls, trusted, now);
        Ok(self)
    }

    /// The lists in the file, and those that were kept from its earlier content.
    pub(super) fn all_crls(&self) -> impl Iterator<Item = &Crl> {
        self.crls.iter().chain(self.kept_crls.iter().map(|kept| &kept.crl))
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
}
