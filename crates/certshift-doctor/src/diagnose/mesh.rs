//! Whether a mesh would turn the API server away from a Pod, judged from objects alone.

use certshift_core::Code;
use certshift_core::text::shell_word;
use certshift_kube::Kind;
use certshift_kube::objects::{ObjectMetaExt, PodSummary, ServiceExt, selector_of};
use k8s_openapi::api::core::v1::Service;
use kube::core::SelectorExt;
use serde_json::json;

use super::outcome::HopFailure;
use super::{fix, linkerd};
use crate::observe::{
    ISTIO_EXCLUDED_PORTS, ISTIO_INCLUDED_PORTS, MeshPolicies, MtlsMode, PeerAuthentication,
    PeerAuthentications, PodTrafficPolicies, ReadError,
};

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
        Some(MeshPolicies::Linkerd(Err(error)) | MeshPolicies::IstioAmbient(Err(error))) => {
            Err(error.clone())
        }
        Some(MeshPolicies::Linkerd(Ok(policies))) => Ok(linkerd::check(policies, pod, pod_port)),
        // ztunnel passes TCP on whatever protocol the Service declares.
        Some(MeshPolicies::IstioAmbient(Ok(policies))) => {
            let is_strict = requires_mutual_tls(policies, pod, pod_port);
            Ok(is_strict.then(|| strict_ambient(policies, pod, pod_port, service)))
        }
        Some(MeshPolicies::Istio(Ok(policies))) if requires_mutual_tls(policies, pod, pod_port) => {
            Ok(Some(strict_sidecar(pod, pod_port)))
        }
        Some(MeshPolicies::Istio(policies)) => {
            match (plain_http_port(service, service_port), policies) {
                (None, Err(error)) => Err(error.clone()),
                (failure, _) => Ok(failure),
            }
        }
    }
}

/// The narrowest policy that sets a mode decides. That is the port's, then the workload's, then the
/// namespace's, and last the mesh's.
fn requires_mutual_tls(policies: &PeerAuthentications, pod: &PodSummary, port: u16) -> bool {
    let for_all_pods =
        |it: &&PeerAuthentication| selector_of(it.spec.selector.as_ref()).selects_all();
    let workload = workload_policy(policies, pod);
    let namespace = oldest(policies.in_pod_namespace.iter().filter(for_all_pods));
    let mesh = oldest(policies.in_root_namespace.iter().filter(for_all_pods));

    let port_level = workload.and_then(|it| it.spec.port_level_mtls.get(&port.to_string()));
    let pod_level = [workload, namespace, mesh].into_iter().flatten().map(|it| &it.spec.mtls);
    let mut modes = port_level.into_iter().chain(pod_level).map(|mtls| mtls.mode);
    modes.find(|mode| *mode != MtlsMode::Unset) == Some(MtlsMode::Strict)
}

fn workload_policy<'a>(
    policies: &'a PeerAuthentications,
    pod: &PodSummary,
) -> Option<&'a PeerAuthentication> {
    oldest(policies.in_pod_namespace.iter().filter(|policy| {
        let selector = selector_of(policy.spec.selector.as_ref());
        !selector.selects_all() && selector.matches(&pod.labels)
    }))
}

/// Of several policies at one level, Istio uses only the oldest.
fn oldest<'a>(
    policies: impl Iterator<Item = &'a PeerAuthentication>,
) -> Option<&'a PeerAuthentication> {
    policies.min_by_key(|policy| policy.metadata.created())
}

fn strict_sidecar(pod: &PodSummary, port: u16) -> HopFailure {
    let message =
        "has an Istio sidecar that wants mutual TLS, and the API server is not in the mesh";
    let fix = match pod.annotations.get(ISTIO_INCLUDED_PORTS).map(String::as_str) {
        None | Some("*") => fix::exclude_port(pod, ISTIO_EXCLUDED_PORTS, port),
        Some(_) => format!("take {port} out of {ISTIO_INCLUDED_PORTS} in the Pod template"),
    };
    HopFailure::new(Code::MeshIntercepts, message, fix)
}

/// No annotation takes one port out of the ambient mesh, so the policy needs an exception.
fn strict_ambient(
    policies: &PeerAuthentications,
    pod: &PodSummary,
    port: u16,
    service: &Service,
) -> HopFailure {
    let message =
        "is in Istio's ambient mesh, which wants mutual TLS, and the API server is not in the mesh";
    let namespace = &pod.object.namespace;
    let exception = json!({ port.to_string(): { "mode": "PERMISSIVE" } });
    let fix = if let Some(existing) = workload_policy(policies, pod) {
        let patch = json!({ "spec": { "portLevelMtls": exception } });
        let name = shell_word(existing.metadata.name());
        format!("kubectl -n {namespace} patch peerauthentication {name} --type merge -p '{patch}'")
    } else {
        let labels = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        let name = format!("{}-from-api-server", service.metadata.name());
        let policy = json!({
            "apiVersion": Kind::PeerAuthentication.api_version(),
            "kind": Kind::PeerAuthentication.name(),
            "metadata": { "namespace": namespace, "name": name },
            "spec": {
                "selector": { "matchLabels": labels },
                "mtls": { "mode": "STRICT" },
                "portLevelMtls": exception,
            },
        });
        format!("echo '{policy}' | kubectl apply -f -")
    };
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
    fn ambient_blocks_only_by_mutual_tls() {
        let strict = policies(&[], &[&json!({ "mtls": { "mode": "STRICT" } })]);
        let cases = [
            (Ok(policies(&[], &[])), "nothing"),
            (Ok(strict), "ambient mesh"),
            (Err(ReadError { reason: "unreadable".into() }), "unreadable"),
        ];
        for (policies, expected) in cases {
            let mesh = Some(MeshPolicies::IstioAmbient(policies));
            let found = describe(pod(json!({})), mesh, json!({ "name": "http" }));
            assert!(found.contains(expected), "{found}");
        }
    }

    #[test]
    fn of_two_policies_at_one_level_the_older_decides() {
        let policy = |year: u16, mode: &str| {
            let metadata = json!({ "creationTimestamp": format!("{year}-01-01T00:00:00Z") });
            from_value(json!({ "metadata": metadata, "spec": { "mtls": { "mode": mode } } }))
                .unwrap()
        };
        for (strict_since, expected) in [(2020, true), (2022, false)] {
            let in_pod_namespace = vec![policy(2021, "PERMISSIVE"), policy(strict_since, "STRICT")];
            let policies = PeerAuthentications { in_pod_namespace, in_root_namespace: Vec::new() };
            assert_eq!(requires_mutual_tls(&policies, &pod(json!({})), 9443), expected);
        }
    }

    #[test]
    fn the_fix_for_a_sidecar_keeps_the_ports_that_are_listed() {
        let cases = [
            (json!({}), r#"excludeInboundPorts: "9443""#),
            (json!({ ISTIO_EXCLUDED_PORTS: "80" }), r#"excludeInboundPorts: "80,9443""#),
            (json!({ ISTIO_INCLUDED_PORTS: "80,9443" }), "take 9443 out of"),
        ];
        for (annotations, expected) in cases {
            let fix = strict_sidecar(&pod(annotations), 9443).fix;
            assert!(fix.contains(expected), "{fix}");
        }
    }
}
