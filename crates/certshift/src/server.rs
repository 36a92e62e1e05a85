//! The server side of TLS.

mod builder;
mod handshake;
mod tls;

pub use self::builder::ServerTlsBuilder;
pub use self::tls::ServerTls;
