//! Compares the certificate that a local port serves with the one on disk.

use std::time::Duration;

use certshift_core::{Certificate, Problem};
use certshift_runtime::Endpoint;
use certshift_runtime::probe::{ExpectedChain, Probe, ServedChain};

use super::inventory::{Inventory, StoredCertificate};
use crate::names::{CertificateName, Component};

pub(super) const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A port that should serve one of the node's certificates.
pub(crate) struct Listener<'a> {
    pub(crate) component: Component,
    pub(crate) endpoint: Endpoint,
    purpose: CertificateName,
    pub(crate) expected: &'a StoredCertificate,
}

impl<'a> Listener<'a> {
    /// Returns `None` if the certificate cannot be read.
    pub(super) fn new(
        inventory: &'a Inventory,
        component: Component,
        endpoint: Endpoint,
        purpose: CertificateName,
    ) -> Option<Self> {
        Some(Self { component, endpoint, purpose, expected: inventory.certificate(purpose)? })
    }

    pub(super) async fn handshake(&self) -> Handshake {
        let expected = ExpectedChain::from(&self.expected.credential.identity);
        let (target, server_name) = (&self.endpoint.clone().into(), Some(&*self.endpoint.host));
        let answers =
            Probe { target, server_name, timeout: PROBE_TIMEOUT }.look_for(&expected).await;
        let served = answers.servers.first().map(|(_, answer)| answer.chain.clone());
        let problem = match answers.mismatch(&expected) {
            Ok(mismatch) => mismatch.map(|mismatch| mismatch.problem(&self.expected.source)),
            Err(problem) => Some(problem),
        };
        let source = format!("{} at {}", self.component, self.endpoint);
        let problem = problem.map(|problem| Problem { source, ..problem });
        Handshake { purpose: self.purpose, served, problem }
    }

    /// Makes a TLS handshake. Fails with `Code::Stale` if the port serves another chain.
    pub(crate) async fn verify(&self) -> Result<(), Problem> {
        self.handshake().await.problem.map_or(Ok(()), Err)
    }
}

/// What one of the node's ports served.
pub(crate) struct Handshake {
    pub(crate) purpose: CertificateName,
    pub(crate) served: Option<ServedChain>,
    /// This is `None` if the port served the certificate that is on disk.
    pub(crate) problem: Option<Problem>,
}

/// A certificate need not name the loopback address on which this node reaches its own server.
pub(super) fn local_server_name(served: &Certificate, host: &str) -> String {
    let first_name = served.alt_names().first().map(|name| name.to_string().replace('*', "any"));
    first_name.filter(|_| !served.is_for_host(host)).unwrap_or_else(|| host.to_owned())
}

/// Returns where this node reaches a component that listens on `bind_address`.
pub(super) fn local_endpoint(bind_address: Option<&str>, port: u16) -> Endpoint {
    let host = match bind_address {
        None | Some("" | "0.0.0.0" | "::") => "127.0.0.1",
        Some(address) => address,
    };
    Endpoint { host: host.to_owned(), port }
}
