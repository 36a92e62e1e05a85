//! What one namespace's user can and cannot do to another under a shared CA.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use serde_json::json;
use testkit::kube::base64;
use testkit::{Ca, net, wait};

use super::{AUTHORITY, ROTATE, count_cas, start_operator, start_server};
use crate::backend::{self, PORT, SECRET};
use crate::space::Space;
use crate::webhook::CERTIFICATE;

/// Whether Go, OpenSSL and rustls each take the leaf in `secret` for `host`.
fn verdicts(space: &Space<'_>, secret: &str, hosts: &[&str]) -> Vec<[bool; 3]> {
    let [leaf, key, cas] = ["tls.crt", "tls.key", "ca.crt"].map(|it| space.secret_key(secret, it));
    let config = Arc::new(net::server_config_of(&leaf, &key));
    let address = backend::listen(move |stream| {
        backend::answer_tls(stream, config.clone(), |_, _| (200, json!("hello")))
    });
    let ca_file = space.dir.write("ca.crt", &cas).display().to_string();
    let leaf_file = space.dir.write("leaf.crt", &leaf).display().to_string();
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(der(&cas)).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
    let judge = |host: &&str| {
        let passes = |script: String| space.server.shell(&script).status == 0;
        [
            passes(format!(
                "KUBECONFIG= kubectl --token x --server https://{address}:{PORT} --certificate-authority {ca_file} --tls-server-name {host} get --raw /"
            )),
            passes(format!("openssl verify -CAfile {ca_file} -verify_hostname {host} {leaf_file}")),
            verifier
                .verify_server_cert(
                    &der(&leaf),
                    &[],
                    &(*host).try_into().unwrap(),
                    &[],
                    UnixTime::now(),
                )
                .is_ok(),
        ]
    };
    hosts.iter().map(judge).collect()
}

#[test]
fn no_name_passes_for_another_namespace_and_no_edit_changes_anyones_trust() {
    let server = start_server();
    // The names are chosen so that each short form would be someone else's.
    let [shop, svc, com] = ["shop", "svc", "com"].map(|name| Space::on(&server, name));
    let _operator = start_operator(&shop);
    com.set("ConfigMap", "internal-ca", json!({ "ca.crt": "mine" }));
    shop.authority(json!({}));
    let victim = shop.member();
    let issue = |space: &Space<'_>, name: &str, mut spec: serde_json::Value| {
        space.set_selected(true);
        (spec["secretName"], spec["authorityRef"]) =
            (json!(format!("{name}-tls")), json!({ "name": "internal" }));
        space.wait_for_condition(
            &space.apply(CERTIFICATE, name, json!({ "spec": spec })),
            "Ready",
            "Written",
        );
    };
    for name in ["shop", "hook"] {
        svc.apply("v1 Service", name, json!({ "spec": { "clusterIP": "None" } }));
    }
    issue(&svc, "hook.shop", json!({ "services": [{ "name": "shop" }, { "name": "hook" }] }));
    issue(&com, "example", json!({ "services": [{ "name": "example" }] }));
    // With no DNS name in a leaf, OpenSSL falls back on the common name.
    issue(&svc, "hook.shop.svc", json!({ "usages": ["server"] }));

    let others =
        ["hook.shop.svc", "hook.shop.svc.cluster.local", "hook.shop", "hook", "example.com"];
    for (space, secret) in
        [(&svc, "hook.shop-tls"), (&com, "example-tls"), (&svc, "hook.shop.svc-tls")]
    {
        assert_eq!(verdicts(space, secret, &others), [[false; 3]; 5], "{secret}");
    }
    assert_eq!(verdicts(&shop, SECRET, &others[..2]), [[true; 3]; 2]);
    wait::until("the headless Service has its wildcards", || {
        verdicts(&svc, "hook.shop-tls", &["db-0.hook.svc.svc.cluster.local"]) == [[true; 3]]
    });

    // Someone else's ConfigMap is reported, and holds nothing.
    let problem = shop.wait_for_problem(AUTHORITY, "not-ours");
    assert_eq!(
        [&problem["source"], &problem["severity"]],
        ["configmap/com/internal-ca", "warning"]
    );

    let (first, rogue) = (svc.wait_for_bundle(), Ca::new("rogue"));
    let with_rogue = format!("{first}{}", rogue.pem());
    let versions = || {
        [shop.config_map(), shop.path("v1 Secret", SECRET)]
            .map(|it| shop.api.get(&it)["metadata"]["resourceVersion"].take())
    };
    let before = versions();
    svc.set("ConfigMap", "internal-ca", json!({ "ca.crt": with_rogue }));
    svc.set("Secret", "hook.shop-tls", json!({ "ca.crt": with_rogue }));
    let ca = shop.api.get(AUTHORITY)["status"]["authorities"][0]["sha256"].take();
    let request = json!({ "version": 1, "authorities": [ca], "compromised": [ca] }).to_string();
    svc.annotate(&svc.path(CERTIFICATE, "hook.shop"), "certshift.dev/rotate", json!(request));
    assert_eq!(svc.wait_for_bundle(), first);
    wait::until("ca.crt is repaired", || svc.secret_key("hook.shop-tls", "ca.crt") == first);

    // A leaf from a CA of its own, with the record removed and adopt set, stays in its own Secret.
    let leaf = rogue.leaf("example.com.svc");
    let data = json!({ "tls.crt": base64(&leaf.pem), "tls.key": base64(&leaf.key), "ca.crt": base64(rogue.pem()) });
    let patch =
        json!({ "metadata": { "annotations": { "certshift.dev/written": null } }, "data": data });
    com.api.patch(&com.path("v1 Secret", "example-tls"), &patch);
    com.api.patch(&com.path(CERTIFICATE, "example"), &json!({ "spec": { "adopt": true } }));
    wait::until("it has moved back", || com.secret_key("example-tls", "ca.crt") == first);
    assert_eq!((versions(), shop.wait_for_bundle()), (before, first.clone()));

    shop.run(&format!("{ROTATE} --wait --timeout 2m")).expect(0);
    let second = shop.wait_for_bundle();
    assert!(count_cas(&second) == 1 && second != first && second != rogue.pem());
    assert_eq!(com.api.get(&com.config_map())["data"]["ca.crt"], "mine");
    shop.wait_for_condition(&victim, "Ready", "Written");
    shop.wait_for_condition(AUTHORITY, "NamesIsolated", "Derived");

    // Once it has the CA, it holds a rotation until it has the next, and then its Pods do.
    com.api.delete(&com.config_map());
    com.wait_for_bundle();
    com.api.patch(
        &com.config_map(),
        &json!({ "metadata": { "labels": { "certshift.dev/authority": null } } }),
    );
    let trusts = json!({ "name": "CA", "valueFrom": { "configMapKeyRef": { "name": "internal-ca", "key": "ca.crt" } } });
    let spec = json!({ "containers": [{ "name": "app", "image": "none", "env": [trusts] }] });
    com.mark_running(
        &com.apply("v1 Pod", "client", json!({ "spec": spec })),
        "10.0.0.1",
        "2020-01-01T00:00:00Z",
    );
    shop.api.wait_for(AUTHORITY, "counts the Pod", |it| {
        it["status"]["consumers"][0]["name"] == "pod/com/client"
    });
    shop.run(ROTATE).expect(0);
    shop.api.wait_for(AUTHORITY, "is held by it", |it| {
        it["status"]["heldBy"][0] == "configmap/com/internal-ca"
    });
    com.set("ConfigMap", "internal-ca", json!({ "ca.crt": shop.wait_for_bundle() }));
    shop.wait_until_held_by("Trusting", "pod/com/client");
}
