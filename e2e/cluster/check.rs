//! `check --cluster` beyond TLS Secrets.

use serde_json::{Value, json};
use testkit::kube::base64;
use testkit::{Ca, Spec};

use crate::space::Space;

fn problems(report: &Value) -> Vec<String> {
    let describe = |problem: &Value| format!("{} {}", problem["code"], problem["source"]);
    report["problems"].as_array().unwrap().iter().map(|it| describe(it).replace('"', "")).collect()
}

#[test]
fn any_key_of_any_secret_or_config_map_is_read() {
    let space = Space::new("any-key");
    let old = Ca::from_spec(&Ca::spec("mesh").days(-400, -1), None);
    let (good, rekeyed) = (Ca::new("team"), Ca::new("team"));
    let admin = good.issue(&Spec::new("admin").days(-9, -1));
    let kubeconfig = format!(
        "kind: Config\nclusters: [{{name: c, cluster: {{certificate-authority: /etc/passwd}}}}]\n\
         users: [{{name: admin, user: {{client-certificate-data: {}}}}}]",
        base64(&admin.pem)
    );
    let istio = json!({ "type": "istio.io/ca-root", "data": { "ca-cert.pem": base64(old.pem()) } });
    space.apply("v1 Secret", "istio", istio);
    space.set("Secret", "linkerd", json!({ "crt.pem": good.pem(), "key.pem": old.own.key }));
    space.set(
        "Secret",
        "rekeyed",
        json!({ "tls.crt": good.leaf("web").pem, "ca.crt": rekeyed.pem() }),
    );
    space.set("Secret", "workload", json!({ "value": kubeconfig }));
    space.set(
        "ConfigMap",
        "roots",
        json!({ "ca-bundle.crt": old.pem(), "list": good.crl_for_days(1, -9, -1, &[]) }),
    );
    let der = json!({ "binaryData": { "ca": testkit::forms::base64(&old.own.der) } });
    space.apply("v1 ConfigMap", "der", der);

    assert_eq!(
        problems(&space.run("check --cluster -n any-key -o json").expect(1).json()),
        [
            "expired configmap/any-key/der (ca)",
            "expired configmap/any-key/roots (ca-bundle.crt)",
            "expired configmap/any-key/roots (list)",
            "expired secret/any-key/istio (ca-cert.pem)",
            "expired secret/any-key/workload (value) (user admin)",
            "key-mismatch secret/any-key/linkerd (key.pem)",
            "ca-mismatch secret/any-key/rekeyed (tls.crt)",
        ]
    );
    let metrics = space.run("check --cluster -n any-key -o prometheus").stdout;
    let labels =
        r#"configmap_namespace="any-key",configmap_name="roots",configmap_key="ca-bundle.crt""#;
    assert!(metrics.contains(&format!("x509_cert_expired{{{labels}")), "{metrics}");
}

#[test]
fn what_a_healthy_cluster_holds_besides_is_no_problem() {
    let space = Space::new("stock");
    let expired = Ca::from_spec(&Ca::spec("old root").days(-900, -1), None);
    let public: String = (0..20).map(|it| Ca::new(&format!("root {it}")).own.pem).collect();
    let public = public + expired.pem();
    let keystore = include_bytes!("../../crates/certshift-core/tests/samples/modern.p12");
    space.set("ConfigMap", "kube-root-ca.crt", json!({ "ca.crt": Ca::new("kubernetes").pem() }));
    space.set("ConfigMap", "public", json!({ "ca-certificates.crt": public }));
    space.set("Secret", "public", json!({ "ca.crt": public }));
    space.set(
        "ConfigMap",
        "texts",
        json!({
            "notes.md": "-----BEGIN CERTIFICATE-----\n…\n-----END CERTIFICATE-----",
            "ca.crt": "CHANGE ME",
            "kubeconfig.conf": "kind: Config\nclusters: [{cluster: {certificate-authority: /absent}}]",
        }),
    );
    let java = json!({ "data": { "keystore.p12": testkit::forms::base64(keystore) } });
    space.apply("v1 Secret", "java", java);
    let report = space.run("check --cluster -n stock -o json").expect(0).json();
    assert_eq!(
        report["not_checked"],
        json!([
            "configmap/stock/texts (notes.md), whose PEM is not whole",
            "secret/stock/java (keystore.p12), which is encrypted",
            "the roots in 1 public root bundle"
        ])
    );

    // Only so many values of one object are decrypted.
    space.dir.write("password", "swordfish");
    let copies: serde_json::Map<_, _> =
        (0..6).map(|it| (format!("{it}.p12"), json!(testkit::forms::base64(keystore)))).collect();
    space.apply("v1 Secret", "java", json!({ "data": copies }));
    let report = space.run("check --cluster -n stock -o json --password-file password").json();
    let count = |field: &str| report[field].to_string().matches("secret/stock/java").count();
    assert_eq!((count("certificates"), count("not_checked")), (4, 2));

    // kubeadm encrypts what it uploads, under the usual names.
    let mut uploaded =
        space.object("v1 Secret", "kubeadm-certs", json!({ "data": { "ca.crt": "AAECAw==" } }));
    uploaded["metadata"]["namespace"] = json!("kube-system");
    space.api.apply(&uploaded);
    let system = space.run("check --cluster -n kube-system -o json").json();
    assert!(!system["problems"].to_string().contains("kubeadm-certs"), "{system}");
}

#[test]
fn a_role_that_covers_no_config_maps_still_passes_and_is_told() {
    let space = Space::new("secrets-only");
    space.set("Secret", "web", json!({ "tls.crt": Ca::new("root").leaf("web").pem }));
    let rbac = "rbac.authorization.k8s.io";
    let groups = ["admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io"];
    let rules = json!([
        { "apiGroups": [""], "resources": ["secrets"], "verbs": ["list"] },
        { "apiGroups": groups, "resources": ["*"], "verbs": ["list"] },
    ]);
    let binding = json!({
        "roleRef": { "apiGroup": rbac, "kind": "ClusterRole", "name": "secrets-only" },
        "subjects": [{ "apiGroup": rbac, "kind": "User", "name": "secrets-only" }],
    });
    for (kind, fields) in
        [("ClusterRole", json!({ "rules": rules })), ("ClusterRoleBinding", binding)]
    {
        space.api.apply(&crate::space::object(
            &format!("{rbac}/v1 {kind}"),
            "secrets-only",
            fields,
        ));
    }
    space.act_as(Some("secrets-only"));
    testkit::wait::until("the role applies", || {
        space.run("check --cluster -n secrets-only").status == 0
    });
    assert!(
        space.run("check --cluster -n secrets-only").stdout.contains("not checked: ConfigMaps")
    );
}
