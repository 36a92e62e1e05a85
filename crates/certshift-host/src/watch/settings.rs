//! The flags of `watch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use certshift_core::{Problem, Usage, duration};
use certshift_files::{IdentityFiles, TrustFiles};
use certshift_runtime::probe::ProbeTarget;
use http::Uri;
use nix::sys::signal::Signal;

use super::files::ProgramFiles;
use crate::validation::invalid_config;

const ACTION_HEADING: &str = "After a valid change (choose one)";

#[derive(Clone, Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true).args(["pid_file", "post", "exec", "program"]))]
pub struct WatchSettings {
    /// Certificate chain to watch
    #[arg(long, value_name = "FILE")]
    pub cert: Option<PathBuf>,

    /// Private key of --cert [default: the --cert file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,

    /// Whether the program uses --cert as a server, a client or both (server,client). A new
    /// certificate that has lost such a usage does not cause a reload [default: server with
    /// --verify; otherwise any one of the old certificate's usages must remain]
    #[arg(long, value_name = "server|client", value_delimiter = ',', value_parser = parse_usage, requires = "cert")]
    pub usage: Vec<Usage>,

    /// File or folder of CAs to watch; may be repeated
    #[arg(long, value_name = "PATH")]
    pub ca: Vec<PathBuf>,

    /// Any other file or folder to watch; may be repeated. It counts as valid unless it is missing
    /// or empty
    #[arg(long, value_name = "PATH")]
    pub file: Vec<PathBuf>,

    /// File whose first line is the password of encrypted keys and PKCS#12 files
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,

    /// Check with TLS handshakes that this HOST:PORT or URL serves the new chain, and repeat the
    /// action if it does not
    #[arg(long, value_name = "ADDR", requires = "cert")]
    pub verify: Option<ProbeTarget>,

    /// Signal to send to the process in --pid-file or to PROGRAM, such as HUP
    #[arg(long, value_name = "SIG", value_parser = parse_signal, conflicts_with_all = ["post", "exec"])]
    pub signal: Option<Signal>,

    /// Send --signal to the process whose id is in this file
    #[arg(long, value_name = "FILE", requires = "signal", help_heading = ACTION_HEADING)]
    pub pid_file: Option<PathBuf>,

    /// Send an empty POST request to this URL
    #[arg(long, value_name = "URL", value_parser = parse_url, help_heading = ACTION_HEADING)]
    pub post: Option<Uri>,

    /// Run this command with sh -c
    #[arg(long, value_name = "COMMAND", help_heading = ACTION_HEADING)]
    pub exec: Option<String>,

    /// How long PROGRAM has to exit after SIGTERM before it is killed, on a restart or when watch
    /// stops
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "10s")]
    pub stop_timeout: Duration,

    /// Run the program that follows "--" as a child; send it --signal after a change, or restart it
    /// if there is no --signal
    #[arg(last = true, value_name = "PROGRAM", help_heading = ACTION_HEADING)]
    pub program: Vec<OsString>,
}

impl WatchSettings {
    pub(super) fn files(&self) -> Result<ProgramFiles, Problem> {
        if self.cert.is_none() && self.ca.is_empty() && self.file.is_empty() {
            return Err(invalid_config(
                "watch",
                "has nothing to watch",
                "give --cert, --ca or --file",
            ));
        }
        if self.exec.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err(invalid_config(
                "--exec",
                "is empty",
                "give the command that reloads the program",
            ));
        }
        let password = &self.password_file;
        let identity = self.cert.clone().map(|certificate| {
            let key = self.key.clone().unwrap_or_else(|| certificate.clone());
            let mut usages = self.usage.clone();
            // A program that can be probed is a server.
            usages.extend(self.verify.is_some().then_some(Usage::Server));
            IdentityFiles { certificate, key, password: password.clone(), usages }
        });
        let trust =
            TrustFiles { roots: self.ca.clone(), crls: Vec::new(), password: password.clone() };
        Ok(ProgramFiles {
            identity,
            trust: (!self.ca.is_empty()).then_some(trust),
            others: self.file.clone(),
        })
    }
}

fn parse_signal(text: &str) -> Result<Signal, String> {
    let name = text.to_ascii_uppercase();
    let by_name = || format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse();
    text.parse::<i32>()
        .map_or_else(|_| by_name(), Signal::try_from)
        .map_err(|_| "name a signal such as HUP or USR1".to_owned())
}

fn parse_url(text: &str) -> Result<Uri, String> {
    let url = text
        .parse::<Uri>()
        .ok()
        .filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some());
    match url {
        Some(url) if url.authority().is_some_and(|authority| authority.as_str().contains('@')) => {
            Err("a password in a URL shows in the process list: use --exec with curl --netrc"
                .to_owned())
        }
        // `Uri` takes a port that is no number, or is too large, for none at all.
        Some(url)
            if url.port().is_none() && url.authority().map(|it| it.as_str()) != url.host() =>
        {
            Err("its port must be a number up to 65535".to_owned())
        }
        Some(url) => Ok(url),
        None => Err("write it as http://HOST:PORT/PATH or https://HOST:PORT/PATH".to_owned()),
    }
}

fn parse_usage(name: &str) -> Result<Usage, &'static str> {
    match name {
        "server" => Ok(Usage::Server),
        "client" => Ok(Usage::Client),
        _ => Err("give server, client or server,client"),
    }
}
