//! Reads the settings and policies that decide whom a Linkerd proxy admits.

use certshift_kube::{ApiClient, Kind, ListFilter};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::read_error::ReadError;

/// What Linkerd's injector wrote into a Pod's containers, which includes the cluster's defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LinkerdSettings {
    pub(crate) default_policy: Option<String>,
    /// The inbound ports that bypass the proxy, as a list of ports and ranges.
    pub(crate) ignored_ports: Option<String>,
}

/// The Pod's settings, and the policy objects of its namespace.
#[derive(Default)]
pub(crate) struct LinkerdPolicies {
    pub(crate) settings: LinkerdSettings,
    pub(crate) servers: Vec<LinkerdServer>,
    pub(crate) server_authorizations: Vec<Object<ServerAuthorizationSpec>>,
    pub(crate) authorization_policies: Vec<Object<AuthorizationPolicySpec>>,
}

pub(crate) type LinkerdServer = Object<ServerSpec>;

#[derive(Deserialize)]
pub(crate) struct Object<Spec> {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ServerSpec {
    /// A Server for workloads outside the cluster has none.
    pub(crate) pod_selector: Option<LabelSelector>,
    pub(crate) port: IntOrString,
    pub(crate) access_policy: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct ServerAuthorizationSpec {
    pub(crate) server: ServerRef,
    pub(crate) client: AuthorizedClient,
}

#[derive(Deserialize)]
pub(crate) struct ServerRef {
    pub(crate) name: Option<String>,
    pub(crate) selector: Option<LabelSelector>,
}

#[derive(Deserialize)]
pub(crate) struct AuthorizedClient {
    #[serde(default)]
    pub(crate) unauthenticated: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AuthorizationPolicySpec {
    pub(crate) target_ref: KindAndName,
    #[serde(default)]
    pub(crate) required_authentication_refs: Vec<KindAndName>,
}

#[derive(Deserialize)]
pub(crate) struct KindAndName {
    pub(crate) kind: String,
    pub(crate) name: String,
}

impl LinkerdSettings {
    /// Keeps nothing else of the environment, which may hold passwords.
    pub(super) fn of(pod: &Pod) -> Self {
        let named = |name: &str| {
            let spec = pod.spec.as_ref()?;
            let mut containers = spec.init_containers.iter().flatten().chain(&spec.containers);
            containers.find(|container| container.name == name)
        };
        let mut variables =
            named("linkerd-proxy").into_iter().flat_map(|it| it.env.iter().flatten());
        let policy = variables.find(|it| it.name == "LINKERD2_PROXY_INBOUND_DEFAULT_POLICY");
        let arguments = named("linkerd-init").into_iter().flat_map(|it| it.args.iter().flatten());
        Self {
            default_policy: policy.and_then(|variable| variable.value.clone()),
            ignored_ports: arguments
                .skip_while(|it| *it != "--inbound-ports-to-ignore")
                .nth(1)
                .cloned(),
        }
    }
}

impl LinkerdPolicies {
    pub(super) async fn read(
        client: &ApiClient,
        namespace: &str,
        settings: LinkerdSettings,
    ) -> Result<Self, ReadError> {
        let filter = ListFilter::within(Some(namespace));
        let mut servers = client.list(Kind::LinkerdServerV1Beta3, &filter).await?;
        // Only v1beta3 has `accessPolicy`, and older releases do not serve that version.
        if servers.is_empty() {
            servers = client.list(Kind::LinkerdServerV1Beta1, &filter).await?;
        }
        if servers.is_empty() {
            return Ok(Self { settings, ..Self::default() });
        }
        Ok(Self {
            settings,
            servers,
            server_authorizations: client.list(Kind::LinkerdServerAuthorization, &filter).await?,
            authorization_policies: client.list(Kind::LinkerdAuthorizationPolicy, &filter).await?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_settings_come_from_linkerds_own_containers() {
        let policy =
            |value| json!([{ "name": "LINKERD2_PROXY_INBOUND_DEFAULT_POLICY", "value": value }]);
        let spec = json!({
            "initContainers": [
                { "name": "linkerd-init", "args": ["--proxy-uid", "2102", "--inbound-ports-to-ignore", "4190,9443"] },
                { "name": "linkerd-proxy", "env": policy("deny") },
            ],
            "containers": [{ "name": "app", "env": policy("audit") }],
        });
        let settings = LinkerdSettings::of(&from_value(json!({ "spec": spec })).unwrap());
        assert_eq!(settings.default_policy.as_deref(), Some("deny"));
        assert_eq!(settings.ignored_ports.as_deref(), Some("4190,9443"));
        assert_eq!(LinkerdSettings::of(&Pod::default()), LinkerdSettings::default());
    }
}
