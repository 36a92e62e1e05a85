//! Sending a TLS 1.3 ticket only to a client that is going to read it.
//!
//! Some clients only write and then close, as log shippers do. If a ticket lies unread in such a
//! client's socket, its kernel resets the connection and discards what it has not sent yet. So the
//! ticket waits for the server's first write, or for a client that sends nothing at first.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::{Sleep, sleep};

/// A client that is silent for this long is taken to be reading, as `openssl s_client` is.
const SILENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct HeldTicket {
    /// What is left to send of the encrypted record. It must precede every later record.
    record: Vec<u8>,
    /// This runs until either side sends data.
    silence: Option<Pin<Box<Sleep>>>,
}

impl HeldTicket {
    pub(super) fn new(record: Vec<u8>) -> Self {
        Self { silence: (!record.is_empty()).then(|| Box::pin(sleep(SILENCE))), record }
    }

    /// This must be ready before anything else is written to `io`.
    pub(super) fn poll_before_write(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        // From now on the reader does not write, which would replace this task's waker.
        self.silence = None;
        self.poll_send(cx, io)
    }

    /// Call this with the outcome of each read.
    pub(super) fn after_read<T>(
        &mut self,
        read: &Poll<T>,
        cx: &mut Context<'_>,
        io: &mut (impl AsyncWrite + Unpin),
    ) {
        let Some(silence) = &mut self.silence else { return };
        // A failed write is left for the next read or write to find.
        if read.is_ready()
            || (silence.as_mut().poll(cx).is_ready()
                && self.poll_send(cx, io).is_ready()
                && Pin::new(io).poll_flush(cx).is_ready())
        {
            self.silence = None;
        }
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while !self.record.is_empty() {
            match ready!(Pin::new(&mut *io).poll_write(cx, &self.record))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written => self.record = self.record.split_off(written.min(self.record.len())),
            }
        }
        Poll::Ready(Ok(()))
    }
}
