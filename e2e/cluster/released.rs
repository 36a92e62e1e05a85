//! Nothing that a release offered in a cluster has disappeared: JSON fields, metrics, and the
//! annotations and labels that certshift writes.

use serde_json::{Value, json};
use testkit::kube::{ApiServer, base64};
use testkit::node::Tree;
use testkit::released::{admin_endpoint, assert_kept, json_fields, metrics};
use testkit::{Ca, Process, net, wait};

use crate::backend::{Backend, SECRET};
use crate::on_change::{DEPLOYMENT, env};
use crate::space::{Space, install_definitions, object};

#[test]
fn output_of_the_operator_the_agent_and_their_commands() {
    // The agent and `status` look at every Node, so other tests must not share this server.
    let server = ApiServer::start();
    install_definitions(&server);
    let space = Space::on(&server, "released");
    let operator = space.operator("--debounce 0s --cluster-api");
    let certificate = space.certificate("hook", json!({}));
    space.wait_for_condition(&certificate, "Ready", "Written");
    space.service("hook");
    let _backend = Backend::start(&space, "hook-1", json!({}));
    let (mut healthy, mut broken) = (space.webhook("hook"), space.webhook("missing"));
    healthy["failurePolicy"] = json!("Ignore");
    broken["failurePolicy"] = json!("Ignore");
    broken["clientConfig"]["caBundle"] = json!(base64(Ca::new("other").pem()));
    space.api.apply(&space.configuration("Validating", &[healthy, broken]));
    space.wait_for_condition(&certificate, "Verified", "Current");

    space.set("Secret", "db", json!({ "password": "one" }));
    let uses = json!({ "env": [env("PASSWORD", "secret", "db", "password")] });
    let deployment = space.workload(DEPLOYMENT, "app", "restart", uses);
    space.fingerprint(&deployment);
    space.set("Secret", "db", json!({ "password": "two" }));
    space.wait_for_event("app", "Restarted");

    let labels = json!({ "node-role.kubernetes.io/control-plane": "" });
    let node =
        space.api.apply(&object("v1 Node", "cp1", json!({ "metadata": { "labels": labels } })));
    let (files, agent) = (Tree::new(-300, 65), net::free_address());
    let root = files.dir.path().display();
    let _agent = Process::start(
        &mut space.command(&format!("node agent --root {root} --node-name cp1 --admin {agent}")),
    );
    wait::until("the node is renewed", || {
        net::metric(&agent, "certshift_node_last_renewal_timestamp_seconds", "").is_some()
    });

    let mut entries = admin_endpoint("operator", &operator.admin);
    entries.extend(admin_endpoint("node agent", &agent));
    for command in
        ["status", "status secret/db", "check --cluster", "doctor --direct", "node resume"]
    {
        entries.extend(json_fields(command, &space.run(&format!("{command} -o json")).json()));
    }
    entries.extend(metrics("check --cluster", &space.run("check --cluster -o prometheus").stdout));
    entries
        .extend(json_fields("ServiceCertificate status", &space.api.get(&certificate)["status"]));

    space.run("rotate hook").expect(0);
    let secret = space.path("v1 Secret", SECRET);
    for path in [&certificate, &secret, &deployment, &node] {
        entries.extend(own_metadata(&space.api.get(path)));
    }
    assert_kept("output-cluster", entries);
}

/// The annotations and labels of certshift on `object`, with the fields of those that hold JSON.
fn own_metadata(object: &Value) -> Vec<String> {
    let kind = object["kind"].as_str().unwrap();
    let places = [&object["metadata"], &object["spec"]["template"]["metadata"]];
    let maps =
        places.into_iter().flat_map(|metadata| [&metadata["annotations"], &metadata["labels"]]);
    let own = maps
        .filter_map(Value::as_object)
        .flatten()
        .filter(|(name, _)| name.contains("certshift.dev/"));
    own.flat_map(|(name, text)| {
        let content = serde_json::from_str(text.as_str().unwrap()).ok().filter(Value::is_object);
        json_fields(&format!("{kind} {name}"), &content.unwrap_or_else(|| text.clone()))
    })
    .collect()
}
