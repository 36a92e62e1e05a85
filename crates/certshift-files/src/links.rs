//! The one resolver of symbolic links.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// Linux's own limit on the links in one path.
const MAX_LINKS: usize = 40;

/// Where a path leads, and the links that it passes.
#[derive(Debug)]
pub struct Resolved {
    /// The path with no links in it, which need not exist. `None` if the links form a loop.
    pub target: Option<PathBuf>,
    /// Each link that was met before `first_missing`, in order.
    pub links: Vec<PathBuf>,
    /// The first entry on the way that does not exist.
    pub first_missing: Option<PathBuf>,
}

/// Resolves `path` as a process whose root folder is `root` would, so no link leads outside `root`.
/// Every path that is returned begins with `root`.
pub fn resolve(root: &Path, path: &Path) -> Resolved {
    let reversed = |path: &Path| -> Vec<PathBuf> {
        path.components().rev().map(|part| part.as_os_str().into()).collect()
    };
    let mut resolved = Resolved { target: None, links: Vec::new(), first_missing: None };
    let (mut remaining, mut here, mut followed) = (reversed(path), PathBuf::new(), 0);
    while let Some(part) = remaining.pop() {
        match part.components().next() {
            Some(Component::RootDir) => here.clear(),
            Some(Component::ParentDir) => _ = here.pop(),
            Some(Component::Normal(name)) => {
                let entry = root.join(&here).join(name);
                let Ok(target) = fs::read_link(&entry) else {
                    if resolved.first_missing.is_none() && !entry.exists() {
                        resolved.first_missing = Some(entry);
                    }
                    here.push(name);
                    continue;
                };
                if resolved.first_missing.is_none() {
                    resolved.links.push(entry);
                }
                if followed == MAX_LINKS {
                    return resolved;
                }
                remaining.extend(reversed(&target));
                followed += 1;
            }
            _ => {}
        }
    }
    Resolved { target: Some(root.join(here)), ..resolved }
}
