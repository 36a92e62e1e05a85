//! Copying bytes between a client and the upstream. An idle connection holds no buffer of its own.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 * 1024]);
}

/// Copies until both directions have ended. Only a TLS error from the upstream is returned, because
/// under TLS 1.3 a server's refusal of our certificate comes after the handshake.
pub(super) async fn relay(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut upstream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut to_upstream, mut to_client) = (Direction::default(), Direction::default());
    poll_fn(|cx| {
        READ_BUFFER.with_borrow_mut(|read_buffer| {
            let sent = to_upstream.poll(cx, &mut client, &mut upstream, read_buffer);
            let received = to_client.poll(cx, &mut upstream, &mut client, read_buffer);
            match (sent, received) {
                (_, Poll::Ready(Err(error))) if error.kind() == ErrorKind::InvalidData => {
                    Poll::Ready(Err(error))
                }
                (Poll::Ready(Err(_)), _)
                | (_, Poll::Ready(Err(_)))
                | (Poll::Ready(_), Poll::Ready(_)) => Poll::Ready(Ok(())),
                _ => Poll::Pending,
            }
        })
    })
    .await
}

/// The state of the copy in one direction.
#[derive(Default)]
struct Direction {
    /// Bytes that were read but could not be written yet.
    backlog: Vec<u8>,
    unflushed: bool,
    /// How reading ended. This is acted on once the backlog has been written.
    read_result: Option<io::Result<()>>,
    done: bool,
}

impl Direction {
    /// A failed read is an error, and ends the connection. A failed write ends only this direction,
    /// since the other may still carry the reply of a peer that stopped listening.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
        read_buffer: &mut [u8],
    ) -> Poll<io::Result<()>> {
        if !self.done {
            let _ = ready!(self.copy(cx, Pin::new(from), Pin::new(to), read_buffer));
            self.done = true;
        }
        Poll::Ready(self.read_result.take().unwrap_or(Ok(())))
    }

    fn copy(
        &mut self,
        cx: &mut Context<'_>,
        mut from: Pin<&mut impl AsyncRead>,
        mut to: Pin<&mut impl AsyncWrite>,
        read_buffer: &mut [u8],
    ) -> Poll<io::Result<()>> {
        loop {
            let written = write_available(cx, to.as_mut(), &self.backlog)?;
            if written < self.backlog.len() {
                self.backlog.drain(..written);
                return Poll::Pending;
            }
            self.backlog = Vec::new();
            match self.read_result {
                Some(Ok(())) => return to.poll_shutdown(cx),
                // Flush without a close_notify, so that a TLS peer can tell that the stream was
                // truncated.
                Some(Err(_)) => return to.poll_flush(cx),
                None => {}
            }

            let mut buffer = ReadBuf::new(read_buffer);
            match from.as_mut().poll_read(cx, &mut buffer) {
                Poll::Pending => {
                    if self.unflushed {
                        ready!(to.poll_flush(cx))?;
                        self.unflushed = false;
                    }
                    return Poll::Pending;
                }
                // Many TLS clients half-close without a close_notify.
                Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.read_result = Some(Ok(()))
                }
                Poll::Ready(result) if result.is_err() || buffer.filled().is_empty() => {
                    self.read_result = Some(result)
                }
                Poll::Ready(_) => {
                    let written = write_available(cx, to.as_mut(), buffer.filled())?;
                    self.backlog = buffer.filled().get(written..).unwrap_or_default().to_vec();
                    self.unflushed = true;
                }
            }
        }
    }
}

/// Writes until everything is written or the writer would block, and returns the number of bytes
/// written.
fn write_available(
    cx: &mut Context<'_>,
    mut to: Pin<&mut impl AsyncWrite>,
    bytes: &[u8],
) -> io::Result<usize> {
    let mut written = 0;
    while let Some(rest) = bytes.get(written..).filter(|rest| !rest.is_empty()) {
        match to.as_mut().poll_write(cx, rest)? {
            Poll::Ready(0) => return Err(ErrorKind::WriteZero.into()),
            Poll::Ready(length) => written += length,
            Poll::Pending => break,
        }
    }
    Ok(written)
}
