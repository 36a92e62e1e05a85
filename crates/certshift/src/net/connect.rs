//! Making one connection, from either side.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use certshift_core::Usage;
use rustls::AlertDescription;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::distrust::Admission;
use super::held_ticket::HeldTicket;
use super::{ClientStream, Peer, ServerStream, server_handshake, with_timeout};
use crate::client::shared::RequiredName;
use crate::{ClientTls, ServerTls};

impl ServerTls {
    /// Does the TLS handshake on a stream of your own, such as a Unix socket or a connection after
    /// STARTTLS.
    pub async fn accept<IO: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: IO,
    ) -> io::Result<ServerStream<IO>> {
        self.accept_from(stream, None).await
    }

    pub(super) async fn accept_from<IO>(
        &self,
        stream: IO,
        address: Option<SocketAddr>,
    ) -> io::Result<ServerStream<IO>>
    where
        IO: AsyncRead + AsyncWrite + Unpin,
    {
        let admission = Admission::before_handshake(&self.sources, Usage::Client);
        let handshake = server_handshake::accept(self.connection_config(), stream);
        let (stream, ticket) =
            with_timeout(self.handshake_timeout, "the TLS handshake", handshake).await?;
        let (_, tls) = stream.get_ref();
        let peer =
            Peer::new(address, tls.server_name().map(str::to_owned), tls.peer_certificates());
        Ok(ServerStream::new(stream, peer, admission, ticket))
    }
}

impl ClientTls {
    /// Connects to `HOST:PORT` and verifies the server as `HOST`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let _files = testkit::enter_example_folder();
    /// # let server = certshift::ServerTls::builder().identity("certs/tls.crt", "certs/tls.key").watch()?;
    /// # let mut listener = server.listen("127.0.0.1:0").await?;
    /// # let address = listener.local_addr()?.to_string();
    /// # tokio::spawn(async move { listener.accept().await });
    /// let tls = certshift::ClientTls::builder().roots("certs/ca.crt").watch()?;
    /// let stream = tls.connect(&address).await?;
    /// assert_eq!(stream.peer().certificate().and_then(|leaf| leaf.common_name()), Some("localhost"));
    /// # Ok(()) }
    /// ```
    pub async fn connect(&self, address: &str) -> io::Result<ClientStream> {
        let (host, _) = address
            .rsplit_once(':')
            .ok_or_else(|| invalid(format!("{address:?} is not HOST:PORT")))?;
        let name = self.name_for(host.trim_start_matches('[').trim_end_matches(']'))?;
        match self.dial(address, name.clone(), Resume::IfPossible).await {
            // An OpenSSL server that verifies clients and sets no session ID context hands out
            // tickets, and then fails each handshake that offers one.
            Err(error) if is_internal_error_alert(&error) => {
                self.dial(address, name, Resume::Never).await.inspect(|_| self.sessions.suspend())
            }
            result => result,
        }
    }

    /// Does the handshake on a stream of your own, and verifies the server as `host`. It resumes no
    /// session, because it could not dial again if the server failed at that.
    pub async fn connect_over<IO: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: IO,
    ) -> io::Result<ClientStream<IO>> {
        self.handshake(self.name_for(host)?, stream, None, Resume::Never).await
    }

    async fn dial(
        &self,
        address: &str,
        name: ServerName<'static>,
        resume: Resume,
    ) -> io::Result<ClientStream> {
        let connecting = TcpStream::connect(address);
        let stream = with_timeout(self.shared.handshake_timeout, "connecting", connecting).await?;
        stream.set_nodelay(true)?;
        let address = stream.peer_addr().ok();
        self.handshake(name, stream, address, resume).await
    }

    fn name_for(&self, host: &str) -> io::Result<ServerName<'static>> {
        let dialled = ServerName::try_from(host.to_owned());
        let name = match &self.shared.server_name {
            Some(RequiredName::Host(name)) => Ok(name.clone()),
            // The host only serves as the SNI, and none is sent for an IP address.
            Some(RequiredName::Uri(_)) => dialled.or(Ok(Ipv4Addr::UNSPECIFIED.into())),
            None => dialled,
        };
        name.map_err(|_| invalid(format!("{host:?} is not a DNS name or an IP address")))
    }

    async fn handshake<IO>(
        &self,
        name: ServerName<'static>,
        stream: IO,
        address: Option<SocketAddr>,
        resume: Resume,
    ) -> io::Result<ClientStream<IO>>
    where
        IO: AsyncRead + AsyncWrite + Unpin,
    {
        let admission = Admission::before_handshake(&self.shared.sources, Usage::Server);
        let sni = if let ServerName::DnsName(name) = &name {
            Some(name.as_ref().trim_end_matches('.').to_ascii_lowercase())
        } else {
            None
        };
        let resuming = (resume == Resume::IfPossible).then(|| self.sessions.config()).flatten();
        let connector = TlsConnector::from(resuming.unwrap_or_else(|| self.config.clone()));
        let handshake =
            connector.with_alpn(self.config.alpn_protocols.clone()).connect(name, stream);
        let stream =
            with_timeout(self.shared.handshake_timeout, "the TLS handshake", handshake).await?;
        let peer = Peer::new(address, sni, stream.get_ref().1.peer_certificates());
        Ok(ClientStream::new(stream, peer, admission, HeldTicket::default()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Resume {
    IfPossible,
    Never,
}

fn is_internal_error_alert(error: &io::Error) -> bool {
    let tls_error = error.get_ref().and_then(|inner| inner.downcast_ref());
    tls_error == Some(&rustls::Error::AlertReceived(AlertDescription::InternalError))
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}
