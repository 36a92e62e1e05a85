//! A host and port: parsing, printing and listening.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use certshift_core::{Code, Problem};
use rustix::io::Errno;
use rustls::pki_types::ServerName;
use tokio::net::{TcpListener, TcpSocket};

/// An address that is written as `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// The host and port of an `https` URL.
    pub fn of_url(url: &str) -> Option<Self> {
        let authority = url.strip_prefix("https://")?.split(['/', '?', '#']).next()?;
        authority.parse().or_else(|_| format!("{authority}:443").parse()).ok()
    }

    /// Parses an address to listen on. Its port is never left out, so an IPv6 host needs no brackets,
    /// and `$(NODE_IP):9463` works for both families.
    pub fn parse_listen_address(text: &str) -> Result<Self, String> {
        text.parse().or_else(|error| {
            let bracketed =
                text.trim().rsplit_once(':').map(|(host, port)| format!("[{host}]:{port}"));
            bracketed.and_then(|text| text.parse().ok()).ok_or(error)
        })
    }

    pub async fn listen(&self) -> Result<TcpListener, Problem> {
        let bind = async {
            let addresses = tokio::net::lookup_host((self.host.as_str(), self.port)).await?;
            // IPv4 is preferred, because for `localhost` it is the address that every client tries.
            let address =
                addresses.min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::AddrNotAvailable)?;
            let (socket, address) = socket_for(address)?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(4096)
        };
        bind.await.map_err(|error| {
            let fix = match error.kind() {
                ErrorKind::AddrInUse => "stop the program that has this port, or choose another",
                ErrorKind::PermissionDenied => {
                    "choose a port above 1023, or grant CAP_NET_BIND_SERVICE"
                }
                _ => "use an address of this machine, such as 127.0.0.1 or 0.0.0.0",
            };
            Problem::new(Code::CannotListen, self, format!("cannot be listened on: {error}"), fix)
        })
    }
}

/// `[::]` stands for every address of both families, so on a kernel without IPv6 it is `0.0.0.0`.
fn socket_for(address: SocketAddr) -> io::Result<(TcpSocket, SocketAddr)> {
    match if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() } {
        Err(error)
            if address.ip() == Ipv6Addr::UNSPECIFIED
                && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) =>
        {
            socket_for((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        socket => Ok((socket?, address)),
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    /// An empty host, as in `:8443`, means every IPv4 address.
    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            format!(
                "{text:?} is not HOST:PORT, such as 127.0.0.1:8443, [::1]:8443 or example.com:443"
            )
        };
        let (host, port) = text.trim().rsplit_once(':').ok_or_else(invalid)?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inside) if inside.parse::<Ipv6Addr>().is_ok() => inside,
            None if host.is_empty() => "0.0.0.0",
            None if !host.contains(':') && ServerName::try_from(host).is_ok() => host,
            _ => return Err(invalid()),
        };
        Ok(Self { host: host.to_owned(), port: port.parse().map_err(|_| invalid())? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.parse() {
            Ok(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            _ => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl<'de> serde::Deserialize<'de> for Endpoint {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_to_listen_on_may_have_a_bare_ipv6_host() {
        for (text, expected) in [
            ("fd00::10:9463", Some("[fd00::10]:9463")),
            ("[fd00::10]:9463", Some("[fd00::10]:9463")),
            ("10.0.0.1:9463", Some("10.0.0.1:9463")),
            ("fd00::10", None),
            ("a:b:9463", None),
        ] {
            let parsed = Endpoint::parse_listen_address(text).map(|it| it.to_string());
            assert_eq!(parsed.as_deref().ok(), expected, "{text}");
        }
    }
}
