//! One cause is one problem, however many webhooks and backends it affects.

use serde_json::{Value, json};
use testkit::kube::base64;
use testkit::{Ca, wait};

use super::fixture::{WebhookFixture, hop_state};
use crate::backend::{SECRET, well_behaved};
use crate::space::items;

/// Webhooks with names as long as KEDA's, which all call the Service `hook`.
fn webhooks(fixture: &WebhookFixture<'_>, prefix: &str, policy: &str) -> Vec<Value> {
    let kinds = ["scaledobject", "scaledjob", "triggerauthentication", "clustercloudeventsource"];
    let webhook = |kind| {
        let mut webhook = fixture.webhook();
        webhook["name"] = json!(format!("{prefix}{kind}.{}.io", fixture.space.name));
        webhook["failurePolicy"] = json!(policy);
        webhook
    };
    kinds.map(webhook).into()
}

#[test]
fn a_scaled_down_deployment_is_one_problem_on_one_screen() {
    let fixture = WebhookFixture::new("dr-scaled");
    let space = &fixture.space;
    let labels = json!({ "app": "hook" });
    let pod_spec = json!({ "containers": [{ "name": "app", "image": "none" }] });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod_spec });
    let spec =
        json!({ "replicas": 0, "selector": { "matchLabels": labels }, "template": template });
    let deployment =
        space.apply("apps/v1 Deployment", "admission-webhooks", json!({ "spec": spec }));
    space.api.apply(&space.configuration("Validating", &webhooks(&fixture, "v", "Fail")));
    space.api.apply(&space.configuration("Mutating", &webhooks(&fixture, "m", "Ignore")));
    let mut crd = space.converted_definition();
    crd["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] =
        json!(base64(fixture.ca.pem()));
    space.api.apply(&crd);
    wait::until("calls fail closed and open", || {
        space.admit().is_err() && fixture.doctor("").stdout.contains("failing-open")
    });

    let report = fixture.doctor("").expect(1);
    assert_eq!(report.codes(), ["no-endpoints"]);
    let problem = report.json()["problems"][0].take();
    assert_eq!(items(&problem["webhooks"]).len(), 9);

    let brief = space.run("doctor -n dr-scaled").expect(1).stdout;
    let rows: usize = brief.lines().map(|line| line.chars().count().div_ceil(80).max(1)).sum();
    println!("{rows} rows of 80 columns:\n{brief}");
    assert!(rows < 24, "{rows} rows:\n{brief}");
    assert!(brief.contains("deployment/dr-scaled/admission-webhooks is scaled to 0"), "{brief}");
    assert!(brief.contains("affects 9 webhooks"), "{brief}");
    let verbose = space.run("doctor -n dr-scaled --verbose").expect(1).stdout;
    assert_eq!(verbose.matches("\n  calls https://").count(), 9, "{verbose}");
    for text in [&brief, &verbose] {
        assert!(text.trim_start().starts_with("error[no-endpoints]"), "{text}");
        assert!(!text.contains("targetPort"), "{text}");
    }

    space.server.shell(problem["fix"].as_str().unwrap()).expect(0);
    assert_eq!(space.api.get(&deployment)["spec"]["replicas"], 1);
}

#[test]
fn one_fix_repairs_every_webhook_that_a_stale_ca_breaks() {
    let fixture = WebhookFixture::new("dr-stale");
    let space = &fixture.space;
    let new_ca = Ca::new("New CA");
    space.set("Secret", SECRET, json!({ "ca.crt": new_ca.pem() }));
    for pod in ["hook-1", "hook-2"] {
        fixture.serve(pod, &new_ca.issue(&fixture.leaf_spec()), well_behaved);
    }
    space.api.apply(&space.configuration("Validating", &webhooks(&fixture, "v", "Fail")));
    space.api.apply(&space.configuration("Mutating", &webhooks(&fixture, "m", "Fail")));
    let problem = fixture.expect_failure("ca-mismatch", "unknown authority");
    assert_eq!(items(&problem["webhooks"]).len(), 8);
    assert_eq!(problem["endpoints"], json!(["pod/dr-stale/hook-1", "pod/dr-stale/hook-2"]));

    fixture.run_fix(&problem);
    assert_eq!(hop_state(&fixture.doctor("").expect(0).json(), "tls"), "passed");
    let brief = space.run("doctor -n dr-stale --direct").expect(0).stdout;
    assert!(!brief.contains("ca-bundle"), "{brief}");
}
