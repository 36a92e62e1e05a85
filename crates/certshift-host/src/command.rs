//! Running a user's command to completion, within a time limit.

use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Duration;

use certshift_core::{duration, text};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(60);
const OUTPUT_TAIL_BYTES: u64 = 400;

/// Runs `command`. An error completes a sentence that begins with the command's name.
pub(crate) async fn run(mut command: Command) -> Result<(), String> {
    // The output goes to a file, because a daemon that the command starts would hold a pipe open
    // for ever.
    let output = tempfile::tempfile().ok();
    let sink = || {
        output.as_ref().and_then(|file| file.try_clone().ok()).map_or_else(Stdio::null, Stdio::from)
    };
    command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).process_group(0);
    let mut child = command.spawn().map_err(|error| format!("could not be started: {error}"))?;
    let mut group =
        ProcessGroupGuard { leader: child.id().map(|id| Pid::from_raw(id.cast_signed())) };

    let outcome = match tokio::time::timeout(TIMEOUT, child.wait()).await {
        Ok(Ok(status)) => {
            group.leader = None;
            if status.success() {
                return Ok(());
            }
            format!("failed ({status})")
        }
        Ok(Err(error)) => format!("could not be waited for: {error}"),
        Err(_) => format!("was killed after {}", duration::format(TIMEOUT)),
    };
    match output.as_ref().and_then(output_tail) {
        Some(tail) => Err(format!("{outcome}: {tail}")),
        None => Err(outcome),
    }
}

/// Returns the end of the command's output, on one line.
fn output_tail(output: &std::fs::File) -> Option<String> {
    let length = output.metadata().ok()?.len();
    let start = length.saturating_sub(OUTPUT_TAIL_BYTES);
    let mut bytes = vec![0; usize::try_from(length - start).ok()?];
    output.read_exact_at(&mut bytes, start).ok()?;
    let tail = text::decode(&bytes).split_whitespace().collect::<Vec<_>>().join(" ");
    // A private key that the command printed must not reach the log.
    (!tail.is_empty() && !tail.contains("PRIVATE KEY")).then_some(tail)
}

/// Kills a command's whole process group when dropped, unless the command has exited.
struct ProcessGroupGuard {
    leader: Option<Pid>,
}

impl Drop for ProcessGroupGuard {
    fn drop(&mut self) {
        if let Some(leader) = self.leader {
            let _ = killpg(leader, Signal::SIGKILL);
        }
    }
}
