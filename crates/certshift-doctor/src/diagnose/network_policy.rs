//! Whether NetworkPolicies keep the API server from a Pod. It is told from the objects alone.

use certshift_core::Code;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::report::Fault;
use certshift_kube::legacy::api::{ApiError, Cluster, Filter, Kind};
use certshift_kube::legacy::objects::{Meta, Pod, Port, Selector, Service};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    pod_selector: Selector,
    policy_types: Vec<String>,
    ingress: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    from: Vec<Value>,
    ports: Vec<Ports>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ports {
    protocol: String,
    port: Option<Port>,
    end_port: Option<u16>,
}

pub(crate) async fn check(
    cluster: &Cluster,
    service: &Service,
    pod: &Pod,
    port: u16,
) -> Result<Option<Fault>, ApiError> {
    let namespace = &pod.object.namespace;
    let mut policies: Vec<Policy> =
        cluster.list(Kind::NetworkPolicy, &Filter::within(Some(namespace))).await?;
    policies.retain(|Policy { spec, .. }| {
        spec.policy_types.iter().any(|it| it == "Ingress") && spec.pod_selector.selects(&pod.labels)
    });
    let is_open = policies
        .iter()
        .flat_map(|policy| &policy.spec.ingress)
        .any(|rule| rule.may_admit_api_server(pod, port));
    if policies.is_empty() || is_open || pod.is_on_host_network {
        return Ok(None);
    }
    let names: Vec<_> = policies.iter().map(|policy| policy.metadata.name.as_str()).collect();
    let message = format!(
        "is isolated by the NetworkPolicy {}, and no rule opens port {port} to an address outside the Pod network",
        names.join(", ")
    );
    let policy = json!({
        "apiVersion": Kind::NetworkPolicy.api_version(),
        "kind": Kind::NetworkPolicy.name(),
        "metadata": { "name": format!("{}-from-api-server", service.metadata.name), "namespace": namespace },
        "spec": { "podSelector": { "matchLabels": service.spec.selector }, "ingress": [{ "ports": [{ "port": port }] }] },
    });
    Ok(Some(Fault::new(
        Code::NetworkPolicy,
        message,
        format!("echo '{policy}' | kubectl apply -f -"),
    )))
}

impl Rule {
    /// No selector can pick the API server, and which address it calls from is not known here.
    fn may_admit_api_server(&self, pod: &Pod, port: u16) -> bool {
        let has_port = |each: &Ports| {
            let range = |first: &Port| {
                first
                    .on(pod)
                    .is_some_and(|first| (first..=each.end_port.unwrap_or(first)).contains(&port))
            };
            ["", "TCP"].contains(&each.protocol.as_str()) && each.port.as_ref().is_none_or(range)
        };
        (self.ports.is_empty() || self.ports.iter().any(has_port))
            && (self.from.is_empty() || self.from.iter().any(|peer| peer.get("ipBlock").is_some()))
    }
}
