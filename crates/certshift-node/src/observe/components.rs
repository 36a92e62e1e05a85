//! Asks this node's API server and kubelet directly, never through a load balancer.
//!
//! An error of type `String` is a clause that says what went wrong, for use in a problem's message.

use certshift_core::Certificate;
use certshift_runtime::Endpoint;
use certshift_runtime::probe::probe;
use jiff::Timestamp;
use serde::Deserialize;

use super::etcd::LocalEtcd;
use super::http::{self, MutualTls};
use super::inventory::{Inventory, StoredCertificate};
use super::listener::{Listener, PROBE_TIMEOUT, local_endpoint};
use super::manifest::Container;
use crate::names::{CertificateName, Component};

const DEFAULT_API_SERVER_PORT: u16 = 6443;
const DEFAULT_KUBELET_PORT: u16 = 10250;
const DEFAULT_KUBELET_HEALTHZ_PORT: u16 = 10248;
/// The server name by which the API server calls itself. Asking for it shows the loopback certificate.
const LOOPBACK_SERVER_NAME: &str = "apiserver-loopback-client";

/// A client of the node's components, which takes addresses and credentials from an inventory.
#[derive(Clone, Copy)]
pub(crate) struct LocalComponents<'a> {
    inventory: &'a Inventory,
}

/// The certificate with which the API server serves its own calls. It exists only in memory.
pub(crate) struct LoopbackCertificate {
    pub(crate) endpoint: Endpoint,
    pub(crate) certificate: Certificate,
}

impl<'a> LocalComponents<'a> {
    pub(crate) fn new(inventory: &'a Inventory) -> Self {
        Self { inventory }
    }

    pub(crate) fn etcd(self) -> LocalEtcd<'a> {
        LocalEtcd::new(self.inventory)
    }

    /// Returns the listeners of the API server, etcd and the kubelet.
    pub(crate) fn listeners(self) -> impl Iterator<Item = Listener<'a>> {
        let api_server = self.api_server_listener().into_iter();
        api_server.chain(self.etcd().listeners()).chain(self.kubelet_listener())
    }

    pub(crate) fn api_server_listener(self) -> Option<Listener<'a>> {
        let container = self.inventory.layout.container(&Component::ApiServer)?;
        let port = container.flag("secure-port").and_then(|port| port.parse().ok());
        let port = port.unwrap_or(DEFAULT_API_SERVER_PORT);
        Some(Listener {
            component: Component::ApiServer,
            endpoint: local_endpoint(container.flag("bind-address"), port),
            expected: self.inventory.certificate(CertificateName::ApiServer)?,
        })
    }

    fn kubelet_listener(self) -> Option<Listener<'a>> {
        let config = &self.inventory.layout.kubelet;
        let port = config.port.unwrap_or(DEFAULT_KUBELET_PORT);
        Some(Listener {
            component: Component::Kubelet,
            endpoint: local_endpoint(config.address.as_deref(), port),
            expected: self.inventory.certificate(CertificateName::KubeletServer)?,
        })
    }

    pub(crate) async fn loopback_certificate(self) -> Option<LoopbackCertificate> {
        let endpoint = self.api_server_listener()?.endpoint;
        let served = probe(&endpoint, Some(LOOPBACK_SERVER_NAME), PROBE_TIMEOUT).await.ok()?;
        let is_loopback =
            served.leaf.alt_names().iter().any(|name| name.to_string() == LOOPBACK_SERVER_NAME);
        is_loopback.then_some(LoopbackCertificate { endpoint, certificate: served.leaf })
    }

    pub(crate) async fn check_kubelet_health(self) -> Result<(), String> {
        let config = &self.inventory.layout.kubelet;
        let port = config.healthz_port.unwrap_or(DEFAULT_KUBELET_HEALTHZ_PORT);
        // Port 0 turns the kubelet's health endpoint off.
        if port == 0 {
            return Ok(());
        }
        let endpoint = local_endpoint(config.healthz_bind_address.as_deref(), port);
        http::get(&endpoint, None, "/healthz").await.map(drop)
    }

    pub(crate) async fn check_api_server_ready(self) -> Result<(), String> {
        use CertificateName::{AdminConf, ControllerManagerConf, SchedulerConf};
        let client = [AdminConf, SchedulerConf, ControllerManagerConf]
            .into_iter()
            .filter_map(|name| self.inventory.certificate(name))
            .find(|stored| stored.leaf().validity().contains(Timestamp::now()))
            .ok_or("there is no valid kubeconfig to ask with")?;
        self.get_from_api_server(client, "/readyz").await.map(drop)
    }

    /// Succeeds if the API server accepts the `client` certificate.
    pub(crate) async fn check_api_access(self, client: &StoredCertificate) -> Result<(), String> {
        self.get_from_api_server(client, "/api").await.map(drop)
    }

    /// Returns the `renewTime` of the Lease by which `container` elects its leader, as `client`
    /// reads it.
    pub(crate) async fn lease_renew_time(
        self,
        container: &Container,
        client: &StoredCertificate,
    ) -> Result<Option<String>, String> {
        let namespace = container.flag("leader-elect-resource-namespace").unwrap_or("kube-system");
        let name =
            container.flag("leader-elect-resource-name").unwrap_or(container.component.as_str());
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        let body = self.get_from_api_server(client, &path).await?;
        Ok(serde_json::from_slice::<Lease>(&body).ok().and_then(|lease| lease.spec.renew_time))
    }

    async fn get_from_api_server(
        self,
        client: &StoredCertificate,
        path: &str,
    ) -> Result<Vec<u8>, String> {
        let unknown = "it is not known here";
        let listener = self.api_server_listener().ok_or(unknown)?;
        let issuer = self.inventory.issuer_of(listener.expected.leaf()).ok_or(unknown)?;
        let tls = MutualTls { client, server_ca: issuer.authority, server_name: "kubernetes" };
        http::get(&listener.endpoint, Some(tls), path).await
    }
}

#[derive(Deserialize)]
struct Lease {
    spec: LeaseSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaseSpec {
    renew_time: Option<String>,
}
