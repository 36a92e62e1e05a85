//! Secrets and bundles that someone else wrote: left alone, adopted, or followed.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use testkit::kube::base64;
use testkit::{Ca, KeyKind, Spec, net, wait};

use crate::backend::{Backend, SECRET, answer_tls, listen, well_behaved};
use crate::space::Space;
use crate::webhook::Traffic;

/// What cert-controller writes: an RSA CA with its key, beside the leaf.
fn content(space: &Space<'_>, ca: &Ca) -> Value {
    let names = ["hook", "metrics"].map(|service| format!("{service}.{}.svc", space.name));
    let leaf = ca.issue(&Spec::new("hook").names(&[&names[0], &names[1]]));
    json!({ "tls.crt": leaf.chain, "tls.key": leaf.key, "ca.crt": ca.own.pem, "ca.key": ca.own.key })
}

fn configure(space: &Space<'_>, kind: &str, service: &str, ca: &Ca) -> String {
    let mut webhook = space.webhook(service);
    webhook["clientConfig"]["caBundle"] = json!(base64(ca.pem()));
    webhook["failurePolicy"] = json!(if service == "hook" { "Fail" } else { "Ignore" });
    space.api.apply(&space.configuration(kind, &[webhook]))
}

fn already_running(space: &Space<'_>, ca: &Ca) -> (String, Backend, Traffic) {
    space.set("Secret", SECRET, content(space, ca));
    space.service("hook");
    let backend = Backend::start(space, "hook-1", json!({}));
    let configuration = configure(space, "Validating", "hook", ca);
    let traffic = space.admissions(|| backend.state.admitted.load(Relaxed) > 0);
    (configuration, backend, traffic)
}

#[test]
fn a_cert_controller_secret_is_left_alone_until_it_is_adopted_and_then_loses_no_call() {
    let space = Space::new("adopted");
    let _operator = space.operator("");
    let ca = Ca::from_spec(&Ca::spec("KEDA").key(KeyKind::Rsa), None);
    let (configuration, _backend, traffic) = already_running(&space, &ca);
    configure(&space, "Mutating", "metrics", &ca);
    let secret = space.path("v1 Secret", SECRET);
    let before = space.api.get(&secret);

    let certificate = space.certificate("hook", json!({}));
    space.wait_for_condition(&certificate, "Ready", "NotOurs");
    space.certificate("hook", json!({ "adopt": true }));
    let problem = space.wait_for_problem(&certificate, "name-dropped");
    assert_eq!(problem["fix"], "add {name: metrics} to spec.services");
    assert_eq!(space.api.get(&secret), before);

    let services = json!([{ "name": "hook" }, { "name": "metrics" }]);
    space.certificate(
        "hook",
        json!({ "adopt": true, "services": services, "authority": { "soak": "1h" } }),
    );
    assert_eq!(space.wait_for_condition(&certificate, "Ready", "Written")["phase"], "Trusting");
    for key in ["tls.crt", "tls.key", "ca.key"] {
        assert_eq!(space.api.get(&secret)["data"][key], before["data"][key], "{key}");
    }
    let both = space.secret_key(SECRET, "ca.crt");
    assert!(
        both.starts_with(&ca.pem().replace('\r', "")) && both.matches("BEGIN").count() == 2,
        "{both}"
    );

    space.certificate(
        "hook",
        json!({ "adopt": true, "services": services, "authority": { "soak": "1s" } }),
    );
    space.wait_for_phase(&certificate, "Steady");
    assert!(space.api.get(&secret)["data"]["ca.key"].is_null());
    assert!(!space.bundle(&configuration).contains(ca.pem().lines().nth(1).unwrap()));
    traffic.assert_none_failed("adoption");
}

#[test]
fn it_stops_when_another_manager_writes_the_secret_and_adopts_again_when_told() {
    let space = Space::new("rival");
    let _operator = space.operator("");
    let certificate = space.certificate("hook", json!({ "adopt": true }));
    space.wait_for_condition(&certificate, "Ready", "Written");
    let ca = Ca::new("Rival");
    let secret = space.set("Secret", SECRET, content(&space, &ca));
    let theirs = space.api.get(&secret)["data"].clone();
    let problem = space.wait_for_problem(&certificate, "field-conflict");
    assert!(problem["message"].as_str().unwrap().contains("by someone"), "{problem}");
    assert_eq!(space.api.get(&secret)["data"], theirs);

    space.server.shell(problem["fix"].as_str().unwrap().split("run: ").nth(1).unwrap()).expect(0);
    space.wait_for_phase(&certificate, "Trusting");
    assert_eq!(space.api.get(&secret)["data"]["tls.crt"], theirs["tls.crt"]);
}

#[test]
fn a_working_bundle_from_someone_else_is_kept_and_its_ca_outlives_a_later_adoption() {
    let space = Space::new("foreign-bundle");
    let _operator = space.operator("");
    let ca = Ca::new("Theirs");
    let (_, backend, traffic) = already_running(&space, &ca);
    backend.state.stop_reloading();
    // Its neighbour in the same object has no bundle, and is injected.
    let (mut theirs, mut bare) = (space.webhook("hook"), space.webhook("hook"));
    theirs["clientConfig"]["caBundle"] = json!(base64(ca.pem()));
    (bare["name"], bare["rules"]) = (json!("bare.example.com"), json!([]));
    let configuration = space.api.apply(&space.configuration("Validating", &[theirs, bare]));
    let certificate = space.certificate("hook", json!({ "secretName": "new" }));
    space.api.wait_for(&configuration, "has both bundles", |it| {
        it["webhooks"][1]["clientConfig"]["caBundle"].is_string()
    });
    let problem = space.wait_for_problem(&certificate, "not-ours");
    assert!(problem["source"].as_str().unwrap().ends_with("(hook.foreign-bundle.example.com)"));
    assert_eq!(space.bundle(&configuration), ca.pem());

    space.certificate(
        "hook",
        json!({ "secretName": "new", "adopt": true, "authority": { "soak": "1s" } }),
    );
    let status = space.wait_for_condition(&certificate, "Ready", "Written");
    assert_eq!(status["heldBy"], json!(["pod/foreign-bundle/hook-1"]));
    assert_eq!(space.bundle(&configuration).matches("BEGIN").count(), 2);
    traffic.assert_none_failed("late adoption");
}

#[test]
fn an_external_ca_is_injected_first_and_dropped_once_no_pod_needs_it() {
    let space = Space::new("external");
    let _operator = space.operator("");
    let (first, second) = (Ca::new("First"), Ca::new("Second"));
    let has = |bundle: &str, ca: &Ca| bundle.contains(ca.pem().lines().nth(1).unwrap());
    let (configuration, backend, traffic) = already_running(&space, &first);
    let certificate = space.certificate("hook", json!({ "external": { "soak": "1s" } }));
    space.wait_for_condition(&certificate, "Verified", "Current");
    assert!(space.run("rotate hook").expect(1).stderr.contains("issued by someone else"));

    backend.state.stop_reloading();
    let secret = space.set("Secret", SECRET, content(&space, &second));
    let written = space.api.get(&secret);
    space.wait_for_problem(&certificate, "unannounced-ca");
    assert_eq!(
        space.wait_for_condition(&certificate, "Verified", "Stale")["heldBy"],
        json!(["pod/external/hook-1"])
    );
    let bundle = space.bundle(&configuration);
    assert!(has(&bundle, &first) && has(&bundle, &second) && !bundle.contains("KEY"));

    backend.state.reloads.store(true, Relaxed);
    wait::until("the old CA is dropped", || !has(&space.bundle(&configuration), &first));
    assert_eq!(space.wait_for_phase(&certificate, "Steady")["problems"], json!([]));
    assert_eq!(space.api.get(&secret), written);
    traffic.assert_none_failed("external CA");

    let late = second.issue(&Spec::new("late").days(-88, 2));
    space.set("Secret", SECRET, json!({ "tls.crt": late.chain, "tls.key": late.key }));
    assert_eq!(space.wait_for_problem(&certificate, "expiring")["severity"], "warning");
}

#[test]
fn a_pod_that_serves_a_replaced_intermediate_is_stale_even_behind_starttls() {
    let space = Space::new("chain-only");
    let root = Ca::new("root");
    let mid = root.intermediate("mid");
    let leaf = mid.issue(&Spec::new("hook").names(&["hook.chain-only.svc"]));
    let content = json!({ "tls.crt": leaf.chain, "tls.key": leaf.key, "ca.crt": root.pem() });
    space.set("Secret", SECRET, content);
    let port = json!({ "name": "postgres", "port": 5432, "targetPort": "tls" });
    let service = json!({ "spec": { "selector": { "app": "hook" }, "ports": [port] } });
    space.apply("v1 Service", "hook", service);
    let config = Arc::new(net::server_config(&leaf));
    let address = listen(move |mut stream| {
        if stream.read_exact(&mut [0; 8]).and_then(|()| stream.write_all(b"S")).is_ok() {
            answer_tls(stream, config.clone(), well_behaved);
        }
    });
    space.pod("hook-1", "hook", &address, json!({}));
    let _operator = space.operator("");
    let spec = json!({ "external": {}, "services": [{ "name": "hook", "ports": [5432] }] });
    let certificate = space.certificate("hook", spec);
    space.wait_for_condition(&certificate, "Verified", "Current");

    let renewed = mid.reissued(&Ca::spec("mid"), Some(&root));
    space.set("Secret", SECRET, json!({ "tls.crt": leaf.pem + &renewed.pem }));
    let status = space.wait_for_condition(&certificate, "Verified", "Stale");
    assert!(status.to_string().contains("serves an intermediate"), "{status}");
}
