//! Faults that only new connections meet, while the API server's open ones still work.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use testkit::{net, wait};

use super::fixture::{WebhookFixture, close, hop_state, plain};
use crate::backend::keep_answering_tls;

/// Has the API server open its connections, and then gives every new one to `fault`.
fn break_new_connections(name: &str, fault: fn(TcpStream)) -> WebhookFixture<'static> {
    let fixture = WebhookFixture::new(name);
    let config = Arc::new(net::server_config(&fixture.leaf()));
    let is_broken = Arc::new(AtomicBool::new(false));
    let flag = is_broken.clone();
    fixture.serve_raw("hook-1", move |stream| {
        if flag.load(Ordering::Relaxed) {
            fault(stream);
        } else {
            keep_answering_tls(stream, config.clone());
        }
    });
    fixture.configure(|it| it["failurePolicy"] = json!("Ignore"));
    wait::until("it is called", || hop_state(&fixture.doctor("").json(), "real-call") == "passed");
    // With no port-forward, only the API server can show that a new connection works.
    let report = fixture.space.run(&format!("doctor -n {name} -o json")).expect(0).json();
    assert_eq!(hop_state(&report, "connection"), "passed", "{report}");
    is_broken.store(true, Ordering::Relaxed);
    fixture
}

#[test]
fn a_port_that_has_stopped_serving_tls_is_found_while_real_calls_pass() {
    let fixture = break_new_connections("dr-pooled-plain", plain);
    let report = fixture.doctor("").expect(1);
    assert_eq!(report.codes(), ["not-tls"]);
    let report = report.json();
    assert_eq!(["connection", "real-call"].map(|it| hop_state(&report, it)), ["failed", "passed"]);
    assert_eq!(report["webhooks"][0]["verdict"]["fail_is"], "not-safe");
}

#[test]
fn the_pod_proxys_own_open_connection_hides_nothing() {
    let fixture = break_new_connections("dr-pooled-closed", close);
    let report = fixture.space.run("doctor -n dr-pooled-closed -o json").expect(1);
    assert_eq!(report.codes(), ["connection-closed"]);
    let states = ["connection", "reply", "real-call"].map(|it| hop_state(&report.json(), it));
    assert_eq!(states, ["failed", "passed", "passed"]);
}
