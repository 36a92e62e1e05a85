//! Validating all of a program's files as one set. A program rereads all of them when it reloads,
//! so all of them must be valid.

use std::path::PathBuf;

use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Identity, Problem};
use certshift_files::{
    Change, File, FileSetKind, IdentityFiles, Input, LoadedTrust, Loader, Snapshot, Source,
    TrustFiles, Update,
};
use jiff::Timestamp;

#[derive(Clone)]
pub(super) struct ProgramFiles {
    pub(super) identity: Option<IdentityFiles>,
    pub(super) trust: Option<TrustFiles>,
    /// The paths of `--file`, whose content is not parsed.
    pub(super) others: Vec<PathBuf>,
}

pub(super) struct LoadedFiles {
    pub(super) identity: Option<Identity>,
    trust: Option<LoadedTrust>,
    /// The identity's raw bytes. The program reads bytes, so another encoding of the same
    /// certificate counts as a change.
    identity_files: Snapshot,
    others: Vec<Source>,
}

impl Loader for ProgramFiles {
    type Value = LoadedFiles;
    const KIND: FileSetKind = FileSetKind::ProgramFiles;

    fn inputs(&self) -> Vec<Input> {
        let identity = self.identity.iter().flat_map(Loader::inputs);
        let trust = self.trust.iter().flat_map(Loader::inputs);
        let others = self.others.iter().cloned().map(Input::FileOrFolder);
        identity.chain(trust).chain(others).collect()
    }

    fn load(
        &self,
        files: &Snapshot,
        previous: Option<&LoadedFiles>,
        now: Timestamp,
    ) -> Result<Update<LoadedFiles>, Problem> {
        // The sources come in the order of `inputs`: the identity, the trust, then the others.
        let mut sources = files.sources.iter().cloned();
        let identity_files = take_sources(self.identity.as_ref(), &mut sources);
        let trust_files = take_sources(self.trust.as_ref(), &mut sources);
        let others: Vec<_> = sources.collect();

        let old_identity = previous.and_then(|old| old.identity.as_ref());
        let identity =
            self.identity.as_ref().map(|loader| loader.load(&identity_files, old_identity, now));
        let identity = identity.transpose()?;
        let old_trust = previous.and_then(|old| old.trust.as_ref());
        let trust = self.trust.as_ref().map(|loader| loader.load(&trust_files, old_trust, now));
        let trust = trust.transpose()?;

        // The program cannot fall back on a file's earlier content, as the trust loader does.
        if let Some(problem) = trust.as_ref().and_then(|trust| trust.value.stale_file.clone()) {
            return Err(problem);
        }
        if let (Some(update), Some(file)) = (&identity, identity_files.files(0).first()) {
            check_leaf_is_first(file, &update.value)?;
        }
        others.iter().try_for_each(check_other_source)?;

        let of_bytes =
            previous.map_or(Change::Plain, |old| old.change_to(&identity_files, &others));
        let of_identity = identity.as_ref().map_or(Change::None, |update| update.change);
        let of_trust = trust.as_ref().map_or(Change::None, |update| update.change);
        Ok(Update {
            change: of_bytes.max(of_identity).max(of_trust),
            skipped: trust.iter().flat_map(|update| update.skipped.clone()).collect(),
            value: LoadedFiles {
                identity: identity.map(|update| update.value),
                trust: trust.map(|update| update.value),
                identity_files,
                others,
            },
        })
    }

    fn certificates(loaded: &LoadedFiles) -> Vec<Certificate> {
        let chain = loaded.identity.iter().flat_map(IdentityFiles::certificates);
        chain.chain(loaded.trust.iter().flat_map(TrustFiles::certificates)).collect()
    }

    fn is_usable(&self, loaded: &LoadedFiles, now: Timestamp) -> bool {
        let identity = self.identity.as_ref().zip(loaded.identity.as_ref());
        identity.is_none_or(|(loader, identity)| loader.is_usable(identity, now))
    }

    fn review(&self, loaded: &LoadedFiles, now: Timestamp) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let (Some(loader), Some(identity)) = (&self.identity, &loaded.identity) {
            problems.extend(loader.review(identity, now));
        }
        if let (Some(loader), Some(trust)) = (&self.trust, &loaded.trust) {
            problems.extend(loader.review(trust, now));
        }
        problems
    }
}

impl LoadedFiles {
    /// Compares the files that are tracked by their bytes.
    fn change_to(&self, identity_files: &Snapshot, others: &[Source]) -> Change {
        if self.others == others && self.identity_files == *identity_files {
            Change::None
        } else if self.others.iter().zip(others).any(|(old, new)| may_be_partial(old, new)) {
            Change::MaybeTruncated
        } else {
            Change::Plain
        }
    }
}

/// Takes one source for each input of `loader`.
fn take_sources(
    loader: Option<&impl Loader>,
    sources: &mut impl Iterator<Item = Source>,
) -> Snapshot {
    let count = loader.map_or(0, |loader| loader.inputs().len());
    Snapshot { sources: sources.take(count).collect() }
}

/// Requires every file of a `--file` to be readable. One that was named itself must not be empty.
fn check_other_source(source: &Source) -> Result<(), Problem> {
    for file in source.files() {
        if file.bytes()?.is_empty() && matches!(source, Source::File(_)) {
            let path = file.path.display();
            return Err(Problem::new(Code::Unreadable, path, "is empty", "write the file again"));
        }
    }
    Ok(())
}

/// Requires the leaf to come first. certshift finds it anywhere in a file, but nginx and most other
/// programs take the first certificate.
fn check_leaf_is_first(file: &File, identity: &Identity) -> Result<(), Problem> {
    let contents = Contents::parse(file.path.display(), file.bytes()?, None)?;
    if file.bytes()?.is_ascii()
        && contents.certificates.first().is_some_and(|first| first != identity.leaf())
    {
        let message = format!(
            "does not begin with its leaf ({}), so most programs refuse it",
            identity.leaf()
        );
        return Err(Problem::new(
            Code::Nonconforming,
            contents.source,
            message,
            "put the leaf first, then its issuers",
        ));
    }
    Ok(())
}

/// Whether `new` may be half written: a file that shrank, or a changed folder whose files are not
/// swapped together.
fn may_be_partial(old: &Source, new: &Source) -> bool {
    let size = |source: &Source| {
        source.files().iter().filter_map(|file| file.bytes().ok()).map(<[u8]>::len).sum::<usize>()
    };
    match new {
        Source::File(_) => size(new) < size(old),
        Source::Folder { atomic, .. } => !atomic && new != old,
    }
}
