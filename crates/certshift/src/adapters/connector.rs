//! The connector that the hyper and gRPC clients share.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::Uri;
use hyper_util::rt::TokioIo;
use tower_service::Service;

use crate::{ClientStream, ClientTls};

/// Makes connections that close when their server is no longer trusted.
#[derive(Clone)]
pub(super) struct Connector {
    pub(super) tls: ClientTls,
    /// If set, this URI is dialled in place of the requested one.
    pub(super) fixed_uri: Option<Uri>,
}

impl Service<Uri> for Connector {
    type Response = TokioIo<ClientStream>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (tls, uri) = (self.tls.clone(), self.fixed_uri.clone().unwrap_or(uri));
        Box::pin(async move {
            let host = uri.host().filter(|_| uri.scheme_str() == Some("https"));
            let host = host.ok_or_else(|| {
                io::Error::new(io::ErrorKind::InvalidInput, "the URI does not begin with https://")
            })?;
            let mut stream =
                tls.connect(&format!("{host}:{}", uri.port_u16().unwrap_or(443))).await?;
            stream.close_when_untrusted(tls.shared.grace);
            Ok(TokioIo::new(stream))
        })
    }
}
