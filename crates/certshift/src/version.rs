//! The versions of TLS that a server or a client speaks.

use std::sync::Arc;

use certshift_core::provider;
use rustls::crypto::CryptoProvider;
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, SupportedProtocolVersion, WantsVerifier, WantsVersions};

/// A version of TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TlsVersion {
    /// TLS 1.2.
    Tls12,
    /// TLS 1.3.
    Tls13,
}

impl TlsVersion {
    /// Begins a rustls config that speaks this version and all later ones.
    pub(crate) fn and_later<Side: ConfigSide>(
        self,
        builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
    ) -> ConfigBuilder<Side, WantsVerifier> {
        let versions: &[&SupportedProtocolVersion] = match self {
            Self::Tls12 => &[&TLS13, &TLS12],
            Self::Tls13 => &[&TLS13],
        };
        #[expect(clippy::expect_used, reason = "the provider is fixed, and supports both versions")]
        builder(provider().clone())
            .with_protocol_versions(versions)
            .expect("aws-lc-rs supports TLS 1.2 and 1.3")
    }
}
