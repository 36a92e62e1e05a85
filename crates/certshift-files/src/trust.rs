//! Loading trusted CAs and revocation lists from any mix of files and folders.

mod file_contents;
mod kept_crls;
mod review;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use certshift_core::{Certificate, Code, NewestCrls, Problem, Trust, text};
use jiff::Timestamp;

use self::file_contents::{FileContents, Role};
use self::review::TrustReview;
use crate::{Change, FileSetKind, Input, Loader, Snapshot, Source, Update};

#[derive(Clone, Debug, Default)]
pub struct TrustFiles {
    pub roots: Vec<PathBuf>,
    pub crls: Vec<PathBuf>,
    pub password: Option<PathBuf>,
}

pub struct LoadedTrust {
    pub trust: Trust,
    /// The problem of a file that is now invalid, and whose earlier content is still in use.
    pub stale_file: Option<Problem>,
    /// For each input, the last valid content of each of its files.
    last_good_files: Vec<BTreeMap<PathBuf, Arc<FileContents>>>,
    review: TrustReview,
}

impl Loader for TrustFiles {
    type Value = LoadedTrust;
    const KIND: FileSetKind = FileSetKind::Trust;

    fn inputs(&self) -> Vec<Input> {
        let paths = self.roots.iter().chain(&self.crls).cloned().map(Input::FileOrFolder);
        paths.chain(self.password.clone().map(Input::File)).collect()
    }

    fn load(
        &self,
        files: &Snapshot,
        previous: Option<&LoadedTrust>,
        now: Timestamp,
    ) -> Result<Update<LoadedTrust>, Problem> {
        let count = self.roots.len() + self.crls.len();
        // A missing password matters only to a file that needs it, which then says so.
        let password =
            files.files(count).first().and_then(|file| file.bytes().ok()).map(text::password);
        let mut skipped = Vec::new();
        let mut stale_file = None;
        let mut last_good_files = Vec::new();
        // The inputs for CAs come first, so this is complete when the CRLs are read.
        let mut roots = Vec::new();
        for (index, source) in files.sources.iter().enumerate().take(count) {
            let before = previous.and_then(|previous| previous.last_good_files.get(index));
            let role = if index < self.roots.len() { Role::Roots } else { Role::Crls };
            let mut after = BTreeMap::new();
            for file in source.files() {
                let last_good = before.and_then(|before| before.get(&file.path));
                let mut contents =
                    FileContents::read(file, role, password.as_deref().map(String::as_str));
                let path = file.path.display().to_string();
                if let Some(last_good) = last_good {
                    contents =
                        contents.and_then(|new| new.replacing(last_good, &path, &roots, now));
                }
                match contents {
                    Ok(contents) => {
                        skipped.extend(contents.kept_crls.iter().map(|kept| kept.problem(&path)));
                        after.insert(file.path.clone(), Arc::new(contents));
                    }
                    // At start-up, an invalid file that was named on its own is a configuration
                    // error.
                    Err(problem) if previous.is_none() && matches!(source, Source::File(_)) => {
                        return Err(problem);
                    }
                    Err(problem) => {
                        match source {
                            Source::File(_) => after = before.cloned().unwrap_or_default(),
                            Source::Folder { .. } => after.extend(
                                last_good.map(|contents| (file.path.clone(), contents.clone())),
                            ),
                        }
                        if last_good.is_some() || matches!(source, Source::File(_)) {
                            stale_file.get_or_insert_with(|| problem.clone());
                        }
                        skipped.push(problem.warning());
                    }
                }
            }
            roots.extend(after.values().flat_map(|contents| contents.roots.clone()));
            last_good_files.push(after);
        }

        let all = last_good_files.iter().flat_map(BTreeMap::values);
        let trust = Trust::new(roots, all.flat_map(|contents| contents.all_crls().cloned()));
        let change = previous.map_or(Change::Plain, |previous| change(&previous.trust, &trust));
        let crl_files = last_good_files.iter().flatten();
        let review = TrustReview::of(&trust, crl_files.map(|(path, it)| (&**path, &*it.crls)));
        let value = LoadedTrust { trust, stale_file, last_good_files, review };
        Ok(Update { value, change, skipped })
    }

    fn certificates(loaded: &LoadedTrust) -> Vec<Certificate> {
        loaded.trust.roots().to_vec()
    }

    fn review(&self, loaded: &LoadedTrust, now: Timestamp) -> Vec<Problem> {
        let source = self.roots.first().map(|path| path.display().to_string()).unwrap_or_default();
        loaded.review.problems(&source, loaded.trust.roots(), now)
    }
}

fn change(before: &Trust, after: &Trust) -> Change {
    let kept: HashSet<_> = after.roots().iter().map(Certificate::fingerprint).collect();
    let lost_root = before.roots().iter().any(|root| !kept.contains(&root.fingerprint()));
    let [old_crls, new_crls] = [before, after].map(|trust| trust.revocations().crls());
    let (kept, newest) = (new_crls.iter().collect::<HashSet<_>>(), NewestCrls::among(new_crls));
    let lost_crl = old_crls.iter().any(|old| !kept.contains(old) && !newest.supersede(old));
    if lost_root || lost_crl {
        Change::MaybeTruncated
    } else if before.roots().len() == after.roots().len() && old_crls == new_crls {
        Change::None
    } else {
        Change::Plain
    }
}

/// Returns the paths of the system's CAs. As for OpenSSL, `SSL_CERT_FILE` and `SSL_CERT_DIR`
/// override the defaults.
pub fn system_roots() -> Result<Vec<PathBuf>, Problem> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let mut paths: Vec<PathBuf> =
        variable("SSL_CERT_FILE").into_iter().map(PathBuf::from).collect();
    paths.extend(
        variable("SSL_CERT_DIR")
            .iter()
            .flat_map(std::env::split_paths)
            .filter(|path| !path.as_os_str().is_empty()),
    );
    if paths.is_empty() {
        let found = openssl_probe::probe();
        paths = found.cert_file.map_or(found.cert_dir, |file| vec![file]);
    }
    if paths.is_empty() {
        let fix = "install the ca-certificates package, or set SSL_CERT_FILE";
        return Err(Problem::new(Code::Unreadable, "the system's CA bundle", "was not found", fix));
    }
    Ok(paths)
}
