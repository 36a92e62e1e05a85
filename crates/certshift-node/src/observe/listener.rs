//! Compares the certificate that a local port serves with the one on disk.

use std::time::Duration;

use certshift_core::Problem;
use certshift_runtime::Endpoint;
use certshift_runtime::probe::{ExpectedChain, Probe};

use super::inventory::StoredCertificate;
use crate::names::Component;

pub(super) const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A port that should serve one of the node's certificates.
pub(crate) struct Listener<'a> {
    pub(crate) component: Component,
    pub(crate) endpoint: Endpoint,
    pub(crate) expected: &'a StoredCertificate,
}

impl Listener<'_> {
    /// Makes a TLS handshake. Fails with `Code::Stale` if the port serves another chain.
    pub(crate) async fn verify(&self) -> Result<(), Problem> {
        let expected = ExpectedChain::from(&self.expected.credential.identity);
        let (target, server_name) = (&self.endpoint.clone().into(), Some(&*self.endpoint.host));
        let probe = Probe { target, server_name, timeout: PROBE_TIMEOUT };
        let problem = match probe.compare(&expected).await {
            Ok(None) => return Ok(()),
            Ok(Some(mismatch)) => mismatch.problem(&self.expected.source),
            Err(problem) => problem,
        };
        Err(Problem { source: format!("{} at {}", self.component, self.endpoint), ..problem })
    }
}

/// Returns where this node reaches a component that listens on `bind_address`.
pub(super) fn local_endpoint(bind_address: Option<&str>, port: u16) -> Endpoint {
    let host = match bind_address {
        None | Some("" | "0.0.0.0" | "::") => "127.0.0.1",
        Some(address) => address,
    };
    Endpoint { host: host.to_owned(), port }
}
