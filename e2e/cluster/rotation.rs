//! CA rotations under requests through the API server.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use testkit::kube::unbase64;
use testkit::{Process, wait};

use crate::backend::{Backend, SECRET};
use crate::space::{Space, items};
use crate::webhook::Traffic;

impl Space<'_> {
    /// Two Pods behind a `Fail` webhook, under traffic. Returns the paths of the certificate and of
    /// the configuration.
    pub(crate) fn running_webhook(&self, spec: Value) -> (String, String, Traffic) {
        let configuration =
            self.api.apply(&self.configuration("Validating", &[self.webhook("hook")]));
        self.service("hook");
        let backends = ["hook-1", "hook-2"].map(|name| Backend::start(self, name, json!({})));
        let certificate = self.certificate("hook", spec);
        self.wait_for_condition(&certificate, "Verified", "Current");
        (
            certificate,
            configuration,
            self.admissions(|| backends.iter().any(|it| it.state.admitted.load(Relaxed) > 0)),
        )
    }
}

#[test]
fn a_webhook_an_api_service_and_a_conversion_webhook_come_through() {
    let space = Space::new("all-kinds");
    let operator = space.operator("");
    let (certificate, configuration, admissions) =
        space.running_webhook(json!({ "authority": { "soak": "2s" } }));
    let (service, crd) =
        (space.api.apply(&space.api_service()), space.api.apply(&space.converted_definition()));
    let widget = space.object("all-kinds.example.org/v1 Widget", "one", json!({}));
    wait::until("a widget is converted", || space.api.try_apply(&widget, "").is_ok());
    let [aggregated, converted] =
        ["/apis/all-kinds.example.com/v1/things".to_owned(), testkit::kube::path_of(&widget)].map(
            |path| {
                let api = space.api.clone();
                api.wait_for(&path, "is served", |answer| !answer.is_null());
                Traffic::start(move || api.call("GET", &path, None))
            },
        );
    let old = space.bundle(&configuration);

    let progress = space.run("rotate hook --authority --wait").expect(0).stdout;
    assert!(
        progress.contains("Trusting: soaking")
            && progress.contains("Switching: soaking")
            && progress.ends_with("done\n"),
        "{progress}"
    );
    let new = space.secret_key(SECRET, "ca.crt");
    assert!(new != old && new.matches("BEGIN").count() == 1);
    assert_eq!(space.bundle(&configuration), new);
    assert_eq!(unbase64(&space.api.get(&service)["spec"]["caBundle"]), new);
    assert_eq!(
        unbase64(&space.api.get(&crd)["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"]),
        new
    );
    assert_eq!(
        space
            .secret_key("ca.all-kinds.hook-tls", "state.json")
            .matches("BEGIN PRIVATE KEY")
            .count(),
        1
    );

    let leaf = space.secret_key(SECRET, "tls.crt");
    space.run("rotate hook --wait").expect(0);
    assert!(
        space.secret_key(SECRET, "tls.crt") != leaf && space.secret_key(SECRET, "ca.crt") == new
    );
    admissions.assert_none_failed("admission");
    aggregated.assert_none_failed("APIService");
    converted.assert_none_failed("conversion");

    let key = space.secret_key(SECRET, "tls.key");
    let said = [
        operator.process.log(),
        space.api.get(&certificate).to_string(),
        space.api.get("/api/v1/namespaces/all-kinds/events").to_string(),
    ];
    assert!(
        said.iter()
            .all(|text| !text.contains(key.lines().nth(2).unwrap()) && !text.contains("PRIVATE"))
    );
    space.api.delete(&service);
}

#[test]
fn a_request_that_no_operator_takes_up_says_so_and_is_met_once_one_runs() {
    let space = Space::new("no-operator");
    let mut operator = space.operator("");
    let (_, _, traffic) = space.running_webhook(json!({}));
    operator.process.stop();

    let mut waiting = Process::start(&mut space.command("rotate hook --wait"));
    waiting.wait_for("waiting for the operator; run certshift status");
    let _operator = space.operator("");
    assert_eq!(waiting.wait(), 0);
    traffic.assert_none_failed("late rotation");
}

#[test]
fn a_pod_that_never_reloads_holds_the_rotation_is_named_and_keeps_working() {
    let space = Space::new("never-reloads");
    let _operator = space.operator("");
    let (certificate, configuration, traffic) =
        space.running_webhook(json!({ "authority": { "soak": "1s" } }));
    let frozen = Backend::start(&space, "frozen", json!({}));
    frozen.state.stop_reloading();
    wait::until("it serves", || frozen.state.admitted.load(Relaxed) > 0);
    let old = space.bundle(&configuration);

    let mut waiting = Process::start(&mut space.command("rotate hook --authority --wait"));
    let problem = space.wait_for_problem(&certificate, "stale");
    assert_eq!(problem["source"], "pod/never-reloads/frozen");
    assert!(problem["fix"].as_str().unwrap().contains("on-change: restart"));
    let status = space.wait_for_condition(&certificate, "Verified", "Stale");
    assert_eq!(
        (&status["phase"], &status["heldBy"]),
        (&json!("Switching"), &json!(["pod/never-reloads/frozen"]))
    );
    assert!(space.bundle(&configuration).contains(&old));
    waiting.wait_for("pod/never-reloads/frozen has a leaf from another CA");
    let served = frozen.state.admitted.load(Relaxed);
    wait::until("it still serves", || frozen.state.admitted.load(Relaxed) > served);

    frozen.state.reloads.store(true, Relaxed);
    assert_eq!(waiting.wait(), 0);
    assert!(!space.bundle(&configuration).contains(&old));
    traffic.assert_none_failed("held rotation");
}

#[test]
fn a_clients_trust_counts_only_after_a_restart_or_when_it_says_that_it_reloads() {
    let space = Space::new("clients");
    let _operator = space.operator("");
    space.service("hook");
    let spec = json!({ "usages": ["server", "client"], "services": [{ "name": "hook", "ports": [443] }], "authority": { "soak": "1s" } });
    let reloads = json!({ "annotations": { "certshift.dev/on-change": "reload" } });
    Backend::start(&space, "reloads", reloads);
    let silent = Backend::start(&space, "silent", json!({}));
    let certificate = space.certificate("hook", spec);
    space.wait_for_condition(&certificate, "Verified", "Unverified");

    space.run("rotate hook --authority").expect(0);
    let problem = space.wait_for_problem(&certificate, "unverified");
    assert_eq!(problem["source"], "pod/clients/silent");
    assert!(problem["fix"].as_str().unwrap().contains("spec.authority.unverified: soak"));
    let status = space.api.get(&certificate)["status"].clone();
    assert_eq!(
        (&status["phase"], &status["heldBy"]),
        (&json!("Trusting"), &json!(["pod/clients/silent"]))
    );

    let bases: Vec<_> = items(&status["consumers"]).iter().map(|it| it["basis"].as_str()).collect();
    assert_eq!(bases, [None, Some("declared")]);

    wait::until("a restart in each phase has ended the rotation", || {
        let status = space.api.get(&certificate)["status"].take();
        if status["consumers"][0]["evidence"] == "unverified" {
            space.restart_container(&silent.pod);
        }
        status["phase"] == "Steady"
    });
    let status = space.wait_for_condition(&certificate, "Verified", "Current");
    assert_eq!(status["consumers"][1]["basis"], "started", "{status}");
}

#[test]
fn a_killed_leader_and_a_reinstall_in_mid_rotation_lose_nothing() {
    let space = Space::new("reinstall");
    let flags = "--lease-duration 4s";
    let mut operator = space.operator(flags);
    let spec = json!({ "authority": { "soak": "2s" } });
    let (certificate, configuration, traffic) = space.running_webhook(spec.clone());
    let old = space.bundle(&configuration);
    space.run("rotate hook --authority").expect(0);
    space.wait_for_phase(&certificate, "Trusting");
    operator.process.kill();
    operator = space.operator(flags);
    space.wait_for_phase(&certificate, "Switching");

    // The uninstall takes the resource and the CA keys with it.
    operator.process.stop();
    space.api.delete(&certificate);
    space.api.delete(&space.path("v1 Secret", "ca.reinstall.hook-tls"));
    let both = space.bundle(&configuration);
    let _operator = space.operator(flags);
    space.certificate("hook", spec);
    space.wait_for_phase(&certificate, "Steady");
    let new = space.bundle(&configuration);
    assert!(both.contains(&old) && !both.contains(&new) && new.matches("BEGIN").count() == 1);
    traffic.assert_none_failed("reinstall");
}

#[test]
fn a_compromised_ca_goes_at_once_whatever_holds() {
    let space = Space::new("compromised");
    let _operator = space.operator("");
    let (certificate, configuration, traffic) = space.running_webhook(json!({}));
    drop(traffic);
    let old = space.bundle(&configuration);
    assert!(space.run("rotate hook --compromised").expect(2).stderr.contains("--yes"));
    assert!(
        space.run("rotate hook --compromised --dry-run").expect(0).stdout.starts_with("would ask")
    );
    assert!(space.api.get(&certificate)["metadata"]["annotations"].is_null());
    space.run("rotate hook --compromised --yes --wait").expect(0);
    assert!(!space.bundle(&configuration).contains(&old));
    wait::until("calls work again", || space.admit().is_ok());
}

#[test]
fn a_workload_that_allows_it_is_restarted_for_a_new_leaf_and_counts_only_then() {
    let space = Space::new("restarted");
    let _operator = space.operator("--debounce 0s");
    let certificate = space.certificate("hook", json!({ "usages": ["client"] }));
    let (deployment, metadata) = space.owner("web", "restart");
    let pod = space.pod("web-1", "web", &testkit::kube::pod_address(), metadata);
    let start_again = || {
        space.restart_container(&pod);
        space.api.get(&certificate)["status"]["consumers"][0]["evidence"] == "current"
    };
    space.fingerprint(&deployment);
    wait::until("it has started since the first write", start_again);

    space.run("rotate hook").expect(0);
    let status = space.wait_for_condition(&certificate, "Verified", "Stale");
    assert_eq!(status["consumers"][0]["detail"], "has not been restarted yet");
    assert_eq!(
        space.wait_for_event("web", "Restarted"),
        "restart, because secret/restarted/hook-tls changed"
    );
    wait::until("it has started since the second", start_again);
}
