//! All of a program's files as one set. It rereads them all when told, so all must be good.

use std::path::PathBuf;

use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Identity, Problem};
use certshift_files::{
    Change, File, FileSetKind, IdentityFiles, Input, LoadedTrust, Loader, Snapshot, Source,
    TrustFiles, Update,
};
use jiff::Timestamp;

#[derive(Clone)]
pub(super) struct WatchedFiles {
    pub(super) identity: Option<IdentityFiles>,
    pub(super) trust: Option<TrustFiles>,
    pub(super) others: Vec<PathBuf>,
}

pub(super) struct Loaded {
    pub(super) identity: Option<Identity>,
    trust: Option<LoadedTrust>,
    /// The program reads bytes, so another form of the same certificate is news to it.
    identity_files: Vec<Source>,
    others: Vec<Source>,
}

impl Loader for WatchedFiles {
    type Value = Loaded;
    const KIND: FileSetKind = FileSetKind::ProgramFiles;

    fn inputs(&self) -> Vec<Input> {
        let known = self
            .identity
            .iter()
            .flat_map(Loader::inputs)
            .chain(self.trust.iter().flat_map(Loader::inputs));
        known.chain(self.others.iter().cloned().map(Input::FileOrFolder)).collect()
    }

    fn load(
        &self,
        files: &Snapshot,
        previous: Option<&Loaded>,
        now: Timestamp,
    ) -> Result<Update<Loaded>, Problem> {
        let mut sources = files.sources.iter().cloned();
        let identity = load_part(
            self.identity.as_ref(),
            &mut sources,
            previous.and_then(|old| old.identity.as_ref()),
            now,
        )?;
        let trust = load_part(
            self.trust.as_ref(),
            &mut sources,
            previous.and_then(|old| old.trust.as_ref()),
            now,
        )?;
        if let Some(problem) = trust.as_ref().and_then(|trust| trust.value.stale_file.clone()) {
            return Err(problem);
        }
        let identity_files: Vec<_> = files
            .sources
            .iter()
            .take(self.identity.as_ref().map_or(0, |files| files.inputs().len()))
            .cloned()
            .collect();
        if let (Some(update), Some(file)) = (&identity, files.files(0).first()) {
            check_leaf_is_first(file, &update.value)?;
        }
        let others: Vec<_> = sources.collect();
        for source in &others {
            for file in source.files() {
                if file.bytes()?.is_empty() && matches!(source, Source::File(_)) {
                    return Err(Problem::new(
                        Code::Unreadable,
                        file.path.display(),
                        "is empty",
                        "write the file again",
                    ));
                }
            }
        }

        let of_others = match previous {
            Some(previous)
                if previous.others == others && previous.identity_files == identity_files =>
            {
                Change::None
            }
            Some(previous)
                if previous
                    .others
                    .iter()
                    .zip(&others)
                    .any(|(old, new)| may_be_partial(old, new)) =>
            {
                Change::MaybeTruncated
            }
            _ => Change::Plain,
        };
        let of_parts = identity
            .iter()
            .map(|update| update.change)
            .chain(trust.iter().map(|update| update.change));
        Ok(Update {
            change: of_parts.fold(of_others, Change::max),
            skipped: trust.iter().flat_map(|update| update.skipped.clone()).collect(),
            value: Loaded {
                identity: identity.map(|update| update.value),
                trust: trust.map(|update| update.value),
                identity_files,
                others,
            },
        })
    }

    fn certificates(loaded: &Loaded) -> Vec<Certificate> {
        let chain = loaded.identity.iter().flat_map(IdentityFiles::certificates);
        chain.chain(loaded.trust.iter().flat_map(TrustFiles::certificates)).collect()
    }

    fn review(&self, loaded: &Loaded, now: Timestamp) -> Vec<Problem> {
        let identity = self
            .identity
            .iter()
            .zip(&loaded.identity)
            .flat_map(|(files, value)| files.review(value, now));
        identity
            .chain(
                self.trust
                    .iter()
                    .zip(&loaded.trust)
                    .flat_map(|(files, value)| files.review(value, now)),
            )
            .collect()
    }
}

fn load_part<L: Loader>(
    loader: Option<&L>,
    sources: &mut impl Iterator<Item = Source>,
    previous: Option<&L::Value>,
    now: Timestamp,
) -> Result<Option<Update<L::Value>>, Problem> {
    loader
        .map(|loader| {
            loader.load(
                &Snapshot { sources: sources.take(loader.inputs().len()).collect() },
                previous,
                now,
            )
        })
        .transpose()
}

/// certshift finds the leaf anywhere in a file, but nginx and most others take the first.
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

fn may_be_partial(old: &Source, new: &Source) -> bool {
    let size = |source: &Source| {
        source.files().iter().filter_map(|file| file.bytes().ok()).map(<[u8]>::len).sum::<usize>()
    };
    match new {
        Source::File(_) => size(new) < size(old),
        Source::Folder { atomic, .. } => !atomic && new != old,
    }
}
