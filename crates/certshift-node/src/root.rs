//! The node's file tree, which may be mounted or copied below another.

use std::fs;
use std::path::{Path, PathBuf};

use certshift_core::Problem;
use certshift_core::read::Contents;
use certshift_files::links;
use zeroize::Zeroizing;

#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// A path of the node, as a person here would name it.
    pub(crate) fn show(&self, path: &Path) -> String {
        self.0.join(path.strip_prefix("/").unwrap_or(path)).display().to_string()
    }

    /// The path to open. Links are followed as the node would follow them, so none leads outside.
    pub(crate) fn real(&self, path: &Path) -> PathBuf {
        // Opening a link that is part of a loop could follow it outside the root.
        links::resolve(&self.0, path).target.unwrap_or_else(|| self.0.join(".certshift-link-loop"))
    }

    /// The path of the entry itself, which may be a link.
    pub(crate) fn entry(&self, path: &Path) -> PathBuf {
        self.real(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default())
    }

    pub(crate) fn has(&self, path: impl AsRef<Path>) -> bool {
        self.real(path.as_ref()).exists()
    }

    pub(crate) fn read(&self, path: &Path) -> Result<Zeroizing<Vec<u8>>, Problem> {
        certshift_files::read(&self.real(path))
            .map_err(|problem| Problem { source: self.show(path), ..problem })
    }

    pub(crate) fn contents(&self, path: &Path) -> Result<Contents, Problem> {
        Contents::parse(self.show(path), &self.read(path)?, None)
    }

    /// The node's paths of a folder's entries, in order; none if it cannot be listed.
    pub(crate) fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let mut paths: Vec<_> = fs::read_dir(self.real(folder))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| folder.join(entry.file_name()))
            .collect();
        paths.sort();
        paths
    }

    pub(crate) fn is_this_machines(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// The flag that makes a suggested command act on this tree, with a space before it.
    pub(crate) fn flag(&self, name: &str) -> String {
        if self.is_this_machines() {
            String::new()
        } else {
            format!(" {name} {}", certshift_core::text::shell_word(&self.0.to_string_lossy()))
        }
    }
}
