//! Whether a mesh's sidecar would turn the API server away from a Pod, judged from objects alone.

use certshift_core::Code;
use certshift_kube::objects::{ObjectMetaExt, PodSummary, ServiceExt, selector_of};
use k8s_openapi::api::core::v1::Service;
use kube::core::SelectorExt;

use super::outcome::HopFailure;
use crate::observe::{
    Mesh, MeshPolicies, MtlsMode, PeerAuthentications, PodTrafficPolicies, ReadError,
};

const LINKERD_POLICY: &str = "config.linkerd.io/default-inbound-policy";
/// Istio expects cleartext HTTP on a port that declares one of these protocols.
const PLAIN_HTTP_PROTOCOLS: [&str; 5] = ["http", "http2", "grpc", "grpc-web", "kubernetes.io/h2c"];

/// Returns an error if the answer depends on policies that could not be read.
pub(super) fn check(
    network: &PodTrafficPolicies,
    pod_port: u16,
    service: &Service,
    service_port: u16,
) -> Result<Option<HopFailure>, ReadError> {
    let pod = &network.pod;
    match &network.mesh {
        None => Ok(None),
        Some(MeshPolicies::Linkerd) => Ok(closed_linkerd_policy(pod).map(|policy| {
            let sidecar = format!("a Linkerd sidecar whose policy is {policy}");
            refuses_outsiders(Mesh::Linkerd, &sidecar, pod_port)
        })),
        Some(MeshPolicies::Istio(Ok(policies))) if requires_mutual_tls(policies, pod, pod_port) => {
            let sidecar = "an Istio sidecar that wants mutual TLS";
            Ok(Some(refuses_outsiders(Mesh::Istio, sidecar, pod_port)))
        }
        Some(MeshPolicies::Istio(policies)) => {
            match (plain_http_port(service, service_port), policies) {
                (None, Err(error)) => Err(error.clone()),
                (failure, _) => Ok(failure),
            }
        }
    }
}

/// The Pod's inbound policy, if it refuses clients from outside the mesh.
fn closed_linkerd_policy(pod: &PodSummary) -> Option<&String> {
    let policy = pod.annotations.get(LINKERD_POLICY);
    policy.filter(|policy| *policy == "deny" || policy.ends_with("-authenticated"))
}

/// The narrowest policy that sets a mode decides. That is the port's, then the workload's, then the
/// namespace's, and last the mesh's.
fn requires_mutual_tls(policies: &PeerAuthentications, pod: &PodSummary, port: u16) -> bool {
    let in_namespace = policies.in_pod_namespace.iter().map(|policy| &policy.spec);
    let in_root = policies.in_root_namespace.iter().map(|policy| &policy.spec);
    let for_workload = in_namespace.clone().filter(|spec| {
        let selector = selector_of(spec.selector.as_ref());
        !selector.selects_all() && selector.matches(&pod.labels)
    });
    let for_all_pods =
        in_namespace.chain(in_root).filter(|it| selector_of(it.selector.as_ref()).selects_all());

    let port = port.to_string();
    let port_level = for_workload.clone().filter_map(|spec| spec.port_level_mtls.get(&port));
    let pod_level = for_workload.chain(for_all_pods).map(|spec| &spec.mtls);
    let mut modes = port_level.chain(pod_level).map(|mtls| mtls.mode);
    modes.find(|mode| *mode != MtlsMode::Unset) == Some(MtlsMode::Strict)
}

fn refuses_outsiders(mesh: Mesh, sidecar: &str, pod_port: u16) -> HopFailure {
    let message = format!("has {sidecar}, and the API server is not in the mesh");
    let annotation = mesh.excluded_ports_annotation();
    let fix = format!("annotate the Pod template with {annotation}: \"{pod_port}\"");
    HopFailure::new(Code::MeshIntercepts, message, fix)
}

/// Returns a failure if the Service declares `number` as plain HTTP. Istio takes the protocol from
/// `appProtocol`, or else from the start of the port's name.
fn plain_http_port(service: &Service, number: u16) -> Option<HopFailure> {
    let mut ports = service.ports().iter().enumerate();
    let (index, port) = ports.find(|(_, port)| port.port == i32::from(number))?;
    let protocol = match port.app_protocol.as_deref() {
        None | Some("") => port.name.as_deref()?.split('-').next()?,
        Some(protocol) => protocol,
    };
    if !PLAIN_HTTP_PROTOCOLS.contains(&protocol.to_lowercase().as_str()) {
        return None;
    }
    let message = format!(
        "has an Istio sidecar that takes the port for plain {protocol}, as the Service declares it, and so closes TLS connections"
    );
    let (namespace, name) = (service.metadata.namespace(), service.metadata.name());
    let fix = format!(
        r#"kubectl -n {namespace} patch service {name} --type json -p '[{{"op":"add","path":"/spec/ports/{index}/appProtocol","value":"https"}}]'"#
    );
    Some(HopFailure::new(Code::MeshIntercepts, message, fix))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(annotations: Value) -> PodSummary {
        let metadata = json!({ "labels": { "app": "hook" }, "annotations": annotations });
        from_value(json!({ "metadata": metadata })).unwrap()
    }

    fn policies(in_pod_namespace: &[&Value], in_root_namespace: &[&Value]) -> PeerAuthentications {
        let parse = |specs: &[&Value]| {
            specs.iter().map(|spec| from_value(json!({ "spec": spec })).unwrap()).collect()
        };
        PeerAuthentications {
            in_pod_namespace: parse(in_pod_namespace),
            in_root_namespace: parse(in_root_namespace),
        }
    }

    /// Returns the failure's message, the read error, or "nothing".
    fn describe(pod: PodSummary, mesh: Option<MeshPolicies>, mut port: Value) -> String {
        port["port"] = json!(443);
        let service = from_value(json!({ "spec": { "ports": [port] } })).unwrap();
        let network = PodTrafficPolicies { pod, mesh, network_policies: Ok(Vec::new()) };
        match check(&network, 9443, &service, 443) {
            Ok(failure) => failure.map_or("nothing".to_owned(), |failure| failure.message),
            Err(error) => error.reason,
        }
    }

    #[test]
    fn the_narrowest_peer_authentication_with_a_mode_decides() {
        let all = |mode: &str| json!({ "mtls": { "mode": mode } });
        let app = |app: &str, mode: &str| {
            let selector = json!({ "matchLabels": { "app": app } });
            json!({ "selector": selector, "mtls": { "mode": mode } })
        };
        let port = |mut spec: Value, port: &str, mode: &str| {
            spec["portLevelMtls"] = json!({ port: { "mode": mode } });
            spec
        };
        let (strict, permissive) = (all("STRICT"), all("PERMISSIVE"));
        let strict_hook = app("hook", "STRICT");
        let is_strict = |own: &[&Value], root: &[&Value]| {
            requires_mutual_tls(&policies(own, root), &pod(json!({})), 9443)
        };
        let cases = [
            ("no policy", is_strict(&[], &[]), false),
            ("the mesh's", is_strict(&[], &[&strict]), true),
            ("the namespace's over the mesh's", is_strict(&[&permissive], &[&strict]), false),
            ("DISABLE", is_strict(&[&all("DISABLE")], &[&strict]), false),
            ("UNSET inherits", is_strict(&[&all("UNSET")], &[&strict]), true),
            ("an empty mode inherits", is_strict(&[&all("")], &[&strict]), true),
            ("a malformed one inherits", is_strict(&[&json!({ "mtls": 1 })], &[&strict]), true),
            ("the workload's first", is_strict(&[&permissive, &strict_hook], &[]), true),
            ("another workload's", is_strict(&[&app("other", "STRICT")], &[]), false),
            ("a selector in the root namespace", is_strict(&[], &[&strict_hook]), false),
            ("the port's", is_strict(&[&port(strict_hook.clone(), "9443", "DISABLE")], &[]), false),
            ("another port's", is_strict(&[&port(strict_hook, "443", "DISABLE")], &[]), true),
            (
                "a port's with no selector",
                is_strict(&[&port(strict, "9443", "DISABLE")], &[]),
                true,
            ),
        ];
        for (case, found, expected) in cases {
            assert_eq!(found, expected, "{case}");
        }
    }

    #[test]
    fn istio_blocks_by_mutual_tls_or_by_the_declared_protocol() {
        let permissive = || Some(MeshPolicies::Istio(Ok(policies(&[], &[]))));
        let strict = policies(&[&json!({ "mtls": { "mode": "STRICT" } })], &[]);
        let unreadable =
            || Some(MeshPolicies::Istio(Err(ReadError { reason: "unreadable".into() })));
        let cases = [
            (None, json!({ "name": "http" }), "nothing"),
            (permissive(), json!({}), "nothing"),
            (permissive(), json!({ "name": "https-webhook" }), "nothing"),
            (permissive(), json!({ "name": "http-webhook" }), "plain http,"),
            (permissive(), json!({ "name": "http", "appProtocol": "https" }), "nothing"),
            (permissive(), json!({ "name": "tls", "appProtocol": "GRPC" }), "plain GRPC,"),
            (Some(MeshPolicies::Istio(Ok(strict))), json!({ "name": "http" }), "mutual TLS"),
            (unreadable(), json!({ "name": "http" }), "plain http,"),
            (unreadable(), json!({ "name": "https" }), "unreadable"),
        ];
        for (sidecar, port, expected) in cases {
            let found = describe(pod(json!({})), sidecar, port.clone());
            assert!(found.contains(expected), "{port}: {found}");
        }
    }

    #[test]
    fn linkerd_blocks_unless_its_policy_admits_unauthenticated_clients() {
        let cases = [
            (json!({}), "nothing"),
            (json!({ LINKERD_POLICY: "all-unauthenticated" }), "nothing"),
            (json!({ LINKERD_POLICY: "all-authenticated" }), "policy is all-authenticated"),
            (json!({ LINKERD_POLICY: "cluster-authenticated" }), "policy is cluster-authenticated"),
            (json!({ LINKERD_POLICY: "deny" }), "policy is deny"),
        ];
        for (annotations, expected) in cases {
            let found = describe(pod(annotations.clone()), Some(MeshPolicies::Linkerd), json!({}));
            assert!(found.contains(expected), "{annotations}: {found}");
        }
    }
}
