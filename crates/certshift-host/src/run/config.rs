//! `run`'s configuration file.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use certshift_core::gate::UnverifiedPolicy;
use certshift_core::issue::LeafSpec;
use certshift_core::rotation::Policy;
use certshift_core::{AltName, Problem, Usage, duration, text};
use certshift_runtime::Endpoint;
use nix::unistd::{Uid, User};
use serde::Deserialize;

use super::certificate_folder::FILES;
use crate::{invalid, proxy};

const MAX_BYTES: usize = 1024 * 1024;
const MAX_CERTIFICATES: usize = 256;
const MAX_NAMES: usize = 256;
// X.509 counts whole seconds, so anything shorter would be due as soon as it was issued.
const SHORTEST_LEAF: Duration = Duration::from_secs(2);
const SHORTEST_CA: Duration = Duration::from_secs(6);

/// Checked, and with absolute paths.
#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    /// The folder that holds the file.
    pub(super) base: PathBuf,
    pub(super) state_dir: PathBuf,
    pub admin: Option<Endpoint>,
    pub(super) policy: Policy,
    pub(super) certificates: Vec<Certificate>,
    pub(super) proxies: Vec<proxy::Settings>,
}

#[derive(Clone, Debug)]
pub(super) struct Certificate {
    /// `dir` as it was written.
    pub(super) name: String,
    pub(super) dir: PathBuf,
    pub(super) spec: LeafSpec,
    pub(super) key_owner: Option<(u32, u32)>,
    pub(super) on_change: Option<Vec<String>>,
    pub(super) verify: Vec<Endpoint>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Problem> {
        Self::parse(path, &certshift_files::read(path)?)
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Problem> {
        let wrong = |message: String, fix: &str| invalid(path.display(), message, fix);
        if bytes.len() > MAX_BYTES {
            return Err(wrong(
                "is larger than the limit of 1 MiB".to_owned(),
                "check that this is the right file",
            ));
        }
        let file = parse_toml(path, &text::decode(bytes))?;
        let base =
            tidy(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).with_file_name(""));
        let Authority { lifetime, soak, unverified } = file.authority;
        let policy = Policy { lifetime, soak, unverified };
        policy.check().map_err(|why| {
            wrong(format!("is wrong in [authority]: {why}"), "raise lifetime or lower soak")
        })?;
        if lifetime < SHORTEST_CA {
            return Err(wrong(
                "is wrong in [authority]: lifetime is under 6s".to_owned(),
                "raise it",
            ));
        }
        if !(1..=MAX_CERTIFICATES).contains(&file.certificate.len()) {
            let fix = format!(
                "give it 1 to {MAX_CERTIFICATES} [[certificate]] tables, each with dir and names"
            );
            return Err(wrong(
                format!("has {}", text::count(file.certificate.len(), "certificate")),
                &fix,
            ));
        }

        if file.state_dir.as_ref().is_some_and(|path| path.starts_with("~")) {
            return Err(wrong(
                "is wrong: state-dir begins with ~, which only a shell expands".to_owned(),
                "write the path out",
            ));
        }
        let state_dir = tidy(&base.join(file.state_dir.as_deref().unwrap_or(Path::new("state"))));
        let mut certificates: Vec<Certificate> = Vec::new();
        for entry in file.certificate {
            let name = entry.dir.display().to_string();
            let taken = certificates.iter().map(|earlier| &earlier.dir);
            let certificate = entry.check(&base, &state_dir, taken);
            certificates.push(certificate.map_err(|(why, fix)| {
                wrong(format!("is wrong in the certificate for {name:?}: {why}"), fix)
            })?);
        }
        let mut proxies = file.proxy;
        for proxy in &mut proxies {
            proxy.check().map_err(|problem| {
                wrong(format!("is wrong: {}", problem.summary()), &problem.fix)
            })?;
            proxy.paths_mut().for_each(|path| *path = tidy(&base.join(&*path)));
        }
        Ok(Self {
            path: path.to_owned(),
            base,
            state_dir,
            admin: file.admin,
            policy,
            certificates,
            proxies,
        })
    }

    /// The certificate that `path` is one of the three files of.
    pub(super) fn certificate_at(&self, path: &Path) -> Option<usize> {
        let real = |path: &Path| std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let folder = real(path.parent().filter(|_| FILES.iter().any(|name| path.ends_with(name)))?);
        self.certificates.iter().position(|certificate| real(&certificate.dir) == folder)
    }

    /// Finds a proxy's mistyped path before the files that `run` writes are there.
    pub(super) fn check_proxy_files(&self) -> Result<(), Problem> {
        for mut proxy in self.proxies.clone() {
            let wrong = |message: &str, fix: &str| {
                invalid(
                    self.path.display(),
                    format!("is wrong: the proxy on {} {message}", proxy.listen),
                    fix,
                )
            };
            let pairs = [
                (&proxy.cert, &proxy.key, "key"),
                (&proxy.upstream_cert, &proxy.upstream_key, "upstream-key"),
            ];
            for (certificate, key, name) in pairs {
                if certificate.as_ref().is_some_and(|path| self.certificate_at(path).is_some())
                    && key.is_none()
                {
                    return Err(wrong(
                        &format!("has no {name}"),
                        &format!("set {name} to the tls.key beside its certificate"),
                    ));
                }
            }
            let whole_folder = wrong("names a certificate's whole folder", "name the ca.crt in it");
            for path in proxy.paths_mut() {
                if self.certificates.iter().any(|certificate| certificate.dir == *path) {
                    return Err(whole_folder);
                }
                if self.certificate_at(path).is_none() && !path.is_dir() {
                    certshift_files::read(path)?;
                }
            }
        }
        Ok(())
    }
}

fn parse_toml(path: &Path, text: &str) -> Result<File, Problem> {
    toml::from_str(text).map_err(|error| {
        let start = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let number = start.matches('\n').count() + 1;
        let line = text.lines().nth(number - 1).unwrap_or_default();
        let fix = match error.message() {
            _ if line.contains(['“', '”', '‘', '’']) => {
                "replace the curly quotes with straight ones"
            }
            _ if line.contains('\u{a0}') => "replace the non-breaking spaces with plain ones",
            message if message.contains("escape") => "write paths with forward slashes",
            message if message.contains("expected a sequence") => {
                "write a list in brackets, and [[certificate]] and [[proxy]] with two"
            }
            _ => "correct that line",
        };
        invalid(
            path.display(),
            format!("is wrong on line {number}: {}", error.message().trim()),
            fix,
        )
    })
}

/// Drops `.`, and `..` where no link gives it another meaning, so that equal paths compare equal.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::ParentDir if !tidy.is_symlink() && tidy.file_name().is_some() => {
                tidy.pop();
            }
            _ => tidy.push(part),
        }
        tidy
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct File {
    state_dir: Option<PathBuf>,
    admin: Option<Endpoint>,
    #[serde(default)]
    authority: Authority,
    #[serde(default)]
    certificate: Vec<Entry>,
    #[serde(default)]
    proxy: Vec<proxy::Settings>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Authority {
    #[serde(deserialize_with = "duration::deserialize")]
    lifetime: Duration,
    #[serde(deserialize_with = "duration::deserialize")]
    soak: Duration,
    unverified: UnverifiedPolicy,
}

impl Default for Authority {
    fn default() -> Self {
        Self {
            lifetime: duration::days(5 * 365),
            soak: Duration::from_secs(600),
            unverified: UnverifiedPolicy::Soak,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Entry {
    dir: PathBuf,
    names: Vec<AltName>,
    usages: Option<Vec<Usage>>,
    #[serde(default = "leaf_lifetime", deserialize_with = "duration::deserialize")]
    lifetime: Duration,
    key_owner: Option<String>,
    on_change: Option<Vec<String>>,
    #[serde(default)]
    verify: Vec<Endpoint>,
}

fn leaf_lifetime() -> Duration {
    duration::days(30)
}

impl Entry {
    /// The error is what is wrong, and the fix.
    fn check<'a>(
        self,
        base: &Path,
        state_dir: &Path,
        mut taken: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<Certificate, (&'static str, &'static str)> {
        let dir = tidy(&base.join(&self.dir));
        let usages = self.usages.unwrap_or_else(|| vec![Usage::Server, Usage::Client]);
        let key_owner = self.key_owner.as_deref().map(find_user);
        let is_one_string = |words: &Vec<String>| matches!(words.as_slice(), [only] if only.contains(' ') && !base.join(only).exists());
        let checks = [
            (
                self.dir.starts_with("~"),
                "dir begins with ~, which only a shell expands",
                "write the path out",
            ),
            (
                self.on_change.as_ref().is_some_and(is_one_string),
                "on-change is one string",
                "split it: [\"nginx\", \"-s\", \"reload\"]",
            ),
            (self.dir.as_os_str().is_empty(), "dir is empty", "name a folder"),
            (
                taken.any(|other| *other == dir),
                "another certificate has the same dir",
                "give each its own folder",
            ),
            (
                state_dir.starts_with(&dir) || dir.starts_with(state_dir),
                "dir and state-dir overlap",
                "keep the CA's keys apart from it",
            ),
            (
                self.names.is_empty(),
                "names is empty",
                "list the DNS names, IP addresses or URIs that it is for",
            ),
            (
                self.names.len() > MAX_NAMES,
                "it has more than the limit of 256 names",
                "split it, or use a wildcard",
            ),
            (usages.is_empty(), "usages is empty", "list \"server\", \"client\" or both"),
            (self.lifetime < SHORTEST_LEAF, "lifetime is under 2s", "raise it"),
            (
                self.on_change.as_ref().is_some_and(Vec::is_empty),
                "on-change is empty",
                "list a program and its arguments",
            ),
            (
                !self.verify.is_empty() && !usages.contains(&Usage::Server),
                "verify needs a server",
                "add \"server\" to usages",
            ),
            (
                key_owner == Some(None),
                "key-owner is not a user of this machine",
                "give a user's name, or a numeric id",
            ),
        ];
        if let Some((_, why, fix)) = checks.into_iter().find(|(applies, ..)| *applies) {
            return Err((why, fix));
        }
        let mut names = Vec::new();
        for name in self.names {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(Certificate {
            name: self.dir.display().to_string(),
            dir,
            spec: LeafSpec { names, usages, lifetime: self.lifetime },
            key_owner: key_owner.flatten(),
            on_change: self.on_change,
            verify: self.verify,
        })
    }
}

/// The ids of the user and of their group. A container's user may have no entry here.
fn find_user(name: &str) -> Option<(u32, u32)> {
    let ids = |user: User| (user.uid.as_raw(), user.gid.as_raw());
    match name.parse() {
        Ok(id) => Some(User::from_uid(Uid::from_raw(id)).ok().flatten().map_or((id, id), ids)),
        Err(_) => User::from_name(name).ok()?.map(ids),
    }
}
