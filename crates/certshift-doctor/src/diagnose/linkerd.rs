//! Whether a Linkerd proxy would turn the API server away from a Pod, judged from objects alone.

use certshift_core::Code;
use certshift_kube::objects::{ObjectMetaExt, PodSummary, selector_of};
use kube::core::SelectorExt;

use super::fix;
use super::outcome::HopFailure;
use crate::observe::{LINKERD_SKIPPED_PORTS, LinkerdPolicies, LinkerdServer, includes_port};

const DEFAULT_POLICY: &str = "config.linkerd.io/default-inbound-policy";
const IDENTITY_PORTS: &str = "config.linkerd.io/proxy-require-identity-inbound-ports";

/// Returns a warning for a policy that refuses the API server only at some addresses.
pub(super) fn check(policies: &LinkerdPolicies, pod: &PodSummary, port: u16) -> Option<HopFailure> {
    // A Server takes the place of the default policy, and denies unless it says otherwise.
    let (policy, origin) = match policies.servers.iter().find(|it| selects(it, pod, port)) {
        Some(server) if may_be_authorized(policies, server) => return None,
        Some(server) => (
            server.spec.access_policy.as_deref().unwrap_or("deny"),
            format!("whose Server {} has the policy", server.metadata.name()),
        ),
        None => (default_policy(policies, pod, port)?, "whose default policy is".to_owned()),
    };
    let failure = |reason: &str| {
        let message =
            format!("has a Linkerd sidecar {origin} {policy}, and the API server {reason}");
        HopFailure::new(
            Code::MeshIntercepts,
            message,
            fix::exclude_port(pod, LINKERD_SKIPPED_PORTS, port),
        )
    };
    match policy {
        "deny" | "all-authenticated" | "cluster-authenticated" => {
            Some(failure("is not in the mesh"))
        }
        "cluster-unauthenticated" => Some(failure("may be outside its clusterNetworks").warning()),
        _ => None,
    }
}

fn selects(server: &LinkerdServer, pod: &PodSummary, port: u16) -> bool {
    let selector = server.spec.pod_selector.as_ref();
    selector.is_some_and(|it| selector_of(Some(it)).matches(&pod.labels))
        && pod.port(&server.spec.port) == Some(port)
}

/// The Pod's annotation counts before the cluster's default, which the proxy's settings show.
fn default_policy<'a>(
    policies: &'a LinkerdPolicies,
    pod: &'a PodSummary,
    port: u16,
) -> Option<&'a str> {
    let policy = pod.annotations.get(DEFAULT_POLICY).or(policies.settings.default_policy.as_ref());
    let needs_identity =
        pod.annotations.get(IDENTITY_PORTS).is_some_and(|it| includes_port(it, port));
    Some(match policy?.as_str() {
        "all-unauthenticated" if needs_identity => "all-authenticated",
        "cluster-unauthenticated" if needs_identity => "cluster-authenticated",
        policy => policy,
    })
}

/// Whether an authorization admits clients that have no mesh identity. The API server's address is
/// not known here, so any network may include it.
fn may_be_authorized(policies: &LinkerdPolicies, server: &LinkerdServer) -> bool {
    let name = server.metadata.name();
    let by_server_authorization = policies.server_authorizations.iter().any(|authorization| {
        let target = &authorization.spec.server;
        let is_selected = |it| selector_of(Some(it)).matches(server.metadata.labels());
        authorization.spec.client.unauthenticated
            && (target.name.as_deref() == Some(name)
                || target.selector.as_ref().is_some_and(is_selected))
    });
    let by_policy = policies.authorization_policies.iter().any(|policy| {
        let (target, required) =
            (&policy.spec.target_ref, &policy.spec.required_authentication_refs);
        (target.kind == "Namespace" || (target.kind == "Server" && target.name == name))
            && required.iter().all(|it| it.kind == "NetworkAuthentication")
    });
    by_server_authorization || by_policy
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn objects<T: DeserializeOwned>(spec: &Value) -> Vec<T> {
        let metadata = json!({ "name": "hook", "labels": { "for": "webhook" } });
        from_value(json!({ "metadata": metadata, "spec": spec })).into_iter().collect()
    }

    /// `spec` is read as each kind of policy object that it fits.
    fn severity(
        default: Option<&str>,
        annotations: &Value,
        server: &Value,
        spec: &Value,
    ) -> &'static str {
        let container = json!({ "ports": [{ "name": "tls", "containerPort": 9443 }] });
        let metadata = json!({ "labels": { "app": "hook" }, "annotations": annotations });
        let pod =
            from_value(json!({ "metadata": metadata, "spec": { "containers": [container] } }));
        let mut policies = LinkerdPolicies {
            servers: objects(server),
            server_authorizations: objects(spec),
            authorization_policies: objects(spec),
            ..LinkerdPolicies::default()
        };
        policies.settings.default_policy = default.map(str::to_owned);
        check(&policies, &pod.unwrap(), 9443).map_or("nothing", |failure| failure.severity.as_str())
    }

    #[test]
    fn the_default_policy_blocks_unless_it_admits_unauthenticated_clients() {
        let cases = [
            (None, json!({}), "nothing"),
            (Some("all-unauthenticated"), json!({}), "nothing"),
            (Some("audit"), json!({}), "nothing"),
            (Some("cluster-unauthenticated"), json!({}), "warning"),
            (Some("all-authenticated"), json!({}), "error"),
            (Some("cluster-authenticated"), json!({}), "error"),
            (Some("deny"), json!({}), "error"),
            (None, json!({ DEFAULT_POLICY: "deny" }), "error"),
            (Some("deny"), json!({ DEFAULT_POLICY: "all-unauthenticated" }), "nothing"),
            (Some("all-unauthenticated"), json!({ IDENTITY_PORTS: "9443" }), "error"),
            (Some("all-unauthenticated"), json!({ IDENTITY_PORTS: "80" }), "nothing"),
        ];
        for (default, annotations, expected) in cases {
            let found = severity(default, &annotations, &Value::Null, &Value::Null);
            assert_eq!(found, expected, "{default:?} {annotations}");
        }
    }

    #[test]
    fn a_server_for_the_port_takes_the_place_of_the_default_policy() {
        let other_pods = json!({ "matchLabels": { "app": "other" } });
        let cases = [
            ("audit", json!({ "podSelector": {}, "port": "tls" }), "error"),
            ("audit", json!({ "podSelector": {}, "port": 9443 }), "error"),
            ("audit", json!({ "podSelector": {}, "port": 80 }), "nothing"),
            ("audit", json!({ "podSelector": other_pods, "port": 9443 }), "nothing"),
            ("audit", json!({ "externalWorkloadSelector": {}, "port": 9443 }), "nothing"),
            (
                "deny",
                json!({ "podSelector": {}, "port": 9443, "accessPolicy": "audit" }),
                "nothing",
            ),
        ];
        for (default, server, expected) in cases {
            assert_eq!(
                severity(Some(default), &json!({}), &server, &Value::Null),
                expected,
                "{server}"
            );
        }
    }

    #[test]
    fn an_authorization_opens_a_server_only_if_it_needs_no_identity() {
        let policy = |kind: &str, name: &str, required: &[&str]| {
            let required: Vec<_> =
                required.iter().map(|it| json!({ "kind": it, "name": "a" })).collect();
            json!({ "targetRef": { "kind": kind, "name": name }, "requiredAuthenticationRefs": required })
        };
        let anyone = json!({ "unauthenticated": true });
        let by_label = json!({ "selector": { "matchLabels": { "for": "webhook" } } });
        let cases = [
            (policy("Server", "hook", &[]), "nothing"),
            (policy("Namespace", "apps", &["NetworkAuthentication"]), "nothing"),
            (policy("Server", "other", &[]), "error"),
            (policy("Server", "hook", &["NetworkAuthentication", "ServiceAccount"]), "error"),
            (json!({ "server": { "name": "hook" }, "client": anyone }), "nothing"),
            (json!({ "server": by_label, "client": anyone }), "nothing"),
            (json!({ "server": { "name": "other" }, "client": anyone }), "error"),
            (json!({ "server": { "name": "hook" }, "client": { "meshTLS": {} } }), "error"),
        ];
        let server = json!({ "podSelector": {}, "port": 9443 });
        for (spec, expected) in cases {
            assert_eq!(severity(None, &json!({}), &server, &spec), expected, "{spec}");
        }
    }
}
