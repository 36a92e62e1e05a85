//! Asks this node's etcd member about its quorum and its peers.

use certshift_runtime::Endpoint;
use certshift_runtime::probe::probe;
use jiff::Timestamp;
use serde::Deserialize;

use super::container::Container;
use super::http::{self, MutualTls, RequestError};
use super::inventory::{Inventory, StoredCertificate};
use super::listener::{Listener, PROBE_TIMEOUT, local_endpoint, local_server_name};
use crate::names::{CertificateName, Component};

const CLIENT_URLS_FLAG: &str = "listen-client-urls";
/// With this flag, the client port serves only gRPC.
const HTTP_URLS_FLAG: &str = "listen-client-http-urls";
const PEER_URLS_FLAG: &str = "listen-peer-urls";

/// A client of the node's etcd member, which takes addresses and credentials from an inventory.
#[derive(Clone, Copy)]
pub(crate) struct LocalEtcd<'a> {
    inventory: &'a Inventory,
}

pub(crate) enum Quorum {
    Reached,
    /// Too many members are unreachable. Each string names one of them, with the reason.
    WaitingFor(Vec<String>),
}

impl<'a> LocalEtcd<'a> {
    pub(super) fn new(inventory: &'a Inventory) -> Self {
        Self { inventory }
    }

    /// Returns the client port and the peer port, or nothing if the node runs no etcd.
    pub(crate) fn listeners(self) -> Vec<Listener<'a>> {
        [
            (CLIENT_URLS_FLAG, CertificateName::EtcdServer),
            (PEER_URLS_FLAG, CertificateName::EtcdPeer),
        ]
        .into_iter()
        .filter_map(|(flag, purpose)| {
            Listener::new(self.inventory, Component::Etcd, self.endpoint(flag)?, purpose)
        })
        .collect()
    }

    /// Fails if etcd is unhealthy and its peers do not explain that.
    pub(crate) async fn quorum(self) -> Result<Quorum, RequestError> {
        // Without a quorum, a starting etcd answers only on its peer port.
        if let Some(peers) = self.peers_blocking_quorum().await
            && self.check_health().await.is_err()
        {
            return Ok(Quorum::WaitingFor(peers));
        }
        self.check_health().await.map(|()| Quorum::Reached)
    }

    /// etcd reports itself healthy only with a quorum. Asking with the API server's certificate
    /// also proves that etcd accepts that certificate.
    pub(super) async fn check_health(self) -> Result<(), RequestError> {
        let client = [CertificateName::ApiServerEtcdClient, CertificateName::EtcdHealthcheckClient]
            .into_iter()
            .find_map(|name| self.inventory.certificate(name));
        let endpoint = self.inventory.layout.container(&Component::Etcd).and_then(health_endpoint);
        let body = self.get(endpoint, CertificateName::EtcdServer, client, "/health").await?;
        match serde_json::from_slice(&body) {
            Ok(Health { health }) if health == "true" => Ok(()),
            _ => Err("it is not healthy".into()),
        }
    }

    /// Returns the unreachable members, if they are so many that there can be no quorum. The member
    /// list comes from etcd, because the manifest lists only the members that joined earlier.
    async fn peers_blocking_quorum(self) -> Option<Vec<String>> {
        let client = self.inventory.certificate(CertificateName::EtcdPeer);
        let body = self
            .get(self.endpoint(PEER_URLS_FLAG), CertificateName::EtcdPeer, client, "/members")
            .await
            .ok()?;
        let mut voters: Vec<Member> = serde_json::from_slice(&body).ok()?;
        voters.retain(|member| member.is_learner != Some(true));

        let mut unreachable = Vec::new();
        for member in &voters {
            let endpoint = Endpoint::of_url(member.peer_urls.as_ref()?.first()?)?;
            let reason = match probe(&endpoint, None, PROBE_TIMEOUT).await {
                Ok(served) if served.leaf.validity().contains(Timestamp::now()) => continue,
                Ok(served) if served.leaf.validity().is_expired(Timestamp::now()) => {
                    "its certificate has expired"
                }
                Ok(_) => "its certificate is not valid yet",
                Err(_) => "it does not answer",
            };
            let name = member.name.as_deref().unwrap_or("a member");
            unreachable.push(format!("{name} at {endpoint} ({reason})"));
        }
        let reachable = voters.len() - unreachable.len();
        let has_majority = 2 * reachable > voters.len();
        (!has_majority).then_some(unreachable)
    }

    async fn get(
        self,
        endpoint: Option<Endpoint>,
        serves: CertificateName,
        client: Option<&StoredCertificate>,
        path: &str,
    ) -> Result<Vec<u8>, RequestError> {
        let incomplete = "its certificates are not all here";
        let endpoint = endpoint.ok_or(incomplete)?;
        let server = self.inventory.certificate(serves).ok_or(incomplete)?;
        let ca = self.inventory.issuer_of(server.leaf()).map(|issuer| issuer.authority);
        let ca = ca.or(self.inventory.authority(CertificateName::EtcdCa)).ok_or(incomplete)?;
        let tls = MutualTls {
            client: client.ok_or(incomplete)?,
            server_cas: &ca.certificates,
            server_name: &local_server_name(server.leaf(), &endpoint.host),
        };
        http::get(&endpoint, Some(tls), path).await
    }

    fn endpoint(self, urls_flag: &str) -> Option<Endpoint> {
        first_https_address(self.inventory.layout.container(&Component::Etcd)?, urls_flag)
    }
}

fn health_endpoint(etcd: &Container) -> Option<Endpoint> {
    [HTTP_URLS_FLAG, CLIENT_URLS_FLAG].into_iter().find_map(|flag| first_https_address(etcd, flag))
}

fn first_https_address(etcd: &Container, urls_flag: &str) -> Option<Endpoint> {
    let bound = etcd.arguments.list(urls_flag).find_map(Endpoint::of_url)?;
    Some(local_endpoint(Some(&bound.host), bound.port))
}

/// The reply to `/health`.
#[derive(Deserialize)]
struct Health {
    health: String,
}

/// One item of the reply to `/members`.
#[derive(Deserialize)]
struct Member {
    name: Option<String>,
    #[serde(rename = "peerURLs")]
    peer_urls: Option<Vec<String>>,
    #[serde(rename = "isLearner")]
    is_learner: Option<bool>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::arguments::Arguments;

    #[test]
    fn health_is_asked_on_the_port_that_serves_http() {
        for (flags, expected) in [
            ("--listen-client-urls=http://127.0.0.1:1,https://127.0.0.1:2379", "127.0.0.1:2379"),
            ("--listen-client-urls=https://[::1]:2379,https://[2001:db8::1]:2379", "[::1]:2379"),
            (
                "--listen-client-urls=https://[::1]:2379 --listen-client-http-urls https://[::1]:2382",
                "[::1]:2382",
            ),
        ] {
            let etcd = Container {
                arguments: Arguments::split([flags]),
                ..Container::on_host(Component::Etcd)
            };
            assert_eq!(health_endpoint(&etcd).unwrap().to_string(), expected);
        }
    }
}
