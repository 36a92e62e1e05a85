//! ApiAccess to the node's file tree, which may be mounted or copied below another folder.

use std::fs;
use std::path::{Path, PathBuf};

use certshift_core::Problem;
use certshift_core::read::Contents;
use certshift_core::text::shell_word;
use certshift_files::{ReadError, links};
use zeroize::Zeroizing;

/// The folder that stands for the node's `/`. Its methods take paths as the node knows them.
#[derive(Clone, Debug)]
pub struct NodeRoot(PathBuf);

impl NodeRoot {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Returns `path` as a person on this machine would write it, for messages.
    pub(crate) fn display(&self, path: &Path) -> String {
        self.0.join(path.strip_prefix("/").unwrap_or(path)).display().to_string()
    }

    /// Returns the path to open. Links are followed as the node would follow them, so none leads
    /// outside the root.
    pub(crate) fn resolve(&self, path: &Path) -> PathBuf {
        // Opening a link that is part of a loop could follow it outside the root.
        links::resolve(&self.0, path).target.unwrap_or_else(|| self.0.join(".certshift-link-loop"))
    }

    /// Resolves all but the last part of `path`, so that the result may be a link.
    pub(crate) fn resolve_parent(&self, path: &Path) -> PathBuf {
        self.resolve(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default())
    }

    /// Returns the last link that is followed on the way to `path`, or else the file itself.
    pub(crate) fn last_link(&self, path: &Path) -> PathBuf {
        links::resolve(&self.0, path).links.pop().unwrap_or_else(|| self.resolve(path))
    }

    pub(crate) fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.resolve(path.as_ref()).exists()
    }

    pub(crate) fn read(&self, path: &Path) -> Result<Zeroizing<Vec<u8>>, Problem> {
        self.try_read(path).map_err(|error| error.problem)
    }

    /// Reads like [`Self::read`], for a caller whose advice depends on why the read failed.
    pub(crate) fn try_read(&self, path: &Path) -> Result<Zeroizing<Vec<u8>>, ReadError> {
        certshift_files::try_read(&self.resolve(path)).map_err(|mut error| {
            error.problem.source = self.display(path);
            error
        })
    }

    /// Reads the certificates and keys in a file.
    pub(crate) fn read_contents(&self, path: &Path) -> Result<Contents, Problem> {
        Contents::parse(self.display(path), &self.read(path)?, None)
    }

    /// Returns the sorted paths of a folder's entries, or none if the folder cannot be listed.
    pub(crate) fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.resolve(folder)).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| folder.join(entry.file_name())).collect();
        paths.sort();
        paths
    }

    pub(crate) fn is_system_root(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// Returns ` FLAG ROOT`, which makes a suggested command act on this tree. It is empty for `/`.
    pub(crate) fn as_argument(&self, flag: &str) -> String {
        if self.is_system_root() {
            String::new()
        } else {
            format!(" {flag} {}", shell_word(&self.0.to_string_lossy()))
        }
    }
}
