//! A certificate's folder, laid out as the kubelet lays out a volume:
//!
//! ```text
//! tls.crt -> ..data/tls.crt      (and so tls.key and ca.crt)
//! ..data  -> ..gen-7             (one rename switches all three)
//! ..gen-6/  ..gen-7/
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use certshift_core::issue::Issued;
use certshift_core::{Certificate, Code, Problem};
use certshift_files::{io_problem, read_contents};
use certshift_runtime::FolderLock;
use certshift_runtime::durable::{self, FileAttributes};

pub(super) const FILES: [&str; 3] = [CERTIFICATE, KEY, BUNDLE];
pub(super) const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const BUNDLE: &str = "ca.crt";
const CURRENT: &str = "..data";
const GENERATION: &str = "..gen-";
/// How long a replaced generation stays, for readers that had begun on it.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// What a folder holds. Whatever is damaged counts as absent.
#[derive(Clone, Debug, Default)]
pub(super) struct Held {
    pub(super) leaf: Option<Issued>,
    pub(super) bundle: Vec<Certificate>,
}

impl Held {
    /// Fails if the folder has files that certshift did not write, or may not be read.
    pub(super) fn read(dir: &Path) -> Result<Self, Problem> {
        let Some(number) = current(dir)? else { return Ok(Self::default()) };
        let generation = generation(dir, number);
        if let Err(error) = fs::File::open(generation.join(KEY))
            && error.kind() != ErrorKind::NotFound
        {
            // Such as a lack of descriptors, which is no reason to issue a new leaf.
            return Err(io_problem(&dir.join(KEY), &error));
        }
        let [certificates, keys, bundle] =
            FILES.map(|name| read_contents(&generation.join(name), None).unwrap_or_default());
        let leaf = certificates.certificates.into_iter().next().zip(keys.keys.into_iter().next());
        let leaf = leaf
            .filter(|(certificate, key)| key.belongs_to(certificate))
            .map(|(certificate, key)| Issued { certificate, key });
        Ok(Self { leaf, bundle: bundle.certificates })
    }
}

/// The right to write a certificate's folder.
pub(super) struct Folder {
    dir: PathBuf,
    key_access: FileAttributes,
    /// With the folder's inode, because the folder may be deleted and made again.
    lock: Option<(u64, FolderLock)>,
    replaced: BTreeMap<u64, Instant>,
}

impl Folder {
    /// Locks it if it exists, and writes nothing.
    pub(super) fn claim(dir: &Path, key_owner: Option<(u32, u32)>) -> Result<Self, Problem> {
        let key_access = FileAttributes { owner: key_owner, ..FileAttributes::PRIVATE };
        let mut folder =
            Self { dir: dir.to_owned(), key_access, lock: None, replaced: BTreeMap::new() };
        Held::read(dir)?;
        if dir.exists() {
            folder.lock()?;
        }
        Ok(folder)
    }

    /// Switches all three files at once.
    pub(super) fn write(&mut self, leaf: &Issued, bundle: &[Certificate]) -> Result<(), Problem> {
        durable::create_folder(&self.dir, 0o755)?;
        self.lock()?;
        let current = current(&self.dir)?;
        let number =
            self.generations().chain(current).max().map_or(1, |highest| highest.saturating_add(1));
        let path = generation(&self.dir, number);
        let bundle: String = bundle.iter().map(Certificate::to_pem).collect();
        let fill = || {
            durable::create_folder(&path, 0o755)?;
            durable::create(&path.join(KEY), leaf.key.to_pem().as_bytes(), self.key_access)?;
            durable::create(
                &path.join(CERTIFICATE),
                leaf.certificate.to_pem().as_bytes(),
                FileAttributes::PUBLIC,
            )?;
            durable::create(&path.join(BUNDLE), bundle.as_bytes(), FileAttributes::PUBLIC)?;
            durable::sync_folder(&path)
        };
        fill().map_err(|problem| {
            let _ = fs::remove_dir_all(&path);
            Problem { source: self.dir.display().to_string(), ..problem }
        })?;
        durable::replace_link(
            &self.dir.join(CURRENT),
            Path::new(&format!("{GENERATION}{number}")),
        )?;
        self.tidy()
    }

    /// Restores missing links and the key's owner, and removes generations that have had their time.
    pub(super) fn tidy(&mut self) -> Result<(), Problem> {
        let Some(current) = current(&self.dir)? else { return Ok(()) };
        for name in FILES.into_iter().filter(|name| !self.dir.join(name).is_symlink()) {
            durable::replace_link(&self.dir.join(name), &Path::new(CURRENT).join(name))?;
        }
        let key = generation(&self.dir, current).join(KEY);
        if let (Some((user, group)), Ok(metadata)) = (self.key_access.owner, key.symlink_metadata())
            && metadata.uid() != user
        {
            std::os::unix::fs::lchown(&key, Some(user), Some(group))
                .map_err(|error| durable::failed(&key, &error))?;
        }

        let others = self.generations().filter(|number| *number != current);
        self.replaced = others
            .map(|number| {
                (number, self.replaced.get(&number).copied().unwrap_or_else(Instant::now))
            })
            .collect();
        for (number, _) in self.replaced.iter().filter(|(_, since)| since.elapsed() > KEPT_FOR) {
            let path = generation(&self.dir, *number);
            fs::remove_dir_all(&path).map_err(|error| durable::failed(&path, &error))?;
        }
        Ok(())
    }

    fn generations(&self) -> impl Iterator<Item = u64> + use<> {
        fs::read_dir(&self.dir)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| number_of(Path::new(&entry.file_name())))
    }

    fn lock(&mut self) -> Result<(), Problem> {
        let inode = self.dir.metadata().map_err(|error| io_problem(&self.dir, &error))?.ino();
        if self.lock.as_ref().is_none_or(|(locked, _)| *locked != inode) {
            let fix = "stop the other one, or give each certificate its own dir";
            let taken = || {
                Problem::new(
                    Code::AlreadyRunning,
                    self.dir.display(),
                    "is being written by another certshift run",
                    fix,
                )
            };
            self.lock = Some((inode, FolderLock::acquire(&self.dir)?.ok_or_else(taken)?));
        }
        Ok(())
    }
}

/// The generation in use, once it is certain that all the names are certshift's own.
fn current(dir: &Path) -> Result<Option<u64>, Problem> {
    let target = |name: &str, is_ours: &dyn Fn(&Path) -> bool| match fs::read_link(dir.join(name)) {
        Ok(target) if is_ours(&target) => Ok(Some(target)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() != ErrorKind::InvalidInput => Err(io_problem(dir, &error)),
        _ => {
            let fix = "move it away, or choose another dir; certshift overwrites nothing of yours";
            Err(Problem::new(
                Code::NotOurs,
                dir.join(name).display(),
                "was not written by certshift, which keeps a link there",
                fix,
            ))
        }
    };
    for name in FILES {
        target(name, &|target| target == Path::new(CURRENT).join(name))?;
    }
    Ok(target(CURRENT, &|target| number_of(target).is_some())?.as_deref().and_then(number_of))
}

fn generation(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{GENERATION}{number}"))
}

fn number_of(name: &Path) -> Option<u64> {
    name.to_str()?.strip_prefix(GENERATION)?.parse().ok()
}
