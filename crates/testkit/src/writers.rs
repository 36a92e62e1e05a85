//! The ways that real programs replace files.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    InPlace,
    Rename,
    /// A new folder, then a swap of the `..data` link to it.
    Kubelet,
    /// New files in an archive, which keeps the old ones, and new links to them.
    Certbot,
    DeleteThenCreate,
    ReplacedParent,
    /// In place, a few bytes at a time.
    Dribble,
    /// A hard link keeps the old inode alive, and a rename replaces the name.
    HardLinkedBackup,
}

impl Writer {
    pub const ALL: [Self; 8] = [
        Self::InPlace,
        Self::Rename,
        Self::Kubelet,
        Self::Certbot,
        Self::DeleteThenCreate,
        Self::ReplacedParent,
        Self::Dribble,
        Self::HardLinkedBackup,
    ];

    /// Leaves `files` readable as `dir/NAME`. It may use other names beside `dir`.
    pub fn write(self, dir: &Path, files: &[(&str, &str)]) {
        static ROUND: AtomicU64 = AtomicU64::new(0);
        let round = ROUND.fetch_add(1, Ordering::Relaxed);
        let fill = |folder: &Path| {
            fs::create_dir_all(folder).unwrap();
            files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
        };
        fs::create_dir_all(dir).unwrap();
        match self {
            Self::InPlace => fill(dir),
            Self::Kubelet => {
                let generation = format!("..2026_01_01_00_00_00.{round}");
                fill(&dir.join(&generation));
                swap_data_link(dir, &generation, files);
            }
            Self::ReplacedParent => {
                fill(&dir.with_extension("new"));
                fs::rename(dir, dir.with_extension("old")).unwrap();
                fs::rename(dir.with_extension("new"), dir).unwrap();
                fs::remove_dir_all(dir.with_extension("old")).unwrap();
            }
            _ => files.iter().for_each(|(name, text)| self.write_one(dir, name, text, round)),
        }
    }

    fn write_one(self, dir: &Path, name: &str, text: &str, round: u64) {
        let path = dir.join(name);
        match self {
            Self::Certbot => {
                let archived = dir.with_extension("archive").join(format!("{round}-{name}"));
                replace(&archived, text.as_bytes());
                let _ = fs::remove_file(&path);
                symlink(
                    Path::new("..").join(archived.strip_prefix(dir.parent().unwrap()).unwrap()),
                    &path,
                )
                .unwrap();
            }
            Self::DeleteThenCreate => {
                let _ = fs::remove_file(&path);
                fs::write(&path, text).unwrap();
            }
            Self::Dribble => {
                let mut file = fs::File::create(&path).unwrap();
                for piece in text.as_bytes().chunks(16) {
                    file.write_all(piece).unwrap();
                    std::thread::yield_now();
                }
            }
            Self::HardLinkedBackup if path.exists() => {
                fs::hard_link(&path, dir.join(format!("{name}.{round}.bak"))).unwrap();
                replace(&path, text.as_bytes());
            }
            _ => replace(&path, text.as_bytes()),
        }
    }
}

/// In the kubelet's order: the swap, new links, dead links, the old folder.
fn swap_data_link(dir: &Path, generation: &str, files: &[(&str, &str)]) {
    let old = fs::read_link(dir.join("..data"));
    symlink(generation, dir.join("..data_tmp")).unwrap();
    fs::rename(dir.join("..data_tmp"), dir.join("..data")).unwrap();
    for (name, _) in files.iter().filter(|(name, _)| !dir.join(name).is_symlink()) {
        symlink(Path::new("..data").join(name), dir.join(name)).unwrap();
    }
    for entry in fs::read_dir(dir).unwrap().flatten().filter(|entry| !entry.path().exists()) {
        fs::remove_file(entry.path()).unwrap();
    }
    if let Ok(old) = old {
        fs::remove_dir_all(dir.join(old)).unwrap();
    }
}

/// Writes by rename, making folders as needed.
pub fn replace(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let scratch =
        path.with_file_name(format!(".{}.new", path.file_name().unwrap().to_string_lossy()));
    fs::write(&scratch, bytes).unwrap();
    fs::rename(scratch, path).unwrap();
}
