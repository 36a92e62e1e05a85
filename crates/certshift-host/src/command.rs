//! Running a user's command to its end, within a time limit.

use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Duration;

use certshift_core::{duration, text};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(60);
const SHOWN_BYTES: u64 = 400;

/// The error completes a sentence that begins with the command's name.
pub(crate) async fn run(mut command: Command) -> Result<(), String> {
    // A file and not a pipe, which a daemon that the command starts would hold open for ever.
    let output = tempfile::tempfile().ok();
    let sink = || {
        output.as_ref().and_then(|file| file.try_clone().ok()).map_or_else(Stdio::null, Stdio::from)
    };
    command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).process_group(0);
    let mut child = command.spawn().map_err(|error| format!("could not be started: {error}"))?;
    let mut group = Group(child.id().map(|id| Pid::from_raw(id.cast_signed())));

    let outcome = match tokio::time::timeout(TIME_LIMIT, child.wait()).await {
        Ok(Ok(status)) => {
            group.0 = None;
            if status.success() {
                return Ok(());
            }
            format!("failed ({status})")
        }
        Ok(Err(error)) => format!("could not be waited for: {error}"),
        Err(_) => format!("was killed after {}", duration::format(TIME_LIMIT)),
    };
    match output.as_ref().and_then(last_words) {
        Some(words) => Err(format!("{outcome}: {words}")),
        None => Err(outcome),
    }
}

fn last_words(output: &std::fs::File) -> Option<String> {
    let length = output.metadata().ok()?.len();
    let start = length.saturating_sub(SHOWN_BYTES);
    let mut bytes = vec![0; usize::try_from(length - start).ok()?];
    output.read_exact_at(&mut bytes, start).ok()?;
    let words = text::decode(&bytes).split_whitespace().collect::<Vec<_>>().join(" ");
    // A command that prints the key must not put it in a log.
    (!words.is_empty() && !words.contains("PRIVATE KEY")).then_some(words)
}

/// Kills a command that is given up on, with whatever it started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = killpg(leader, Signal::SIGKILL);
        }
    }
}
