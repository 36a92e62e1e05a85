//! Writing the log on a thread of its own, so that a reader that stops reading stops nothing else.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use certshift_core::text;
use certshift_files::lock;
use rustix::event::{PollFd, PollFlags, poll};

/// While this much waits to be written, new lines are dropped.
const MAX_WAITING_BYTES: usize = 2 * 1024 * 1024;
/// How long the last lines may hold up the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: Vec::new(), waiting_bytes: 0, dropped: 0 });
static CHANGED: Condvar = Condvar::new();

struct Queue {
    lines: Vec<Vec<u8>>,
    /// This includes the lines that the thread has taken and not yet written.
    waiting_bytes: usize,
    dropped: u64,
}

/// Starts the thread that writes to standard error.
pub fn start() -> io::Result<()> {
    std::thread::Builder::new().name("certshift-log".to_owned()).spawn(write_forever).map(drop)
}

/// Waits a short time for the lines that are not written yet.
pub fn flush() {
    drop(CHANGED.wait_timeout_while(lock(&QUEUE), FLUSH_TIMEOUT, |queue| queue.waiting_bytes > 0));
}

pub(crate) fn dropped_lines() -> u64 {
    lock(&QUEUE).dropped
}

/// Collects one line, which is queued or dropped as a whole when this is dropped.
#[derive(Default)]
pub struct LogLine(Vec<u8>);

impl Write for LogLine {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for LogLine {
    fn drop(&mut self) {
        let mut queue = lock(&QUEUE);
        if queue.waiting_bytes >= MAX_WAITING_BYTES {
            queue.dropped += 1;
        } else {
            queue.waiting_bytes += self.0.len();
            queue.lines.push(std::mem::take(&mut self.0));
            CHANGED.notify_all();
        }
    }
}

fn write_forever() {
    let mut reported = 0;
    loop {
        let queue = CHANGED.wait_while(lock(&QUEUE), |queue| queue.lines.is_empty());
        let lines = std::mem::take(&mut queue.unwrap_or_else(PoisonError::into_inner).lines);
        let mut is_writable = true;
        // One write for each line keeps it whole in a pipe that a supervised program shares.
        for line in lines {
            is_writable = BlockingStderr.write_all(&line).is_ok();
            let mut queue = lock(&QUEUE);
            queue.waiting_bytes -= line.len();
            queue.dropped += u64::from(!is_writable);
        }
        let Queue { dropped, waiting_bytes, .. } = *lock(&QUEUE);
        // The notice waits until it would not be dropped itself.
        if is_writable && dropped > reported && waiting_bytes < MAX_WAITING_BYTES / 2 {
            let count = usize::try_from(dropped - reported).unwrap_or(usize::MAX);
            let lines = text::count(count, "line");
            tracing::warn!("dropped {lines} of the log, because standard error was not being read");
            reported = dropped;
        }
        CHANGED.notify_all();
    }
}

/// Standard error, which waits for its reader even if the parent process made it non-blocking.
struct BlockingStderr;

impl Write for BlockingStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match io::stderr().write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], None)?;
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
