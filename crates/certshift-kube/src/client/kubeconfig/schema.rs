//! The fields of a kubeconfig that a connection needs.
//!
//! kubectl takes a missing, null or empty value alike, and so do these types. kube's own types
//! refuse a whole file for one such value in an entry that is not in use.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use zeroize::Zeroizing;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(in crate::client) struct Kubeconfig {
    #[serde(deserialize_with = "or_default")]
    pub(super) clusters: Vec<Entry>,
    #[serde(deserialize_with = "or_default")]
    pub(super) users: Vec<Entry>,
    #[serde(deserialize_with = "or_default")]
    pub(super) contexts: Vec<Entry>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) current_context: Option<String>,
}

/// An item of one of the three lists.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    #[serde(deserialize_with = "or_default")]
    pub(super) name: String,
    pub(super) cluster: Option<Box<Cluster>>,
    pub(super) user: Option<Box<User>>,
    pub(super) context: Option<ContextFields>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ContextFields {
    #[serde(deserialize_with = "or_default")]
    pub(super) cluster: String,
    #[serde(deserialize_with = "or_default")]
    pub(super) user: String,
    #[serde(deserialize_with = "non_empty")]
    pub(super) namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(in crate::client) struct Cluster {
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) server: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) certificate_authority: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) certificate_authority_data: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) proxy_url: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) tls_server_name: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) insecure_skip_tls_verify: bool,
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) extensions: Vec<Extension>,
}

#[derive(Deserialize)]
pub(in crate::client) struct Extension {
    pub(in crate::client) name: Option<String>,
    pub(in crate::client) extension: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(in crate::client) struct User {
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) client_certificate: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) client_certificate_data: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) client_key: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) client_key_data: Option<Zeroizing<String>>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) token: Option<Zeroizing<String>>,
    #[serde(deserialize_with = "non_empty", rename = "tokenFile")]
    pub(in crate::client) token_file: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) username: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) password: Zeroizing<String>,
    #[serde(deserialize_with = "non_empty", rename = "as")]
    pub(in crate::client) as_user: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) as_uid: Option<String>,
    pub(in crate::client) as_groups: Option<Vec<String>>,
    pub(in crate::client) as_user_extra: Option<HashMap<String, Vec<String>>>,
    pub(in crate::client) auth_provider: Option<AuthProvider>,
    pub(in crate::client) exec: Option<Exec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::client) struct AuthProvider {
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) name: String,
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) config: HashMap<String, Option<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::client) struct Exec {
    pub(in crate::client) api_version: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) command: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) args: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) env: Vec<Variable>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) install_hint: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(in crate::client) interactive_mode: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) provide_cluster_info: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::client) struct Variable {
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) name: String,
    #[serde(deserialize_with = "or_default")]
    pub(in crate::client) value: String,
}

impl Cluster {
    pub(in crate::client) fn has_authority(&self) -> bool {
        self.certificate_authority.is_some() || self.certificate_authority_data.is_some()
    }
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    value: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(value)?.unwrap_or_default())
}

fn non_empty<'de, D: Deserializer<'de>, T: From<String>>(value: D) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(value)?.filter(|text| !text.is_empty()).map(T::from))
}
