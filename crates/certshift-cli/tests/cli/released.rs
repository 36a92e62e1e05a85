//! Nothing that a release offered has disappeared. `e2e/cluster/released.rs` has the part that
//! needs an API server.

use certshift_core::Code;
use serde_json::Value;
use testkit::node::{PKI, Tree};
use testkit::released::{admin_endpoint, assert_kept, json_fields, metrics};
use testkit::{Ca, Dir, Spec, net, wait};

use crate::help::{self, Help};
use crate::run::{configured, start};
use crate::support::{Daemon, call};

#[test]
fn commands_and_flags() {
    let mut entries = Vec::new();
    for Help { command, flags, .. } in help::of_every_command() {
        let details =
            flags.iter().flat_map(|(syntax, description)| flag_details(syntax, description));
        entries.extend(details.map(|detail| format!("{command} {detail}")));
        entries.push(command);
    }
    assert_kept("flags", entries);
}

fn flag_details(syntax: &str, description: &str) -> Vec<String> {
    // The name of a value is free to change, but not whether there is one.
    let (names, value) =
        syntax.split_once(['<', '[']).map_or((syntax, ""), |(names, _)| (names, " VALUE"));
    let names: Vec<_> = names.split([',', ' ']).filter(|name| !name.is_empty()).collect();
    let name = names.last().copied().unwrap_or("ARGUMENT");
    let note = |label: &str| Some(description.split_once(label)?.1.split_once(']')?.0);
    // A default of several words describes a rule, and is free to be reworded.
    let default = note("[default: ").filter(|text| !text.contains(' ') && name != "ARGUMENT");
    let choices = note("[possible values: ").into_iter().flat_map(|list| list.split(", "));
    let mut details = vec![format!("{name}{value}")];
    details.extend(
        names
            .first()
            .filter(|short| **short != name)
            .map(|short| format!("{name} is also {short}")),
    );
    details.extend(default.map(|text| format!("{name} defaults to {text}")));
    details.extend(choices.map(|choice| format!("{name} takes {choice}")));
    details
}

#[test]
fn problem_codes() {
    assert_kept("problem-codes", Code::ALL.iter().map(ToString::to_string));
}

#[test]
fn annotations_and_labels() {
    use certshift_kube::annotations::*;
    let names = [
        AUTHORITY_LABEL,
        CERTIFICATES,
        CERTIFICATE_EXPIRES,
        DELAY,
        DELIVERY,
        EVICTING,
        FINGERPRINT,
        HALTED,
        IMMUTABLE_UID,
        MANAGED_LABEL,
        NAMESPACE_UID,
        NUDGED_OWNERS,
        NUDGING,
        ON_CHANGE,
        ON_CHANGE_FOR,
        REFRESHED_AT,
        REFRESH_PREFIX,
        RENEWAL_SEEN,
        RESTARTED_AT,
        ROTATE,
        ROTATION,
        UNUSED_SINCE,
        WINDOW,
        WRITTEN,
    ];
    assert_kept("annotations", names.map(str::to_owned));
}

#[test]
fn configuration_of_run() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    dir.write("run.toml", include_str!("../../../../released/run.toml"));
    dir.write("revoked.crl", ca.crl(1, &[]));
    dir.write("password", "secret");
    call(&dir, "run run.toml --dry-run").expect(0);
}

#[test]
fn crd_fields() {
    assert_crd_is_kept("generate crd", "crd-fields");
    assert_crd_is_kept("generate crd clusterauthorities", "cluster-authority-fields");
}

fn assert_crd_is_kept(command: &str, list: &str) {
    let crd: Value = serde_saphyr::from_str(&call(&Dir::new(), command).expect(0).stdout).unwrap();
    let spec = &crd["spec"];
    let mut entries =
        vec![format!("{} {} {}", crd["metadata"]["name"], spec["names"]["kind"], spec["scope"])];
    entries.extend(
        spec["names"]["shortNames"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|name| format!("short name {name}")),
    );
    for version in
        spec["versions"].as_array().unwrap().iter().filter(|version| version["served"] == true)
    {
        let name = version["name"].as_str().unwrap();
        let columns = version["additionalPrinterColumns"].as_array().unwrap();
        entries.extend(columns.iter().map(|column| format!("{name} column {}", column["name"])));
        schema_fields(name, &version["schema"]["openAPIV3Schema"], &mut entries);
    }
    assert_kept(list, entries);
}

fn schema_fields(path: &str, schema: &Value, entries: &mut Vec<String>) {
    entries.push(format!("{path} {}", schema["type"]));
    entries.extend(
        schema["enum"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|value| format!("{path} takes {value}")),
    );
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        if !schema["required"]
            .as_array()
            .is_some_and(|required| required.contains(&name.as_str().into()))
        {
            entries.push(format!("{path} is optional"));
        }
        schema_fields(&path, field, entries);
    }
    if schema["items"].is_object() {
        schema_fields(&format!("{path}[]"), &schema["items"], entries);
    }
}

#[test]
fn chart_values() {
    let values: Value =
        serde_saphyr::from_str(include_str!("../../../../deploy/chart/values.yaml")).unwrap();
    assert_kept("chart-values", json_fields("values", &values));
}

#[test]
fn output_of_run_proxy_and_watch() {
    let (listen, upstream) = (net::free_address(), net::echo_server());
    let dir = configured(&format!(
        "verify = [\"{listen}\"]\n[[proxy]]\nlisten = \"{listen}\"\nupstream = \"{upstream}\"\n\
         cert = \"web/tls.crt\"\nkey = \"web/tls.key\"\nclient-ca = [\"web/ca.crt\"]\n"
    ));
    let mut run = start(&dir);
    let status = wait::for_value("its consumers are known", || {
        let status = call(&dir, "status --config run.toml -o json").json();
        (status["consumers"][0]["evidence"] == "current").then_some(status)
    });
    let watch = Daemon::start(
        &dir,
        &format!("watch --cert web/tls.crt --key web/tls.key --verify {listen} --exec true"),
    );
    wait::until("it has verified", || watch.metric("certshift_watch_delivered", "") == Some(1));

    let mut entries = json_fields("status --config", &status);
    entries.extend(admin_endpoint("run", &run.admin));
    entries.extend(admin_endpoint("watch", &watch.admin));
    run.process.stop();
    entries.extend(json_fields(
        "status --config",
        &call(&dir, "status --config run.toml -o json").json(),
    ));
    assert_kept("output-host", entries);
}

#[test]
fn output_of_check() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    dir.write("files/expiring.crt", ca.issue(&Spec::new("web").days(-89, 1)).pem);
    dir.write("files/damaged.crt", "damaged");
    dir.write("files/admin.conf", Tree::new(-1, 364).kubeconfig(&ca.leaf("admin")));
    let check = format!("check files {}", net::tls_server(&ca.leaf("served")));
    let mut entries = json_fields("check", &call(&dir, &format!("{check} -o json")).json());
    entries.extend(metrics(
        "check -o prometheus",
        &call(&dir, &format!("{check} -o prometheus")).stdout,
    ));
    entries.extend(admin_endpoint("check", &Daemon::start(&dir, &check).admin));
    assert_kept("output-check", entries);
}

#[test]
fn output_of_node() {
    let tree = Tree::new(-300, 65);
    std::fs::remove_file(tree.dir.join(PKI).join("front-proxy-ca.key")).unwrap();
    let fields = |command: &str| {
        let output = call(&tree.dir, &format!("node {command} --root . -o json"));
        json_fields(&format!("node {command}"), &output.json())
    };
    assert_kept(
        "output-node",
        ["check", "renew", "rollback", "rollback --list"].into_iter().flat_map(fields),
    );
}

#[test]
fn output_of_doctor_explain() {
    let causes = call(&Dir::new(), "doctor --explain EOF -o json").expect(0).json();
    assert_kept("output-explain", json_fields("doctor --explain", &causes));
}
