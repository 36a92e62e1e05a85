//! The server side of TLS.

mod builder;
#[cfg(feature = "tokio")]
mod connection_config;
mod handshake;
#[cfg(feature = "tokio")]
mod sessions;
mod tls;

pub use self::builder::ServerTlsBuilder;
pub use self::tls::ServerTls;
