//! Asks the cluster's API servers and etcd members directly, and not through a load balancer.

use certshift_core::{Certificate, token_key_id};
use certshift_runtime::Endpoint;
use certshift_runtime::probe::probe;
use futures_util::future::join_all;
use serde::Deserialize;

use crate::names::{CertificateName, Component};
use crate::observe::components::{KubeconfigClient, LocalComponents};
use crate::observe::http::RequestError;
use crate::observe::inventory::Inventory;
use crate::observe::listener::PROBE_TIMEOUT;

const TOKEN_PATH: &str = "/api/v1/namespaces/kube-system/serviceaccounts/default/token";
/// No server accepts a token for this audience.
const TOKEN_REQUEST: &str =
    r#"{"spec": {"expirationSeconds": 600, "audiences": ["probe.certshift.dev"]}}"#;

/// What one API server or etcd member, on any node, was seen to use.
pub(crate) struct ServerInUse {
    pub(crate) component: Component,
    pub(crate) endpoint: Endpoint,
    pub(crate) leaf: Certificate,
    /// The id of the key with which it signs tokens, if it was asked and has answered.
    pub(crate) token_signer: Option<String>,
}

/// The ids of the keys that one API server has loaded.
#[derive(Clone)]
pub(crate) struct TokenKeys {
    pub(crate) trusted: Vec<String>,
    pub(crate) signer: String,
}

/// Returns the first API server or etcd member of another node that is not healthy.
pub(crate) async fn unhealthy_peer(
    inventory: &Inventory,
    api_servers: &[Endpoint],
) -> Option<String> {
    let components = LocalComponents::new(inventory);
    for endpoint in api_servers {
        let ready = async { components.admin_client(Some(endpoint))?.check_ready().await };
        if let Err(cause) = ready.await {
            return Some(format!("{} at {endpoint} is not ready: {cause}", Component::ApiServer));
        }
    }
    components.etcd().check_other_members().await.err().map(|cause| cause.to_string())
}

/// Leaves out the servers that do not answer. A worker asks the server of its kubelet.
pub(super) async fn in_use(
    inventory: &Inventory,
    api_servers: &[Endpoint],
    asks_for_tokens: bool,
) -> Vec<ServerInUse> {
    let components = LocalComponents::new(inventory);
    let own = match components.api_server_listener() {
        Some(listener) => Some(listener.endpoint),
        None => {
            inventory.server_of(CertificateName::KubeletConf).and_then(|it| it.endpoint.clone())
        }
    };
    let api_servers = own.into_iter().chain(api_servers.iter().cloned());
    let members = components.etcd().peer_endpoints().await.into_iter();
    let servers = api_servers
        .map(|it| (Component::ApiServer, it))
        .chain(members.map(|it| (Component::Etcd, it)));
    let asked = servers.map(async |(component, endpoint)| {
        let leaf = probe(&endpoint, None, PROBE_TIMEOUT).await.ok()?.leaf;
        let client = components.admin_client(Some(&endpoint)).ok();
        let token_signer =
            match client.filter(|_| asks_for_tokens && component == Component::ApiServer) {
                Some(client) => token_signer(&client).await.ok(),
                None => None,
            };
        Some(ServerInUse { component, endpoint, leaf, token_signer })
    });
    join_all(asked).await.into_iter().flatten().collect()
}

/// Asks this node's API server.
pub(super) async fn token_keys(inventory: &Inventory) -> Result<TokenKeys, RequestError> {
    let client = LocalComponents::new(inventory).admin_client(None)?;
    let key_set = serde_json::from_slice::<KeySet>(&client.get("/openid/v1/jwks").await?);
    let keys = key_set.map_err(|_| "its key set does not parse")?.keys;
    let trusted = keys.into_iter().map(|key| key.kid).collect();
    Ok(TokenKeys { trusted, signer: token_signer(&client).await? })
}

async fn token_signer(client: &KubeconfigClient<'_>) -> Result<String, RequestError> {
    let reply =
        serde_json::from_slice::<TokenReply>(&client.post(TOKEN_PATH, TOKEN_REQUEST).await?);
    let id = reply.ok().and_then(|reply| token_key_id(reply.status.token.as_bytes()));
    id.ok_or_else(|| "its token does not name a key".into())
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Key {
    kid: String,
}

#[derive(Deserialize)]
struct TokenReply {
    status: TokenStatus,
}

#[derive(Deserialize)]
struct TokenStatus {
    token: String,
}
