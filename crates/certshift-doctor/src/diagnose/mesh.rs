//! Whether a sidecar stands between the API server and a Pod. It is told from the objects alone.

use certshift_core::Code;
use serde_json::Value;

use crate::report::Fault;
use certshift_kube::legacy::api::{ApiError, Cluster, Filter, Kind, decode};
use certshift_kube::legacy::objects::{Pod, Selector, Service, text_at};

/// Where Istio looks for the policy of the whole mesh, unless it was told otherwise.
const ROOT_NAMESPACE: &str = "istio-system";
const SKIPPED: &str = "config.linkerd.io/skip-inbound-ports";
const EXCLUDED: &str = "traffic.sidecar.istio.io/excludeInboundPorts";

/// `port` is the Service's, and `target` the Pod's.
pub(crate) async fn check(
    cluster: &Cluster,
    service: &Service,
    port: u16,
    pod: &Pod,
    target: u16,
) -> Result<Option<Fault>, ApiError> {
    let intercepts = |sidecar: &str, exemption: &str| {
        let mut exempt =
            pod.annotations.get(exemption).into_iter().flat_map(|ports| ports.split(','));
        pod.containers.iter().any(|name| name == sidecar)
            && !exempt.any(|it| it.trim() == target.to_string())
    };
    let outsider = |what: &str, exemption: &str| {
        let fix = format!("annotate the Pod template with {exemption}: \"{target}\"");
        Fault::new(
            Code::MeshIntercepts,
            format!("has {what}, and the API server is not in the mesh"),
            fix,
        )
    };
    if intercepts("linkerd-proxy", SKIPPED) {
        let policy = pod.annotations.get("config.linkerd.io/default-inbound-policy");
        let closed =
            policy.filter(|policy| *policy == "deny" || policy.ends_with("-authenticated"));
        Ok(closed.map(|policy| {
            outsider(&format!("a Linkerd sidecar whose policy is {policy}"), SKIPPED)
        }))
    } else if !intercepts("istio-proxy", EXCLUDED) {
        Ok(None)
    } else {
        match (is_strict(cluster, pod, target).await, declared_as_http(service, port)) {
            (Ok(true), _) => Ok(Some(outsider("an Istio sidecar that wants mutual TLS", EXCLUDED))),
            (Err(error), None) => Err(error),
            (_, fault) => Ok(fault),
        }
    }
}

fn declared_as_http(service: &Service, port: u16) -> Option<Fault> {
    let (namespace, name) = (&service.metadata.namespace, &service.metadata.name);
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
async fn is_strict(cluster: &Cluster, pod: &Pod, port: u16) -> Result<bool, ApiError> {
    let list = async |namespace| {
        cluster.list::<Value>(Kind::PeerAuthentication, &Filter::within(Some(namespace))).await
    };
    let (own, root) = (list(&pod.object.namespace).await?, list(ROOT_NAMESPACE).await?);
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
    Ok(modes.find(|mode| !["", "UNSET"].contains(mode)) == Some("STRICT"))
}
