//! Asking this node's components directly, never through a load balancer.

use std::time::Duration;

use certshift_core::{Certificate, Problem};
use certshift_runtime::Endpoint;
use certshift_runtime::probe::{probe, stale};
use jiff::Timestamp;

use super::http::{self, Tls};
use crate::observe::inventory::{Inventory, Item};
use crate::observe::layout::{API_SERVER, ETCD};
use crate::observe::manifest::Container;

const PROBE_TIME_LIMIT: Duration = Duration::from_secs(3);
/// The name by which the API server calls itself, and so the way to see that certificate.
const LOOPBACK_NAME: &str = "apiserver-loopback-client";

/// A port that should serve one of the node's certificates.
pub(crate) struct Listener<'a> {
    pub(crate) component: &'static str,
    pub(crate) endpoint: Endpoint,
    pub(crate) item: &'a Item,
}

impl Listener<'_> {
    pub(crate) async fn prove(&self) -> Result<(), Problem> {
        let named = |problem: Problem| Problem {
            source: format!("{} at {}", self.component, self.endpoint),
            ..problem
        };
        let served = probe(&self.endpoint, None, PROBE_TIME_LIMIT).await.map_err(named)?.leaf;
        let stored = self.item.credential.leaf();
        if served == *stored {
            Ok(())
        } else {
            Err(named(stale(&self.endpoint, &served, &self.item.source, stored)))
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Wire<'a>(pub(crate) &'a Inventory);

impl<'a> Wire<'a> {
    pub(crate) fn api(self) -> Option<Listener<'a>> {
        let container = self.0.layout.container(API_SERVER)?;
        let port = container.flag("secure-port").and_then(|port| port.parse().ok()).unwrap_or(6443);
        Some(Listener {
            component: API_SERVER,
            endpoint: local(container.flag("bind-address"), port),
            item: self.0.item("apiserver")?,
        })
    }

    /// Its client port and its peer port.
    pub(crate) fn etcd(self) -> Vec<Listener<'a>> {
        let listener = |(flag, name)| {
            let item = self.0.item(name).or_else(|| self.0.item("etcd-server"))?;
            Some(Listener { component: ETCD, endpoint: self.etcd_url(flag)?, item })
        };
        [("listen-client-urls", "etcd-server"), ("listen-peer-urls", "etcd-peer")]
            .into_iter()
            .filter_map(listener)
            .collect()
    }

    pub(crate) fn kubelet(self) -> Option<Listener<'a>> {
        let config = &self.0.layout.kubelet;
        Some(Listener {
            component: "kubelet",
            endpoint: local(config.address.as_deref(), config.port.unwrap_or(10250)),
            item: self.0.item("kubelet-server")?,
        })
    }

    pub(crate) async fn loopback_certificate(self) -> Option<(Endpoint, Certificate)> {
        let endpoint = self.api()?.endpoint;
        let leaf = probe(&endpoint, Some(LOOPBACK_NAME), PROBE_TIME_LIMIT).await.ok()?.leaf;
        leaf.alt_names()
            .iter()
            .any(|name| name.to_string() == LOOPBACK_NAME)
            .then_some((endpoint, leaf))
    }

    pub(crate) async fn kubelet_is_healthy(self) -> Result<(), String> {
        let config = &self.0.layout.kubelet;
        match config.healthz_port.unwrap_or(10248) {
            0 => Ok(()),
            port => {
                http::get(&local(config.healthz_bind_address.as_deref(), port), None, "/healthz")
                    .await
                    .map(drop)
            }
        }
    }

    /// Calls this node's API server as `caller`.
    pub(crate) async fn ask_api(
        self,
        caller: &Item,
        path: &str,
    ) -> Result<serde_json::Value, String> {
        let (api, (authority, _)) = self
            .api()
            .and_then(|api| Some((api.endpoint, self.0.issuer_of(api.item.credential.leaf())?)))
            .ok_or("it is not known here")?;
        http::get(&api, Some(Tls { caller, authority, server_name: "kubernetes" }), path).await
    }

    pub(crate) async fn api_is_ready(self) -> Result<(), String> {
        let callers = ["admin.conf", "scheduler.conf", "controller-manager.conf"]
            .into_iter()
            .filter_map(|name| self.0.item(name));
        let caller = callers
            .into_iter()
            .find(|item| item.credential.leaf().validity().contains(Timestamp::now()));
        self.ask_api(caller.ok_or("there is no valid kubeconfig to ask with")?, "/readyz")
            .await
            .map(drop)
    }

    /// When its leader last renewed the Lease, as `caller` reads it.
    pub(crate) async fn lease_renewed(
        self,
        container: &Container,
        caller: &Item,
    ) -> Result<String, String> {
        let namespace = container.flag("leader-elect-resource-namespace").unwrap_or("kube-system");
        let name = container.flag("leader-elect-resource-name").unwrap_or(&container.name);
        let lease = self
            .ask_api(
                caller,
                &format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"),
            )
            .await?;
        Ok(lease.pointer("/spec/renewTime").map(ToString::to_string).unwrap_or_default())
    }

    /// etcd calls itself healthy only with a quorum. This also proves the API server's way in.
    pub(crate) async fn etcd_has_quorum(self) -> Result<(), String> {
        let caller = ["apiserver-etcd-client", "etcd-healthcheck-client"]
            .into_iter()
            .find_map(|name| self.0.item(name));
        let health = self.ask_etcd("listen-client-urls", caller, "/health").await?;
        if health.get("health").is_some_and(|health| health == "true") {
            Ok(())
        } else {
            Err("it is not healthy".to_owned())
        }
    }

    /// The members that this one cannot talk to, each with the reason; `None` unless so many that
    /// they keep it from a quorum. The manifest lists only those that joined earlier, so etcd is asked.
    pub(crate) async fn absent_peers(self) -> Option<Vec<String>> {
        let members =
            self.ask_etcd("listen-peer-urls", self.0.item("etcd-peer"), "/members").await.ok()?;
        let voters: Vec<_> = members
            .as_array()?
            .iter()
            .filter(|member| member.get("isLearner").is_none_or(|learner| learner != true))
            .collect();
        let mut absent = Vec::new();
        for member in &voters {
            let endpoint = Endpoint::of_url(member.pointer("/peerURLs/0")?.as_str()?)?;
            let why = match probe(&endpoint, None, PROBE_TIME_LIMIT).await {
                Ok(served) if served.leaf.validity().contains(Timestamp::now()) => continue,
                Ok(_) => "its certificate has expired",
                Err(_) => "it does not answer",
            };
            absent.push(format!(
                "{} at {endpoint} ({why})",
                member.get("name").and_then(|name| name.as_str()).unwrap_or("a member")
            ));
        }
        (2 * (voters.len() - absent.len()) <= voters.len()).then_some(absent)
    }

    async fn ask_etcd(
        self,
        flag: &str,
        caller: Option<&Item>,
        path: &str,
    ) -> Result<serde_json::Value, String> {
        let parts = (self.etcd_url(flag), caller, self.0.authority("etcd-ca"));
        let (Some(endpoint), Some(caller), Some(authority)) = parts else {
            return Err("its certificates are not all here".to_owned());
        };
        http::get(&endpoint, Some(Tls { caller, authority, server_name: &endpoint.host }), path)
            .await
    }

    fn etcd_url(self, flag: &str) -> Option<Endpoint> {
        let url =
            self.0.layout.container(ETCD)?.flag(flag)?.split(',').find_map(Endpoint::of_url)?;
        Some(local(Some(&url.host), url.port))
    }
}

/// Where a component that binds `address` is reached from this node.
fn local(address: Option<&str>, port: u16) -> Endpoint {
    Endpoint {
        host: address
            .filter(|address| !matches!(*address, "" | "0.0.0.0" | "::"))
            .unwrap_or("127.0.0.1")
            .to_owned(),
        port,
    }
}
