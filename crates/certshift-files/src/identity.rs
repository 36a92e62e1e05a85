//! Loading a certificate and its key.

use std::path::PathBuf;

use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Identity, Problem, Usage, text};
use jiff::Timestamp;

use crate::{Change, FileSetKind, Input, Loader, Snapshot, Update};

#[derive(Clone, Debug)]
pub struct IdentityFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub password: Option<PathBuf>,
    /// The sides of a connection that present it. This is empty if they are not known.
    pub usages: Vec<Usage>,
}

impl IdentityFiles {
    /// Refuses `new` if `previous` is still valid and can do the job, and `new` cannot.
    fn check_replacement(
        &self,
        previous: &Identity,
        new: &Identity,
        now: Timestamp,
    ) -> Result<(), Problem> {
        let source = self.certificate.display().to_string();
        let worked = |usage| previous.check_usage(&source, usage, now).is_ok();
        let is_valid = previous.check_dates(&source, now).is_ok();
        let Some(problem) = self.usage_problem(new, worked, now).filter(|_| is_valid) else {
            return Ok(());
        };
        let expiry = previous.leaf().validity().not_after;
        let fix = format!("{} before {expiry}, or restart to use it as it is", problem.fix);
        Err(problem.with_fix(fix))
    }

    /// Says why `identity` cannot do the job, judged by the usages that count. Where the job is not
    /// known, any one usage is enough: public CAs drop the client usage from the certificates of
    /// servers, which must still be renewed.
    fn usage_problem(
        &self,
        identity: &Identity,
        counts: impl Fn(Usage) -> bool,
        now: Timestamp,
    ) -> Option<Problem> {
        let source = self.certificate.display().to_string();
        let problems = |usages: &[Usage]| -> Vec<_> {
            let usages = usages.iter().copied().filter(|usage| counts(*usage));
            usages.map(|usage| identity.check_usage(&source, usage, now).err()).collect()
        };
        if self.usages.is_empty() {
            let each: Option<Vec<_>> =
                problems(&[Usage::Server, Usage::Client]).into_iter().collect();
            each?.into_iter().next()
        } else {
            problems(&self.usages).into_iter().flatten().next()
        }
    }
}

impl Loader for IdentityFiles {
    type Value = Identity;
    const KIND: FileSetKind = FileSetKind::Identity;

    fn inputs(&self) -> Vec<Input> {
        let key = Some(&self.key).filter(|key| **key != self.certificate);
        [Some(&self.certificate), key, self.password.as_ref()]
            .into_iter()
            .flatten()
            .cloned()
            .map(Input::File)
            .collect()
    }

    fn load(
        &self,
        files: &Snapshot,
        previous: Option<&Identity>,
        now: Timestamp,
    ) -> Result<Update<Identity>, Problem> {
        let mut files = files.sources.iter().flat_map(|source| source.files());
        let certificate_file = files.next();
        let key_file = (self.key != self.certificate).then(|| files.next()).flatten();
        let password = files.next().map(|file| file.bytes().map(text::password)).transpose()?;
        let parse = |file: &crate::File| {
            Contents::parse(
                file.path.display(),
                file.bytes()?,
                password.as_deref().map(String::as_str),
            )
        };

        let certificates = certificate_file.map(parse).transpose()?.unwrap_or_default();
        let keys = key_file.map(parse).transpose()?;
        let mut identity =
            Identity::assemble(&certificates, keys.as_ref().unwrap_or(&certificates))?;
        identity.check_dates(&certificates.source, now)?;
        if let Some(previous) = previous {
            self.check_replacement(previous, &identity, now)?;
            identity = identity.replacing(previous);
        }

        let change = match previous {
            Some(previous) if previous.chain().eq(identity.chain()) => Change::None,
            Some(previous) if previous.chain().count() > identity.chain().count() => {
                Change::MaybeTruncated
            }
            _ => Change::Plain,
        };
        Ok(Update { value: identity, change, skipped: Vec::new() })
    }

    fn certificates(identity: &Identity) -> Vec<Certificate> {
        identity.chain().cloned().collect()
    }

    fn is_usable(&self, identity: &Identity, now: Timestamp) -> bool {
        identity.check_dates("", now).is_ok()
    }

    fn review(&self, identity: &Identity, now: Timestamp) -> Vec<Problem> {
        let source = self.certificate.display().to_string();
        if let Err(problem) = identity.check_dates(&source, now) {
            return vec![problem];
        }
        let outdated =
            identity.chain().filter_map(|certificate| certificate.date_problem(&source, now));
        let mut problems: Vec<_> = outdated
            .map(|problem| problem.with_fix("remove it from the chain").warning())
            .collect();
        problems.extend(self.usage_problem(identity, |_| true, now).map(Problem::warning));
        problems.extend(identity.lost_issuer_problem(&source));
        if identity.leaf().is_ca() {
            let message =
                "has a CA certificate as its leaf, which rustls peers refuse unless they pin it";
            let fix = "issue a leaf with basicConstraints=CA:FALSE";
            problems.push(Problem::new(Code::Nonconforming, source, message, fix).warning());
        }
        problems
    }
}
