//! A server's rustls config, whose certificate resolver and client verifier use the newest files.

use std::fmt;
use std::sync::Arc;

use certshift_core::{AltName, Certificate, Identity, Usage};
use certshift_files::{Live, TrustFiles};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DistinguishedName, Error, ServerConfig};

use crate::TlsVersion;
use crate::recheck::RecheckTime;
use crate::sources::Sources;

/// What a server asks of its clients, apart from a trusted CA.
pub(super) struct HandshakePolicy {
    /// If there are any, a client's certificate must have one of these names.
    pub(super) allowed: Vec<AltName>,
    pub(super) admits_anonymous: bool,
    pub(super) min_version: TlsVersion,
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only listeners resume"))]
    pub(super) resumes_sessions: bool,
}

/// The parts of a server that its rustls config is built from.
#[derive(Clone, Copy)]
pub(super) struct ConfigInputs<'a> {
    pub(super) sources: &'a Arc<Sources>,
    pub(super) policy: &'a Arc<HandshakePolicy>,
    pub(super) alpn: &'a [Vec<u8>],
}

impl ConfigInputs<'_> {
    /// Builds a config that resumes no session. `hints` are the CA names to send to clients. Each
    /// client that is accepted lowers `recheck`, if that is given.
    pub(super) fn config(
        self,
        hints: Arc<[DistinguishedName]>,
        recheck: Option<Arc<RecheckTime>>,
    ) -> ServerConfig {
        let builder = self.policy.min_version.and_later(ServerConfig::builder_with_provider);
        let builder = match self.sources.trust.clone() {
            Some(trust) => {
                let verifier = Verifier { trust, policy: self.policy.clone(), hints, recheck };
                builder.with_client_cert_verifier(Arc::new(verifier))
            }
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(Arc::new(Resolver(self.sources.clone())));
        config.alpn_protocols = self.alpn.to_vec();
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config
    }
}

struct Resolver(Arc<Sources>);

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if let [only] = self.0.identities.as_slice() {
            return Some(only.get().certified_key().clone());
        }
        let rank = |identity: &Arc<Identity>| {
            let unusable =
                identity.certified_key().key.choose_scheme(hello.signature_schemes()).is_none();
            (NameMatch::of(identity.leaf(), hello.server_name()), unusable)
        };
        Some(self.0.identities.iter().map(Live::get).min_by_key(rank)?.certified_key().clone())
    }
}

/// How well a certificate matches the client's SNI, ordered from best to worst.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum NameMatch {
    Exact,
    Wildcard,
    None,
}

impl NameMatch {
    fn of(leaf: &Certificate, wanted: Option<&str>) -> Self {
        let Some(wanted) = wanted.map(|name| name.trim_end_matches('.')) else { return Self::None };
        let parent = wanted.split_once('.').map(|(_, parent)| parent);
        let each = leaf.alt_names().iter().map(|name| match name {
            AltName::Dns(name) if name == wanted => Self::Exact,
            AltName::Dns(name) if parent.is_some() && name.strip_prefix("*.") == parent => {
                Self::Wildcard
            }
            _ => Self::None,
        });
        each.min().unwrap_or(Self::None)
    }
}

struct Verifier {
    trust: Live<TrustFiles>,
    policy: Arc<HandshakePolicy>,
    hints: Arc<[DistinguishedName]>,
    recheck: Option<Arc<RecheckTime>>,
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        !self.policy.admits_anonymous
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let trust = &self.trust.get().trust;
        trust.verify(Usage::Client, leaf, intermediates, now)?;
        let allowed = &self.policy.allowed;
        let is_allowed =
            |leaf: Certificate| leaf.alt_names().iter().any(|name| allowed.contains(name));
        if !allowed.is_empty() && !Certificate::from_der(leaf).is_some_and(is_allowed) {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        if let Some(recheck) = &self.recheck {
            recheck.cover(trust, [leaf].into_iter().chain(intermediates), now);
        }
        Ok(ClientCertVerified::assertion())
    }

    certshift_core::verify_handshake_signatures!();
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("certshift::ServerTls")
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("certshift::ServerTls")
    }
}
