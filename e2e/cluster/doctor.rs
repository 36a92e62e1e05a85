//! Tests of `doctor`. Each builds a fault, waits until it fails the API server's own call, and then
//! checks that `doctor` finds it.
//!
//! These tests have no kubelet for a port-forward, so they use `--direct`.

mod aggregated_api;
mod fixture;
mod meshes;
mod one_cause;
mod open_connections;

use std::net::TcpStream;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use testkit::kube::{base64, pod_address};
use testkit::{Ca, net, wait};

use self::fixture::{Handler, WebhookFixture, close, hang, hop_state, plain};
use crate::backend::{PORT, SECRET, answer_tls, listen, well_behaved};
use crate::space::{define, items};

#[test]
fn a_healthy_webhook_passes_every_hop_and_may_be_set_to_fail() {
    let fixture = WebhookFixture::new("dr-healthy");
    fixture.serve_healthy().serve("hook-2", &fixture.leaf(), well_behaved).configure(|_| ());
    wait::until("it is called", || hop_state(&fixture.doctor("").json(), "real-call") == "passed");
    fixture.configure(|it| it["failurePolicy"] = json!("Ignore"));
    let list = || {
        ["configmaps", "pods", "events"].map(|kind| {
            fixture.space.api.get(&format!("/api/v1/namespaces/dr-healthy/{kind}"))["items"].take()
        })
    };
    let before = list();
    let report = fixture.doctor("").expect(0).json();
    assert!(
        items(&report["webhooks"][0]["hops"]).iter().all(|hop| hop["state"] == "passed"),
        "{report}"
    );
    assert_eq!(
        (items(&report["webhooks"][0]["hops"]).len(), &report["webhooks"][0]["verdict"]["fail_is"]),
        (14, &json!("safe"))
    );
    assert_eq!(list(), before);
    let table = fixture.space.run("doctor hook.dr-healthy.example.com --direct").expect(0).stdout;
    assert!(
        table.contains("Setting Fail is safe")
            && table.ends_with("1 webhook, 0 problems, 0 hops not checked\n"),
        "{table}"
    );
    assert!(fixture.space.run("doctor nothing").expect(1).stderr.contains("names no webhook"));
    let misspelt = fixture.space.run("doctor -n misspelt").expect(1).stderr;
    assert!(misspelt.contains("namespace/misspelt does not exist"), "{misspelt}");

    // With few permissions, doctor names those that it lacks and does not call `Fail` safe.
    let script = "kubectl create clusterrole dr --verb get,list --resource validatingwebhookconfigurations,services,pods,endpointslices
        kubectl create clusterrolebinding dr --clusterrole dr --user dr";
    fixture.space.server.shell(script).expect(0);
    fixture.space.act_as(Some("dr"));
    let report = wait::for_value("the role is in force", || {
        Some(fixture.space.run("doctor dr-healthy -o json")).filter(|it| it.status == 0)
    });
    for permission in ["pods/proxy", "pods/portforward", "create on configmaps", "/metrics"] {
        assert!(report.stdout.contains(permission), "{permission}: {}", report.stdout);
    }
    let table = fixture.space.run("doctor dr-healthy").expect(0).stdout;
    assert!(table.contains("Not checked: connection: not allowed: grant"), "{table}");
    let report = report.json();
    assert_eq!(
        ["connection", "tls", "http", "reply", "real-call", "counters"]
            .map(|hop| hop_state(&report, hop)),
        ["not-checked"; 6]
    );
    assert_eq!(report["webhooks"][0]["verdict"]["fail_is"], "unknown");
}

#[test]
fn faults_of_the_ca_bundle_come_with_a_command_that_fixes_them() {
    let fixture = WebhookFixture::new("dr-bundle");
    fixture.space.set("Secret", SECRET, json!({ "ca.crt": fixture.ca.pem() }));
    fixture
        .serve_healthy()
        .configure(|it| drop(it["clientConfig"].as_object_mut().unwrap().remove("caBundle")));
    fixture.run_fix(&fixture.expect_failure("ca-bundle-missing", "unknown authority"));
    fixture.configure(|it| it["clientConfig"]["caBundle"] = json!("Cg=="));
    fixture.run_fix(
        &fixture.expect_failure("ca-bundle-invalid", "unable to parse bytes as PEM block"),
    );
    fixture.configure(|it| {
        it["clientConfig"]["caBundle"] = json!(base64(Ca::impostor("Webhook CA").pem()))
    });
    fixture.run_fix(&fixture.expect_failure("ca-mismatch", "unknown authority"));
    // This test applied and then patched the bundle three times, which looks like a field conflict.
    assert_eq!(fixture.doctor("").codes(), ["field-conflict"]);
}

#[test]
fn faults_of_the_certificate() {
    let fixture = WebhookFixture::new("dr-leaf");
    fixture.serve("hook-1", &fixture.ca.leaf("other"), well_behaved).configure(|_| ());
    assert!(
        fixture.expect_failure("name-mismatch", "certificate is valid for")["api_server_error"]
            .as_str()
            .unwrap()
            .contains("not hook.dr-leaf.svc")
    );
    fixture.serve("hook-1", &fixture.ca.issue(&fixture.leaf_spec().days(-9, -1)), well_behaved);
    fixture.expect_failure("expired", "certificate has expired");
    fixture.serve("hook-1", &fixture.ca.issue(&fixture.leaf_spec().days(-88, 2)), well_behaved);
    wait::until("calls pass", || fixture.space.admit().is_ok());
    assert_eq!(fixture.first_problem("expiring")["severity"], "warning");
}

#[test]
fn one_bad_replica_among_good_ones_is_named() {
    let fixture = WebhookFixture::new("dr-replica");
    let stale = Ca::new("Old CA").issue(&fixture.leaf_spec());
    fixture
        .serve_healthy()
        .serve("hook-2", &stale, well_behaved)
        .serve("hook-3", &fixture.leaf(), well_behaved)
        .configure(|_| ());
    assert!(
        fixture.expect_failure("ca-mismatch", "unknown authority")["message"]
            .as_str()
            .unwrap()
            .starts_with("calls pod/dr-replica/hook-2,")
    );
    assert_eq!(fixture.doctor("").codes().len(), 1);
}

#[test]
fn faults_of_the_service() {
    let fixture = WebhookFixture::new("dr-service");
    fixture
        .configure(|it| it["clientConfig"]["service"]["name"] = json!("typo"))
        .expect_failure("service-missing", "not found");
    fixture.configure(|_| ()).expect_failure("no-endpoints", "no endpoints available");
    fixture.serve_healthy().configure(|it| it["clientConfig"]["service"]["port"] = json!(PORT));
    fixture.run_fix(&fixture.expect_failure("port-mismatch", "no service port"));
}

#[test]
fn faults_of_the_connection() {
    let fixture = WebhookFixture::new("dr-connection");
    fixture.space.pod("hook-1", "hook", &pod_address(), json!({}));
    fixture.configure(|_| ()).expect_failure("connection-refused", "connection refused");
    fixture.serve_raw("hook-1", close).expect_failure("connection-closed", "EOF");
    fixture.serve_raw("hook-1", plain).expect_failure("not-tls", "HTTP response to HTTPS client");
    let config = Arc::new(net::demanding_server_config(&fixture.leaf(), &fixture.ca));
    let requires_client_certificate = move |stream: TcpStream| {
        // Read to the end, so that the alert is not lost to a reset.
        let rest = stream.try_clone().unwrap();
        answer_tls(stream, config.clone(), well_behaved);
        hang(rest);
    };
    fixture
        .serve_raw("hook-1", requires_client_certificate)
        .expect_failure("client-certificate-required", "certificate required");
    fixture.serve_raw("hook-1", hang).expect_failure("timeout", "context deadline exceeded");
}

#[test]
fn faults_of_the_reply() {
    let fixture = WebhookFixture::new("dr-reply");
    fixture
        .serve_healthy()
        .configure(|it| it["clientConfig"]["service"]["path"] = json!("/validate"));
    fixture.expect_failure("bad-path", "could not find the requested resource");
    let handlers: [(Handler, &str); 4] = [
        (
            |_, review| {
                (
                    200,
                    json!({ "apiVersion": review["apiVersion"], "kind": review["kind"], "response": { "uid": "other", "allowed": true } }),
                )
            },
            "expected response.uid",
        ),
        (
            |_, review| {
                (200, json!({ "apiVersion": review["apiVersion"], "kind": review["kind"] }))
            },
            "response was absent",
        ),
        (|_, _| (200, json!("ok")), "json parse error"),
        (|_, _| (500, json!("panic")), "an error on the server"),
    ];
    for (handler, error) in handlers {
        fixture.serve("hook-1", &fixture.leaf(), handler).configure(|_| ());
        assert!(
            fixture.expect_failure("bad-response", error)["message"]
                .as_str()
                .unwrap()
                .starts_with("calls pod/dr-reply/hook-1")
        );
    }
}

#[test]
fn a_webhook_that_fails_only_for_real_requests_is_seen_to_fail_open() {
    let fixture = WebhookFixture::new("dr-open");
    let fails_for_admin: Handler = |path, review| {
        if review["request"]["userInfo"]["username"] == "admin" {
            (500, json!("no"))
        } else {
            well_behaved(path, review)
        }
    };
    fixture
        .serve("hook-1", &fixture.leaf(), fails_for_admin)
        .configure(|it| it["failurePolicy"] = json!("Ignore"));
    let report = fixture.report_after_a_real_call("").expect(1);
    fixture.space.admit().unwrap();
    assert_eq!(report.codes(), ["failing-open"]);
    assert_eq!(report.json()["webhooks"][0]["verdict"]["fail_is"], "not-safe");

    // After the webhook is fixed, doctor still warns of the requests that failed open earlier.
    fixture.serve_healthy();
    let report = wait::for_value("it is mended", || {
        Some(fixture.doctor("").json()).filter(|it| hop_state(it, "real-call") == "passed")
    });
    assert_eq!(
        (&report["problems"][0]["severity"], &report["webhooks"][0]["verdict"]["fail_is"]),
        (&json!("warning"), &json!("unknown"))
    );
}

#[test]
fn a_webhook_that_must_admit_its_own_pods() {
    let fixture = WebhookFixture::new("dr-deadlock");
    let match_pods = |it: &mut Value| it["rules"][0]["resources"] = json!(["pods", "configmaps"]);
    let problem =
        fixture.configure(match_pods).expect_failure("self-deadlock", "no endpoints available");
    let pod = fixture.space.object(
        "v1 Pod",
        "hook-1",
        json!({ "spec": { "containers": [{ "name": "app", "image": "none" }] } }),
    );
    assert!(fixture.space.api.try_apply(&pod, "").unwrap_err().contains("failed calling webhook"));
    fixture.run_fix(&problem);

    fixture.serve_healthy().configure(|it| {
        match_pods(it);
        it["failurePolicy"] = json!("Ignore");
    });
    let verdict = fixture.doctor("").json()["webhooks"][0]["verdict"].take();
    assert!(
        verdict["fail_is"] == "not-safe"
            && verdict["reason"].as_str().unwrap().contains("its own Pods"),
        "{verdict}"
    );
}

#[test]
fn managers_that_contest_a_field_are_named() {
    let fixture = WebhookFixture::new("dr-contest");
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/dr-contest";
    let set = |manager: &str, field: &str, value: Value| {
        let patch =
            json!([{ "op": "add", "path": format!("/webhooks/0/{field}"), "value": value }]);
        fixture
            .space
            .api
            .call(
                "PATCH",
                &format!("{path}?fieldManager={manager}"),
                Some(("json-patch+json", &patch)),
            )
            .unwrap();
    };
    fixture.serve_healthy();
    for _ in 0..3 {
        fixture.configure(|_| ());
        set(
            "admissionsenforcer",
            "namespaceSelector/matchExpressions",
            json!([{ "key": "control-plane", "operator": "DoesNotExist" }]),
        );
    }
    let refusal = fixture
        .space
        .api
        .try_apply(&fixture.space.configuration("Validating", &[fixture.webhook()]), "force=false")
        .unwrap_err();
    assert!(refusal.contains("conflict with \"admissionsenforcer\""), "{refusal}");
    let explained = testkit::output(fixture.space.command("doctor --explain").arg(&refusal));
    assert!(explained.expect(0).stdout.starts_with("field-conflict: AKS"));
    wait::until("it is called", || hop_state(&fixture.doctor("").json(), "real-call") == "passed");
    let problem = fixture.first_problem("field-conflict");
    assert!(refusal.contains(problem["api_server_error"].as_str().unwrap()), "{problem}");
    let (message, fix) = (problem["message"].to_string(), problem["fix"].as_str().unwrap());
    assert!(message.contains("enforcer set its namespaceSelector right after gitops"), "{message}");
    // With the selector from the fix in the manifest, an apply no longer conflicts.
    let mut webhook = fixture.webhook();
    let selector = &fix[fix.find('{').unwrap()..=fix.rfind('}').unwrap()];
    webhook["namespaceSelector"] = serde_json::from_str(selector).unwrap();
    let configuration = fixture.space.configuration("Validating", &[webhook]);
    fixture.space.api.try_apply(&configuration, "force=false").unwrap();

    fixture.space.api.delete(path);
    let mut webhook = fixture.webhook();
    webhook["clientConfig"]["caBundle"] = json!("Cg==");
    let file = fixture
        .space
        .dir
        .write("manifest.json", fixture.space.configuration("Validating", &[webhook]).to_string());
    fixture.space.server.shell(&format!("kubectl apply -f {}", file.display())).expect(0);
    set("injector", "clientConfig/caBundle", json!(base64(fixture.ca.pem())));
    wait::until("it is called", || hop_state(&fixture.doctor("").json(), "real-call") == "passed");
    let problem = fixture.first_problem("field-conflict");
    assert_eq!(problem["api_server_error"], r#"conflict with "injector""#);
    let message = problem["message"].to_string();
    assert!(
        message.contains("caBundle declared by kubectl-client-side-apply and changed by injector"),
        "{message}"
    );
}

/// Nothing enforces a mesh or a NetworkPolicy here, so the test servers simulate their effects.
#[test]
fn a_mesh_or_a_network_policy_is_blamed_only_when_the_path_fails() {
    let fixture = WebhookFixture::new("dr-mesh");
    let space = &fixture.space;
    define(space.server, "security.istio.io", "PeerAuthentication", &["v1beta1"]);
    let containers = json!([{ "name": "app", "image": "none", "ports": [{ "name": "tls", "containerPort": PORT }] }, { "name": "istio-proxy", "image": "none" }]);
    let pod = space.apply("v1 Pod", "meshed", json!({ "metadata": { "labels": { "app": "hook" } }, "spec": { "containers": containers } }));
    let reachable_at = |address: &str, port_name: &str| {
        space.mark_running(&pod, address, "2020-01-01T00:00:00Z");
        space.endpoint("meshed", "hook", address, port_name);
        space.api.patch(&space.path("v1 Service", "hook"), &json!({ "spec": { "ports": [{ "name": port_name, "port": 443, "targetPort": PORT }] } }));
    };
    reachable_at(&listen(close), "http");
    let problem = fixture.configure(|_| ()).expect_failure("mesh-intercepts", "EOF");
    space.server.shell(problem["fix"].as_str().unwrap()).expect(0);
    fixture.first_problem("connection-closed");
    let authentication = |name, spec: Value| {
        space.apply("security.istio.io/v1beta1 PeerAuthentication", name, json!({ "spec": spec }))
    };
    authentication("default", json!({ "mtls": { "mode": "STRICT" } }));
    assert!(
        fixture.first_problem("mesh-intercepts")["message"]
            .as_str()
            .unwrap()
            .contains("mutual TLS")
    );
    let exception = authentication(
        "hook",
        json!({ "selector": { "matchLabels": { "app": "hook" } }, "portLevelMtls": { "9443": { "mode": "PERMISSIVE" } } }),
    );
    fixture.first_problem("connection-closed");
    space.api.delete(&exception);

    let only_pods = json!({ "podSelector": {}, "ingress": [{ "from": [{ "podSelector": {} }] }, { "ports": [{ "port": 8080 }] }] });
    space.apply("networking.k8s.io/v1 NetworkPolicy", "only-pods", json!({ "spec": only_pods }));
    let config = Arc::new(net::server_config(&fixture.leaf()));
    reachable_at(&listen(move |stream| answer_tls(stream, config.clone(), well_behaved)), "https");
    wait::until("calls pass", || space.admit().is_ok());
    fixture.doctor("").expect(0);
    reachable_at(&listen(hang), "https");
    let problem = fixture.expect_failure("network-policy", "context deadline exceeded");
    space.server.shell(problem["fix"].as_str().unwrap()).expect(0);
    fixture.first_problem("timeout");
}

#[test]
fn api_services_and_conversion_webhooks_are_checked_too() {
    let fixture = WebhookFixture::new("dr-others");
    let space = &fixture.space;
    fixture.serve_healthy();
    let apply = |ca: &Ca| {
        let (mut service, mut crd) = (space.api_service(), space.converted_definition());
        service["spec"]["caBundle"] = json!(base64(ca.pem()));
        crd["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] = json!(base64(ca.pem()));
        [service, crd].map(|object| space.api.apply(&object))
    };
    let paths = apply(&fixture.ca);
    let widget = space.object("dr-others.example.org/v1 Widget", "one", json!({}));
    wait::until("both work", || {
        space.api.try_apply(&widget, "").is_ok()
            && !space.api.get("/apis/dr-others.example.com/v1").is_null()
    });
    let real_calls = |report: &Value| {
        items(&report["webhooks"])
            .iter()
            .map(|it| items(&it["hops"]).last().unwrap()["state"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(real_calls(&fixture.doctor("").expect(0).json()), ["passed"; 2]);

    apply(&Ca::new("Other"));
    for path in ["/apis/dr-others.example.com/v1", "/apis/dr-others.example.org/v1/widgets"] {
        wait::until("it fails", || {
            space
                .api
                .call("GET", path, None)
                .is_err_and(|error| error.contains("unknown authority"))
        });
    }
    let report = fixture.doctor("").expect(1);
    assert_eq!(
        (report.codes(), real_calls(&report.json())),
        (vec!["ca-mismatch".to_owned()], vec![json!("failed"); 2])
    );
    assert_eq!(items(&report.json()["problems"][0]["webhooks"]).len(), 2);
    space.api.delete(&paths[0]);
}

#[test]
fn the_users_own_object_is_tried_where_no_other_fits() {
    let fixture = WebhookFixture::new("dr-file");
    fixture.serve_healthy().configure(|it| {
        it["matchConditions"] =
            json!([{ "name": "mine", "expression": "object.metadata.name == 'mine'" }])
    });
    fixture.space.dir.write("mine.yaml", "\u{feff}# Mine\r\n---\r\napiVersion: v1\r\nkind: ConfigMap\r\nmetadata:\r\n  name: mine\r\n");
    assert_eq!(
        hop_state(
            &fixture.report_after_a_real_call("--dry-run-file mine.yaml").expect(0).json(),
            "real-call"
        ),
        "passed"
    );
    assert_eq!(hop_state(&fixture.doctor("").expect(0).json(), "real-call"), "not-checked");
    assert!(fixture.space.api.get(&fixture.space.path("v1 ConfigMap", "mine")).is_null());
    for (text, expected) in [
        ("", "holds no object"),
        ("a: [hunter2", "is not YAML"),
        ("kind: Nothing", "does not serve"),
    ] {
        fixture.space.dir.write("bad.yaml", text);
        let output = fixture.doctor("--dry-run-file bad.yaml").expect(2).stderr;
        assert!(output.contains(expected) && !output.contains("hunter2"), "{output}");
    }
}

#[test]
fn fifty_webhooks_of_which_five_hang_are_all_diagnosed() {
    let fixture = WebhookFixture::new("dr-fifty");
    fixture.serve_healthy().space.service("stuck");
    fixture.space.pod("stuck-1", "stuck", &listen(hang), json!({}));
    let webhook = |number: usize| {
        let mut webhook = fixture.webhook();
        (webhook["name"], webhook["timeoutSeconds"]) =
            (json!(format!("n{number}.dr-fifty.example.com")), json!(10));
        webhook["objectSelector"] = json!({ "matchLabels": { "for": number.to_string() } });
        webhook["clientConfig"]["service"]["name"] =
            json!(if number.is_multiple_of(10) { "stuck" } else { "hook" });
        webhook
    };
    fixture.space.api.apply(
        &fixture.space.configuration("Validating", &(0..50).map(webhook).collect::<Vec<_>>()),
    );
    let start = Instant::now();
    let report = fixture.doctor("").expect(1);
    println!("doctor on 50 webhooks, 5 of them hanging: {:.1?}", start.elapsed());
    assert_eq!(
        (items(&report.json()["webhooks"]).len(), report.codes()),
        (50, vec!["timeout".to_owned()])
    );
    assert_eq!(items(&report.json()["problems"][0]["webhooks"]).len(), 5);
}
