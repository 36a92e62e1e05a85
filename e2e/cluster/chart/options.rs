//! The chart's options, as an API server stores them.

use serde_json::{Value, json};
use testkit::kube::ApiServer;

use crate::space::{REPOSITORY, define, items};

const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

#[test]
fn the_defaults_fit_a_restricted_namespace_and_each_option_reaches_its_object() {
    let server = ApiServer::start();
    for kind in ["PodMonitor", "PrometheusRule"] {
        define(&server, "monitoring.coreos.com", kind, &["v1"]);
    }
    let get = |what: &str| {
        server.shell(&format!("kubectl -n certshift get {what} -o json")).expect(0).json()
    };
    let install = |values: Value| {
        let script = format!(
            "helm upgrade --install certshift {REPOSITORY}/deploy/chart -n certshift -f - <<'END'\n{values}\nEND"
        );
        server.shell(&script).expect(0).stderr
    };
    server.shell("kubectl create namespace certshift; kubectl label namespace certshift pod-security.kubernetes.io/warn=restricted").expect(0);

    assert_eq!(install(json!({})), "");
    let pod = get("deployment certshift")["spec"]["template"].take();
    // OpenShift refuses a Pod that asks for a user or a group.
    assert!(!pod.to_string().contains("runAsUser") && !pod.to_string().contains("runAsGroup"));
    let budget = get("poddisruptionbudget certshift");
    assert_eq!(budget["spec"]["selector"]["matchLabels"], pod["metadata"]["labels"]);
    assert_eq!(get("networkpolicies,podmonitors,prometheusrules")["items"], json!([]));

    let zones =
        json!({ "maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule" });
    let (taint, peer) =
        (json!([{ "key": "gpu", "operator": "Exists" }]), json!([{ "namespaceSelector": {} }]));
    let on = json!({ "enabled": true, "labels": { "release": "prometheus" } });
    install(json!({
        "commonLabels": { "team": 12_345_678, "app.kubernetes.io/name": "other" },
        "image": { "repository": "registry.example.com/certshift", "tag": 20_270_102, "digest": DIGEST },
        "operator": {
            "podLabels": { "tier": "control" },
            "podSecurityContext": { "runAsUser": 1000 },
            "securityContext": { "readOnlyRootFilesystem": false },
            "topologySpreadConstraints": [zones],
            "podDisruptionBudget": { "maxUnavailable": "50%" },
            "networkPolicy": { "enabled": true, "from": peer, "egress": [{ "to": peer }] },
        },
        "agent": {
            "enabled": true, "workers": true, "tolerations": taint, "priorityClassName": "system-node-critical",
            "podLabels": { "tier": "node" }, "securityContext": { "seLinuxOptions": null },
        },
        "monitoring": { "podMonitor": on, "prometheusRule": on, "dashboard": { "enabled": true } },
    }));
    let (operator, agent) =
        (get("deployment certshift"), get("daemonset certshift-agent -n kube-system"));
    let (operator, agent) = (&operator["spec"]["template"], &agent["spec"]["template"]);
    let (policy, budget) = (get("networkpolicy certshift"), get("poddisruptionbudget certshift"));
    let (rules, dashboard) =
        (get("prometheusrule certshift"), get("configmap certshift-dashboard"));
    let shipped =
        std::fs::read_to_string(format!("{REPOSITORY}/deploy/monitoring/dashboard.json")).unwrap();
    for (object, pointer, expected) in [
        (
            operator,
            "/spec/containers/0/image",
            json!(format!("registry.example.com/certshift:20270102@{DIGEST}")),
        ),
        (operator, "/metadata/labels/tier", json!("control")),
        (operator, "/metadata/labels/team", json!("12345678")),
        (operator, "/spec/securityContext/runAsUser", json!(1000)),
        (operator, "/spec/securityContext/runAsNonRoot", json!(true)),
        (operator, "/spec/containers/0/securityContext/readOnlyRootFilesystem", json!(false)),
        (operator, "/spec/topologySpreadConstraints/0/topologyKey", json!("zone")),
        (
            operator,
            "/spec/topologySpreadConstraints/0/labelSelector",
            budget["spec"]["selector"].clone(),
        ),
        (agent, "/metadata/labels/tier", json!("node")),
        (agent, "/spec/tolerations", taint),
        (agent, "/spec/priorityClassName", json!("system-node-critical")),
        (agent, "/spec/containers/0/securityContext/seLinuxOptions", Value::Null),
        (&budget, "/spec/maxUnavailable", json!("50%")),
        (&policy, "/spec/policyTypes", json!(["Ingress", "Egress"])),
        (&policy, "/spec/ingress/0/from", peer),
        (&rules, "/metadata/labels/release", json!("prometheus")),
        (
            &rules,
            "/spec/groups/0/rules/1/annotations/summary",
            json!("{{ $labels.source }} has expired"),
        ),
        (&dashboard, "/metadata/labels/grafana_dashboard", json!("1")),
        (&dashboard, "/data/certshift.json", json!(shipped)),
    ] {
        assert_eq!(object.pointer(pointer).unwrap_or(&Value::Null), &expected, "{pointer}");
    }

    let monitors = get("podmonitors");
    assert_eq!(items(&monitors["items"]).len(), 3);
    let workloads = get("deployments,daemonsets --all-namespaces");
    for workload in items(&workloads["items"]) {
        let selects = |monitor: &&Value| {
            monitor["spec"]["selector"] == workload["spec"]["selector"]
                && monitor["spec"]["namespaceSelector"]["matchNames"][0]
                    == workload["metadata"]["namespace"]
        };
        assert_eq!(items(&monitors["items"]).iter().filter(selects).count(), 1, "{workload}");
    }
    let unlabelled = "helm get manifest certshift -n certshift | kubectl get -f - -o jsonpath='{range .items[*]}{.metadata.labels.team}{\"\\n\"}{end}' | sort -u";
    assert_eq!(server.shell(unlabelled).expect(0).stdout, "12345678\n");
}

/// With `--reuse-values`, the templates get no default from values.yaml for a value that is new.
#[test]
fn the_values_of_the_first_chart_give_the_defaults_of_newer_values() {
    let space = crate::space::Space::new("old-values");
    let script = format!(
        "cd {}; cp -R {REPOSITORY}/deploy/chart old
        helm show values {REPOSITORY}/released/chart-0.1.0.tgz > old/values.yaml
        render() {{ helm template certshift $1 --kube-version 1.34.0 --set agent.enabled=true,agent.unconfined=true,operator.adminHost=0.0.0.0; }}
        render old > old.yaml; render {REPOSITORY}/deploy/chart | diff old.yaml -",
        space.dir.path().display()
    );
    space.server.shell(&script).expect(0);
}
