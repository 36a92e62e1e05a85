//! A real etcd, which reloads its leaf but reads its CAs only when it starts.

use std::time::{Duration, Instant};

use serde_json::Value;
use testkit::Output;

use crate::lab::Lab;

const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/manifests/etcd.yaml");
/// Several soaks, after which a rotation that nothing held would have ended.
const HOLD_TIME: Duration = Duration::from_secs(30);

#[test]
fn etcd_holds_a_rotation_under_reload_and_comes_through_under_reload_or_restart() {
    let lab = Lab::up("etcd", 1, "8760h");
    lab.image("lab/etcd:1", &testkit::kube::tool("etcd").display().to_string());
    lab.install("");
    lab.beside(&format!(
        "kubectl apply -f {MANIFEST}
        kubectl rollout status deployment etcd --timeout 300s
        kubectl wait svccert etcd --for condition=Verified --timeout 120s"
    ))
    .expect(0);
    save_secret(&lab, "old");
    call(&lab, "old", "old").expect(0);
    let first_pods = pods(&lab);

    lab.beside("$CERTSHIFT rotate etcd --authority").expect(0);
    let name = format!("pod/default/{}", first_pods[0]);
    lab.wait_until("etcd is seen to lack the new CA", || is_held_by(&status(&lab), &name));
    let held = Instant::now();
    lab.wait_until("the hold has outlasted several soaks", || {
        assert_eq!(status(&lab)["phase"], "Trusting");
        held.elapsed() > HOLD_TIME
    });
    assert!(is_held_by(&status(&lab), &name), "{}", status(&lab));
    assert_eq!(pods(&lab), first_pods);
    call(&lab, "old", "old").expect(0);

    lab.beside(
        "kubectl annotate deployment etcd --overwrite certshift.dev/on-change=reload-or-restart
        kubectl wait svccert etcd --for jsonpath={.status.phase}=Steady --timeout 600s
        kubectl rollout status deployment etcd --timeout 300s",
    )
    .expect(0);
    lab.wait_until("the old Pods are gone", || pods(&lab).len() == 1);
    save_secret(&lab, "new");
    call(&lab, "new", "new").expect(0);
    let refused = call(&lab, "new", "old");
    assert!(refused.status != 0 && refused.stderr.contains("alert"), "{refused:?}");
    // etcd needs one restart to learn the new CA, and one to forget the old one.
    let revisions = lab.beside("kubectl get replicasets -l app=etcd -o name").expect(0).stdout;
    assert_eq!(revisions.lines().count(), 3, "{revisions}");
}

fn status(lab: &Lab) -> Value {
    lab.beside("kubectl get svccert etcd -o json").expect(0).json()["status"].clone()
}

fn is_held_by(status: &Value, pod: &str) -> bool {
    let entries = |list: &str| status[list].as_array().into_iter().flatten();
    status["phase"] == "Trusting"
        && entries("heldBy").any(|holder| holder.as_str().unwrap().contains(pod))
        && entries("consumers")
            .any(|it| it["name"] == pod && it["evidence"] == "stale" && it["basis"] == "seen")
}

fn pods(lab: &Lab) -> Vec<String> {
    let names = lab.beside("kubectl get pods -l app=etcd -o jsonpath={.items[*].metadata.name}");
    names.expect(0).stdout.split_whitespace().map(str::to_owned).collect()
}

fn save_secret(lab: &Lab, folder: &str) {
    lab.beside(&format!(
        r#"mkdir {folder}
        for key in ca.crt tls.crt tls.key; do
            kubectl get secret etcd-tls -o json | jq -r ".data[\"$key\"]" | base64 -d > {folder}/$key
        done"#
    ))
    .expect(0);
}

/// Calls etcd with the CAs saved in the folder `trusted`, and the certificate saved in `identity`.
fn call(lab: &Lab, trusted: &str, identity: &str) -> Output {
    lab.beside(&format!(
        "address=$(kubectl get pods -l app=etcd -o jsonpath={{.items[0].status.podIP}})
        curl -sS --fail --noproxy '*' --max-time 30 --http1.1 --tls-max 1.2 --resolve etcd.default.svc:2379:$address \
            --cacert {trusted}/ca.crt --cert {identity}/tls.crt --key {identity}/tls.key https://etcd.default.svc:2379/version"
    ))
}
