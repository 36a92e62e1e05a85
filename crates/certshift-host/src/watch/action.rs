//! The ways to tell a program that its files changed.

use std::fmt;
use std::path::{Path, PathBuf};

use certshift::{ClientTls, ClientTlsBuilder};
use certshift_core::{Problem, text};
use http::Uri;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;

use super::post::post;
use super::settings::WatchSettings;
use super::supervisor::SupervisorHandle;
use crate::command;
use crate::validation::invalid_config;

pub(super) enum ReloadAction {
    Signal { signal: Signal, pid_file: PathBuf },
    Post { url: Uri, tls: Option<ClientTls> },
    Exec { command: String, environment: Vec<(&'static str, PathBuf)> },
    Child(SupervisorHandle),
}

impl ReloadAction {
    /// Chooses the action for a program that `watch` did not start itself.
    pub(super) fn from_settings(settings: &WatchSettings) -> Result<Self, Problem> {
        match settings.clone() {
            WatchSettings { signal: Some(signal), pid_file: Some(pid_file), .. } => {
                let has_pid = read_pid(&pid_file).is_ok();
                let action = Self::Signal { signal, pid_file };
                if !has_pid {
                    tracing::warn!(
                        "{action} would fail now, because that file holds no process id"
                    );
                }
                Ok(action)
            }
            WatchSettings { post: Some(url), ca, .. } => {
                let is_https = url.scheme_str() == Some("https");
                let tls = if is_https { Some(client_tls(&ca)?) } else { None };
                Ok(Self::Post { url, tls })
            }
            WatchSettings { exec: Some(command), cert, key, .. } => {
                let mut environment = Vec::new();
                environment.extend(key.or(cert.clone()).map(|path| ("CERTSHIFT_KEY", path)));
                environment.extend(cert.map(|path| ("CERTSHIFT_CERT", path)));
                Ok(Self::Exec { command, environment })
            }
            _ => Err(invalid_config(
                "watch",
                "has nothing to do",
                "give --signal with --pid-file, --post, --exec or a program",
            )),
        }
    }

    /// Tells the program to reload. An error completes a sentence that begins with the action.
    pub(super) async fn perform(&self) -> Result<(), String> {
        match self {
            Self::Signal { signal, pid_file } => {
                let pid = read_pid(pid_file)?;
                kill(pid, *signal)
                    .map_err(|error| format!("failed for process {pid}: {}", error.desc()))
            }
            Self::Post { url, tls } => post(url, tls.as_ref()).await,
            Self::Exec { command, environment } => {
                let mut shell = Command::new("/bin/sh");
                shell.arg("-c").arg(command).envs(environment.iter().cloned());
                command::run(shell).await
            }
            Self::Child(child) => child.reload().await,
        }
    }
}

/// Shows neither a URL's query nor a command line, because they may hold a token.
impl fmt::Display for ReloadAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal { signal, pid_file } => write!(
                f,
                "{signal} to the process in {}",
                text::printable(&pid_file.to_string_lossy())
            ),
            Self::Post { url, .. } => write!(
                f,
                "POST to {}{}",
                url.authority().map_or("", |authority| authority.as_str()),
                url.path()
            ),
            Self::Exec { .. } => f.write_str("the --exec command"),
            Self::Child(child) => child.fmt(f),
        }
    }
}

/// Reads the pid file. It is read for every action, since the program may have been restarted.
fn read_pid(path: &Path) -> Result<Pid, String> {
    let bytes = certshift_files::read(path)
        .map_err(|problem| format!("failed, because that file {}", problem.message))?;
    // Zero and negative numbers would signal whole groups of processes.
    let pid = text::decode(&bytes)
        .split_whitespace()
        .next()
        .and_then(|word| word.parse().ok())
        .filter(|pid: &i32| *pid > 0);
    pid.map(Pid::from_raw).ok_or_else(|| "failed, because that file holds no process id".to_owned())
}

/// Trusts the CAs in `roots`, or the system's CAs if there are none.
fn client_tls(roots: &[PathBuf]) -> Result<ClientTls, Problem> {
    let mut builder = roots.iter().fold(ClientTls::builder(), ClientTlsBuilder::roots);
    if roots.is_empty() {
        builder = builder.system_roots();
    }
    Ok(builder.watch()?)
}
