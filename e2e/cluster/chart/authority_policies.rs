//! The chart's roles and policies for a `ClusterAuthority`.

use serde_json::{Value, json};
use testkit::kube::ApiServer;
use testkit::wait;

use super::ACCOUNT;
use crate::authorities::AUTHORITY;
use crate::space::{REPOSITORY, Space, define, install_definitions, object};

#[test]
fn the_operator_writes_only_its_bundles_and_the_issuer_serves_only_selected_namespaces() {
    let server = ApiServer::start();
    install_definitions(&server);
    for kind in ["Certificate", "CertificateRequest", "ClusterIssuer"] {
        define(&server, "cert-manager.io", kind, &["v1"]);
    }
    let [shop, other, issuer, _] =
        ["shop", "other", "cert-manager", "certshift"].map(|name| Space::on(&server, name));
    let values = "--set operator.certManager=true --set operator.evict=true";
    server.shell(&format!("helm template certshift {REPOSITORY}/deploy/chart -n certshift --kube-version 1.34.0 {values} | kubectl apply -f -")).expect(0);
    let account = server.client.as_user(ACCOUNT);
    let create = |name: &str, labels: Value, data: Value| {
        let config_map = shop.object(
            "v1 ConfigMap",
            name,
            json!({ "metadata": { "labels": labels }, "data": data }),
        );
        account.call(
            "POST",
            "/api/v1/namespaces/shop/configmaps?dryRun=All",
            Some(("json", &config_map)),
        )
    };
    let is_refused =
        |result: Result<Value, String>| result.is_err_and(|error| error.contains("certshift may"));
    wait::until("the policy is in force", || is_refused(create("x", json!({}), json!({}))));

    let spec = json!({ "ca": { "secretName": "signer" } });
    server.client.apply(&object(
        "cert-manager.io/v1 ClusterIssuer",
        "internal",
        json!({ "spec": spec }),
    ));
    shop.set_selected(true);
    let not_in = json!({ "key": "tier", "operator": "NotIn", "values": ["test"] });
    let selector = json!({ "matchLabels": { "mtls": "internal" }, "matchExpressions": [not_in] });
    shop.authority(
        json!({ "certManager": { "clusterIssuer": "internal" }, "namespaceSelector": selector }),
    );
    shop.act_as(Some(ACCOUNT));
    let operator = shop.unconfined_operator("--state-namespace certshift --evict");
    shop.wait_for_bundle();
    issuer.api.wait_for(&issuer.path("v1 Secret", "signer"), "exists", |it| !it.is_null());
    let client = shop
        .certificate("client", json!({ "authorityRef": { "name": "internal" }, "services": [] }));
    shop.wait_for_condition(&client, "Ready", "Written");

    // Its leaf is from no CA of the authority, so it is asked for at once.
    let foreign = testkit::Ca::new("foreign").leaf("app");
    shop.set("Secret", "app", json!({ "tls.crt": foreign.pem, "tls.key": foreign.key }));
    let issuer_ref = json!({ "name": "internal", "kind": "ClusterIssuer" });
    let certificate = shop.apply(
        "cert-manager.io/v1 Certificate",
        "app",
        json!({ "spec": { "secretName": "app", "issuerRef": issuer_ref } }),
    );
    let status = format!("{certificate}/status");
    shop.api.patch(
        &status,
        &json!({ "status": { "conditions": [{ "type": "Ready", "status": "True" }] } }),
    );
    shop.api.wait_for(&certificate, "is issuing", |it| {
        it["status"]["conditions"][1]["type"] == "Issuing"
    });
    other.run("rotate clusterauthority/internal --wait --timeout 2m").expect(0);
    shop.wait_for_condition(AUTHORITY, "Ready", "Stored");
    assert_eq!(
        operator.process.count("grant ") + operator.process.count("denied"),
        0,
        "{}",
        operator.process.log()
    );

    let (label, bundle) =
        (json!({ "certshift.dev/authority": "internal" }), json!({ "ca.crt": "x" }));
    create("another-ca", label.clone(), bundle.clone()).unwrap();
    assert!(is_refused(create("x", label.clone(), json!({ "Corefile": "x" }))));
    for name in ["certshift-rotation", "kube-root-ca.crt", "extension-apiserver-authentication"] {
        assert!(is_refused(create(name, label.clone(), bundle.clone())), "{name}");
        let spec = json!({ "namespaceSelector": {}, "configMapName": name });
        let refusal = shop.api.try_apply(
            &object("certshift.dev/v1alpha1 ClusterAuthority", "x", json!({ "spec": spec })),
            "",
        );
        assert!(refusal.unwrap_err().contains("choose another configMapName"));
    }
    let (own, foreign) = (
        shop.path("v1 ConfigMap", "internal-ca"),
        shop.set("ConfigMap", "app", json!({ "ca.crt": "theirs" })),
    );
    for (path, patch) in [
        (&foreign, json!({ "data": bundle })),
        (&foreign, json!({ "metadata": { "labels": label } })),
        (&own, json!({ "data": { "other": "x" } })),
        (&own, json!({ "immutable": true })),
        (&status, json!({ "status": { "conditions": [] } })),
        (&status, json!({ "status": { "revision": 7 } })),
    ] {
        assert!(is_refused(account.try_patch(path, &patch)), "{patch}");
    }

    let request = |space: &Space<'_>, spec: Value| {
        let request =
            space.object("cert-manager.io/v1 CertificateRequest", "x", json!({ "spec": spec }));
        space.api.try_apply(&request, "&dryRun=All").map(drop)
    };
    let leaf = json!({ "issuerRef": issuer_ref });
    let is_unselected =
        |space| request(space, leaf.clone()).is_err_and(|it| it.contains("does not select"));
    wait::until("another namespace is refused", || is_unselected(&other));
    request(&shop, leaf.clone()).unwrap();
    request(&other, json!({ "issuerRef": { "name": "internal" }, "isCA": true })).unwrap();
    assert!(
        request(&shop, json!({ "issuerRef": issuer_ref, "isCA": true }))
            .unwrap_err()
            .contains("signs no CA")
    );
    shop.api
        .patch("/api/v1/namespaces/shop", &json!({ "metadata": { "labels": { "tier": "test" } } }));
    wait::until("an expression excludes it", || is_unselected(&shop));
}
