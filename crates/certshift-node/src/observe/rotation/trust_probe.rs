//! Asks a listener whether it trusts a CA, by presenting a short-lived certificate from that CA.

use std::sync::Arc;
use std::time::Duration;

use ::http::{Request, StatusCode};
use certshift_core::issue::{self, Issued, LeafSpec, Reissue};
use certshift_core::{
    Certificate, PrivateKey, Problem, Usage, provider, verify_handshake_signatures,
};
use certshift_runtime::Endpoint;
use jiff::Timestamp;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::client::danger::{ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::names::{CertificateName, Component};
use crate::observe::http::{self, RequestError};
use crate::observe::inventory::Inventory;
use crate::rotation::key_ring::KeyRing;
use crate::rotation::roles::TrustCheck;
use crate::rotation::signer::Signer;
use crate::rotation::state::Rotation;

const LIFETIME: Duration = Duration::from_secs(600);
/// The user that a probe claims to be. It is in no group, and no role names it.
const USER: &str = "probe.certshift.dev";

/// A client certificate from one CA, and what a listener should make of it.
pub struct TrustProbe {
    signer: Signer,
    must_accept: bool,
    ca_name: String,
    credential: Result<Arc<CertifiedKey>, String>,
    /// The header in which a front proxy names the user.
    user_header: Option<String>,
}

/// What one listener made of one probe.
pub struct TrustAnswer {
    pub(crate) component: Component,
    pub(crate) port: u16,
    pub(crate) signer: Signer,
    pub(crate) ca_name: String,
    pub(crate) must_accept: bool,
    pub(crate) is_accepted: Result<bool, String>,
}

impl TrustProbe {
    /// Returns the probes of this step for one CA. A retired CA that has expired needs none. Nor can
    /// a node probe for one whose key it never had, as when it joined later.
    pub(crate) fn all_for(
        signer: Signer,
        rotation: &Rotation,
        inventory: &Inventory,
        keys: &KeyRing,
        now: Timestamp,
    ) -> Vec<Self> {
        let user_header = inventory
            .layout
            .container(&Component::ApiServer)
            .and_then(|it| it.arguments.list("requestheader-username-headers").next())
            .filter(|_| signer == Signer::FrontProxy);
        let probe = |check: TrustCheck<'_>| {
            let issuer = keys.issuer(check.ca).filter(|_| !check.ca.validity().is_expired(now));
            let credential = match issuer {
                Some(issuer) => {
                    credential(check, &issuer, rotation, inventory, now).map_err(|it| it.summary())
                }
                None if check.must_accept => Err("that CA cannot sign on this node".to_owned()),
                None => return None,
            };
            Some(Self {
                signer,
                must_accept: check.must_accept,
                ca_name: check.ca.subject().short(),
                credential,
                user_header: user_header.map(str::to_owned),
            })
        };
        rotation.trust_checks(signer).into_iter().filter_map(probe).collect()
    }

    pub(super) fn must_accept(&self) -> bool {
        self.must_accept
    }

    pub async fn ask(&self, component: Component, endpoint: &Endpoint) -> TrustAnswer {
        TrustAnswer {
            is_accepted: self.is_accepted(&component, endpoint).await,
            component,
            port: endpoint.port,
            signer: self.signer,
            ca_name: self.ca_name.clone(),
            must_accept: self.must_accept,
        }
    }

    async fn is_accepted(
        &self,
        component: &Component,
        endpoint: &Endpoint,
    ) -> Result<bool, String> {
        let config = client_config(self.credential.clone()?).map_err(|error| error.to_string())?;
        let mut request = Request::get(match component {
            Component::ApiServer => "/api",
            Component::Etcd => "/version",
            Component::Kubelet => "/healthz",
            _ => "/metrics",
        });
        if let Some(header) = &self.user_header {
            request = request.header(header, USER);
        }
        match http::send(endpoint, Some((config, &endpoint.host)), request, String::new()).await {
            Ok(response) => match response.status() {
                StatusCode::OK => Ok(true),
                StatusCode::UNAUTHORIZED => Ok(false),
                // A server that does not look at the certificate names the anonymous user here.
                StatusCode::FORBIDDEN => {
                    Ok(String::from_utf8_lossy(response.body()).contains(USER))
                }
                status => Err(format!("it answered {status}")),
            },
            Err(RequestError::Refused(_)) if *component == Component::Etcd => Ok(false),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl TrustAnswer {
    /// Returns what is wrong, as the rest of a sentence about the node.
    pub fn fault(&self) -> Option<String> {
        let Self { component, port, signer, ca_name, .. } = self;
        let verb = match &self.is_accepted {
            Ok(is_accepted) if *is_accepted == self.must_accept => return None,
            Ok(true) => "still accepts",
            Ok(false) => "does not accept",
            Err(cause) => {
                return Some(format!("{component} on port {port} could not be probed: {cause}"));
            }
        };
        Some(format!("{component} on port {port} {verb} the {signer} {ca_name}"))
    }
}

/// etcd and the front proxy may allow only certain names, so those probes copy the node's own leaf.
fn credential(
    check: TrustCheck<'_>,
    authority: &Issued,
    rotation: &Rotation,
    inventory: &Inventory,
    now: Timestamp,
) -> Result<Arc<CertifiedKey>, Problem> {
    let model = match check.signer {
        Signer::Etcd => inventory.certificate(CertificateName::EtcdPeer),
        Signer::FrontProxy => inventory.certificate(CertificateName::FrontProxyClient),
        Signer::Cluster | Signer::ServiceAccount => None,
    };
    let model = model.and_then(|it| Some((it, inventory.issuer_of(it.leaf())?.certificate)));
    let (leaf, key): (Certificate, PrivateKey) = match model {
        Some((stored, issuer)) => {
            let old = Reissue { old: stored.leaf(), issuer, new_key: None };
            (
                issue::reissue(old, authority, LIFETIME, now)?,
                stored.credential.identity.key().clone(),
            )
        }
        None => {
            let names = USER.parse().into_iter().collect();
            let spec = LeafSpec { names, usages: vec![Usage::Client], lifetime: LIFETIME };
            let Issued { certificate, key } = issue::leaf(&spec, authority, now)?;
            (certificate, key)
        }
    };
    let above = if check.sends_chain { rotation.chain_of(&leaf, now) } else { Vec::new() };
    let chain = [&leaf].into_iter().chain(above).map(|it| it.der().clone()).collect();
    Ok(Arc::new(CertifiedKey::new(chain, key.signer("a probe's key")?)))
}

fn client_config(credential: Arc<CertifiedKey>) -> Result<ClientConfig, rustls::Error> {
    let mut config = ClientConfig::builder_with_provider(provider().clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyServer))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(credential)));
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// The kubelet and the scheduler have self-signed certificates. A probe sends them no secret.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _others: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    verify_handshake_signatures!();
}
