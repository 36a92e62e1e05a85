//! Finding, merging and reading the kubeconfig of a command that reaches a cluster.

use std::process::Command;

use serde_json::json;
use testkit::{Ca, Process, Spec, forms, net, output};

use crate::cluster::{Cluster, SECRET, assert_fails};

#[test]
fn a_kubeconfig_is_read_however_it_was_saved() {
    let cluster = Cluster::start();
    let text = cluster.kubeconfig(json!({}), json!({ "token": "t" }));
    let mut all = forms::encodings(&text);
    all.push(("numeric name", text.replace(": x", ": 12").into()));
    all.push((
        "null and unknown fields",
        format!("preferences:\nextensions:\nnew: [1]\n{text}").into(),
    ));
    let contexts = "contexts:\n- {name: a, context: {namespace: a}}\n- {context: {cluster: null}}";
    let users = "users:\n- {name: a, user: {auth-provider: {name: gcp, config: null}}}\n\
                 - {name: b, user: {exec: {env: [{name: a, value: null}], interactiveMode: ''}}}";
    let unfinished = text.replace("contexts:", contexts).replace("users:", users);
    all.push(("unfinished entries that are not in use", unfinished.into()));
    for (form, bytes) in all {
        cluster.dir.write("kube/config", bytes);
        assert_eq!(cluster.status(&[]).stderr, "", "{form}");
        assert_eq!(cluster.authorizations(), ["Bearer t"], "{form}");
    }
}

#[test]
fn a_kubeconfig_may_be_a_pipe() {
    let cluster = Cluster::start();
    cluster.configure(json!({}), json!({ "token": "t" }));
    let mut shell = Command::new("bash");
    shell
        .args(["-c", "\"$0\" status --kubeconfig <(cat kube/config)"])
        .arg(Process::built("certshift"));
    output(shell.current_dir(cluster.dir.path())).expect(0);
    assert_eq!(cluster.authorizations(), ["Bearer t"]);
}

#[test]
fn the_first_file_to_set_something_wins_and_missing_files_are_skipped() {
    let cluster = Cluster::start();
    cluster.configure(json!({}), json!({ "token": "second" }));
    cluster
        .dir
        .write("a/config", "current-context: ''\nusers: [{name: u, user: {tokenFile: token}}]");
    cluster.dir.write("a/token", "first");
    cluster.dir.write("last", "current-context: other");
    cluster.status(&[("KUBECONFIG", "missing::/dev/null:a/config:kube/config:last:")]).expect(0);
    assert_eq!(cluster.authorizations(), ["Bearer first"]);
}

#[test]
fn the_home_kubeconfig_is_used_only_if_no_other_is_named() {
    let cluster = Cluster::start();
    assert_fails(cluster.status(&[("KUBECONFIG", "")]), 2, ".kube/config was not found");
    cluster.dir.write(".kube/config", cluster.kubeconfig(json!({}), json!({})));
    cluster.status(&[("KUBECONFIG", "")]).expect(0);
    let output = cluster.status(&[("KUBECONFIG", "a:b")]);
    assert_fails(output, 2, "KUBECONFIG names no file that exists: a:b");
    let content = cluster.kubeconfig(json!({}), json!({ "token": SECRET }));
    assert_fails(cluster.status(&[("KUBECONFIG", &content)]), 2, "path, not its content");
}

#[test]
fn a_fault_in_a_kubeconfig_is_named_and_not_quoted() {
    let cluster = Cluster::start();
    let good = cluster.kubeconfig(json!({}), json!({ "token": SECRET }));
    for (text, message) in [
        (good.replace("\"token\":", "\"token\":["), "not a valid kubeconfig at line 12"),
        (good.replace("\"token\"", "\"as-groups\""), "a value has the wrong form"),
        (SECRET.to_owned(), "not a valid kubeconfig at line 1"),
        (good.repeat(2), "at line 13, column 1: a field is given twice"),
        (String::new(), "has no current-context"),
        (good.replace("name: x", "name: y"), "has no context named x"),
        (good.replace("name: c", "name: y"), "has no cluster \"c\", which context x names"),
        (good.replace("name: u", "name: y"), "has no user \"u\", which context x names"),
        (good.replace("https://", ""), "cluster c in kube/config does not begin with https://"),
        (good.replace("https://", &format!("https://u:{SECRET}@")), "holds a user name"),
    ] {
        cluster.dir.write("kube/config", text);
        assert_fails(cluster.status(&[]), 2, message);
    }
}

#[test]
fn a_kubeconfig_and_the_files_that_it_names_are_bounded() {
    let cluster = Cluster::start();
    let large = cluster.dir.join("large");
    std::fs::File::create(&large).unwrap().set_len(1 << 32).unwrap();
    for path in ["large", "/dev/zero"] {
        assert_fails(cluster.status(&[("KUBECONFIG", path)]), 2, "larger than the limit of 16 MiB");
    }
    for (path, message) in
        [(json!(large), "limit of 16 MiB"), (json!("/dev/zero"), "not a regular file")]
    {
        for (entry, user) in [
            (json!({ "certificate-authority-data": "", "certificate-authority": path }), json!({})),
            (json!({}), json!({ "tokenFile": path })),
            (json!({}), json!({ "client-certificate": path, "client-key": path })),
        ] {
            assert_fails(cluster.configure(entry, user).status(&[]), 2, message);
        }
    }

    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let nested_aliases = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    let long_aliases = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 19), "*a,".repeat(90));
    for text in [nested_aliases, long_aliases, format!("a: {}", "[".repeat(100) + &"]".repeat(100))]
    {
        cluster.dir.write("kube/config", text);
        assert_fails(cluster.status(&[]), 2, "over the limits of a kubeconfig: 250000 values");
    }
}

#[test]
fn the_server_is_verified_as_the_cluster_entry_says() {
    let cluster = Cluster::start();
    cluster.dir.write("kube/ca.crt", cluster.ca.pem());
    let no_ca = json!({ "certificate-authority-data": "" });
    for entry in [
        json!({ "certificate-authority-data": "", "certificate-authority": "ca.crt" }),
        json!({ "certificate-authority-data": "", "insecure-skip-tls-verify": true }),
        json!({ "tls-server-name": "localhost", "proxy-url": "" }),
    ] {
        cluster.configure(entry, json!({})).status(&[]).expect(0);
    }
    cluster
        .configure(no_ca.clone(), json!({}))
        .status(&[("SSL_CERT_FILE", "kube/ca.crt")])
        .expect(0);

    cluster.authorizations();
    let data = |text: &str| json!({ "certificate-authority-data": text });
    for (entry, status, message) in [
        (no_ca, 2, "has no certificate-authority, and the system has no CAs"),
        (data("DATA+OMITTED"), 2, "has its data left out"),
        (data(&forms::base64("text")), 2, "is not PEM"),
        (data(&forms::base64(Ca::new("other").pem())), 1, "is not from a trusted CA"),
        (
            data(&forms::base64(Ca::impostor("cluster").pem())),
            1,
            "check the cluster's server, certificate-authority",
        ),
        (json!({ "tls-server-name": "other.test" }), 1, "other.test"),
    ] {
        assert_fails(
            cluster.configure(entry, json!({ "token": "t" })).status(&[]),
            status,
            message,
        );
    }
    assert!(cluster.authorizations().is_empty());
}

#[test]
fn a_failed_connection_is_explained_in_plain_words() {
    let plain = net::server(|mut stream| {
        let _ = std::io::Write::write_all(&mut stream, b"HTTP/1.1 400 X\r\n\r\n");
        let _ = std::io::copy(&mut stream, &mut std::io::sink());
    });
    let marked_as_ca = net::tls_server(&Ca::new("localhost").own);
    let cluster = Cluster::start_with(|ca| Some(net::demanding_server_config(&ca.leaf("api"), ca)));
    let expired = net::tls_server(&cluster.ca.issue(&Spec::new("api").days(-9, -1)));
    for (address, message) in [
        (&net::free_address(), "the connection was refused"),
        (&plain, "it does not speak TLS"),
        (&marked_as_ca, "its certificate is marked as a CA"),
        (&expired, "its certificate has expired"),
        (&cluster.address, "it wants a client certificate"),
    ] {
        let entry = json!({ "server": format!("https://{address}") });
        assert_fails(cluster.configure(entry, json!({})).status(&[]), 1, message);
    }
}
