//! TLS identities, trust and secrets that reload in place.
//!
//! Name the files once. From then on each handshake uses the newest good certificate, key, CAs and
//! revocation lists, however they are written: in place, by rename, by the kubelet or by certbot.
//! A half-written, mismatched or expired replacement is reported and never displaces a good value.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let _files = testkit::enter_example_folder();
//! use axum::{Router, routing::get};
//!
//! let tls = certshift::ServerTls::builder()
//!     .identity("certs/tls.crt", "certs/tls.key")
//!     .client_roots("certs/ca.crt")
//!     .watch()?;
//! let app = Router::new().route("/", get(async || "hello"));
//! let server = tls.listen("127.0.0.1:0").await?.serve(app);
//! # drop(server);
//! # Ok(()) }
//! ```
//!
//! | To | Use | Feature |
//! |---|---|---|
//! | serve HTTP with axum or hyper | [`TlsListener::serve`] | `axum`, `hyper-server` |
//! | serve gRPC | [`TlsListener::serve_grpc`] | `tonic-server` |
//! | call gRPC | [`ClientTls::grpc_channel`] | `tonic-client` |
//! | call HTTP | [`ClientTls::reqwest_client`], [`ClientTls::hyper_client`] | `reqwest`, `hyper-client` |
//! | speak another protocol | [`ServerTls::listen`], [`ClientTls::connect`] | `tokio` (default) |
//! | configure another library | [`ServerTls::rustls_config`], [`ClientTls::rustls_config`] | |
//! | follow a password, a token or a folder of keys | [`Secret`] | |
//! | read encrypted keys and PKCS#12 | [`ServerTlsBuilder::password_file`] | `encrypted` (default) |
//!
//! One background thread watches for the whole process, so nothing here needs a runtime until it
//! touches the network. Reloads and refusals are logged through `tracing`.

#![warn(missing_docs, missing_debug_implementations)]

mod adapters;
mod certificate;
mod changes;
mod client;
mod error;
#[cfg(feature = "tokio")]
mod net;
mod options;
mod recheck;
mod secret;
mod server;
mod sources;
mod status;
mod version;

/// The version of rustls whose types appear in this crate's API.
pub use rustls;

#[cfg(feature = "tonic-client")]
pub use crate::adapters::grpc_client::GrpcChannel;
#[cfg(feature = "hyper-client")]
pub use crate::adapters::hyper_client::HyperClient;
#[cfg(feature = "reqwest")]
pub use crate::adapters::reqwest_client::ReqwestClient;
pub use crate::certificate::CertificateInfo;
pub use crate::changes::Changes;
pub use crate::client::{ClientTls, ClientTlsBuilder};
pub use crate::error::{Error, ErrorKind};
#[cfg(feature = "tokio")]
pub use crate::net::{ClientStream, Peer, ServerStream, TlsListener};
pub use crate::options::WatchOptions;
pub use crate::secret::{Secret, SecretBuilder, SecretBytes, SecretFolder, SecretText};
pub use crate::server::{ServerTls, ServerTlsBuilder};
pub use crate::status::{Kind, Status};
pub use crate::version::TlsVersion;
