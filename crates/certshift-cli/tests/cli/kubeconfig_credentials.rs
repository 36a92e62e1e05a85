//! The credentials of a kubeconfig's user: tokens, certificates and exec plugins.

use serde_json::{Value, json};
use testkit::{Process, forms, net, wait};

use crate::cluster::{Cluster, REVOKED, SECRET, assert_fails};

/// A user whose plugin runs `script`, and adds what it was told to the file `runs`.
fn plugin(script: &str) -> Value {
    json!({ "exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", format!("echo \"$KUBERNETES_EXEC_INFO\" >> runs; {script}"), SECRET],
        "env": [{ "name": "TOKEN", "value": "from-env" }],
        "provideClusterInfo": true,
    } })
}

fn printing(status: Value) -> Value {
    plugin(&format!("printf %s '{}'", json!({ "kind": "ExecCredential", "status": status })))
}

#[test]
fn the_credentials_are_those_that_kubectl_sends() {
    let cluster = Cluster::start();
    cluster.dir.write("kube/token", "filed\r\n");
    for (user, header) in [
        (json!({ "tokenFile": "token", "token": "", "as": "" }), "Bearer filed"),
        (json!({ "tokenFile": "token", "token": "inline" }), "Bearer filed"),
        (json!({ "tokenFile": "missing", "token": "inline\n" }), "Bearer inline"),
        (json!({ "token": "inline", "exec": { "command": "false" } }), "Bearer inline"),
        (json!({ "username": "a", "password": "b" }), "Basic YTpi"),
        (json!({ "client-key": "unused" }), ""),
        (plugin("echo \"status: {token: $TOKEN}\""), "Bearer from-env"),
    ] {
        cluster.configure(json!({}), user).status(&[]).expect(0);
        assert_eq!(cluster.authorizations(), [header]);
    }
}

#[test]
fn no_credentials_are_sent_over_plain_http() {
    let cluster = Cluster::start_with(|_| None);
    let entry = json!({ "server": cluster.address, "certificate-authority-data": "" });
    cluster.configure(entry, json!({ "token": SECRET })).status(&[]).expect(0);
    assert_eq!(cluster.authorizations(), [""]);
}

#[test]
fn a_client_certificate_comes_from_data_files_or_a_plugin() {
    let cluster = Cluster::start_with(|ca| Some(net::demanding_server_config(&ca.leaf("api"), ca)));
    let leaf = cluster.ca.intermediate("users").leaf("admin");
    cluster.dir.write("kube/both.pem", leaf.combined());
    let (chain, key) = (forms::base64(&leaf.chain), forms::base64(&leaf.key));
    for user in [
        json!({ "client-certificate-data": chain, "client-key-data": format!("{}\n{}", &key[..64], &key[64..]) }),
        json!({ "client-certificate": "both.pem", "client-key": "both.pem" }),
        printing(json!({ "clientCertificateData": leaf.chain, "clientKeyData": leaf.key })),
    ] {
        cluster.configure(json!({}), user).status(&[]).expect(0);
    }
}

#[test]
fn a_plugin_runs_once_unless_its_token_expires() {
    for (expires, is_once) in
        [(None, true), (Some("2999-01-01T00:00:00Z"), true), (Some("2001-01-01T00:00:00Z"), false)]
    {
        let cluster = Cluster::start();
        let user = printing(json!({ "token": "t", "expirationTimestamp": expires }));
        cluster.configure(json!({}), user).status(&[]).expect(0);
        let runs = cluster.dir.read("runs");
        assert_eq!(runs.lines().count() == 1, is_once, "{runs}");
        let told: Value = serde_json::from_str(runs.lines().next().unwrap()).unwrap();
        assert_eq!(told["spec"]["interactive"], false);
        assert_eq!(told["spec"]["cluster"]["server"], format!("https://{}", cluster.address));
    }
}

#[test]
fn a_daemon_fetches_its_token_again_after_a_401() {
    for user in
        [json!({ "tokenFile": "token" }), plugin("echo \"status: {token: $(cat kube/token)}\"")]
    {
        let cluster = Cluster::start();
        cluster.dir.write("kube/token", REVOKED);
        let arguments = format!("operator --admin {}", net::free_address());
        let _operator = Process::start(&mut cluster.configure(json!({}), user).command(&arguments));
        let has_sent = |token| cluster.authorizations().contains(&format!("Bearer {token}"));
        wait::until("the old token is sent", || has_sent(REVOKED));
        cluster.dir.write("kube/token", "new");
        wait::until("the new token is sent", || has_sent("new"));
    }
}

#[test]
fn a_fault_in_the_credentials_is_named_and_not_quoted() {
    let cluster = Cluster::start();
    let (chain, other) = (forms::base64(cluster.ca.leaf("a").chain), cluster.ca.leaf("b").key);
    let oidc = |token: &str| json!({ "auth-provider": { "name": "oidc", "config": { "id-token": token } } });
    let expired = format!("{SECRET}.{}.x", forms::base64(r#"{"exp":1}"#));
    for (user, status, message) in [
        (
            json!({ "token": format!("{SECRET}\nb") }),
            2,
            "token of user u in kube/config is empty, or has a line break",
        ),
        (
            json!({ "tokenFile": SECRET }),
            2,
            "tokenFile of user u in kube/config names a file that does not exist",
        ),
        (json!({ "client-certificate-data": chain }), 2, "has a client certificate but no key"),
        (
            json!({ "client-certificate-data": chain, "client-key": SECRET.repeat(99) }),
            2,
            "belongs in client-key-data",
        ),
        (
            json!({ "client-certificate-data": chain, "client-key-data": forms::base64(other) }),
            2,
            "does not belong to",
        ),
        (
            json!({ "exec": { "command": "no-such-plugin" } }),
            2,
            "no-such-plugin of user u in kube/config was not found",
        ),
        (
            json!({ "exec": { "command": "no-such-plugin", "installHint": "get\nit" } }),
            2,
            "fix: get it",
        ),
        (json!({ "exec": { "command": "./config" } }), 2, "cannot be run: Permission denied"),
        (
            json!({ "exec": { "command": "true", "interactiveMode": "Always" } }),
            2,
            "needs a terminal",
        ),
        (plugin("echo $0; exit 3"), 2, "failed with exit status 3"),
        (plugin("echo please log in >&2; false"), 2, "please log in"),
        (plugin("echo $0"), 2, "printed no valid ExecCredential"),
        (plugin("exec yes"), 2, "printed more than the limit of 1 MiB"),
        (printing(json!({ "clientKeyData": SECRET })), 2, "neither a token nor a certificate"),
        (json!({ "auth-provider": { "name": "gcp" } }), 2, "use an exec plugin"),
        (oidc(SECRET), 1, "id-token is not a valid JWT"),
        (oidc(&expired), 1, "id-token has expired, and cannot be refreshed"),
    ] {
        assert_fails(cluster.configure(json!({}), user).status(&[]), status, message);
    }
    let current = format!("a.{}.x", forms::base64(r#"{"exp":9999999999}"#));
    cluster.configure(json!({}), oidc(&current)).status(&[]).expect(0);
    assert_eq!(cluster.authorizations(), [format!("Bearer {current}")]);
}
