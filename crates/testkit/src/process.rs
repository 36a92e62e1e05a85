//! Programs that a test starts, and that end with it.

use std::ffi::OsStr;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::{Dir, wait};

/// The built binary, to be run in `dir`. `arguments` are split at spaces.
pub fn certshift(dir: &Dir, arguments: &str) -> Command {
    let mut command = Command::new(Process::built("certshift"));
    command.args(arguments.split_whitespace()).current_dir(dir.path());
    for variable in ["COLUMNS", "NO_COLOR", "CERTSHIFT_LOG", "KUBECONFIG"] {
        command.env_remove(variable);
    }
    command
}

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end.
#[track_caller]
pub fn output(command: &mut Command) -> Output {
    let mut stdout = NamedTempFile::new().unwrap();
    let mut process = Process::spawn(command, Some(stdout.reopen().unwrap()), None);
    let status = process.wait();
    let mut bytes = Vec::new();
    stdout.read_to_end(&mut bytes).unwrap();
    Output { status, stdout: String::from_utf8_lossy(&bytes).into_owned(), stderr: process.log() }
}

impl Output {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The codes in a JSON report's problems, in order.
    #[track_caller]
    pub fn codes(&self) -> Vec<String> {
        self.json()["problems"]
            .as_array()
            .unwrap()
            .iter()
            .map(|problem| problem["code"].as_str().unwrap().to_owned())
            .collect()
    }
}

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Both of its outputs go to the log.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self::spawn(command, None, None)
    }

    #[track_caller]
    pub fn start_with_stderr(command: &mut Command, stderr: Stdio) -> Self {
        Self::spawn(command, None, Some(stderr))
    }

    /// A program that cargo built along with this test, such as `examples/operator`.
    pub fn built(name: impl AsRef<OsStr>) -> PathBuf {
        let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name.as_ref());
        assert!(path.exists(), "{} is not built: run cargo with --workspace", path.display());
        path
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A figure in KiB from its status, such as `VmRSS` or `VmHWM`.
    pub fn memory(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn count(&self, text: &str) -> usize {
        self.log().matches(text).count()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_for_nth(text, 1);
    }

    #[track_caller]
    pub fn wait_for_nth(&self, text: &str, times: usize) {
        wait::until(&format!("the log has {text:?} {times} times"), || self.count(text) >= times);
    }

    /// `name` is such as `SIGTERM`.
    pub fn signal(&self, name: &str) {
        kill(Pid::from_raw(self.id().cast_signed()), name.parse::<Signal>().unwrap()).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Its exit status; -1 if a signal ended it.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        let status = wait::within(wait::LIMIT * 10, || self.child.try_wait().unwrap());
        status.expect("the process did not end").code().unwrap_or(-1)
    }

    #[track_caller]
    pub fn stop(&mut self) -> i32 {
        self.signal("SIGTERM");
        self.wait()
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    #[track_caller]
    fn spawn(command: &mut Command, stdout: Option<std::fs::File>, stderr: Option<Stdio>) -> Self {
        let log = NamedTempFile::new().unwrap();
        let sink = || log.as_file().try_clone().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.unwrap_or_else(sink))
            .stderr(stderr.unwrap_or_else(|| sink().into()))
            .spawn();
        let child = child.unwrap_or_else(|error| {
            panic!("{command:?}: {error}; scripts/test installs what the tests need")
        });
        Self { child, log }
    }
}

impl Drop for Process {
    #[expect(clippy::print_stderr, reason = "the test harness shows it with the failure")]
    fn drop(&mut self) {
        if self.is_running() {
            // Gently first, so that it can end its own children.
            self.signal("SIGTERM");
            if wait::within(std::time::Duration::from_secs(3), || self.child.try_wait().unwrap())
                .is_none()
            {
                self.kill();
            }
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- log of process {} ---\n{}",
                self.id(),
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        }
    }
}
