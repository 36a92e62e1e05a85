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
        let before = self.peers_blocking_quorum().await;
        let Err(cause) = self.check_health().await else { return Ok(Quorum::Reached) };
        let after = self.peers_blocking_quorum().await;
        confirmed_blockers(before, after).map(Quorum::WaitingFor).ok_or(cause)
    }

    /// etcd reports itself healthy only with a quorum. Asking with the API server's certificate
    /// also proves that etcd accepts that certificate.
    pub(super) async fn check_health(self) -> Result<(), RequestError> {
        let endpoint = self.inventory.layout.container(&Component::Etcd).and_then(health_endpoint);
        self.check_health_at(endpoint).await
    }

    /// Fails unless every other member is healthy. It passes on a node that runs no etcd.
    pub(super) async fn check_other_members(self) -> Result<(), RequestError> {
        let Some(etcd) = self.inventory.layout.container(&Component::Etcd) else { return Ok(()) };
        let unlisted =
            |cause| RequestError::Failed(format!("etcd does not list its members: {cause}"));
        let members = self.members().await.map_err(unlisted)?;
        for member in members.iter().filter(|member| member.name.as_deref() != etcd.flag("name")) {
            let health = self.check_health_at(first_endpoint(&member.client_urls)).await;
            health.map_err(|cause| {
                let name = member.name.as_deref().unwrap_or("a member that has not started");
                RequestError::Failed(format!("etcd on {name} is not healthy: {cause}"))
            })?;
        }
        Ok(())
    }

    /// Returns the peer port of each member, this node's included.
    pub(super) async fn peer_endpoints(self) -> Vec<Endpoint> {
        let members = self.members().await.unwrap_or_default();
        members.iter().filter_map(|member| first_endpoint(&member.peer_urls)).collect()
    }

    async fn check_health_at(self, endpoint: Option<Endpoint>) -> Result<(), RequestError> {
        let client = [CertificateName::ApiServerEtcdClient, CertificateName::EtcdHealthcheckClient]
            .into_iter()
            .find_map(|name| self.inventory.certificate(name));
        let body = self.get(endpoint, CertificateName::EtcdServer, client, "/health").await?;
        match serde_json::from_slice(&body) {
            Ok(Health { health }) if health == "true" => Ok(()),
            _ => Err("it is not healthy".into()),
        }
    }

    /// The list comes from etcd, because the manifest lists only the members that joined earlier.
    async fn members(self) -> Result<Vec<Member>, RequestError> {
        let client = self.inventory.certificate(CertificateName::EtcdPeer);
        let endpoint = self.endpoint(PEER_URLS_FLAG);
        let body = self.get(endpoint, CertificateName::EtcdPeer, client, "/members").await?;
        serde_json::from_slice(&body).map_err(|_| "its answer does not parse".into())
    }

    /// Returns the unreachable members, if they are so many that there can be no quorum.
    async fn peers_blocking_quorum(self) -> Option<Vec<String>> {
        let mut voters = self.members().await.ok()?;
        voters.retain(|member| member.is_learner != Some(true));

        let mut unreachable = Vec::new();
        for member in &voters {
            let endpoint = first_endpoint(&member.peer_urls)?;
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
        let is_own = self.listeners().iter().any(|own| own.endpoint.host == endpoint.host)
            || self.inventory.layout.container(&Component::Etcd).and_then(health_endpoint).as_ref()
                == Some(&endpoint);
        let server_name = if is_own {
            local_server_name(server.leaf(), &endpoint.host)
        } else {
            endpoint.host.clone()
        };
        let tls = MutualTls {
            client: client.ok_or(incomplete)?,
            server_cas: &ca.certificates,
            server_name: &server_name,
        };
        http::get(&endpoint, Some(tls), path).await
    }

    fn endpoint(self, urls_flag: &str) -> Option<Endpoint> {
        first_https_address(self.inventory.layout.container(&Component::Etcd)?, urls_flag)
    }
}

/// While a starting etcd replays its log, it lists the members of an earlier time. So the peers are
/// read before and after a request that it leaves unanswered, and count only if both readings agree.
fn confirmed_blockers(
    before: Option<Vec<String>>,
    after: Option<Vec<String>>,
) -> Option<Vec<String>> {
    after.filter(|after| before.as_ref() == Some(after))
}

fn first_endpoint(urls: &Option<Vec<String>>) -> Option<Endpoint> {
    Endpoint::of_url(urls.as_ref()?.first()?)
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
    #[serde(rename = "clientURLs")]
    client_urls: Option<Vec<String>>,
    #[serde(rename = "isLearner")]
    is_learner: Option<bool>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::arguments::Arguments;

    #[test]
    fn peers_are_blamed_only_if_two_readings_agree() {
        let peers = |it: Option<&str>| it.map(|it| it.split(' ').map(str::to_owned).collect());
        for (before, after, expected) in [
            (Some("cp2 cp3"), Some("cp2 cp3"), Some("cp2 cp3")),
            (Some("cp2"), Some("cp2 cp3"), None),
            (Some("cp2"), None, None),
            (None, Some("cp2"), None),
        ] {
            assert_eq!(confirmed_blockers(peers(before), peers(after)), peers(expected));
        }
    }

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
