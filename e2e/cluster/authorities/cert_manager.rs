//! Feeding a ClusterIssuer. The tests play cert-manager's part, and sign with OpenSSL.

use serde_json::{Value, json};
use testkit::kube::{ApiServer, base64};
use testkit::{Ca, wait};

use super::{AUTHORITY, ROTATE, count_cas, start_operator, start_server};
use crate::backend::SECRET;
use crate::space::{Space, define, items, object};

const CERTIFICATE: &str = "cert-manager.io/v1 Certificate";
const ISSUER_SECRET: &str = "signer";

fn install(server: &ApiServer) {
    for kind in ["Certificate", "ClusterIssuer"] {
        define(server, "cert-manager.io", kind, &["v1"]);
    }
    let spec = json!({ "ca": { "secretName": ISSUER_SECRET } });
    server.client.apply(&object(
        "cert-manager.io/v1 ClusterIssuer",
        "internal",
        json!({ "spec": spec }),
    ));
}

fn feeding(adopts: bool) -> Value {
    json!({ "certManager": { "clusterIssuer": "internal" }, "adopt": adopts })
}

/// Makes or renews the Certificate `name` and its Secret of the same name, as a CA issuer does.
fn issue(issuer: &Space<'_>, space: &Space<'_>, name: &str) -> String {
    let spec =
        json!({ "secretName": name, "issuerRef": { "name": "internal", "kind": "ClusterIssuer" } });
    let path = space.apply(CERTIFICATE, name, json!({ "spec": spec }));
    let ca = issuer.secret_key(ISSUER_SECRET, "tls.crt");
    space.dir.write("signer.pem", format!("{ca}{}", issuer.secret_key(ISSUER_SECRET, "tls.key")));
    let sign = format!(
        "cd {} && openssl req -new -x509 -CA signer.pem -CAkey signer.pem -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
         -subj /CN=hook -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:hook.{}.svc -keyout leaf.key -out leaf.crt",
        space.dir.path().display(),
        space.name
    );
    space.server.shell(&sign).expect(0);
    space.set("Secret", name, json!({ "tls.crt": space.dir.read("leaf.crt"), "tls.key": space.dir.read("leaf.key"), "ca.crt": ca }));
    let ready = json!({ "type": "Ready", "status": "True" });
    space.api.patch(&format!("{path}/status"), &json!({ "status": { "conditions": [ready] } }));
    path
}

/// The names of the Certificates that have the condition `Issuing`. Their other condition must be there still.
fn issuing(space: &Space<'_>) -> Vec<String> {
    let all = space.api.get("/apis/cert-manager.io/v1/certificates");
    let is_issuing = |it: &&Value| match items(&it["status"]["conditions"]) {
        [ready, issuing] => {
            (&ready["type"], &issuing["type"], &issuing["status"])
                == (&json!("Ready"), &json!("Issuing"), &json!("True"))
        }
        _ => false,
    };
    items(&all["items"])
        .iter()
        .filter(is_issuing)
        .map(|it| it["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn the_issuer_gets_the_key_in_switching_and_the_old_ca_stays_until_no_leaf_is_from_it() {
    let server = start_server();
    let (issuer, shop) = (Space::on(&server, "cert-manager"), Space::on(&server, "shop"));
    let _operator = start_operator(&shop);
    shop.set_selected(true);
    shop.authority(feeding(false));
    assert_eq!(shop.wait_for_problem(AUTHORITY, "not-found")["severity"], "warning");
    let first = shop.wait_for_bundle();
    install(&server);
    issuer.api.wait_for(&issuer.path("v1 Secret", ISSUER_SECRET), "exists", |it| !it.is_null());
    assert_eq!(issuer.secret_key(ISSUER_SECRET, "tls.crt"), first);
    shop.wait_for_condition(AUTHORITY, "NamesIsolated", "NeedsApprover");

    // A webhook's certificate gets a leaf, and its caBundle nothing.
    let configuration =
        shop.api.apply(&shop.configuration("Validating", &[shop.webhook("called")]));
    let spec = json!({ "secretName": "called", "authorityRef": { "name": "internal" }, "services": [{ "name": "called" }] });
    shop.wait_for_condition(&shop.certificate("called", spec), "Ready", "Refused");
    assert_eq!(shop.bundle(&configuration), "");
    shop.api.delete(&configuration);

    for name in [SECRET, "b", "c", "d", "e", "f", "g"] {
        issue(&issuer, &shop, name);
    }
    let lacking = shop.replica("hook-1");
    shop.wait_for_problem(AUTHORITY, "no-trust");
    shop.run(ROTATE).expect(0);
    let status = shop.wait_until_held_by("Trusting", "deployment/shop/hook");
    assert!(
        status["reason"].as_str().unwrap().contains("does not mount configmap/shop/internal-ca"),
        "{status}"
    );
    assert_eq!(
        (issuer.secret_key(ISSUER_SECRET, "tls.crt"), issuing(&shop)),
        (first.clone(), Vec::new())
    );

    // Its successor mounts the ConfigMap too, and then fails to reload its leaf.
    let mut pod = shop.api.get(&lacking.pod);
    let address = pod["status"]["podIP"].as_str().unwrap().to_owned();
    let mount = json!({ "name": "ca", "mountPath": "/ca" });
    pod["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap().push(mount);
    pod["spec"]["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "name": "ca", "configMap": { "name": "internal-ca" } }));
    let metadata = json!({ "labels": { "app": "hook" }, "annotations": { "certshift.dev/on-change": "reload" } });
    let successor =
        shop.apply("v1 Pod", "hook-2", json!({ "metadata": metadata, "spec": pod["spec"] }));
    shop.mark_running(&successor, &address, "2020-01-01T00:00:00Z");
    lacking.state.stop_reloading();
    shop.api
        .patch(&format!("{}/status", lacking.pod), &json!({ "status": { "phase": "Succeeded" } }));

    let asked =
        wait::for_value("five are asked for", || Some(issuing(&shop)).filter(|it| it.len() >= 5));
    assert_eq!(asked.len(), 5);
    let second = issuer.secret_key(ISSUER_SECRET, "tls.crt");
    assert_eq!(shop.wait_for_bundle(), format!("{first}{second}"));
    let mut reissued = 0;
    wait::until("all seven are reissued", || {
        for name in issuing(&shop) {
            issue(&issuer, &shop, &name);
            reissued += 1;
        }
        reissued == 7
    });
    let status = shop.wait_until_held_by("Switching", "pod/shop/hook-2");
    assert_eq!(status["consumers"][0]["basis"], "seen");
    lacking.state.restart(crate::backend::ClientCas::None);
    shop.wait_for_phase(AUTHORITY, "Steady");
    assert_eq!((shop.wait_for_bundle(), issuing(&shop)), (second.clone(), Vec::new()));

    // Whoever may write the issuer's Secret cannot have a CA adopted through it.
    shop.authority(feeding(true));
    let rogue = Ca::new("rogue");
    issuer.set(
        "Secret",
        ISSUER_SECRET,
        json!({ "tls.crt": rogue.pem(), "tls.key": rogue.own.key }),
    );
    shop.wait_for_condition(AUTHORITY, "Ready", "FieldConflict");
    assert_eq!(shop.wait_for_bundle(), second);
}

#[test]
fn a_ca_in_use_is_adopted_only_when_asked_and_when_no_certificate_writes_it() {
    let server = start_server();
    let (issuer, shop) = (Space::on(&server, "cert-manager"), Space::on(&server, "shop"));
    install(&server);
    let old = Ca::from_spec(&Ca::spec("in use").days(-1, 1000), None);
    issuer.set(
        "Secret",
        ISSUER_SECRET,
        json!({ "tls.crt": old.pem(), "tls.key": old.own.key, "ca.crt": old.pem() }),
    );
    issue(&issuer, &shop, "app");
    let _operator = start_operator(&shop);
    shop.set_selected(true);
    shop.authority(feeding(false));
    shop.wait_for_condition(AUTHORITY, "Ready", "NotOurs");

    let spec = json!({ "secretName": ISSUER_SECRET, "isCA": true, "issuerRef": { "name": "self-signed" } });
    let writer = issuer.apply(CERTIFICATE, "root", json!({ "spec": spec }));
    shop.wait_for_condition(AUTHORITY, "Ready", "FieldConflict");
    shop.authority(feeding(true));
    shop.wait_for_condition(AUTHORITY, "Ready", "FieldConflict");
    assert!(shop.api.get(&shop.config_map()).is_null());
    issuer.api.delete(&writer);
    assert_eq!(shop.wait_for_bundle().trim(), old.pem().trim());
    shop.member();

    // A Pod that was created before its Secret has waited for it, and needs no restart.
    let spec = json!({ "secretName": "early", "issuerRef": { "name": "internal", "kind": "ClusterIssuer" } });
    let certificate = shop.apply(CERTIFICATE, "early", json!({ "spec": spec }));
    let mounts =
        json!([{ "name": "tls", "mountPath": "/tls" }, { "name": "ca", "mountPath": "/ca" }]);
    let volumes = json!([{ "name": "tls", "secret": { "secretName": "early" } }, { "name": "ca", "configMap": { "name": "internal-ca" } }]);
    let spec = json!({ "containers": [{ "name": "app", "image": "none", "volumeMounts": mounts }], "volumes": volumes });
    let written = shop.api.get(&shop.config_map())["metadata"]["creationTimestamp"].take();
    let early = wait::for_value("a Pod is younger than the ConfigMap", || {
        let path = shop.apply("v1 Pod", "early", json!({ "spec": spec }));
        let is_younger = shop.api.get(&path)["metadata"]["creationTimestamp"] != written;
        if !is_younger {
            shop.api.delete(&path);
        }
        is_younger.then_some(path)
    });
    issue(&issuer, &shop, "early");
    shop.api.patch(&format!("{certificate}/status"), &json!({ "status": { "revision": 1 } }));
    shop.mark_running(&early, "10.0.0.2", "2020-01-01T00:00:00Z");
    assert_eq!(
        shop.wait_for_condition(AUTHORITY, "Verified", "Current")["consumers"][0]["basis"],
        "started"
    );
    [early, certificate].iter().for_each(|path| shop.api.delete(path));
    assert_eq!(
        (shop.wait_for_phase(AUTHORITY, "Steady")["counts"]["namespaces"].as_u64(), issuing(&shop)),
        (Some(1), Vec::new())
    );

    // Each of these would be cut off by a rotation, and so holds it.
    let outside = Space::on(&server, "outside");
    let unselected = issue(&issuer, &outside, "app");
    shop.wait_for_problem(AUTHORITY, "forbidden");
    shop.run(ROTATE).expect(0);
    let mut webhook = shop.webhook("elsewhere");
    (webhook["rules"], webhook["clientConfig"]["caBundle"]) = (json!([]), json!(base64(old.pem())));
    shop.wait_until_held_by("Trusting", "certificate/outside/app");
    let configuration = shop.api.apply(&shop.configuration("Validating", &[webhook]));
    shop.wait_for_problem(AUTHORITY, "refused");
    shop.api.delete(&unselected);
    shop.wait_until_held_by(
        "Trusting",
        "validatingwebhookconfiguration/shop (elsewhere.shop.example.com)",
    );
    let trusts = json!({ "name": "CA", "valueFrom": { "secretKeyRef": { "name": "app", "key": "ca.crt" } } });
    let spec = json!({ "containers": [{ "name": "app", "image": "none", "env": [trusts] }] });
    let client = shop.apply("v1 Pod", "client", json!({ "spec": spec }));
    shop.mark_running(&client, "10.0.0.1", "2020-01-01T00:00:00Z");
    shop.wait_for_problem(AUTHORITY, "no-trust");
    shop.api.delete(&configuration);
    shop.wait_until_held_by("Trusting", "pod/shop/client");
    shop.api.delete(&client);

    wait::until("its Certificate is asked for", || issuing(&shop) == ["app"]);
    shop.wait_until_held_by("Switching", "certificate/shop/app");
    issue(&issuer, &shop, "app");
    shop.wait_for_phase(AUTHORITY, "Steady");
    let bundle = shop.wait_for_bundle();
    assert!(count_cas(&bundle) == 1 && bundle == issuer.secret_key(ISSUER_SECRET, "tls.crt"));
    assert_ne!(bundle.trim(), old.pem().trim());
}
