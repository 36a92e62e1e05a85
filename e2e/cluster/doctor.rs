//! Each fault is built, seen to fail the API server's own call, and then found by `doctor`.
//! There is no kubelet for a port-forward here, so `--direct` stands in for it.

use std::io::Read;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Instant;

use rustls::ServerConfig;
use serde_json::{Value, json};
use testkit::kube::{base64, pod_address};
use testkit::{Ca, Leaf, Output, Spec, net, wait};

use crate::backend::{PORT, SECRET, answer_plain, answer_tls, listen, well_behaved};
use crate::space::{Space, define, items};

type Answer = fn(&str, Value) -> (u16, Value);

struct Clinic {
    space: Space<'static>,
    ca: Ca,
}

impl Clinic {
    fn new(name: &str) -> Self {
        let space = Space::new(name);
        space.service("hook");
        Self { space, ca: Ca::new("Webhook CA") }
    }

    fn spec(&self) -> Spec {
        Spec::new("hook").names(&[&format!("hook.{}.svc", self.space.name)])
    }

    fn leaf(&self) -> Leaf {
        self.ca.issue(&self.spec())
    }

    fn serve(&self, pod: &str, leaf: &Leaf, answer: Answer) -> &Self {
        self.serve_with(pod, net::server_config(leaf), answer)
    }

    fn serve_with(&self, pod: &str, config: ServerConfig, answer: Answer) -> &Self {
        let config = Arc::new(config);
        self.serve_raw(pod, move |stream| answer_tls(stream, config.clone(), answer))
    }

    fn serve_raw(&self, pod: &str, serve: impl Fn(TcpStream) + Clone + Send + 'static) -> &Self {
        self.space.pod(pod, "hook", &listen(serve), json!({}));
        self
    }

    fn healthy(&self) -> &Self {
        self.serve("hook-1", &self.leaf(), well_behaved)
    }

    fn webhook(&self) -> Value {
        let mut webhook = self.space.webhook("hook");
        webhook["clientConfig"]["caBundle"] = json!(base64(self.ca.pem()));
        webhook["timeoutSeconds"] = json!(3);
        webhook
    }

    fn configure(&self, change: impl FnOnce(&mut Value)) -> &Self {
        let mut webhook = self.webhook();
        change(&mut webhook);
        self.space.api.apply(&self.space.configuration("Validating", &[webhook]));
        self
    }

    fn doctor(&self, flags: &str) -> Output {
        self.space.run(&format!("doctor -n {} --direct -o json {flags}", self.space.name))
    }

    /// Returns the first problem, once the API server's own call fails with `error`.
    #[track_caller]
    fn finds(&self, code: &str, error: &str) -> Value {
        let mut last = Ok(Value::Null);
        let fails = wait::within(wait::LIMIT, || {
            last = self.space.admit();
            last.as_ref()
                .err()
                .filter(|said| said.contains("failed calling webhook") && said.contains(error))
                .cloned()
        });
        let said = fails.unwrap_or_else(|| panic!("no {error:?}, but {last:?}"));
        let explained = testkit::output(self.space.command("doctor -o json --explain").arg(&said))
            .expect(0)
            .json();
        assert!(
            items(&explained["causes"]).iter().any(|cause| cause["code"] == code),
            "{said}: {explained}"
        );
        self.first_problem(code)
    }

    #[track_caller]
    fn first_problem(&self, code: &str) -> Value {
        let report = self.doctor("").expect(1);
        assert_eq!(report.codes()[0], code, "{}", report.stdout);
        assert!(!report.stdout.to_lowercase().contains("insecure"));
        let problem = report.json()["problems"][0].take();
        assert!(problem["api_server_error"].is_string() && problem["fix"].is_string());
        problem
    }

    /// Runs the command in a problem's fix, and waits for calls to pass.
    #[track_caller]
    fn mend(&self, problem: &Value) {
        let fix = problem["fix"].as_str().unwrap();
        self.space.server.shell(&fix[fix.find("CA=").or(fix.find("kubectl")).unwrap()..]).expect(0);
        wait::until("calls pass", || self.space.admit().is_ok());
    }

    /// Once the API server has been seen to call it.
    #[track_caller]
    fn report_after_a_real_call(&self, flags: &str) -> Output {
        wait::for_value("a real call is made", || {
            Some(self.doctor(flags))
                .filter(|report| state(&report.json(), "real-call") != "not-checked")
        })
    }
}

fn state(report: &Value, hop: &str) -> Value {
    items(&report["webhooks"][0]["hops"]).iter().find(|each| each["hop"] == hop).unwrap()["state"]
        .clone()
}

fn hang(mut stream: TcpStream) {
    let _ = stream.read_to_end(&mut Vec::new());
}

fn close(mut stream: TcpStream) {
    let _ = stream.read(&mut [0; 8192]);
}

#[test]
fn a_healthy_webhook_passes_every_hop_and_may_be_set_to_fail() {
    let clinic = Clinic::new("dr-healthy");
    clinic.healthy().serve("hook-2", &clinic.leaf(), well_behaved).configure(|_| ());
    wait::until("it is called", || state(&clinic.doctor("").json(), "real-call") == "passed");
    clinic.configure(|it| it["failurePolicy"] = json!("Ignore"));
    let list = || {
        ["configmaps", "pods", "events"].map(|kind| {
            clinic.space.api.get(&format!("/api/v1/namespaces/dr-healthy/{kind}"))["items"].take()
        })
    };
    let before = list();
    let report = clinic.doctor("").expect(0).json();
    assert!(
        items(&report["webhooks"][0]["hops"]).iter().all(|hop| hop["state"] == "passed"),
        "{report}"
    );
    assert_eq!(
        (items(&report["webhooks"][0]["hops"]).len(), &report["webhooks"][0]["verdict"]["fail_is"]),
        (14, &json!("safe"))
    );
    assert_eq!(list(), before);
    let shown = clinic.space.run("doctor hook.dr-healthy.example.com --direct").expect(0).stdout;
    assert!(
        shown.contains("Setting Fail is safe")
            && shown.ends_with("1 webhook, 0 problems, 0 hops not checked\n"),
        "{shown}"
    );
    assert!(clinic.space.run("doctor nothing").expect(1).stderr.contains("names no webhook"));

    // With few permissions it says which it lacks, and vouches for nothing.
    let script = "kubectl create clusterrole dr --verb get,list --resource validatingwebhookconfigurations,services,pods,endpointslices
        kubectl create clusterrolebinding dr --clusterrole dr --user dr";
    clinic.space.server.shell(script).expect(0);
    clinic.space.act_as(Some("dr"));
    let report = wait::for_value("the role is in force", || {
        Some(clinic.space.run("doctor dr-healthy -o json")).filter(|it| it.status == 0)
    });
    for lack in ["pods/proxy", "pods/portforward", "create on configmaps", "/metrics"] {
        assert!(report.stdout.contains(lack), "{lack}: {}", report.stdout);
    }
    let report = report.json();
    assert_eq!(
        ["connection", "tls", "http", "reply", "real-call", "counters"]
            .map(|hop| state(&report, hop)),
        ["not-checked"; 6]
    );
    assert_eq!(report["webhooks"][0]["verdict"]["fail_is"], "unknown");
}

#[test]
fn faults_of_the_ca_bundle_come_with_a_command_that_mends_them() {
    let clinic = Clinic::new("dr-bundle");
    clinic.space.set("Secret", SECRET, json!({ "ca.crt": clinic.ca.pem() }));
    clinic
        .healthy()
        .configure(|it| drop(it["clientConfig"].as_object_mut().unwrap().remove("caBundle")));
    clinic.mend(&clinic.finds("ca-bundle-missing", "unknown authority"));
    clinic.configure(|it| it["clientConfig"]["caBundle"] = json!("Cg=="));
    clinic.mend(&clinic.finds("ca-bundle-invalid", "unable to parse bytes as PEM block"));
    clinic.configure(|it| {
        it["clientConfig"]["caBundle"] = json!(base64(Ca::impostor("Webhook CA").pem()))
    });
    clinic.mend(&clinic.finds("ca-mismatch", "unknown authority"));
    // All that is left is what this test has done: applied a bundle, and patched it, three times over.
    assert_eq!(clinic.doctor("").codes(), ["field-conflict"]);
}

#[test]
fn faults_of_the_certificate() {
    let clinic = Clinic::new("dr-leaf");
    clinic.serve("hook-1", &clinic.ca.leaf("other"), well_behaved).configure(|_| ());
    assert!(
        clinic.finds("name-mismatch", "certificate is valid for")["api_server_error"]
            .as_str()
            .unwrap()
            .contains("not hook.dr-leaf.svc")
    );
    clinic.serve("hook-1", &clinic.ca.issue(&clinic.spec().days(-9, -1)), well_behaved);
    clinic.finds("expired", "certificate has expired");
    clinic.serve("hook-1", &clinic.ca.issue(&clinic.spec().days(-88, 2)), well_behaved);
    wait::until("calls pass", || clinic.space.admit().is_ok());
    assert_eq!(clinic.first_problem("expiring")["severity"], "warning");
}

#[test]
fn one_bad_replica_among_good_ones_is_named() {
    let clinic = Clinic::new("dr-replica");
    let stale = Ca::new("Old CA").issue(&clinic.spec());
    clinic
        .healthy()
        .serve("hook-2", &stale, well_behaved)
        .serve("hook-3", &clinic.leaf(), well_behaved)
        .configure(|_| ());
    assert!(
        clinic.finds("ca-mismatch", "unknown authority")["message"]
            .as_str()
            .unwrap()
            .starts_with("calls pod/dr-replica/hook-2,")
    );
    assert_eq!(clinic.doctor("").codes().len(), 1);
}

#[test]
fn faults_of_the_service() {
    let clinic = Clinic::new("dr-service");
    clinic
        .configure(|it| it["clientConfig"]["service"]["name"] = json!("typo"))
        .finds("service-missing", "not found");
    clinic.configure(|_| ()).finds("no-endpoints", "no endpoints available");
    clinic.healthy().configure(|it| it["clientConfig"]["service"]["port"] = json!(PORT));
    clinic.mend(&clinic.finds("port-mismatch", "no service port"));
}

#[test]
fn faults_of_the_connection() {
    let clinic = Clinic::new("dr-connection");
    clinic.space.pod("hook-1", "hook", &pod_address(), json!({}));
    clinic.configure(|_| ()).finds("connection-refused", "connection refused");
    clinic.serve_raw("hook-1", close).finds("connection-closed", "EOF");
    let plain = |mut stream: TcpStream| {
        let _ = std::io::Write::write_all(&mut stream, b"HTTP/1.1 400 Bad Request\r\n\r\n");
        answer_plain(&mut stream, well_behaved);
    };
    clinic.serve_raw("hook-1", plain).finds("not-tls", "HTTP response to HTTPS client");
    let config = Arc::new(net::demanding_server_config(&clinic.leaf(), &clinic.ca));
    let demanding = move |stream: TcpStream| {
        // Read to the end, so that the alert is not lost to a reset.
        let rest = stream.try_clone().unwrap();
        answer_tls(stream, config.clone(), well_behaved);
        hang(rest);
    };
    clinic
        .serve_raw("hook-1", demanding)
        .finds("client-certificate-required", "certificate required");
    clinic.serve_raw("hook-1", hang).finds("timeout", "context deadline exceeded");
}

#[test]
fn faults_of_the_reply() {
    let clinic = Clinic::new("dr-reply");
    clinic.healthy().configure(|it| it["clientConfig"]["service"]["path"] = json!("/validate"));
    clinic.finds("bad-path", "could not find the requested resource");
    let answers: [(Answer, &str); 4] = [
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
    for (answer, error) in answers {
        clinic.serve("hook-1", &clinic.leaf(), answer).configure(|_| ());
        assert!(
            clinic.finds("bad-response", error)["message"]
                .as_str()
                .unwrap()
                .starts_with("calls pod/dr-reply/hook-1")
        );
    }
}

#[test]
fn a_webhook_that_fails_only_for_real_requests_is_seen_to_fail_open() {
    let clinic = Clinic::new("dr-open");
    let picky: Answer = |path, review| {
        if review["request"]["userInfo"]["username"] == "admin" {
            (500, json!("no"))
        } else {
            well_behaved(path, review)
        }
    };
    clinic
        .serve("hook-1", &clinic.leaf(), picky)
        .configure(|it| it["failurePolicy"] = json!("Ignore"));
    let report = clinic.report_after_a_real_call("").expect(1);
    clinic.space.admit().unwrap();
    assert_eq!(report.codes(), ["failing-open"]);
    assert_eq!(report.json()["webhooks"][0]["verdict"]["fail_is"], "not-safe");

    // Once it is mended, what went unchecked before is still told.
    clinic.healthy();
    let report = wait::for_value("it is mended", || {
        Some(clinic.doctor("").json()).filter(|it| state(it, "real-call") == "passed")
    });
    assert_eq!(
        (&report["problems"][0]["severity"], &report["webhooks"][0]["verdict"]["fail_is"]),
        (&json!("warning"), &json!("unknown"))
    );
}

#[test]
fn a_webhook_that_gates_its_own_pods() {
    let clinic = Clinic::new("dr-deadlock");
    let gate = |it: &mut Value| it["rules"][0]["resources"] = json!(["pods", "configmaps"]);
    let problem = clinic.configure(gate).finds("self-deadlock", "no endpoints available");
    let pod = clinic.space.object(
        "v1 Pod",
        "hook-1",
        json!({ "spec": { "containers": [{ "name": "app", "image": "none" }] } }),
    );
    assert!(clinic.space.api.try_apply(&pod, "").unwrap_err().contains("failed calling webhook"));
    clinic.mend(&problem);

    clinic.healthy().configure(|it| {
        gate(it);
        it["failurePolicy"] = json!("Ignore");
    });
    let verdict = clinic.doctor("").json()["webhooks"][0]["verdict"].take();
    assert!(
        verdict["fail_is"] == "not-safe"
            && verdict["reason"].as_str().unwrap().contains("its own Pods"),
        "{verdict}"
    );
}

#[test]
fn managers_that_contest_a_field_are_named() {
    let clinic = Clinic::new("dr-contest");
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/dr-contest";
    let set = |manager: &str, field: &str, value: Value| {
        let patch =
            json!([{ "op": "add", "path": format!("/webhooks/0/{field}"), "value": value }]);
        clinic
            .space
            .api
            .call(
                "PATCH",
                &format!("{path}?fieldManager={manager}"),
                Some(("json-patch+json", &patch)),
            )
            .unwrap();
    };
    clinic.healthy();
    for _ in 0..3 {
        clinic.configure(|_| ());
        set(
            "enforcer",
            "namespaceSelector/matchExpressions",
            json!([{ "key": "control-plane", "operator": "DoesNotExist" }]),
        );
    }
    let refusal = clinic
        .space
        .api
        .try_apply(&clinic.space.configuration("Validating", &[clinic.webhook()]), "force=false")
        .unwrap_err();
    assert!(refusal.contains("conflict with \"enforcer\""), "{refusal}");
    wait::until("it is called", || state(&clinic.doctor("").json(), "real-call") == "passed");
    let message = clinic.first_problem("field-conflict")["message"].to_string();
    assert!(message.contains("enforcer set its namespaceSelector right after gitops"), "{message}");

    clinic.space.api.delete(path);
    let mut webhook = clinic.webhook();
    webhook["clientConfig"]["caBundle"] = json!("Cg==");
    let file = clinic
        .space
        .dir
        .write("manifest.json", clinic.space.configuration("Validating", &[webhook]).to_string());
    clinic.space.server.shell(&format!("kubectl apply -f {}", file.display())).expect(0);
    set("injector", "clientConfig/caBundle", json!(base64(clinic.ca.pem())));
    wait::until("it is called", || state(&clinic.doctor("").json(), "real-call") == "passed");
    let message = clinic.first_problem("field-conflict")["message"].to_string();
    assert!(
        message.contains("caBundle declared by kubectl-client-side-apply and changed by injector"),
        "{message}"
    );
}

/// Nothing enforces a mesh or a policy here, so the servers act out what each would do.
#[test]
fn a_mesh_or_a_network_policy_is_blamed_only_when_the_path_fails() {
    let clinic = Clinic::new("dr-mesh");
    let space = &clinic.space;
    define(space.server, "security.istio.io", "PeerAuthentication", &["v1beta1"]);
    let containers = json!([{ "name": "app", "image": "none", "ports": [{ "name": "tls", "containerPort": PORT }] }, { "name": "istio-proxy", "image": "none" }]);
    let pod = space.apply("v1 Pod", "meshed", json!({ "metadata": { "labels": { "app": "hook" } }, "spec": { "containers": containers } }));
    let reachable_at = |address: &str, port_name: &str| {
        space.mark_running(&pod, address, "2020-01-01T00:00:00Z");
        space.endpoint("meshed", "hook", address, port_name);
        space.api.patch(&space.path("v1 Service", "hook"), &json!({ "spec": { "ports": [{ "name": port_name, "port": 443, "targetPort": PORT }] } }));
    };
    reachable_at(&listen(close), "http");
    let problem = clinic.configure(|_| ()).finds("mesh-intercepts", "EOF");
    space.server.shell(problem["fix"].as_str().unwrap()).expect(0);
    clinic.first_problem("connection-closed");
    let authentication = |name, spec: Value| {
        space.apply("security.istio.io/v1beta1 PeerAuthentication", name, json!({ "spec": spec }))
    };
    authentication("default", json!({ "mtls": { "mode": "STRICT" } }));
    assert!(
        clinic.first_problem("mesh-intercepts")["message"].as_str().unwrap().contains("mutual TLS")
    );
    let exception = authentication(
        "hook",
        json!({ "selector": { "matchLabels": { "app": "hook" } }, "portLevelMtls": { "9443": { "mode": "PERMISSIVE" } } }),
    );
    clinic.first_problem("connection-closed");
    space.api.delete(&exception);

    let only_pods = json!({ "podSelector": {}, "ingress": [{ "from": [{ "podSelector": {} }] }, { "ports": [{ "port": 8080 }] }] });
    space.apply("networking.k8s.io/v1 NetworkPolicy", "only-pods", json!({ "spec": only_pods }));
    let config = Arc::new(net::server_config(&clinic.leaf()));
    reachable_at(&listen(move |stream| answer_tls(stream, config.clone(), well_behaved)), "https");
    wait::until("calls pass", || space.admit().is_ok());
    clinic.doctor("").expect(0);
    reachable_at(&listen(hang), "https");
    let problem = clinic.finds("network-policy", "context deadline exceeded");
    space.server.shell(problem["fix"].as_str().unwrap()).expect(0);
    clinic.first_problem("timeout");
}

#[test]
fn api_services_and_conversion_webhooks_are_walked_too() {
    let clinic = Clinic::new("dr-others");
    let space = &clinic.space;
    clinic.healthy();
    let apply = |ca: &Ca| {
        let (mut service, mut crd) = (space.api_service(), space.converted_definition());
        service["spec"]["caBundle"] = json!(base64(ca.pem()));
        crd["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] = json!(base64(ca.pem()));
        [service, crd].map(|object| space.api.apply(&object))
    };
    let paths = apply(&clinic.ca);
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
    assert_eq!(real_calls(&clinic.doctor("").expect(0).json()), ["passed"; 2]);

    apply(&Ca::new("Other"));
    for path in ["/apis/dr-others.example.com/v1", "/apis/dr-others.example.org/v1/widgets"] {
        wait::until("it fails", || {
            space
                .api
                .call("GET", path, None)
                .is_err_and(|error| error.contains("unknown authority"))
        });
    }
    let report = clinic.doctor("").expect(1);
    assert_eq!(
        (report.codes(), real_calls(&report.json())),
        (vec!["ca-mismatch".to_owned(); 2], vec![json!("failed"); 2])
    );
    space.api.delete(&paths[0]);
}

#[test]
fn the_users_own_object_is_tried_where_no_other_fits() {
    let clinic = Clinic::new("dr-file");
    clinic.healthy().configure(|it| {
        it["matchConditions"] =
            json!([{ "name": "mine", "expression": "object.metadata.name == 'mine'" }])
    });
    clinic.space.dir.write("mine.yaml", "\u{feff}# Mine\r\n---\r\napiVersion: v1\r\nkind: ConfigMap\r\nmetadata:\r\n  name: mine\r\n");
    assert_eq!(
        state(
            &clinic.report_after_a_real_call("--dry-run-file mine.yaml").expect(0).json(),
            "real-call"
        ),
        "passed"
    );
    assert_eq!(state(&clinic.doctor("").expect(0).json(), "real-call"), "not-checked");
    assert!(clinic.space.api.get(&clinic.space.path("v1 ConfigMap", "mine")).is_null());
    for (text, complaint) in [
        ("", "holds no object"),
        ("a: [hunter2", "is not YAML"),
        ("kind: Nothing", "does not serve"),
    ] {
        clinic.space.dir.write("bad.yaml", text);
        let said = clinic.doctor("--dry-run-file bad.yaml").expect(2).stderr;
        assert!(said.contains(complaint) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn fifty_webhooks_of_which_five_hang_are_all_diagnosed() {
    let clinic = Clinic::new("dr-fifty");
    clinic.healthy().space.service("stuck");
    clinic.space.pod("stuck-1", "stuck", &listen(hang), json!({}));
    let webhook = |number: usize| {
        let mut webhook = clinic.webhook();
        (webhook["name"], webhook["timeoutSeconds"]) =
            (json!(format!("n{number}.dr-fifty.example.com")), json!(10));
        webhook["objectSelector"] = json!({ "matchLabels": { "for": number.to_string() } });
        webhook["clientConfig"]["service"]["name"] =
            json!(if number.is_multiple_of(10) { "stuck" } else { "hook" });
        webhook
    };
    clinic.space.api.apply(
        &clinic.space.configuration("Validating", &(0..50).map(webhook).collect::<Vec<_>>()),
    );
    let start = Instant::now();
    let report = clinic.doctor("").expect(1);
    println!("doctor on 50 webhooks, 5 of them hanging: {:.1?}", start.elapsed());
    assert_eq!(
        (items(&report.json()["webhooks"]).len(), report.codes()),
        (50, vec!["timeout".to_owned(); 5])
    );
}
