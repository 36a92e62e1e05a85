//! Waiting at start-up for files that are not there yet.

use std::time::Duration;

use certshift_core::{Code, Problem, ReportOnce};

/// Retries `start` until the files are present and valid. Only an invalid configuration is returned
/// as an error.
pub async fn when_ready<T>(mut start: impl FnMut() -> Result<T, Problem>) -> Result<T, Problem> {
    let mut reported = ReportOnce::default();
    let mut pause = Duration::from_millis(10);
    loop {
        match start() {
            Err(problem) if problem.code != Code::InvalidConfig => {
                for new in reported.update(&[problem]) {
                    tracing::info!("waiting, because {}", new.summary());
                }
            }
            result => return result,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(500));
    }
}
