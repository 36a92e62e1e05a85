//! Whether a sidecar stands between the API server and a Pod. It is told from the objects alone.

use certshift_core::Code;
use serde_json::Value;

use super::diagnosis::Fault;
use crate::api::{Cluster, Filter, Kind, decode};
use crate::objects::{Pod, Selector, Service, text_at};

/// Where Istio looks for the policy of the whole mesh, unless it was told otherwise.
const ROOT_NAMESPACE: &str = "istio-system";
const EXCLUDED: &str = "traffic.sidecar.istio.io/excludeInboundPorts";

/// `port` is the Service's, and `target` the Pod's.
pub(super) async fn check(
    cluster: &Cluster,
    service: &Service,
    port: u16,
    pod: &Pod,
    target: u16,
) -> Option<Fault> {
    let has = |name: &str| pod.containers.iter().any(|each| each == name);
    let lists_port = |annotation: &str| {
        pod.annotations
            .get(annotation)
            .is_some_and(|ports| ports.split(',').any(|it| it.trim() == target.to_string()))
    };
    let (namespace, name) = (&service.metadata.namespace, &service.metadata.name);
    if has("linkerd-proxy") && !lists_port("config.linkerd.io/skip-inbound-ports") {
        let policy = pod.annotations.get("config.linkerd.io/default-inbound-policy")?;
        let fix = format!(
            "annotate the Pod template with config.linkerd.io/skip-inbound-ports: \"{target}\""
        );
        let is_closed = policy == "deny" || policy.ends_with("-authenticated");
        return is_closed.then(|| Fault::new(Code::MeshIntercepts, format!("has a Linkerd sidecar whose policy is {policy}, and the API server is not in the mesh"), fix));
    }
    if !has("istio-proxy") || lists_port(EXCLUDED) {
        return None;
    }
    let exclude = format!("annotate the Pod template with {EXCLUDED}: \"{target}\"");
    if is_strict(cluster, pod, target).await {
        return Some(Fault::new(
            Code::MeshIntercepts,
            "has an Istio sidecar that wants mutual TLS, and the API server is not in the mesh",
            exclude,
        ));
    }
    let (index, declared) =
        service.spec.ports.iter().enumerate().find(|(_, each)| each.port == port)?;
    let protocol = if declared.app_protocol.is_empty() {
        declared.name.split('-').next()?
    } else {
        &declared.app_protocol
    };
    ["http", "http2", "grpc", "grpc-web", "kubernetes.io/h2c"].contains(&protocol.to_lowercase().as_str()).then(|| {
        let message = format!("has an Istio sidecar that takes the port for plain {protocol}, as the Service declares it, and so closes TLS connections");
        let fix = format!(r#"kubectl -n {namespace} patch service {name} --type json -p '[{{"op":"add","path":"/spec/ports/{index}/appProtocol","value":"https"}}]'"#);
        Fault::new(Code::MeshIntercepts, message, fix)
    })
}

/// The narrowest policy that sets a mode decides: the port's, the workload's, the namespace's, the mesh's.
async fn is_strict(cluster: &Cluster, pod: &Pod, port: u16) -> bool {
    let list = async |namespace| {
        cluster
            .list::<Value>(Kind::PeerAuthentication, &Filter::within(Some(namespace)))
            .await
            .unwrap_or_default()
    };
    let (own, root) = (list(&pod.object.namespace).await, list(ROOT_NAMESPACE).await);
    let selector = |policy: &Value| {
        policy.pointer("/spec/selector").cloned().and_then(decode::<Selector>).unwrap_or_default()
    };
    let of_workload =
        own.iter().filter(|it| !selector(it).is_empty() && selector(it).selects(&pod.labels));
    let general = own.iter().chain(&root).filter(|it| selector(it).is_empty());
    let of_port =
        of_workload.clone().map(|it| text_at(it, &format!("/spec/portLevelMtls/{port}/mode")));
    let mut modes =
        of_port.chain(of_workload.chain(general).map(|it| text_at(it, "/spec/mtls/mode")));
    modes.find(|mode| !["", "UNSET"].contains(mode)) == Some("STRICT")
}
