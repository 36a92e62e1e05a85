//! `certshift.dev/on-change-for` and `certshift.dev/window`.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;
use testkit::{Ca, Spec};

use super::{DEPLOYMENT, EAGER, env, reports};
use crate::space::Space;

/// A daily window that opens in eleven to twelve hours.
fn closed_window() -> String {
    let hour = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() / 3600 + 12) % 24;
    format!("{hour:02}:00-{hour:02}:30")
}

#[test]
fn each_source_gets_its_own_mode() {
    let space = Space::new("per-source");
    let _operator = space.operator(EAGER);
    space.set("ConfigMap", "ca", json!({ "a": "1" }));
    for name in ["tls", "other"] {
        space.set("Secret", name, json!({ "a": "1" }));
    }
    let sources = json!([{ "configMap": { "name": "ca" } }, { "secret": { "name": "tls" } }, { "secret": { "name": "other" } }]);
    let web = space.workload(
        DEPLOYMENT,
        "web",
        "",
        json!({ "volume": { "projected": { "sources": sources } } }),
    );
    let modes = "configmap/ca=restart, secret/tls=reload-or-restart";
    space.annotate(&web, "certshift.dev/on-change-for", json!(modes));
    space.fingerprint(&web);

    space.set("Secret", "other", json!({ "a": "2" }));
    space.set("Secret", "tls", json!({ "a": "2" }));
    assert!(
        space.wait_for_event("web", "Refreshed").ends_with("because secret/per-source/tls changed")
    );
    assert!(space.verdict("secret/tls").starts_with("reload-or-restart current"));
    assert!(space.verdict("secret/other").starts_with("ignore unknown"));
    space.set("ConfigMap", "ca", json!({ "a": "2" }));
    space.wait_for_restarts("web", 1);
    assert_eq!(
        space.events("web", "Restarted"),
        ["restart, because configmap/per-source/ca changed"]
    );

    space.annotate(&web, "certshift.dev/on-change-for", json!("ca=restart"));
    assert!(space.wait_for_event("web", "InvalidConfig").contains("like secret/NAME=restart"));
}

#[test]
fn a_window_holds_only_restarts_and_is_no_warning() {
    let space = Space::new("window");
    let operator = space.operator(EAGER);
    space.annotate("/api/v1/namespaces/window", "certshift.dev/window", json!(closed_window()));
    space.password("one");
    space.set("Secret", "files", json!({ "a": "1" }));
    let uses = json!({ "env": [env("A", "secret", "db", "password")], "volume": { "secret": { "secretName": "files" } } });
    let web = space.workload(DEPLOYMENT, "web", "auto", uses);
    space.fingerprint(&web);
    space.settle();

    space.password("two");
    space.set("Secret", "files", json!({ "a": "2" }));
    space.wait_for_event("web", "Refreshed");
    assert_eq!(space.restarts("web"), 0);
    let report = space.run("status secret/db").expect(0).stdout;
    assert!(report.contains("stale: waits for its certshift.dev/window"), "{report}");
    assert!(!reports(&operator, "window/web"));

    space.annotate(&web, "certshift.dev/window", json!("00:00-24:00"));
    space.wait_for_restarts("web", 1);
}

#[test]
fn a_restart_does_not_wait_for_the_window_while_the_old_certificate_expires() {
    let space = Space::new("window-tls");
    let _operator = space.operator(EAGER);
    space.annotate("/api/v1/namespaces/window-tls", "certshift.dev/window", json!(closed_window()));
    space.settle();
    let ca = Ca::new("issuer");
    let certificate = |hours: i64| ca.issue(&Spec::new("web").seconds(-60, hours * 3600)).pem;
    for (name, hours) in [("soon", 2), ("later", 72)] {
        space.set("Secret", name, json!({ "tls.crt": certificate(hours) }));
        let uses = json!({ "volume": { "secret": { "secretName": name } } });
        space.fingerprint(&space.workload(DEPLOYMENT, name, "restart", uses));
    }
    for name in ["later", "soon"] {
        space.set("Secret", name, json!({ "tls.crt": certificate(2000) }));
    }
    space.wait_for_restarts("soon", 1);
    space.settle();
    assert_eq!(space.restarts("later"), 0);
}
