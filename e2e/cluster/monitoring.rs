//! The alert rules and the dashboard fit the metrics that running processes export.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use testkit::kube::tool;
use testkit::node::Tree;
use testkit::{Ca, Dir, Process, net, output, wait};

use crate::space::{REPOSITORY, Space, items};

fn promtool(arguments: &str) {
    let mut command = Command::new(tool("promtool"));
    output(
        command.args(arguments.split(' ')).current_dir(format!("{REPOSITORY}/deploy/monitoring")),
    )
    .expect(0);
}

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{REPOSITORY}/{name}")).unwrap()
}

fn metric_names(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("certshift_") || word.starts_with("x509_"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_alerts_fire_when_they_should() {
    promtool("check rules --lint-fatal alerts.yaml");
    promtool("test rules alerts.test.yaml");
}

#[test]
fn every_query_parses_and_names_only_metrics_that_are_exported() {
    let dashboard: Value = serde_json::from_str(&read("deploy/monitoring/dashboard.json")).unwrap();
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let queries: Vec<_> = targets
        .map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "5m"))
        .collect();
    let rules: Vec<_> = queries
        .iter()
        .enumerate()
        .map(|(index, query)| json!({ "record": format!("query:{index}"), "expr": query }))
        .collect();
    let dir = Dir::new();
    let file = dir.write(
        "queries.json",
        json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string(),
    );
    promtool(&format!("check rules {}", file.display()));

    let space = Space::new("monitored");
    let operator = space.operator("");
    space.wait_for_condition(&space.certificate("hook", json!({})), "Ready", "Written");
    let (files, ca) = (Tree::new(-300, 65), Ca::new("root"));
    space.dir.mount("certs", &ca.leaf("web"), &[&ca]);
    let started = [
        format!(
            "node agent --report-only --root {} --node-name monitored",
            files.dir.path().display()
        ),
        format!(
            "proxy --listen {} --upstream {} --cert certs/tls.crt --key certs/tls.key",
            net::free_address(),
            net::echo_server()
        ),
        "check certs".to_owned(),
    ]
    .map(|arguments| {
        let admin = net::free_address();
        (Process::start(&mut space.command(&format!("{arguments} --admin {admin}"))), admin)
    });

    let mut used = metric_names(&(queries.join(" ") + &read("deploy/monitoring/alerts.yaml")));
    // These need a rotation, so the tests on real clusters look for them.
    used.retain(|name| !name.starts_with("certshift_cluster_"));
    let exported = || {
        let admins = started.iter().map(|(_, admin)| admin).chain([&operator.admin]);
        let pages: String = admins
            .filter_map(|admin| net::http("GET", admin, "/metrics").ok())
            .map(|(_, page)| page)
            .collect();
        metric_names(
            &pages.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n"),
        )
    };
    let is_complete = wait::within(wait::LIMIT, || used.is_subset(&exported()).then_some(()));
    assert!(is_complete.is_some() && used.len() > 12, "{:?}", used.difference(&exported()));
    let reference = read("docs/reference/monitoring.md");
    let undocumented: Vec<_> = exported()
        .into_iter()
        .filter(|name| {
            name.strip_prefix("certshift_")
                .is_some_and(|rest| !reference.contains(&format!("`{rest}`")))
        })
        .collect();
    assert!(undocumented.is_empty(), "{undocumented:?}");
}
