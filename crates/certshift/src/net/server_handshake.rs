//! The server's side of a handshake, which keeps the TLS 1.3 ticket back.
//!
//! tokio-rustls would send the ticket as part of the handshake, and has no way to delay it.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustls::{ProtocolVersion, ServerConfig, ServerConnection};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::held_ticket::HeldTicket;

const READ_SIZE: usize = 4096;

pub(super) async fn accept<IO: AsyncRead + AsyncWrite + Unpin>(
    config: Arc<ServerConfig>,
    mut io: IO,
) -> io::Result<(TlsStream<IO>, HeldTicket)> {
    let mut tls = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
    let mut received = Vec::with_capacity(READ_SIZE);
    let mut ticket = Vec::new();
    while tls.is_handshaking() {
        received.clear();
        io.read_buf(&mut received).await?;
        let processed = process(&mut tls, &received);
        let mut reply = Vec::new();
        while tls.wants_write() {
            tls.write_tls(&mut reply)?;
        }
        // Under TLS 1.3 the client has the last word, so all that follows it is the ticket.
        let is_tls13 = tls.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        if processed.is_ok() && is_tls13 && !tls.is_handshaking() {
            ticket = reply;
        } else {
            // After a failure the reply is an alert, and the failure is the error to report.
            let sent = io.write_all(&reply).await;
            processed.and(sent.and(io.flush().await))?;
        }
    }
    let stream = TlsAcceptor::from(config).accept_with(io, |unused| *unused = tls).await?;
    Ok((stream, HeldTicket::new(ticket)))
}

/// No bytes stand for the end of the stream.
fn process(tls: &mut ServerConnection, mut bytes: &[u8]) -> io::Result<()> {
    loop {
        let has_ended = tls.read_tls(&mut bytes)? == 0;
        tls.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        if has_ended && tls.is_handshaking() {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "tls handshake eof"));
        } else if has_ended || bytes.is_empty() {
            return Ok(());
        }
    }
}
