//! The client side of TLS.

mod builder;
mod handshake;
#[cfg(any(feature = "hyper-client", feature = "reqwest", feature = "tonic-client"))]
pub(crate) mod pool;
#[cfg(feature = "tokio")]
mod sessions;
pub(crate) mod shared;
mod tls;

pub use self::builder::ClientTlsBuilder;
pub use self::tls::ClientTls;
