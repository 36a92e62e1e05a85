//! Asks this node's components directly, and the API through the node's kubeconfigs.

use certshift_core::Certificate;
use certshift_runtime::Endpoint;
use certshift_runtime::probe::probe;
use jiff::Timestamp;
use serde::Deserialize;

use super::container::{Container, DEFAULT_API_SERVER_PORT};
use super::etcd::LocalEtcd;
use super::http::{self, MutualTls, RequestError};
use super::inventory::{Inventory, StoredCertificate};
use super::listener::{Listener, PROBE_TIMEOUT, local_endpoint, local_server_name};
use crate::names::{CertificateName, Component};

const DEFAULT_SCHEDULER_PORT: u16 = 10259;
const DEFAULT_CONTROLLER_MANAGER_PORT: u16 = 10257;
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
        let port = container.arguments.port("secure-port").unwrap_or(DEFAULT_API_SERVER_PORT);
        let endpoint = local_endpoint(container.flag("bind-address"), port);
        Listener::new(self.inventory, Component::ApiServer, endpoint, CertificateName::ApiServer)
    }

    fn kubelet_listener(self) -> Option<Listener<'a>> {
        let flags = &self.inventory.layout.kubelet;
        let port = flags.port("port").unwrap_or(DEFAULT_KUBELET_PORT);
        let endpoint = local_endpoint(flags.flag("address"), port);
        Listener::new(self.inventory, Component::Kubelet, endpoint, CertificateName::KubeletServer)
    }

    pub(crate) async fn loopback_certificate(self) -> Option<LoopbackCertificate> {
        let endpoint = self.api_server_listener()?.endpoint;
        let served = probe(&endpoint, Some(LOOPBACK_SERVER_NAME), PROBE_TIMEOUT).await.ok()?;
        let is_loopback =
            served.leaf.alt_names().iter().any(|name| name.to_string() == LOOPBACK_SERVER_NAME);
        is_loopback.then_some(LoopbackCertificate { endpoint, certificate: served.leaf })
    }

    pub(crate) async fn check_kubelet_health(self) -> Result<(), RequestError> {
        let flags = &self.inventory.layout.kubelet;
        let port = flags.port("healthz-port").unwrap_or(DEFAULT_KUBELET_HEALTHZ_PORT);
        // Port 0 turns the kubelet's health endpoint off.
        if port == 0 {
            return Ok(());
        }
        let endpoint = local_endpoint(flags.flag("healthz-bind-address"), port);
        http::get(&endpoint, None, "/healthz").await.map(drop)
    }

    /// Asks this node's own API server, never one behind a load balancer.
    pub(crate) async fn check_api_server_ready(self) -> Result<(), RequestError> {
        use CertificateName::{AdminConf, ControllerManagerConf, SchedulerConf};
        let client = [AdminConf, SchedulerConf, ControllerManagerConf]
            .into_iter()
            .filter_map(|name| self.inventory.certificate(name))
            .find(|stored| stored.leaf().validity().contains(Timestamp::now()))
            .ok_or("there is no valid kubeconfig to ask with")?;
        let client = self.local_client(client).ok_or("it is not known here")?;
        client.check_ready().await
    }

    /// Returns a client with admin.conf, for the API server at `endpoint` or else for this node's.
    pub(super) fn admin_client(
        self,
        endpoint: Option<&Endpoint>,
    ) -> Result<KubeconfigClient<'a>, RequestError> {
        let admin = self.inventory.certificate(CertificateName::AdminConf);
        let mut client =
            admin.and_then(|it| self.local_client(it)).ok_or("admin.conf cannot be used")?;
        if let Some(endpoint) = endpoint {
            client.endpoint = endpoint.clone();
        }
        Ok(client)
    }

    /// Returns a client that calls the API as a program with this kubeconfig and `--master` does. If
    /// that cannot be imitated, as with a proxy, it calls this node's API server.
    pub(crate) fn client(
        self,
        kubeconfig: CertificateName,
        master: Option<&str>,
    ) -> Option<KubeconfigClient<'a>> {
        let credentials = self.inventory.client_of(kubeconfig)?;
        let own = self.inventory.server_of(kubeconfig).and_then(|server| {
            let mut server_with_flag = server.clone();
            if let Some(master) = master {
                server_with_flag.endpoint = Endpoint::of_url(master);
            }
            let uses_system_cas = server.cas.as_ref().is_ok_and(Vec::is_empty);
            Some(KubeconfigClient {
                server_name: server_with_flag.server_name()?.to_owned(),
                endpoint: server_with_flag.endpoint?,
                server_cas: server.trusted_cas(),
                credentials,
                is_own_server: true,
            })
            .filter(|_| !uses_system_cas)
        });
        own.or_else(|| self.local_client(credentials))
    }

    fn local_client(self, credentials: &'a StoredCertificate) -> Option<KubeconfigClient<'a>> {
        let Listener { endpoint, expected, .. } = self.api_server_listener()?;
        let ca = self.inventory.issuer_of(expected.leaf()).map(|issuer| issuer.authority);
        Some(KubeconfigClient {
            server_name: local_server_name(expected.leaf(), "kubernetes"),
            server_cas: &ca.or(self.inventory.authority(CertificateName::Ca))?.certificates,
            endpoint,
            credentials,
            is_own_server: false,
        })
    }
}

/// Calls the API with the credentials of one kubeconfig.
pub(crate) struct KubeconfigClient<'a> {
    pub(crate) endpoint: Endpoint,
    server_name: String,
    server_cas: &'a [Certificate],
    pub(crate) credentials: &'a StoredCertificate,
    /// Whether the server and its CAs are the kubeconfig's own.
    pub(crate) is_own_server: bool,
}

impl KubeconfigClient<'_> {
    /// Succeeds if the client and the server accept each other's certificates.
    pub(crate) async fn check_access(&self) -> Result<(), RequestError> {
        self.get("/api").await.map(drop)
    }

    /// Reads the Lease by which `container` elects its leader.
    pub(crate) async fn leader_lease(
        &self,
        container: &Container,
    ) -> Result<LeaseSpec, RequestError> {
        let namespace = container.flag("leader-elect-resource-namespace").unwrap_or("kube-system");
        let name =
            container.flag("leader-elect-resource-name").unwrap_or(container.component.as_str());
        self.lease(namespace, name).await
    }

    pub(super) async fn lease(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<LeaseSpec, RequestError> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        let lease = serde_json::from_slice::<Lease>(&self.get(&path).await?);
        lease.map(|lease| lease.spec).map_err(|_| "its Lease does not parse".into())
    }

    pub(super) async fn check_ready(&self) -> Result<(), RequestError> {
        self.get("/readyz").await.map(drop)
    }

    pub(super) async fn get(&self, path: &str) -> Result<Vec<u8>, RequestError> {
        http::get(&self.endpoint, Some(self.tls()), path).await
    }

    pub(super) async fn post(&self, path: &str, json: &str) -> Result<Vec<u8>, RequestError> {
        let request = ::http::Request::post(path).header("content-type", "application/json");
        http::call(&self.endpoint, Some(self.tls()), request, json.to_owned()).await
    }

    fn tls(&self) -> MutualTls<'_> {
        let Self { server_name, server_cas, credentials, .. } = self;
        MutualTls { client: credentials, server_cas, server_name }
    }
}

/// Returns the port that the scheduler or the controller-manager opens once it has read its files.
pub(crate) fn secure_port(container: &Container) -> Option<Endpoint> {
    let default = match container.component {
        Component::Scheduler => DEFAULT_SCHEDULER_PORT,
        Component::ControllerManager => DEFAULT_CONTROLLER_MANAGER_PORT,
        _ => return None,
    };
    let port = container.arguments.port("secure-port").unwrap_or(default);
    (port != 0).then(|| local_endpoint(container.flag("bind-address"), port))
}

/// Succeeds if something at `endpoint` makes a TLS handshake.
pub(crate) async fn check_listening(endpoint: &Endpoint) -> Result<(), RequestError> {
    let served = probe(endpoint, None, PROBE_TIMEOUT).await;
    served.map(drop).map_err(|problem| RequestError::Failed(problem.summary()))
}

#[derive(Deserialize)]
struct Lease {
    spec: LeaseSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeaseSpec {
    pub(crate) holder_identity: Option<String>,
    pub(crate) renew_time: Option<Timestamp>,
    pub(crate) lease_duration_seconds: Option<u32>,
}
