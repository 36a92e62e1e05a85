//! A `ServiceCertificate` outside a rotation: issuing, injecting, claims and healing.

use serde_json::{Value, json};
use testkit::kube::{base64, unbase64};
use testkit::{Ca, net, wait};

use crate::backend::{Backend, SECRET};
use crate::space::{Space, items};
use crate::webhook::CERTIFICATE;

#[test]
fn ready_needs_no_service_and_bundles_that_come_later_are_injected() {
    let space = Space::new("later");
    let _operator = space.operator("");
    let certificate = space.certificate("hook", json!({}));
    space.wait_for_condition(&certificate, "Ready", "Written");
    space.wait_for_condition(&certificate, "Verified", "NoConsumers");
    assert!(space.run("status").expect(0).stdout.contains("there is no Service named hook"));
    let secret = space.api.get(&space.path("v1 Secret", SECRET));
    assert_eq!(secret["type"], "kubernetes.io/tls");
    assert_eq!(
        secret["data"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["ca.crt", "tls.crt", "tls.key"]
    );
    assert!(
        secret["metadata"]["ownerReferences"].is_null()
            && secret["metadata"]["finalizers"].is_null()
    );
    let ca = unbase64(&secret["data"]["ca.crt"]);

    let mut with_placeholder = space.webhook("hook");
    with_placeholder["clientConfig"]["caBundle"] = json!("Cg==");
    let mutating = space.api.apply(&space.configuration("Mutating", &[with_placeholder]));
    let mut other = space.webhook("other");
    other["failurePolicy"] = json!("Ignore");
    let validating = space
        .api
        .apply(&space.configuration("Validating", &[space.webhook("hook"), other.clone()]));
    wait::until("both are injected", || {
        space.bundle(&mutating) == ca && space.bundle(&validating) == ca
    });
    assert!(space.api.get(&validating)["webhooks"][1]["clientConfig"]["caBundle"].is_null());

    space.service("hook");
    let backend = Backend::start(&space, "hook-1", json!({}));
    space.wait_for_condition(&certificate, "Verified", "Current");
    space
        .admissions(|| backend.state.admitted.load(std::sync::atomic::Ordering::Relaxed) > 0)
        .assert_none_failed("first install");

    // The owner keeps every field, and can still take the injected webhook out.
    space.api.try_apply(&space.configuration("Validating", &[other]), "force=false").unwrap();
    assert_eq!(items(&space.api.get(&validating)["webhooks"]).len(), 1);

    let shown = space.run("status").expect(0).stdout;
    for text in [
        "later/hook  Ready=True  Verified=True",
        "Steady for",
        "mutatingwebhookconfiguration/later",
        "pod/later/hook-1",
    ] {
        assert!(shown.contains(text), "{shown}");
    }
    let columns = space.server.shell("kubectl get svccert -n later").expect(0).stdout;
    assert_eq!(
        columns.lines().nth(1).unwrap().split_whitespace().take(5).collect::<Vec<_>>(),
        ["hook", "True", "True", "Steady", SECRET]
    );
}

#[test]
fn the_api_server_refuses_bad_input_and_the_operator_reports_the_rest() {
    let space = Space::new("input");
    let _operator = space.operator("");
    let certificate = space.certificate("hook", json!({ "authority": { "lifetime": "1h" } }));
    let refusal =
        |change: Value| space.api.try_patch(&certificate, &json!({ "spec": change })).unwrap_err();
    for (change, message) in [
        (json!({ "secretName": "other" }), "secretName cannot change"),
        (json!({ "external": {} }), "not both"),
        (json!({ "services": [] }), "at least 1"),
        (json!({ "services": [{ "name": "api.kube-system" }] }), "services[0].name"),
        (json!({ "services": [{ "name": "a", "ports": [70000] }] }), "65535"),
        (json!({ "usages": ["signing"] }), "Unsupported value"),
        (json!({ "lifetime": "90 days" }), "spec.lifetime"),
        (json!({ "authority": { "unverified": "skip" } }), "Unsupported value"),
    ] {
        assert!(refusal(change.clone()).contains(message), "{change}: {}", refusal(change.clone()));
    }
    let problem = space.wait_for_problem(&certificate, "invalid-config");
    assert!(problem["message"].as_str().unwrap().contains("nine soaks"), "{problem}");
    assert_eq!(space.run("status -o json").expect(1).codes(), ["invalid-config"]);
    assert_eq!(space.run("status nobody -o json").expect(1).codes(), ["not-found"]);
    assert!(space.run("rotate hook").expect(1).stderr.contains("has no certificate yet"));
}

#[test]
fn the_oldest_claim_wins_until_it_is_deleted() {
    let space = Space::new("claims");
    let _operator = space.operator("");
    let oldest = space.certificate("z-oldest", json!({}));
    space.wait_for_condition(&oldest, "Ready", "Written");
    let leaf = space.secret_key(SECRET, "tls.crt");
    let same_secret = space.certificate("a", json!({ "services": [{ "name": "other" }] }));
    let same_service = space.certificate("b", json!({ "secretName": "second" }));
    for (later, what) in
        [(&same_secret, "secret/claims/hook-tls"), (&same_service, "service/claims/hook")]
    {
        let message = space.wait_for_problem(later, "claim-conflict")["message"].to_string();
        assert!(message.contains(what) && message.contains("z-oldest"), "{message}");
    }
    assert_eq!(
        (space.secret_key(SECRET, "tls.crt"), space.secret_key("second", "tls.crt")),
        (leaf, String::new())
    );
    space.api.delete(&oldest);
    space.wait_for_condition(&same_secret, "Ready", "Written");
    space.wait_for_condition(&same_service, "Ready", "Written");
}

#[test]
fn a_deleted_secret_or_ca_heals_with_no_failed_call() {
    let space = Space::new("heals");
    let _operator = space.operator("");
    let (certificate, configuration, traffic) =
        space.running_webhook(json!({ "authority": { "soak": "1s" } }));
    let (ca, leaf) = (space.bundle(&configuration), space.secret_key(SECRET, "tls.crt"));

    space.api.delete(&space.path("v1 Secret", SECRET));
    wait::until("the Secret is back", || {
        ![leaf.as_str(), ""].contains(&space.secret_key(SECRET, "tls.crt").as_str())
    });
    assert_eq!(space.secret_key(SECRET, "ca.crt"), ca);

    space.api.delete(&space.path("v1 Secret", "ca.heals.hook-tls"));
    wait::until("the old CA is gone", || !space.bundle(&configuration).contains(&ca));
    space.wait_for_phase(&certificate, "Steady");
    traffic.assert_none_failed("healing");

    let state = space.set("Secret", "ca.heals.hook-tls", json!({ "state.json": "{" }));
    space.wait_for_condition(&certificate, "Ready", "DamagedState");
    assert_eq!(space.api.get(&state)["data"]["state.json"], base64("{"));
}

#[test]
fn a_ca_that_someone_puts_into_the_secret_reaches_no_bundle() {
    let space = Space::new("smuggled");
    let _operator = space.operator("");
    let (_, configuration, traffic) = space.running_webhook(json!({}));
    let ca = space.bundle(&configuration);
    space.set("Secret", SECRET, json!({ "ca.crt": format!("{ca}{}", Ca::new("Other").pem()) }));
    wait::until("ca.crt is put right", || space.secret_key(SECRET, "ca.crt") == ca);
    assert_eq!(space.bundle(&configuration), ca);
    traffic.assert_none_failed("edited ca.crt");
}

#[test]
fn a_manager_that_keeps_reverting_the_bundle_is_named() {
    let space = Space::new("contest");
    let _operator = space.operator("");
    let certificate = space.certificate("hook", json!({}));
    let mut webhook = space.webhook("hook");
    webhook["clientConfig"]["caBundle"] = json!("Cg==");
    for _ in 0..4 {
        let configuration = space.api.apply(&space.configuration("Validating", &[webhook.clone()]));
        wait::until("it is injected", || space.bundle(&configuration).contains("CERTIFICATE"));
    }
    let problem = space.wait_for_problem(&certificate, "field-conflict");
    assert!(problem["message"].as_str().unwrap().contains("by gitops"), "{problem}");
    assert!(space.wait_for_event("hook", "FieldConflict").contains("take caBundle out"));
}

#[test]
fn at_rest_it_writes_only_its_lease() {
    let space = Space::new("rest");
    let mut first = space.operator("--lease-duration 7s");
    let (certificate, configuration, traffic) = space.running_webhook(json!({}));
    traffic.assert_none_failed("at rest");
    let pod = space.path("v1 Pod", "hook-1");
    space.api.wait_for(&pod, "was asked twice", |it| {
        !it["metadata"]["annotations"].to_string().contains("asked")
    });
    let versions = || {
        let lists = ["secrets", "pods", "events"]
            .map(|kind| space.api.get(&format!("/api/v1/namespaces/rest/{kind}")));
        let single = [&certificate, &configuration].map(|path| space.api.get(path));
        let all = lists.iter().flat_map(|list| items(&list["items"])).chain(&single);
        all.map(|it| it["metadata"]["resourceVersion"].to_string()).collect::<Vec<_>>()
    };
    let before = versions();

    // A new leader looks at everything again.
    first.process.stop();
    let second = space.operator("--lease-duration 7s");
    wait::until("it has verified", || {
        net::metric(&second.admin, "certshift_consumers", "current") == Some(2)
    });
    let (lease, mut renewals) = (
        space.path("coordination.k8s.io/v1 Lease", "certshift-operator"),
        std::collections::BTreeSet::new(),
    );
    space.api.wait_for(&lease, "is renewed thrice", |it| {
        renewals.insert(it["spec"]["renewTime"].to_string());
        renewals.len() > 3
    });
    assert_eq!(versions(), before);
}

#[test]
fn a_dry_run_writes_nothing() {
    let space = Space::new("dry-certificate");
    let operator = space.operator("--dry-run");
    let certificate = space.certificate("hook", json!({}));
    operator.process.wait_for("would make a CA");
    // The status is the last thing that a reconcile would write.
    wait::until("the reconcile is over", || {
        !items(&net::status(&operator.admin)["service_certificates"]).is_empty()
    });
    // This is the CRD's default, which is not stored.
    assert_eq!(space.api.get(&certificate)["status"], json!({ "observedGeneration": 0 }));
    assert_eq!(space.api.get("/api/v1/namespaces/dry-certificate/secrets")["items"], json!([]));
}

#[test]
fn check_covers_secrets_and_bundles_and_finds_what_nothing_renews() {
    let space = Space::new("checked");
    let mut operator = space.operator("");
    let certificate = space.certificate("hook", json!({}));
    let configuration =
        space.api.apply(&space.configuration("Validating", &[space.webhook("hook")]));
    wait::until("it is injected", || !space.bundle(&configuration).is_empty());
    space.wait_for_condition(&certificate, "Ready", "Written");
    let shown = space.run("check --cluster -n checked").expect(0).stdout;
    assert!(
        shown.contains("secret/checked/hook-tls (tls.crt)")
            && shown.contains("validatingwebhookconfiguration/checked"),
        "{shown}"
    );

    operator.process.stop();
    space.api.delete(&space.path(CERTIFICATE, "hook"));
    let ca = Ca::new("Old");
    let expired = ca.issue(&testkit::Spec::new("old").days(-9, -1));
    // More than a page comes before it.
    for number in 0..110 {
        space.set("Secret", &format!("filler-{number}"), json!({ "password": "x" }));
    }
    space.set("Secret", "z-old", json!({ "tls.crt": expired.chain, "tls.key": expired.key }));
    space.set(
        "Secret",
        "z-odd",
        json!({ "tls.crt": ca.leaf("odd").chain, "tls.key": expired.key }),
    );
    let report = space.run("check --cluster -n checked -o json").expect(1);
    let mut codes = report.codes();
    codes.sort();
    assert_eq!(codes, ["expired", "key-mismatch", "not-renewed"]);
    assert!(!report.stdout.contains(expired.key_sample()));
    let theirs = ca.leaf("hook");
    space.set("Secret", SECRET, json!({ "tls.crt": theirs.chain, "tls.key": theirs.key }));
    assert!(!space.run("check --cluster -n checked").stdout.contains("nothing renews it"));
    assert_eq!(space.run("check --cluster -n misspelt -o json").expect(1).codes(), ["not-found"]);
    let misspelt = space.run("status -n misspelt -o json").expect(1);
    assert!(misspelt.codes().contains(&"not-found".to_owned()), "{misspelt:?}");
}

#[test]
fn a_time_at_the_end_of_the_year_9999_hides_no_object() {
    const NEVER: &str = "9999-12-31T23:59:59Z";
    let space = Space::new("far-times");
    let set_managed_time = |path: &str| {
        let mut entries = space.api.get(path)["metadata"]["managedFields"].take();
        entries[0]["time"] = json!(NEVER);
        // The API server ignores a patch that changes nothing but this time.
        let metadata = json!({ "managedFields": entries, "labels": { "edited": "yes" } });
        let stored = space.api.patch(path, &json!({ "metadata": metadata }));
        assert!(stored.to_string().contains(NEVER), "{stored}");
    };
    let leaf = Ca::new("Other").leaf("other");
    set_managed_time(&space.set("Secret", "other", json!({ "tls.crt": leaf.chain })));
    let certificate = space.certificate("hook", json!({}));
    set_managed_time(&certificate);
    space.service("hook");
    let _backend = Backend::start(&space, "hook-1", json!({}));
    let pod = space.path("v1 Pod", "hook-1");
    let gate = json!({ "type": "example.com/gate", "status": "True", "lastProbeTime": NEVER });
    space.api.patch(&format!("{pod}/status"), &json!({ "status": { "conditions": [gate] } }));

    let _operator = space.operator("");
    let status = space.wait_for_condition(&certificate, "Verified", "Unverified");
    assert!(status.to_string().contains("hook-1"), "{status}");
    assert!(space.run("status").stdout.contains("far-times/hook  Ready=True"));
    let checked = space.run("check --cluster -n far-times").expect(0).stdout;
    assert!(checked.contains("secret/far-times/other"), "{checked}");
}
