//! A client's rustls config, whose certificate resolver and server verifier use the newest files.

use std::fmt;
use std::sync::Arc;

use certshift_core::{Trust, Usage};
use rustls::client::danger::{ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, Error, SignatureScheme};

use super::shared::{ClientShared, RequiredName};
use crate::recheck::RecheckTime;

/// Builds a config that resumes no session. Each server that is accepted lowers all of `rechecks`.
pub(super) fn config(
    shared: &Arc<ClientShared>,
    alpn: Vec<Vec<u8>>,
    rechecks: Vec<Arc<RecheckTime>>,
) -> ClientConfig {
    let credentials = Arc::new(LiveCredentials { shared: shared.clone(), rechecks });
    let mut config = shared
        .min_version
        .and_later(ClientConfig::builder_with_provider)
        .dangerous()
        .with_custom_certificate_verifier(credentials.clone())
        .with_client_cert_resolver(credentials);
    config.resumption = Resumption::disabled();
    config.alpn_protocols = alpn;
    config
}

struct LiveCredentials {
    shared: Arc<ClientShared>,
    rechecks: Vec<Arc<RecheckTime>>,
}

impl ResolvesClientCert for LiveCredentials {
    fn resolve(&self, _hints: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.shared.sources.identities.first()?.get().certified_key().clone())
    }

    fn has_certs(&self) -> bool {
        !self.shared.sources.identities.is_empty()
    }
}

impl ServerCertVerifier for LiveCredentials {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let trust =
            &self.shared.sources.trust.as_ref().ok_or(CertificateError::UnknownIssuer)?.get().trust;
        trust.verify(Usage::Server, leaf, intermediates, now)?;
        match &self.shared.server_name {
            Some(RequiredName::Uri(uri)) => Trust::verify_uri(leaf, uri)?,
            Some(RequiredName::Host(name)) => Trust::verify_name(leaf, name)?,
            None => Trust::verify_name(leaf, dialled)?,
        }
        for recheck in &self.rechecks {
            recheck.cover(trust, [leaf].into_iter().chain(intermediates), now);
        }
        Ok(ServerCertVerified::assertion())
    }

    certshift_core::verify_handshake_signatures!();
}

impl fmt::Debug for LiveCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("certshift::ClientTls")
    }
}
