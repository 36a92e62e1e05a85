//! Whether NetworkPolicies would keep the API server from a Pod, judged from objects alone.

use certshift_core::Code;
use certshift_kube::objects::{ObjectMetaExt, PodSummary, selector_of};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::SelectorExt;

use super::outcome::HopFailure;

/// `policies` are those of the Pod's namespace, and `port` is the Pod's.
pub(super) fn check(
    policies: &[NetworkPolicy],
    pod: &PodSummary,
    port: u16,
    service: &Service,
) -> Option<HopFailure> {
    let isolating: Vec<_> = policies.iter().filter(|policy| isolates(policy, pod)).collect();
    let specs = isolating.iter().filter_map(|policy| policy.spec.as_ref());
    let mut rules = specs.flat_map(|spec| spec.ingress.iter().flatten());
    let is_open = rules.any(|rule| may_admit_api_server(rule, pod, port));
    if isolating.is_empty() || is_open || pod.is_on_host_network {
        return None;
    }
    let names: Vec<_> = isolating.iter().map(|policy| policy.metadata.name()).collect();
    let message = format!(
        "is isolated by the NetworkPolicy {}, and no rule opens port {port} to an address outside the Pod network",
        names.join(", ")
    );
    let policy = serde_json::to_string(&opening_policy(service, port)).unwrap_or_default();
    let fix = format!("echo '{policy}' | kubectl apply -f -");
    Some(HopFailure::new(Code::NetworkPolicy, message, fix))
}

/// Whether `policy` restricts the traffic into `pod`.
fn isolates(policy: &NetworkPolicy, pod: &PodSummary) -> bool {
    policy.spec.as_ref().is_some_and(|spec| {
        spec.policy_types.iter().flatten().any(|direction| direction == "Ingress")
            && selector_of(spec.pod_selector.as_ref()).matches(&pod.labels)
    })
}

/// No Pod or namespace selector can match the API server. Its source address is not known here, so
/// any `ipBlock` may admit it.
fn may_admit_api_server(rule: &NetworkPolicyIngressRule, pod: &PodSummary, port: u16) -> bool {
    let ports = rule.ports.as_deref().unwrap_or_default();
    let peers = rule.from.as_deref().unwrap_or_default();
    (ports.is_empty() || ports.iter().any(|allowed| includes_port(allowed, pod, port)))
        && (peers.is_empty() || peers.iter().any(|peer| peer.ip_block.is_some()))
}

fn includes_port(allowed: &NetworkPolicyPort, pod: &PodSummary, port: u16) -> bool {
    let is_tcp = matches!(allowed.protocol.as_deref(), None | Some("" | "TCP"));
    let is_in_range = |first: &IntOrString| {
        let Some(first) = pod.port(first).map(i32::from) else { return false };
        (first..=allowed.end_port.unwrap_or(first)).contains(&port.into())
    };
    is_tcp && allowed.port.as_ref().is_none_or(is_in_range)
}

/// A policy that opens `port` of the Service's Pods to every source.
fn opening_policy(service: &Service, port: u16) -> NetworkPolicy {
    let port = Some(IntOrString::Int(port.into()));
    let rule = NetworkPolicyIngressRule {
        ports: Some(vec![NetworkPolicyPort { port, ..NetworkPolicyPort::default() }]),
        from: None,
    };
    let match_labels = service.spec.as_ref().and_then(|spec| spec.selector.clone());
    NetworkPolicy {
        metadata: ObjectMeta {
            name: Some(format!("{}-from-api-server", service.metadata.name())),
            namespace: service.metadata.namespace.clone(),
            ..ObjectMeta::default()
        },
        spec: Some(NetworkPolicySpec {
            pod_selector: Some(LabelSelector { match_labels, match_expressions: None }),
            ingress: Some(vec![rule]),
            ..NetworkPolicySpec::default()
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod() -> PodSummary {
        let container = json!({ "ports": [{ "name": "tls", "containerPort": 9443 }] });
        let metadata = json!({ "namespace": "apps", "labels": { "app": "hook" } });
        from_value(json!({ "metadata": metadata, "spec": { "containers": [container] } })).unwrap()
    }

    /// The policies are named `p0`, `p1` and so on.
    fn check_specs(specs: &[Value], pod: &PodSummary) -> Option<HopFailure> {
        let policy = |(index, spec)| {
            from_value(json!({ "metadata": { "name": format!("p{index}") }, "spec": spec }))
                .unwrap()
        };
        let policies: Vec<_> = specs.iter().enumerate().map(policy).collect();
        let service = json!({
            "metadata": { "namespace": "apps", "name": "hook" },
            "spec": { "selector": { "app": "hook" } },
        });
        check(&policies, pod, 9443, &from_value(service).unwrap())
    }

    fn ingress(rules: &[&Value]) -> Value {
        json!({ "podSelector": {}, "policyTypes": ["Ingress"], "ingress": rules })
    }

    #[test]
    fn a_rule_must_admit_both_the_port_and_an_outside_address() {
        let any_address = json!({ "ipBlock": { "cidr": "10.0.0.0/8" } });
        let cases = [
            (json!({}), true),
            (json!({ "ports": [{ "port": 9443 }] }), true),
            (json!({ "ports": [{ "port": 443 }] }), false),
            (json!({ "ports": [{ "port": "tls" }] }), true),
            (json!({ "ports": [{ "port": "metrics" }] }), false),
            (json!({ "ports": [{ "port": 9000, "endPort": 9443 }] }), true),
            (json!({ "ports": [{ "port": 9000, "endPort": 9442 }] }), false),
            (json!({ "ports": [{ "protocol": "TCP" }] }), true),
            (json!({ "ports": [{ "protocol": "UDP", "port": 9443 }] }), false),
            (json!({ "from": [{ "podSelector": {} }, { "namespaceSelector": {} }] }), false),
            (json!({ "from": [{ "podSelector": {} }, any_address] }), true),
            (json!({ "from": [any_address], "ports": [{ "port": 443 }] }), false),
        ];
        for (rule, is_open) in cases {
            assert_eq!(check_specs(&[ingress(&[&rule])], &pod()).is_none(), is_open, "{rule}");
        }
    }

    #[test]
    fn only_ingress_policies_that_select_the_pod_count() {
        let (deny_all, allow_all) = (ingress(&[]), ingress(&[&json!({})]));
        let for_others = |mut spec: Value| {
            spec["podSelector"] = json!({ "matchLabels": { "app": "other" } });
            spec
        };
        let cases = [
            (vec![], true),
            (vec![deny_all.clone()], false),
            (vec![json!({ "podSelector": {}, "policyTypes": ["Egress"] })], true),
            (vec![for_others(deny_all.clone())], true),
            (vec![deny_all.clone(), allow_all.clone()], true),
            (vec![deny_all, for_others(allow_all)], false),
        ];
        for (specs, is_open) in cases {
            assert_eq!(check_specs(&specs, &pod()).is_none(), is_open, "{specs:?}");
        }
    }

    #[test]
    fn a_pod_on_the_host_network_is_never_isolated() {
        let mut pod = pod();
        pod.is_on_host_network = true;
        assert!(check_specs(&[ingress(&[])], &pod).is_none());
    }

    #[test]
    fn the_failure_names_the_policies_and_gives_one_that_opens_the_port() {
        let failure = check_specs(&[ingress(&[]), ingress(&[])], &pod()).unwrap();
        assert!(failure.message.starts_with("is isolated by the NetworkPolicy p0, p1,"));
        let policy = json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": { "name": "hook-from-api-server", "namespace": "apps" },
            "spec": {
                "ingress": [{ "ports": [{ "port": 9443 }] }],
                "podSelector": { "matchLabels": { "app": "hook" } },
            },
        });
        assert_eq!(failure.fix, format!("echo '{policy}' | kubectl apply -f -"));
    }
}
