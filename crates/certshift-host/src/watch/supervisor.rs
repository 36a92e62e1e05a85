//! Supervising a program, also as PID 1 of a container.

use std::ffi::OsString;
use std::fmt;
use std::future::poll_fn;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::task::Poll;
use std::time::Duration;

use certshift_core::{Code, Problem, text};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rustix::process::WaitOptions;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::Settings;

const STOPPING: [Signal; 3] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT];
/// A terminal sends these to the whole foreground group, so the program has had them already.
const FROM_THE_TERMINAL: [Signal; 3] = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGWINCH];
const OTHERS: [Signal; 7] = [
    Signal::SIGCHLD,
    Signal::SIGHUP,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
    Signal::SIGALRM,
    Signal::SIGCONT,
];

/// Asks the supervisor to have the program reload.
pub(super) struct Child {
    requests: mpsc::Sender<oneshot::Sender<()>>,
    description: String,
}

impl Child {
    /// Returns once the program is signalled, or its successor is started.
    pub(super) async fn reload(&self) -> Result<(), String> {
        let (done, when_done) = oneshot::channel();
        let _ = self.requests.send(done).await;
        when_done.await.map_err(|_| "was given up, because the program is stopping".to_owned())
    }
}

impl fmt::Display for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

pub(super) struct Supervisor {
    program: Vec<OsString>,
    reload_signal: Option<Signal>,
    stop_timeout: Duration,
    /// Not yet reaped, so the id cannot have passed to another process.
    pid: Pid,
    signals: Vec<(Signal, unix::Signal)>,
    requests: mpsc::Receiver<oneshot::Sender<()>>,
}

impl Supervisor {
    pub(super) fn start(settings: &Settings) -> Result<(Self, Child), Problem> {
        // Before the program starts, so that even its immediate end is heard of.
        let signals = STOPPING
            .into_iter()
            .chain(OTHERS)
            .map(|signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?)));
        let signals = signals
            .collect::<std::io::Result<_>>()
            .map_err(|error| cannot_start(&settings.program, &error))?;
        let (sender, requests) = mpsc::channel(1);
        let name = text::printable(&name(&settings.program)).into_owned();
        let description = settings
            .signal
            .map_or_else(|| format!("a restart of {name}"), |signal| format!("{signal} to {name}"));
        let supervisor = Self {
            pid: spawn(&settings.program)?,
            program: settings.program.clone(),
            reload_signal: settings.signal,
            stop_timeout: settings.stop_timeout,
            signals,
            requests,
        };
        Ok((supervisor, Child { requests: sender, description }))
    }

    /// Forwards signals until the program ends of itself or by one of them, and returns its status.
    pub(super) async fn run(mut self) -> Result<u8, Problem> {
        let mut restart: Option<oneshot::Sender<()>> = None;
        let mut kill_at: Option<Instant> = None;
        let mut stopping = false;
        loop {
            tokio::select! {
                signal = next_signal(&mut self.signals) => match signal {
                    Signal::SIGCHLD => match (reap(self.pid), restart.take()) {
                        (Some(_), Some(done)) if !stopping => {
                            self.outlast_group(kill_at.take()).await;
                            self.pid = spawn(&self.program)?;
                            let _ = done.send(());
                        }
                        (Some(status), _) => return Ok(status),
                        (None, pending) => restart = pending,
                    },
                    _ => {
                        stopping |= STOPPING.contains(&signal);
                        if has_own_group() || !FROM_THE_TERMINAL.contains(&signal) {
                            self.send(signal);
                        }
                    }
                },
                Some(done) = self.requests.recv() => match self.reload_signal {
                    Some(signal) => {
                        self.send(signal);
                        let _ = done.send(());
                    }
                    None if stopping => {}
                    None => {
                        self.send_to_all(Signal::SIGTERM);
                        restart = Some(done);
                        kill_at.get_or_insert(Instant::now() + self.stop_timeout);
                    }
                },
                () = tokio::time::sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                    tracing::warn!("the program did not end on SIGTERM, so it is killed");
                    self.send_to_all(Signal::SIGKILL);
                    kill_at = None;
                }
            }
        }
    }

    /// A wrapper script ends before the server that it started has let go of its port.
    async fn outlast_group(&self, kill_at: Option<Instant>) {
        while has_own_group() && killpg(self.pid, None).is_ok() {
            if kill_at.is_none_or(|time| Instant::now() >= time) {
                return self.send_to_all(Signal::SIGKILL);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            reap(self.pid);
        }
    }

    fn send(&self, signal: Signal) {
        if let Err(error) = kill(self.pid, signal) {
            tracing::warn!("{signal} could not be sent to the program: {}", error.desc());
        }
    }

    fn send_to_all(&self, signal: Signal) {
        if !has_own_group() || killpg(self.pid, signal).is_err() {
            let _ = kill(self.pid, signal);
        }
    }
}

/// On a terminal the program must stay in the foreground group, or it could not read from it.
fn has_own_group() -> bool {
    !std::io::stdin().is_terminal()
}

async fn next_signal(signals: &mut [(Signal, unix::Signal)]) -> Signal {
    poll_fn(|cx| {
        let received = signals
            .iter_mut()
            .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
        received.map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

/// Reaps every child that has ended, orphans included, and returns the status of `program` if it has.
fn reap(program: Pid) -> Option<u8> {
    let mut status = None;
    while let Ok(Some((pid, ended))) = rustix::process::wait(WaitOptions::NOHANG) {
        if pid.as_raw_pid() == program.as_raw() {
            status = ended
                .exit_status()
                .or(ended.terminating_signal().map(|signal| 128 + signal))
                .and_then(|code| code.try_into().ok());
        }
    }
    status
}

fn spawn(program: &[OsString]) -> Result<Pid, Problem> {
    let mut words = program.iter();
    let mut command = Command::new(words.next().cloned().unwrap_or_default());
    if has_own_group() {
        command.process_group(0);
    }
    let child = command.args(words).spawn();
    Ok(Pid::from_raw(child.map_err(|error| cannot_start(program, &error))?.id().cast_signed()))
}

fn name(program: &[OsString]) -> String {
    program.first().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}

fn cannot_start(program: &[OsString], error: &std::io::Error) -> Problem {
    Problem::new(
        Code::ActionFailed,
        name(program),
        format!("could not be started: {error}"),
        "check its path and that it is executable",
    )
}
