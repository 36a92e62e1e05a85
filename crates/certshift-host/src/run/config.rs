//! `run`'s configuration, checked and with absolute paths.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use certshift_core::issue::LeafSpec;
use certshift_core::rotation::Policy;
use certshift_core::{Problem, Usage, text};
use certshift_runtime::Endpoint;
use certshift_runtime::probe::ProbeTarget;
use nix::unistd::{Uid, User};

use super::certificate_folder::FILES;
use super::config_file::{AuthorityTable, CertificateTable, ConfigFile};
use crate::proxy::ProxySettings;
use crate::validation::{Mistake, invalid_config, reject_if};

const MAX_BYTES: usize = 1024 * 1024;
const MAX_CERTIFICATES: usize = 256;
const MAX_NAMES: usize = 256;
// X.509 counts whole seconds, so anything shorter would be due as soon as it was issued.
const MIN_LEAF_LIFETIME: Duration = Duration::from_secs(2);
const MIN_CA_LIFETIME: Duration = Duration::from_secs(6);

#[derive(Clone, Debug)]
pub struct Config {
    /// The configuration file, as the user named it.
    pub path: PathBuf,
    /// The folder of the configuration file, to which the paths in that file are relative.
    pub(super) config_dir: PathBuf,
    pub(super) state_dir: PathBuf,
    pub admin: Option<Endpoint>,
    pub(super) policy: Policy,
    pub(super) certificates: Vec<CertificateConfig>,
    pub(super) proxies: Vec<ProxySettings>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Problem> {
        Self::parse(path, &certshift_files::read(path)?)
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Problem> {
        let wrong = |message: &str, fix: &str| invalid_config(path.display(), message, fix);
        if bytes.len() > MAX_BYTES {
            let fix = "check that this is the right file";
            return Err(wrong("is larger than the limit of 1 MiB", fix));
        }
        let file = ConfigFile::parse(path, &text::decode(bytes))?;
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let config_dir = normalize(&absolute.with_file_name(""));

        let AuthorityTable { lifetime, soak, unverified } = file.authority;
        let policy = Policy { lifetime, soak, unverified };
        if let Err(why) = policy.check() {
            let message = format!("is wrong in [authority]: {why}");
            return Err(wrong(&message, "raise lifetime or lower soak"));
        }
        if lifetime < MIN_CA_LIFETIME {
            return Err(wrong("is wrong in [authority]: lifetime is under 6s", "raise it"));
        }
        if !(1..=MAX_CERTIFICATES).contains(&file.certificate.len()) {
            let message = format!("has {}", text::count(file.certificate.len(), "certificate"));
            let fix = format!(
                "give it 1 to {MAX_CERTIFICATES} [[certificate]] tables, each with dir and names"
            );
            return Err(wrong(&message, &fix));
        }

        let state_dir = file.state_dir.as_deref().unwrap_or(Path::new("state"));
        if state_dir.starts_with("~") {
            let message = "is wrong: state-dir begins with ~, which only a shell expands";
            return Err(wrong(message, "write the path out"));
        }
        let state_dir = normalize(&config_dir.join(state_dir));

        let mut certificates = Vec::new();
        for table in file.certificate {
            let name = table.dir.display().to_string();
            match CertificateConfig::new(table, &config_dir, &state_dir, &certificates) {
                Ok(certificate) => certificates.push(certificate),
                Err(Mistake { message, fix }) => {
                    let message = format!("is wrong in the certificate for {name:?}: {message}");
                    return Err(wrong(&message, fix));
                }
            }
        }

        let mut proxies = file.proxy;
        for proxy in &mut proxies {
            if let Err(problem) = proxy.check() {
                return Err(wrong(&format!("is wrong: {}", problem.summary()), &problem.fix));
            }
            proxy.paths_mut().for_each(|path| *path = normalize(&config_dir.join(&*path)));
        }

        let path = path.to_owned();
        Ok(Self { path, config_dir, state_dir, admin: file.admin, policy, certificates, proxies })
    }

    /// Returns the index of the certificate whose `tls.crt`, `tls.key` or `ca.crt` is at `path`.
    pub(super) fn certificate_at(&self, path: &Path) -> Option<usize> {
        if !FILES.iter().any(|name| path.ends_with(name)) {
            return None;
        }
        let folder = path.parent()?;
        let position = |is_same: &dyn Fn(&Path) -> bool| {
            self.certificates.iter().position(|certificate| is_same(&certificate.dir))
        };
        // Resolving the links of every folder is slow, and seldom needed.
        position(&|dir| dir == folder).or_else(|| {
            let real =
                |path: &Path| std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
            let folder = real(folder);
            position(&|dir| real(dir) == folder)
        })
    }

    /// Checks the paths of the proxies, which is possible before `run` has written its own files.
    pub(super) fn check_proxy_files(&self) -> Result<(), Problem> {
        self.proxies.iter().cloned().try_for_each(|proxy| self.check_files_of(proxy))
    }

    fn check_files_of(&self, mut proxy: ProxySettings) -> Result<(), Problem> {
        let listen = proxy.listen.clone();
        let wrong = |message: &str, fix: &str| {
            let message = format!("is wrong: the proxy on {listen} {message}");
            invalid_config(self.path.display(), message, fix)
        };
        // A key defaults to its certificate's file, but `run` writes the two to separate files.
        let require_key = |certificate: &Option<PathBuf>, key: &Option<PathBuf>, name: &str| {
            let is_ours = certificate.as_ref().and_then(|path| self.certificate_at(path)).is_some();
            if is_ours && key.is_none() {
                let fix = format!("set {name} to the tls.key beside its certificate");
                return Err(wrong(&format!("has no {name}"), &fix));
            }
            Ok(())
        };
        require_key(&proxy.cert, &proxy.key, "key")?;
        require_key(&proxy.upstream_cert, &proxy.upstream_key, "upstream-key")?;

        for path in proxy.paths_mut() {
            if self.certificates.iter().any(|certificate| certificate.dir == *path) {
                return Err(wrong("names a certificate's whole folder", "name the ca.crt in it"));
            }
            if self.certificate_at(path).is_none() && !path.is_dir() {
                certshift_files::read(path)?;
            }
        }
        Ok(())
    }
}

/// A `[[certificate]]` table that has been checked.
#[derive(Clone, Debug)]
pub(super) struct CertificateConfig {
    /// The name in logs and reports, which is `dir` as it was written.
    pub(super) name: String,
    pub(super) dir: PathBuf,
    pub(super) spec: LeafSpec,
    /// The user and group ids of the key file.
    pub(super) key_owner: Option<(u32, u32)>,
    /// A program and its arguments.
    pub(super) on_change: Option<Vec<String>>,
    pub(super) verify: Vec<ProbeTarget>,
}

impl CertificateConfig {
    /// Checks `table` by itself and against the `earlier` certificates.
    fn new(
        table: CertificateTable,
        config_dir: &Path,
        state_dir: &Path,
        earlier: &[Self],
    ) -> Result<Self, Mistake> {
        let dir = normalize(&config_dir.join(&table.dir));
        let usages = table.usages.unwrap_or_else(|| vec![Usage::Server, Usage::Client]);
        let key_owner = table.key_owner.as_deref().and_then(find_user);
        let on_change = table.on_change.as_deref();
        let is_unsplit_command = matches!(
            on_change,
            Some([only]) if only.contains(' ') && !config_dir.join(only).exists()
        );

        reject_if(
            table.dir.starts_with("~"),
            "dir begins with ~, which only a shell expands",
            "write the path out",
        )?;
        reject_if(
            is_unsplit_command,
            "on-change is one string",
            "split it: [\"nginx\", \"-s\", \"reload\"]",
        )?;
        reject_if(table.dir.as_os_str().is_empty(), "dir is empty", "name a folder")?;
        reject_if(
            earlier.iter().any(|other| other.dir == dir),
            "another certificate has the same dir",
            "give each its own folder",
        )?;
        reject_if(
            state_dir.starts_with(&dir) || dir.starts_with(state_dir),
            "dir and state-dir overlap",
            "keep the CA's keys apart from it",
        )?;
        reject_if(
            table.names.is_empty(),
            "names is empty",
            "list the DNS names, IP addresses or URIs that it is for",
        )?;
        reject_if(
            table.names.len() > MAX_NAMES,
            "it has more than the limit of 256 names",
            "split it, or use a wildcard",
        )?;
        reject_if(usages.is_empty(), "usages is empty", "list \"server\", \"client\" or both")?;
        reject_if(table.lifetime < MIN_LEAF_LIFETIME, "lifetime is under 2s", "raise it")?;
        reject_if(
            matches!(on_change, Some([])),
            "on-change is empty",
            "list a program and its arguments",
        )?;
        reject_if(
            !table.verify.is_empty() && !usages.contains(&Usage::Server),
            "verify needs a server",
            "add \"server\" to usages",
        )?;
        reject_if(
            table.key_owner.is_some() && key_owner.is_none(),
            "key-owner is not a user of this machine",
            "give a user's name, or a numeric id",
        )?;

        let mut names = Vec::new();
        for name in table.names {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(Self {
            name: table.dir.display().to_string(),
            dir,
            spec: LeafSpec { names, usages, lifetime: table.lifetime },
            key_owner,
            on_change: table.on_change,
            verify: table.verify,
        })
    }
}

/// Removes `.`, and `..` unless it follows a link, so that equal paths compare equal.
fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir && !normal.is_symlink() && normal.file_name().is_some() {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    normal
}

/// Returns the ids of a user and of their group. A numeric id need not be in the user database,
/// since it may be that of a container's user.
fn find_user(name: &str) -> Option<(u32, u32)> {
    let ids = |user: User| (user.uid.as_raw(), user.gid.as_raw());
    match name.parse() {
        Ok(id) => Some(User::from_uid(Uid::from_raw(id)).ok().flatten().map_or((id, id), ids)),
        Err(_) => User::from_name(name).ok()?.map(ids),
    }
}
