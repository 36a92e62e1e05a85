//! Which files hold the kubeconfig, and reading them within the size limit.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use certshift_core::read::{MAX_FILE_BYTES, too_large};
use certshift_core::{Code, Problem};
use certshift_files::io_problem;
use zeroize::Zeroizing;

use super::parse::{merge, parse};
use super::schema::Kubeconfig;

/// A missing path that is longer than this may be a kubeconfig's content, and is not quoted.
const MAX_QUOTED_BYTES: usize = 200;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::client) enum Location {
    Flag(PathBuf),
    /// The value of `KUBECONFIG`.
    Variable(OsString),
    /// `~/.kube/config`.
    Home(PathBuf),
}

impl Location {
    pub(in crate::client) fn choose(
        flag: Option<PathBuf>,
        variable: Option<OsString>,
        home: Option<PathBuf>,
    ) -> Self {
        match (flag.filter(|path| !path.as_os_str().is_empty()), variable) {
            (Some(path), _) => Self::Flag(path),
            (None, Some(list)) if !list.is_empty() => Self::Variable(list),
            _ => Self::Home(home.unwrap_or_else(|| "~".into()).join(".kube/config")),
        }
    }

    /// Returns the names of the files that exist, and their merged content.
    pub(in crate::client) fn read(&self) -> Result<Option<(String, Kubeconfig)>, Problem> {
        let mut paths = match self {
            Self::Flag(path) => vec![path.clone()],
            Self::Variable(list) => std::env::split_paths(list).collect(),
            // A Pod's home may be a folder that its user cannot search.
            Self::Home(path) => Vec::from_iter(path.exists().then(|| path.clone())),
        };
        paths.retain(|path| !is_missing(path));
        let files = paths.iter().map(|path| read_file(path)).collect::<Result<Vec<_>, _>>()?;
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        Ok((!files.is_empty()).then(|| (names.join(":"), merge(files))))
    }

    /// The problem when none of the files exists.
    pub(in crate::client) fn not_found(&self) -> Problem {
        let (setting, value) = match self {
            Self::Flag(path) => ("--kubeconfig", path.to_string_lossy()),
            Self::Variable(list) => ("KUBECONFIG", list.to_string_lossy()),
            Self::Home(path) => {
                let message = "was not found, and there is no Pod's service account to use";
                let fix = "name a kubeconfig with --kubeconfig or KUBECONFIG";
                return Problem::new(Code::InvalidConfig, path.display(), message, fix);
            }
        };
        let (message, fix) = if value.len() > MAX_QUOTED_BYTES || value.contains(['\n', '{']) {
            ("names no file that exists".to_owned(), "give the kubeconfig's path, not its content")
        } else {
            (format!("names no file that exists: {value}"), "check the path")
        };
        Problem::new(Code::InvalidConfig, setting, message, fix)
    }
}

fn is_missing(path: &Path) -> bool {
    path.metadata().is_err_and(|error| {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename)
    })
}

/// Unlike other files, a kubeconfig may be a pipe, as in `--kubeconfig <(command)`, or `/dev/null`.
fn read_file(path: &Path) -> Result<Kubeconfig, Problem> {
    let mut bytes = Zeroizing::new(Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| io_problem(path, &error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(too_large(path.display()));
    }
    let mut kubeconfig = parse(&path.display().to_string(), &bytes)?;
    resolve_paths(&mut kubeconfig, path.parent().unwrap_or(path));
    Ok(kubeconfig)
}

/// A relative path starts at the folder of the file that holds it.
fn resolve_paths(kubeconfig: &mut Kubeconfig, folder: &Path) {
    let resolve = |path: &mut String| *path = folder.join(&*path).to_string_lossy().into_owned();
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|entry| entry.cluster.as_mut()) {
        cluster.certificate_authority.iter_mut().for_each(resolve);
    }
    for user in kubeconfig.users.iter_mut().filter_map(|entry| entry.user.as_deref_mut()) {
        // A command with no slash is looked up in PATH.
        let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut());
        let files = [&mut user.client_certificate, &mut user.client_key, &mut user.token_file];
        files.into_iter().flatten().chain(command.filter(|it| it.contains('/'))).for_each(resolve);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_comes_before_the_variable_and_an_empty_one_is_unset() {
        for (flag, variable, location) in [
            (Some("a"), Some("b"), Location::Flag("a".into())),
            (Some(""), Some("b:c"), Location::Variable("b:c".into())),
            (None, Some(""), Location::Home("/home/.kube/config".into())),
            (None, None, Location::Home("/home/.kube/config".into())),
        ] {
            let home = Some("/home".into());
            assert_eq!(
                Location::choose(flag.map(Into::into), variable.map(Into::into), home),
                location
            );
        }
    }
}
