//! Waiting at start-up for files that are not there yet.

use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use certshift_core::{Code, Problem, ReportOnce};
use tokio::sync::oneshot;

/// Retries `start` until the files are present and valid, and returns an invalid configuration as
/// an error. Reading and decrypting may take long, so they happen on a thread of their own, which
/// ends when this future is dropped.
pub async fn when_ready<T: Send + 'static>(
    mut start: impl FnMut() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let (sender, outcome) = oneshot::channel();
    let log = tracing::dispatcher::get_default(Clone::clone);
    let retry = move || {
        let _log = tracing::dispatcher::set_default(&log);
        let mut reported = ReportOnce::default();
        let mut pause = Duration::from_millis(10);
        while !sender.is_closed() {
            match start() {
                Err(problem) if problem.code != Code::InvalidConfig => {
                    for new in reported.update(&[problem]) {
                        tracing::info!("waiting, because {}", new.summary());
                    }
                }
                result => return drop(sender.send(result)),
            }
            thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    };
    let thread = spawn("certshift-start", retry)?;
    // Only a user's parser can end the thread without an outcome, so its panic is passed on.
    outcome.await.unwrap_or_else(|_| resume_unwind(thread.join().err().unwrap_or(Box::new(()))))
}

pub(crate) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<thread::JoinHandle<()>, Problem> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map_err(|error| {
        let fix = "raise this process's limit on threads";
        Problem::new(Code::Unreadable, "the files", format!("cannot be watched: {error}"), fix)
    })
}
