//! The live TLS of a proxy's two sides.

use certshift::{ClientTls, ServerTls};
use certshift_core::Problem;

use super::settings::ProxySettings;
use crate::OnUnusableFiles;

/// A side that speaks plain TCP is `None`.
#[derive(Clone)]
pub(crate) struct ProxyTls {
    /// The side towards clients.
    pub(crate) server: Option<ServerTls>,
    /// The side towards the upstream.
    pub(crate) client: Option<ClientTls>,
}

impl ProxyTls {
    pub(super) async fn load(
        settings: &ProxySettings,
        on_unusable: OnUnusableFiles,
    ) -> Result<Self, Problem> {
        let server = match (settings.server_builder(), on_unusable) {
            (None, _) => None,
            (Some(builder), OnUnusableFiles::Fail) => Some(builder.watch()?),
            (Some(builder), OnUnusableFiles::Wait) => Some(builder.watch_when_ready().await?),
        };
        let client = match (settings.client_builder(), on_unusable) {
            (None, _) => None,
            (Some(builder), OnUnusableFiles::Fail) => Some(builder.watch()?),
            (Some(builder), OnUnusableFiles::Wait) => Some(builder.watch_when_ready().await?),
        };
        Ok(Self { server, client })
    }
}
