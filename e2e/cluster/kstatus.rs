//! Helm, which judges a resource by kstatus as Flux does, and Argo CD's health check wait for `Ready`.

use std::process::Command;

use serde_json::{Value, json};
use testkit::output;

use crate::space::{REPOSITORY, Space, items};
use crate::webhook::CERTIFICATE;

#[test]
fn a_release_waits_for_the_operator_and_fails_at_once_for_a_wrong_spec() {
    let space = Space::new("kstatus");
    let path = space.path(CERTIFICATE, "hook");
    let release = |spec: Value, timeout: &str| {
        let certificate = space.object(CERTIFICATE, "hook", json!({ "spec": spec }));
        space.dir.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
        space.dir.write("chart/templates/certificate.json", certificate.to_string());
        let chart = space.dir.join("chart");
        space.server.shell(&format!(
            "helm upgrade --install app {} -n kstatus --wait --timeout {timeout}",
            chart.display()
        ))
    };
    let state = || {
        let resource = space.api.get(&path);
        let conditions = items(&resource["status"]["conditions"]).iter();
        let kinds = conditions
            .map(|it| it["type"].as_str().unwrap())
            .filter(|it| !["Ready", "Verified"].contains(it));
        (kinds.collect::<String>(), argo_cd_health(&resource))
    };
    let expected = |condition: &str, health: &str| (condition.to_owned(), health.to_owned());
    let good = json!({ "secretName": "hook-tls", "services": [{ "name": "hook" }] });

    let refusal = release(good.clone(), "3s").expect(1).stderr;
    assert!(refusal.contains("InProgress"), "{refusal}");
    assert_eq!(state(), expected("", "Progressing"));

    let _operator = space.operator("");
    release(good.clone(), "60s").expect(0);
    assert_eq!(state(), expected("", "Healthy"));

    let mut wrong = good.clone();
    wrong["authority"] = json!({ "lifetime": "1h", "soak": "1h" });
    let refusal = release(wrong, "60s").expect(1).stderr;
    assert!(refusal.contains("Failed") && !refusal.contains("deadline"), "{refusal}");
    assert_eq!(state(), expected("Stalled", "Degraded"));

    // This operator manages no ClusterAuthority, but one that does could still be started.
    let shared = json!({ "secretName": "hook-tls", "authorityRef": { "name": "internal" } });
    release(shared, "3s").expect(1);
    space.wait_for_condition(&path, "Reconciling", "NotRunning");
    assert_eq!(state(), expected("Reconciling", "Progressing"));

    release(good, "60s").expect(0);
    assert_eq!(state(), expected("", "Healthy"));
}

/// Runs the shipped health check in Lua 5.1, which is the version that Argo CD embeds.
fn argo_cd_health(resource: &Value) -> String {
    let file = std::fs::read_to_string(format!("{REPOSITORY}/deploy/argocd-health.yaml")).unwrap();
    let check: Vec<_> = file.lines().filter(|line| line.starts_with("    ")).collect();
    let script = format!(
        "obj = {}\nio.write((function()\n{}\nend)().status)",
        lua(resource),
        check.join("\n")
    );
    output(Command::new("lua5.1").args(["-e", &script])).expect(0).stdout
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => table(
            fields.iter().map(|(name, it)| format!("[{}] = {}", json!(name), lua(it))).collect(),
        ),
        _ => value.to_string(),
    }
}
