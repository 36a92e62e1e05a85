//! Reading and writing a certificate's folder, which is laid out like a volume of the kubelet:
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
use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Problem};
use certshift_files::{MetadataDigest, RereadSchedule, io_problem, read_contents, try_read};
use certshift_runtime::FolderLock;
use certshift_runtime::durable::{self, FileAttributes};

pub(super) const FILES: [&str; 3] = [CERTIFICATE, KEY, BUNDLE];
pub(super) const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const BUNDLE: &str = "ca.crt";
const DATA_LINK: &str = "..data";
const GENERATION_PREFIX: &str = "..gen-";
/// How long a replaced generation is kept, for programs that had begun to read it.
const OLD_GENERATION_RETENTION: Duration = Duration::from_secs(60);

/// What a certificate's folder holds. Whatever is damaged counts as absent.
#[derive(Clone, Debug, Default)]
pub(super) struct FolderContents {
    pub(super) leaf: Option<Issued>,
    pub(super) bundle: Vec<Certificate>,
}

impl FolderContents {
    /// Fails if the folder has files that certshift did not write, or if its key cannot be opened.
    pub(super) fn read(dir: &Path) -> Result<Self, Problem> {
        let Some(number) = current_generation(dir)? else { return Ok(Self::default()) };
        let generation = generation_dir(dir, number);
        let keys = match try_read(&generation.join(KEY)) {
            Ok(bytes) => Contents::parse(KEY, &bytes, None).unwrap_or_default(),
            // An error such as a lack of file descriptors is no reason to issue a new leaf.
            Err(error) if error.kind.is_some_and(|kind| kind != ErrorKind::NotFound) => {
                let source = dir.join(KEY).display().to_string();
                return Err(Problem { source, ..error.problem });
            }
            Err(_) => Contents::default(),
        };
        let [certificates, bundle] = [CERTIFICATE, BUNDLE]
            .map(|name| read_contents(&generation.join(name), None).unwrap_or_default());
        let leaf = certificates.certificates.into_iter().next().zip(keys.keys.into_iter().next());
        let leaf = leaf
            .filter(|(certificate, key)| key.belongs_to(certificate))
            .map(|(certificate, key)| Issued { certificate, key });
        Ok(Self { leaf, bundle: bundle.certificates })
    }
}

/// Writes a certificate's folder, and holds the lock on it.
pub(super) struct CertificateFolder {
    dir: PathBuf,
    key_attributes: FileAttributes,
    lock: Option<InodeLock>,
    /// When each old generation was first seen to be replaced.
    replaced: BTreeMap<u64, Instant>,
    /// What was last read, which stands until `reread` says otherwise.
    contents: Result<FolderContents, Problem>,
    reread: RereadSchedule,
    may_need_repair: bool,
}

/// A lock with the inode that it is on, because the folder may be deleted and created again.
struct InodeLock {
    inode: u64,
    _lock: FolderLock,
}

impl CertificateFolder {
    /// Locks the folder if it exists, and writes nothing.
    pub(super) fn claim(dir: &Path, key_owner: Option<(u32, u32)>) -> Result<Self, Problem> {
        let key_attributes = FileAttributes { owner: key_owner, ..FileAttributes::PRIVATE };
        let mut folder = Self {
            dir: dir.to_owned(),
            key_attributes,
            lock: None,
            replaced: BTreeMap::new(),
            // This fails if the folder has files that certshift must not overwrite.
            contents: Ok(FolderContents::read(dir)?),
            reread: RereadSchedule::default(),
            may_need_repair: true,
        };
        if dir.exists() {
            folder.lock()?;
        }
        Ok(folder)
    }

    /// Returns what the folder holds. Reading and verifying hundreds of folders every second would
    /// be costly, so a complete one is read again only when its metadata gives a reason.
    pub(super) fn read(&mut self) -> Result<FolderContents, Problem> {
        let mut metadata = MetadataDigest::default();
        metadata.add(&self.dir);
        FILES.iter().for_each(|name| metadata.add(&self.dir.join(name)));
        let is_complete =
            self.contents.as_ref().is_ok_and(|it| it.leaf.is_some() && !it.bundle.is_empty());
        if self.reread.is_due(&metadata, Instant::now()) || !is_complete {
            self.contents = FolderContents::read(&self.dir);
            self.may_need_repair = true;
        }
        self.contents.clone()
    }

    /// Writes a new generation, and switches all three files to it with one rename.
    pub(super) fn write(&mut self, leaf: &Issued, bundle: &[Certificate]) -> Result<(), Problem> {
        (self.reread, self.may_need_repair) = (RereadSchedule::default(), true);
        durable::create_folder(&self.dir, 0o755)?;
        self.lock()?;
        let current = current_generation(&self.dir)?;
        let number =
            self.generations().chain(current).max().map_or(1, |highest| highest.saturating_add(1));
        let path = generation_dir(&self.dir, number);
        let bundle: String = bundle.iter().map(Certificate::to_pem).collect();
        let write_generation = || {
            durable::create_folder(&path, 0o755)?;
            durable::create(&path.join(KEY), leaf.key.to_pem().as_bytes(), self.key_attributes)?;
            durable::create(
                &path.join(CERTIFICATE),
                leaf.certificate.to_pem().as_bytes(),
                FileAttributes::PUBLIC,
            )?;
            durable::create(&path.join(BUNDLE), bundle.as_bytes(), FileAttributes::PUBLIC)?;
            durable::sync_folder(&path)
        };
        write_generation().map_err(|problem| {
            let _ = fs::remove_dir_all(&path);
            Problem { source: self.dir.display().to_string(), ..problem }
        })?;
        durable::replace_link(
            &self.dir.join(DATA_LINK),
            Path::new(&format!("{GENERATION_PREFIX}{number}")),
        )?;
        self.repair()
    }

    /// Restores missing links and the key's owner, and removes old generations.
    pub(super) fn repair(&mut self) -> Result<(), Problem> {
        if !self.may_need_repair {
            return Ok(());
        }
        let Some(current) = current_generation(&self.dir)? else { return Ok(()) };
        for name in FILES.into_iter().filter(|name| !self.dir.join(name).is_symlink()) {
            durable::replace_link(&self.dir.join(name), &Path::new(DATA_LINK).join(name))?;
        }
        self.restore_key_owner(current)?;
        self.remove_old_generations(current)?;
        self.may_need_repair = !self.replaced.is_empty();
        Ok(())
    }

    fn restore_key_owner(&self, current: u64) -> Result<(), Problem> {
        let key = generation_dir(&self.dir, current).join(KEY);
        if let (Some((user, group)), Ok(metadata)) =
            (self.key_attributes.owner, key.symlink_metadata())
            && metadata.uid() != user
        {
            std::os::unix::fs::lchown(&key, Some(user), Some(group))
                .map_err(|error| durable::failed(&key, &error))?;
        }
        Ok(())
    }

    fn remove_old_generations(&mut self, current: u64) -> Result<(), Problem> {
        let others = self.generations().filter(|number| *number != current);
        self.replaced = others
            .map(|number| {
                (number, self.replaced.get(&number).copied().unwrap_or_else(Instant::now))
            })
            .collect();
        for (number, _) in
            self.replaced.iter().filter(|(_, since)| since.elapsed() > OLD_GENERATION_RETENTION)
        {
            let path = generation_dir(&self.dir, *number);
            fs::remove_dir_all(&path).map_err(|error| durable::failed(&path, &error))?;
        }
        Ok(())
    }

    fn generations(&self) -> impl Iterator<Item = u64> + use<> {
        fs::read_dir(&self.dir)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| generation_number(Path::new(&entry.file_name())))
    }

    fn lock(&mut self) -> Result<(), Problem> {
        let inode = self.dir.metadata().map_err(|error| io_problem(&self.dir, &error))?.ino();
        if self.lock.as_ref().is_some_and(|lock| lock.inode == inode) {
            return Ok(());
        }
        let Some(lock) = FolderLock::acquire(&self.dir)? else {
            let message = "is being written by another certshift run";
            let fix = "stop the other one, or give each certificate its own dir";
            return Err(Problem::new(Code::AlreadyRunning, self.dir.display(), message, fix));
        };
        self.lock = Some(InodeLock { inode, _lock: lock });
        Ok(())
    }
}

/// Returns the number of the generation in use, after checking that certshift made all the links.
fn current_generation(dir: &Path) -> Result<Option<u64>, Problem> {
    for name in FILES {
        read_own_link(dir, name, |target| target == Path::new(DATA_LINK).join(name))?;
    }
    let target = read_own_link(dir, DATA_LINK, |target| generation_number(target).is_some())?;
    Ok(target.as_deref().and_then(generation_number))
}

/// Returns the target of the link `name`, or `None` if that name does not exist. Fails if it is not
/// a link, or not one whose target `is_ours`.
fn read_own_link(
    dir: &Path,
    name: &str,
    is_ours: impl Fn(&Path) -> bool,
) -> Result<Option<PathBuf>, Problem> {
    let path = dir.join(name);
    match fs::read_link(&path) {
        Ok(target) if is_ours(&target) => Ok(Some(target)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() != ErrorKind::InvalidInput => Err(io_problem(dir, &error)),
        _ => {
            let message = "was not written by certshift, which keeps a link there";
            let fix = "move it away, or choose another dir; certshift overwrites nothing of yours";
            Err(Problem::new(Code::NotOurs, path.display(), message, fix))
        }
    }
}

fn generation_dir(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{GENERATION_PREFIX}{number}"))
}

fn generation_number(name: &Path) -> Option<u64> {
    name.to_str()?.strip_prefix(GENERATION_PREFIX)?.parse().ok()
}
