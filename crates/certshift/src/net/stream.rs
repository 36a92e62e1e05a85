//! The TLS streams of servers and clients.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::Peer;
use super::distrust::{Admission, Cutoff, untrusted};
use super::held_ticket::HeldTicket;
use crate::options::MAX_DURATION;

macro_rules! stream {
    ($(#[$doc:meta])* $name:ident, $inner:ident) => {
        $(#[$doc])*
        ///
        /// A reload never affects the connection, unless
        /// [`close_when_untrusted`](Self::close_when_untrusted) was called.
        pub struct $name<IO = TcpStream> {
            pub(crate) inner: tokio_rustls::$inner::TlsStream<IO>,
            peer: Peer,
            admission: Option<Admission>,
            cutoffs: Option<[Cutoff; 2]>,
            ticket: HeldTicket,
            /// Dropping this sender tells its receiver that the stream was dropped.
            #[allow(dead_code, reason = "only the gRPC server needs it")]
            alive: Option<oneshot::Sender<()>>,
        }

        impl<IO> $name<IO> {
            /// The other end of the connection.
            pub fn peer(&self) -> &Peer {
                &self.peer
            }

            /// The protocol that ALPN agreed on.
            pub fn alpn_protocol(&self) -> Option<&[u8]> {
                self.inner.get_ref().1.alpn_protocol()
            }

            /// Whether an earlier session was resumed. The peer is then the one that its full
            /// handshake proved.
            pub fn is_resumed(&self) -> bool {
                self.inner.get_ref().1.handshake_kind() == Some(rustls::HandshakeKind::Resumed)
            }

            /// The underlying stream.
            pub fn get_ref(&self) -> &IO {
                self.inner.get_ref().0
            }

            /// Completes when the peer's CA is removed, or its certificate is revoked or expires.
            /// It never completes for a peer with no certificate. Use it to end a protocol of your
            /// own gracefully.
            pub fn untrusted(&self) -> impl Future<Output = ()> + Send + Sync + use<IO> {
                untrusted(self.admission.clone(), self.peer.clone())
            }

            /// Makes reads and writes fail, `grace` after the peer is [`untrusted`](Self::untrusted).
            pub fn close_when_untrusted(&mut self, grace: Duration) {
                self.cutoffs = Some(Cutoff::pair(|| untrusted(self.admission.clone(), self.peer.clone()), grace.min(MAX_DURATION)));
            }

            pub(super) fn new(
                inner: tokio_rustls::$inner::TlsStream<IO>,
                peer: Peer,
                admission: Option<Admission>,
                ticket: HeldTicket,
            ) -> Self {
                Self { inner, peer, admission, ticket, cutoffs: None, alive: None }
            }

            fn check_write(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
                self.cutoffs.as_mut().map_or(Ok(()), |[_, write]| write.check(cx))
            }

            fn poll_before_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>
            where
                IO: AsyncWrite + Unpin,
            {
                self.check_write(cx)?;
                self.ticket.poll_before_write(cx, self.inner.get_mut().0)
            }
        }

        impl<IO: AsyncRead + AsyncWrite + Unpin> AsyncRead for $name<IO> {
            fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
                self.cutoffs.as_mut().map_or(Ok(()), |[read, _]| read.check(cx))?;
                let Self { inner, ticket, .. } = &mut *self;
                let read = Pin::new(&mut *inner).poll_read(cx, buffer);
                ticket.after_read(&read, cx, inner.get_mut().0);
                read
            }
        }

        impl<IO: AsyncRead + AsyncWrite + Unpin> AsyncWrite for $name<IO> {
            fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                ready!(self.poll_before_write(cx))?;
                Pin::new(&mut self.inner).poll_write(cx, bytes)
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                ready!(self.poll_before_write(cx))?;
                Pin::new(&mut self.inner).poll_write_vectored(cx, slices)
            }

            fn is_write_vectored(&self) -> bool {
                self.inner.is_write_vectored()
            }

            fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.check_write(cx)?;
                Pin::new(&mut self.inner).poll_flush(cx)
            }

            fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                ready!(self.poll_before_write(cx))?;
                Pin::new(&mut self.inner).poll_shutdown(cx)
            }
        }

        impl<IO> std::fmt::Debug for $name<IO> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).field("peer", &self.peer.address()).finish_non_exhaustive()
            }
        }
    };
}

stream! {
    /// A connection that a server accepted.
    ServerStream, server
}

stream! {
    /// A connection that a client made.
    ClientStream, client
}

#[cfg(feature = "tonic-server")]
impl ServerStream {
    /// Completes when the stream is dropped, whoever owns it by then.
    pub(crate) fn when_dropped(&mut self) -> impl Future<Output = ()> + use<> {
        let (alive, dropped) = oneshot::channel();
        self.alive = Some(alive);
        async { drop(dropped.await) }
    }
}

#[cfg(any(feature = "hyper-server", feature = "tonic-server"))]
impl ServerStream {
    /// Completes when the peer is untrusted or the sender of `stopping` is dropped. The stream
    /// fails `grace` after that, whoever owns it by then.
    pub(crate) fn retire(
        &mut self,
        stopping: &tokio::sync::watch::Receiver<()>,
        grace: Duration,
    ) -> impl Future<Output = ()> + use<> {
        let trigger = || {
            let (untrusted, mut stopping) = (self.untrusted(), stopping.clone());
            async move {
                tokio::select! {
                    () = untrusted => {}
                    _ = stopping.changed() => {}
                }
            }
        };
        let (cutoffs, retired) = (Cutoff::pair(trigger, grace), trigger());
        self.cutoffs = Some(cutoffs);
        retired
    }
}
