//! A `ServiceCertificate` whose Secret, state or Namespace is not as it should be.

use serde_json::json;
use testkit::wait;

use crate::backend::SECRET;
use crate::space::Space;

#[test]
fn a_compromised_ca_stays_while_an_immutable_secret_keeps_its_leaf() {
    let space = Space::new("immutable-leaf");
    let _operator = space.operator("");
    let (certificate, configuration, traffic) = space.running_webhook(json!({}));
    let (old, secret) = (space.bundle(&configuration), space.path("v1 Secret", SECRET));
    space.api.patch(&secret, &json!({ "immutable": true }));
    assert_eq!(space.wait_for_problem(&certificate, "cannot-write")["severity"], "warning");

    space.run("rotate hook --compromised --yes").expect(0);
    space.wait_for_condition(&certificate, "Ready", "CannotWrite");
    let both = space.bundle(&configuration);
    assert!(both.contains(&old) && both.matches("BEGIN").count() == 2);
    traffic.assert_none_failed("immutable Secret");

    space.api.delete(&secret);
    space.wait_for_condition(&certificate, "Ready", "Written");
    assert!(!space.bundle(&configuration).contains(&old));
}

#[test]
fn a_service_moves_to_another_resource_with_no_failed_call() {
    let space = Space::new("moves");
    let _operator = space.operator("");
    let (first, configuration, traffic) = space.running_webhook(json!({}));
    let old = space.bundle(&configuration);
    let second = |services| {
        space.certificate("second", json!({ "secretName": "second", "services": services }))
    };
    space.wait_for_condition(&second(json!([{ "name": "other" }])), "Ready", "Written");

    let moved = second(json!([{ "name": "other" }, { "name": "hook" }]));
    space.wait_for_condition(&moved, "Ready", "ClaimConflict");
    space.certificate("hook", json!({ "services": [{ "name": "spare" }] }));
    space.wait_for_problem(&first, "name-dropped");
    let status = space.wait_for_condition(&moved, "Verified", "Stale");
    assert_eq!(
        (&status["phase"], &status["heldBy"][0]),
        (&json!("Switching"), &json!("pod/moves/hook-1"))
    );
    assert!(space.bundle(&configuration).contains(&old));
    traffic.assert_none_failed("moved Service");
}

#[test]
fn a_namespace_that_is_made_again_gets_a_new_ca_and_unused_state_is_deleted() {
    let (home, space) = (Space::new("state-home"), Space::new("made-again"));
    let state = home.path("v1 Secret", "ca.made-again.hook-tls");
    let start = |flags: &str| {
        let operator = home.unconfined_operator(&format!("-n made-again {flags}"));
        operator.process.wait_for("leading");
        operator
    };
    let mut operator = start("");
    let certificate = space.certificate("hook", json!({}));
    space.wait_for_condition(&certificate, "Ready", "Written");
    space.run("rotate hook --authority").expect(0);
    space.wait_for_phase(&certificate, "Trusting");
    let old = space.secret_key(SECRET, "ca.crt");

    // No controller runs here that would empty the Namespace and finalize it.
    let namespace = "/api/v1/namespaces/made-again";
    for path in [&certificate, &space.path("v1 Secret", SECRET), namespace] {
        space.api.delete(path);
    }
    let mut finalized = space.api.get(namespace);
    finalized["spec"]["finalizers"] = json!([]);
    space.api.call("PUT", &format!("{namespace}/finalize"), Some(("json", &finalized))).unwrap();
    space.api.wait_for(namespace, "is gone", |it| it.is_null());
    let space = Space::new("made-again");
    wait::until("it takes new objects", || {
        space.api.try_apply(&space.object("v1 ConfigMap", "any", json!({})), "").is_ok()
    });
    space.certificate("hook", json!({}));
    assert_eq!(space.wait_for_condition(&certificate, "Ready", "Written")["phase"], "Steady");
    assert!(!old.contains(&space.secret_key(SECRET, "ca.crt")));

    operator.process.stop();
    let _operator = start("--keep-unused-state 2s");
    let kept = space
        .certificate("kept", json!({ "secretName": "kept", "services": [{ "name": "kept" }] }));
    space.wait_for_condition(&kept, "Ready", "Written");
    space.api.delete(&certificate);
    space.api.wait_for(&state, "is deleted", |it| it.is_null());
    assert!(!home.secret_key("ca.made-again.kept", "state.json").is_empty());
}
