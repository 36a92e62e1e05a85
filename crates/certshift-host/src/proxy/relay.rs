//! Copying bytes both ways. An idle connection holds no buffer of its own.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 * 1024]);
}

/// Ends when both directions have. It fails only if the upstream's TLS does: under TLS 1.3 a
/// server's refusal of our certificate comes after the handshake.
pub(super) async fn relay(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut upstream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut up, mut down) = (Flow::default(), Flow::default());
    poll_fn(|cx| {
        SCRATCH.with_borrow_mut(|scratch| {
            match (
                up.poll(cx, &mut client, &mut upstream, scratch),
                down.poll(cx, &mut upstream, &mut client, scratch),
            ) {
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

/// One direction.
#[derive(Default)]
struct Flow {
    /// What was read and could not be written yet.
    backlog: Vec<u8>,
    unflushed: bool,
    /// How reading ended, which is acted on once all that was read has been passed on.
    end: Option<io::Result<()>>,
    done: bool,
}

impl Flow {
    /// A failed read is an error, and ends the connection. A failed write ends only this direction,
    /// since the other may still carry the reply of a peer that stopped listening.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
        scratch: &mut [u8],
    ) -> Poll<io::Result<()>> {
        if !self.done {
            let _ = ready!(self.pump(cx, Pin::new(from), Pin::new(to), scratch));
            self.done = true;
        }
        Poll::Ready(self.end.take().unwrap_or(Ok(())))
    }

    fn pump(
        &mut self,
        cx: &mut Context<'_>,
        mut from: Pin<&mut impl AsyncRead>,
        mut to: Pin<&mut impl AsyncWrite>,
        scratch: &mut [u8],
    ) -> Poll<io::Result<()>> {
        loop {
            let written = write(cx, to.as_mut(), &self.backlog)?;
            if written < self.backlog.len() {
                self.backlog.drain(..written);
                return Poll::Pending;
            }
            self.backlog = Vec::new();
            match self.end {
                Some(Ok(())) => return to.poll_shutdown(cx),
                // No orderly goodbye, so that a TLS peer can tell that the stream was cut short.
                Some(Err(_)) => return to.poll_flush(cx),
                None => {}
            }

            let mut buffer = ReadBuf::new(scratch);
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
                    self.end = Some(Ok(()))
                }
                Poll::Ready(result) if result.is_err() || buffer.filled().is_empty() => {
                    self.end = Some(result)
                }
                Poll::Ready(_) => {
                    let written = write(cx, to.as_mut(), buffer.filled())?;
                    self.backlog = buffer.filled().get(written..).unwrap_or_default().to_vec();
                    self.unflushed = true;
                }
            }
        }
    }
}

/// Writes until all is taken or the writer would block.
fn write(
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
