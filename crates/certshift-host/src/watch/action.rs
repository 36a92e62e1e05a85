//! The ways to tell a program that its files changed.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use certshift::{ClientTls, ClientTlsBuilder};
use certshift_core::{Problem, text};
use http::{Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;

use super::Settings;
use super::supervisor::Child;
use crate::{command, invalid};

const POST_TIME_LIMIT: Duration = Duration::from_secs(30);

pub(super) enum Action {
    Signal { signal: Signal, pid_file: PathBuf },
    Post { url: Uri, tls: Option<ClientTls> },
    Exec { command: String, environment: Vec<(&'static str, PathBuf)> },
    Child(Child),
}

impl Action {
    /// Any action but a child's.
    pub(super) fn of(settings: &Settings) -> Result<Self, Problem> {
        match settings.clone() {
            Settings { signal: Some(signal), pid_file: Some(pid_file), .. } => {
                let is_sound = read_pid(&pid_file).is_ok();
                let action = Self::Signal { signal, pid_file };
                if !is_sound {
                    tracing::warn!(
                        "{action} would fail now, because that file holds no process id"
                    );
                }
                Ok(action)
            }
            Settings { post: Some(url), ca, .. } => {
                let builder = if ca.is_empty() {
                    ClientTls::builder().system_roots()
                } else {
                    ClientTls::builder()
                };
                let builder = ca.iter().fold(builder, ClientTlsBuilder::roots);
                Ok(Self::Post {
                    tls: (url.scheme_str() == Some("https"))
                        .then(|| builder.watch())
                        .transpose()?,
                    url,
                })
            }
            Settings { exec: Some(command), cert, key, .. } => {
                let named = [("CERTSHIFT_KEY", key.or(cert.clone())), ("CERTSHIFT_CERT", cert)];
                Ok(Self::Exec {
                    command,
                    environment: named
                        .into_iter()
                        .filter_map(|(name, path)| Some((name, path?)))
                        .collect(),
                })
            }
            _ => Err(invalid(
                "watch",
                "has nothing to do",
                "give --signal with --pid-file, --post, --exec or a program",
            )),
        }
    }

    /// The error completes a sentence that begins with the action.
    pub(super) async fn perform(&self) -> Result<(), String> {
        match self {
            Self::Signal { signal, pid_file } => {
                let pid = read_pid(pid_file)?;
                kill(pid, *signal)
                    .map_err(|error| format!("failed for process {pid}: {}", error.desc()))
            }
            Self::Post { url, tls } => {
                tokio::time::timeout(POST_TIME_LIMIT, post(url, tls.as_ref()))
                    .await
                    .map_err(|_| "got no answer in time")?
            }
            Self::Exec { command, environment } => {
                let mut shell = Command::new("/bin/sh");
                shell.arg("-c").arg(command).envs(environment.iter().cloned());
                command::run(shell).await
            }
            Self::Child(child) => child.reload().await,
        }
    }
}

/// A query or a command line may hold a token, so neither is shown.
impl fmt::Display for Action {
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

/// Read anew each time, since the program may have been restarted.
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

async fn post(url: &Uri, tls: Option<&ClientTls>) -> Result<(), String> {
    let request = Request::post(url)
        .header("content-length", "0")
        .body(String::new())
        .map_err(|error| format!("failed: {error}"))?;
    let response = match tls {
        Some(tls) => tls.hyper_client(|builder| builder).request(request).await,
        None => Client::builder(TokioExecutor::new()).build_http().request(request).await,
    };
    let status = response.map_err(|error| format!("failed: {}", root_cause(&error)))?.status();
    if status.is_success() { Ok(()) } else { Err(format!("was answered with {status}")) }
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
