//! The operator as a process: its Lease, its health, and an API server that goes away.

use serde_json::json;
use testkit::kube::ApiServer;
use testkit::{net, wait};

use crate::space::{Space, install_definitions};

#[test]
fn one_replica_leads_and_hands_over_when_it_stops() {
    let space = Space::new("leaders");
    let mut first = space.operator("--lease-duration 20s");
    let second = space.unconfined_operator("-n leaders --lease-duration 20s");
    second.process.wait_for("standing by");
    let leads = |admin| net::metric(admin, "certshift_leader", "");
    assert_eq!((leads(&first.admin), leads(&second.admin)), (Some(1), Some(0)));
    assert_eq!(first.process.stop(), 0);
    second.process.wait_for("leading");
    let lease = space.api.get(&space.path("coordination.k8s.io/v1 Lease", "certshift-operator"));
    assert_eq!(lease["spec"]["leaseTransitions"], 1);
}

#[test]
fn a_leader_that_was_replaced_leaves_the_lease_to_its_new_holder() {
    let space = Space::new("replaced");
    let operator = space.operator("--lease-duration 20s");
    let path = space.path("coordination.k8s.io/v1 Lease", "certshift-operator");
    let acquired = space.api.get(&path)["spec"]["acquireTime"].clone();
    space.api.wait_for(&path, "is renewed", |lease| lease["spec"]["renewTime"] != acquired);
    let spec = json!({ "holderIdentity": "other", "leaseDurationSeconds": 3600 });
    let taken = space.api.patch(&path, &json!({ "spec": spec }));
    operator.process.wait_for("standing by, because other leads");
    assert_eq!(net::metric(&operator.admin, "certshift_leader", ""), Some(0));
    assert_eq!(space.api.get(&path)["spec"], taken["spec"]);
}

#[test]
fn a_missing_permission_is_named_and_it_is_not_ready() {
    let space = Space::new("powerless");
    space.act_as(Some("nobody"));
    let operator = space.unconfined_operator("-n powerless");
    operator.process.wait_for("grant list on secrets in namespace powerless");
    assert_eq!(net::http("GET", &operator.admin, "/readyz").unwrap().0, 503);
    assert_eq!(net::http("GET", &operator.admin, "/healthz").unwrap().0, 200);
    assert!(
        space
            .run("status")
            .expect(1)
            .stderr
            .contains("grant list on servicecertificates.certshift.dev")
    );
}

#[test]
fn it_takes_up_late_crds_and_outlasts_an_outage_of_the_api_server() {
    let server = ApiServer::start();
    let space = Space::on(&server, "outage");
    let mut operator = space.unconfined_operator("--lease-duration 4s --debounce 0s");
    let readiness = || net::http("GET", &operator.admin, "/readyz").map_or(0, |(status, _)| status);
    wait::until("it is ready with no CRD", || readiness() == 200);
    assert_eq!(net::status(&operator.admin)["watches"]["scaledobjects.keda.sh"], "absent");

    install_definitions(&server);
    space.wait_for_condition(&space.certificate("hook", json!({})), "Ready", "Written");
    crate::keda::through_a_cluster_authentication(&space);

    server.halt();
    wait::until("it is not ready", || readiness() == 503);
    operator.process.wait_for("no longer leading");
    assert_eq!(net::http("GET", &operator.admin, "/healthz").unwrap().0, 200);
    assert!(space.run("status").expect(1).stderr.contains("cannot be used"));
    if cfg!(feature = "long") {
        let began = std::time::Instant::now();
        let has_lasted_a_minute = || {
            assert_eq!(net::http("GET", &operator.admin, "/healthz").unwrap().0, 200);
            (began.elapsed().as_secs() >= 60).then_some(())
        };
        wait::within(wait::LIMIT * 2, has_lasted_a_minute).unwrap();
    }
    server.resume();
    let password = "a-password-that-changed-after-the-outage";
    space.set("Secret", "db", json!({ "password": password }));
    wait::until("the change is passed on", || space.events("local", "Nudged").len() == 2);
    let later = space
        .certificate("later", json!({ "secretName": "later", "services": [{ "name": "later" }] }));
    space.wait_for_condition(&later, "Ready", "Written");
    wait::until("it is ready again", || readiness() == 200);

    let told = [
        operator.process.log(),
        net::http("GET", &operator.admin, "/metrics").unwrap().1,
        net::status(&operator.admin).to_string(),
        space.api.get("/api/v1/events").to_string(),
        space.api.get("/apis/keda.sh/v1alpha1/scaledobjects").to_string(),
    ];
    let key = space.secret_key("later", "tls.key");
    for secret in
        [password, &testkit::kube::base64(password), key.lines().nth(2).unwrap(), "PRIVATE"]
    {
        assert!(told.iter().all(|text| !text.contains(secret)), "{secret}");
    }
    assert_eq!(operator.process.stop(), 0);
    wait::until("status says that no operator runs", || {
        space.run("status later -o json").codes() == ["not-running"]
    });
}
