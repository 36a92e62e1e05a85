//! Running the program as a child of `watch`, which may be PID 1 of a container.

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

use super::guard::Guard;
use super::settings::WatchSettings;

/// How long a daemon that the program has just started has to leave the process group.
const DETACH_TIME: Duration = Duration::from_millis(250);
const STOP_SIGNALS: [Signal; 3] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT];
/// A terminal sends these signals to the whole foreground process group, so they need no forwarding
/// there.
const TERMINAL_SIGNALS: [Signal; 3] = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGWINCH];
const OTHER_SIGNALS: [Signal; 7] = [
    Signal::SIGCHLD,
    Signal::SIGHUP,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
    Signal::SIGALRM,
    Signal::SIGCONT,
];

/// Starts the program, forwards signals to it, and signals or restarts it on request.
pub(super) struct Supervisor {
    program: Vec<OsString>,
    reload_signal: Option<Signal>,
    stop_timeout: Duration,
    /// The program has not been reaped yet, so its id cannot have passed to another process.
    pid: Pid,
    guard: Guard,
    signals: Vec<(Signal, unix::Signal)>,
    reload_requests: mpsc::Receiver<oneshot::Sender<()>>,
}

impl Supervisor {
    pub(super) fn start(settings: &WatchSettings) -> Result<(Self, SupervisorHandle), Problem> {
        // Subscribe before the program starts, so that even an immediate exit is noticed.
        let signals =
            subscribe_to_signals().map_err(|error| cannot_start(&settings.program, &error))?;
        let (sender, reload_requests) = mpsc::channel(1);
        let name = text::printable(&program_name(&settings.program)).into_owned();
        let description = match settings.signal {
            Some(signal) => format!("{signal} to {name}"),
            None => format!("a restart of {name}"),
        };
        // The program's orphans come to this process, so that it can tell when they have exited.
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        let mut guard = Guard::start(settings.stop_timeout);
        let supervisor = Self {
            pid: spawn(&settings.program, &mut guard)?,
            guard,
            program: settings.program.clone(),
            reload_signal: settings.signal,
            stop_timeout: settings.stop_timeout,
            signals,
            reload_requests,
        };
        Ok((supervisor, SupervisorHandle { reload_requests: sender, description }))
    }

    /// Forwards signals until the program exits other than for a restart, and returns its exit
    /// status.
    pub(super) async fn run(mut self) -> Result<u8, Problem> {
        // While a restart waits for the old process to exit, this holds the reply to its request.
        let mut restart: Option<oneshot::Sender<()>> = None;
        let mut kill_at: Option<Instant> = None;
        let mut stopping = false;
        loop {
            tokio::select! {
                signal = next_signal(&mut self.signals) => match signal {
                    Signal::SIGCHLD => match (reap(self.pid), restart.take()) {
                        (Some(_), Some(done)) if !stopping => {
                            self.wait_for_group_exit(kill_at.take()).await;
                            self.pid = spawn(&self.program, &mut self.guard)?;
                            let _ = done.send(());
                        }
                        (Some(status), _) => {
                            self.end_group(kill_at).await;
                            return Ok(status);
                        }
                        (None, pending) => restart = pending,
                    },
                    _ => {
                        stopping |= STOP_SIGNALS.contains(&signal);
                        if has_own_group() || !TERMINAL_SIGNALS.contains(&signal) {
                            self.signal_program(signal);
                        }
                    }
                },
                Some(done) = self.reload_requests.recv() => match self.reload_signal {
                    Some(signal) => {
                        self.signal_program(signal);
                        let _ = done.send(());
                    }
                    None if stopping => {}
                    None => {
                        self.signal_group(Signal::SIGTERM);
                        restart = Some(done);
                        kill_at.get_or_insert(Instant::now() + self.stop_timeout);
                    }
                },
                () = tokio::time::sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                    tracing::warn!("the program did not end on SIGTERM, so it is killed");
                    self.signal_group(Signal::SIGKILL);
                    kill_at = None;
                }
            }
        }
    }

    /// Ends what the program has left behind in its process group.
    async fn end_group(&mut self, kill_at: Option<Instant>) {
        if !self.group_exits_by(Instant::now() + DETACH_TIME).await {
            let _ = killpg(self.pid, Signal::SIGTERM);
        }
        self.wait_for_group_exit(kill_at.or(Some(Instant::now() + self.stop_timeout))).await;
    }

    /// Waits for the rest of the program's process group, and kills it at `kill_at`. A wrapper
    /// script may exit before the server that it started has released its port.
    async fn wait_for_group_exit(&mut self, kill_at: Option<Instant>) {
        if !self.group_exits_by(kill_at.unwrap_or_else(Instant::now)).await {
            let _ = killpg(self.pid, Signal::SIGKILL);
        }
        self.guard.release();
    }

    async fn group_exits_by(&self, deadline: Instant) -> bool {
        while has_own_group() && killpg(self.pid, None).is_ok() {
            if Instant::now() >= deadline {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            reap(self.pid);
        }
        true
    }

    fn signal_program(&self, signal: Signal) {
        if let Err(error) = kill(self.pid, signal) {
            tracing::warn!("{signal} could not be sent to the program: {}", error.desc());
        }
    }

    fn signal_group(&self, signal: Signal) {
        if !has_own_group() || killpg(self.pid, signal).is_err() {
            let _ = kill(self.pid, signal);
        }
    }
}

/// Asks the supervisor to make the program reload.
pub(super) struct SupervisorHandle {
    reload_requests: mpsc::Sender<oneshot::Sender<()>>,
    description: String,
}

impl SupervisorHandle {
    /// Returns once the program has been signalled or restarted.
    pub(super) async fn reload(&self) -> Result<(), String> {
        let (done, when_done) = oneshot::channel();
        let _ = self.reload_requests.send(done).await;
        when_done.await.map_err(|_| "was given up, because the program is stopping".to_owned())
    }
}

impl fmt::Display for SupervisorHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

/// Whether the program gets its own process group. On a terminal it must stay in the foreground
/// group, or it could not read from the terminal.
fn has_own_group() -> bool {
    !std::io::stdin().is_terminal()
}

fn subscribe_to_signals() -> std::io::Result<Vec<(Signal, unix::Signal)>> {
    let subscribe = |signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
    STOP_SIGNALS.into_iter().chain(OTHER_SIGNALS).map(subscribe).collect()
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

/// Reaps every child that has exited, including orphans, and returns the exit status of `program`
/// if it is among them.
fn reap(program: Pid) -> Option<u8> {
    let mut status = None;
    while let Ok(Some((pid, ended))) = rustix::process::wait(WaitOptions::NOHANG) {
        if pid.as_raw_pid() == program.as_raw() {
            // Shells report death by a signal as 128 plus the signal's number.
            let by_signal = ended.terminating_signal().map(|signal| 128 + signal);
            status = ended.exit_status().or(by_signal).and_then(|code| code.try_into().ok());
        }
    }
    status
}

fn spawn(program: &[OsString], guard: &mut Guard) -> Result<Pid, Problem> {
    let mut words = program.iter();
    let mut command = Command::new(words.next().cloned().unwrap_or_default());
    if has_own_group() {
        command.process_group(0);
    }
    let child = command.args(words).spawn().map_err(|error| cannot_start(program, &error))?;
    let pid = child.id().cast_signed();
    guard.protect(Pid::from_raw(if has_own_group() { -pid } else { pid }));
    Ok(Pid::from_raw(pid))
}

fn program_name(program: &[OsString]) -> String {
    program.first().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}

fn cannot_start(program: &[OsString], error: &std::io::Error) -> Problem {
    Problem::new(
        Code::ActionFailed,
        program_name(program),
        format!("could not be started: {error}"),
        "check its path and that it is executable",
    )
}
