//! Wrong calls: each is explained, and changes nothing.

use testkit::{Dir, forms, net};

use crate::run::{WEB, configured, start};
use crate::support::{call, tree};

#[track_caller]
fn refused(dir: &Dir, status: i32, words: &[&str]) {
    let before = tree(dir.path());
    let error = call(dir, "run run.toml").expect(status).stderr;
    assert!(
        words.iter().chain(&["error: ", "\n  fix: "]).all(|word| error.contains(word)),
        "{words:?}: {error}"
    );
    assert_eq!(tree(dir.path()), before);
}

#[test]
fn a_wrong_configuration_is_named_with_its_place() {
    let proxy = "[[proxy]]\nlisten = \"127.0.0.1:1\"\nupstream = \"127.0.0.1:2\"\n";
    let cases = [
        (format!("{WEB}lifetim = \"1d\""), "line 6: unknown field `lifetim`"),
        (format!("{WEB}lifetime = \"1 week\""), "line 6: \"1 week\" is not a duration"),
        (format!("{WEB}lifetime = 30"), "a duration in quotes"),
        (format!("{WEB}lifetime = “1d”"), "curly quotes"),
        (format!("{WEB}verify = [\"localhost\"]"), "not HOST:PORT"),
        (format!("{WEB}on-change = \"nginx -s reload\""), "list in brackets"),
        (format!("{WEB}usages = []"), "usages is empty"),
        (format!("{WEB}key-owner = \"no such user\""), "key-owner"),
        (format!("{WEB}[[certificate]]\ndir = \"./web/\"\nnames = [\"a\"]"), "same dir"),
        (format!("state-dir = \"web/state\"\n{WEB}"), "overlap"),
        (WEB.replace("localhost", "localhost:8443"), "with no port"),
        (WEB.replace("200ms", "1y"), "nine soaks"),
        (WEB.replace("names = [\"localhost\"]", ""), "missing field `names`"),
        (WEB.replace("\"web\"", "\"certs\\web\""), "forward slashes"),
        (format!("{WEB}on-change = [\"nginx -s reload\"]"), "split it"),
        (format!("state-dir = \"~/state\"\n{WEB}"), "only a shell expands"),
        (format!("{WEB}{proxy}cert = \"web/tls.crt\""), "has no key"),
        (format!("{WEB}{proxy}upstream-ca = [\"web\"]"), "name the ca.crt"),
        (String::new(), "0 certificates"),
        (format!("{WEB}{proxy}"), "TLS on neither side"),
        (format!("{WEB}{proxy}cert = \"web/tls.crt\"\nallow-name = [\"a\"]"), "set client-ca"),
        ("#".repeat(2 << 20), "1 MiB"),
    ];
    let dir = Dir::new();
    for (text, words) in cases {
        dir.write("run.toml", text);
        refused(&dir, 2, &["run.toml", words]);
    }
}

#[test]
fn a_missing_file_or_a_taken_port_is_found_before_anything_is_written() {
    refused(&Dir::new(), 1, &["run.toml does not exist"]);
    let taken = net::echo_server();
    let proxy = |listen: &str, cert| {
        format!("[[proxy]]\nlisten = \"{listen}\"\nupstream = \"127.0.0.1:2\"\ncert = \"{cert}\"\n")
    };
    refused(
        &configured(&(proxy(&taken, "web/tls.crt") + "key = \"web/tls.key\"")),
        1,
        &[&taken, "choose another"],
    );
    refused(
        &configured(&proxy(&net::free_address(), "web/tls.pem")),
        1,
        &["web/tls.pem does not exist"],
    );
}

#[test]
fn files_that_certshift_did_not_write_are_left_alone() {
    let dir = configured("");
    dir.write("web/tls.key", "mine");
    refused(&dir, 1, &["web/tls.key was not written by certshift"]);
}

#[test]
fn a_second_run_on_the_same_state_or_folder_is_refused() {
    let dir = configured("");
    let _first = start(&dir);
    refused(&dir, 1, &["state is in use by another certshift run"]);
    dir.write("run.toml", format!("state-dir = \"elsewhere\"\n{WEB}"));
    refused(&dir, 1, &["web is being written by another certshift run"]);
}

#[test]
fn damaged_state_is_never_replaced_by_a_new_ca() {
    let dir = configured("");
    drop(start(&dir));
    let good = dir.read("state/state.json");
    let mut other_key: serde_json::Value = serde_json::from_str(&good).unwrap();
    let key_line = other_key["newest"]["key"].as_str().unwrap().lines().nth(2).unwrap().to_owned();
    other_key["newest"]["key"] = dir.read("web/tls.key").into();
    let cases = [
        (String::new(), "does not parse"),
        (good[..good.len() / 2].to_owned(), "does not parse"),
        (good.replace("Steady", &key_line), "does not parse"),
        (good.replace("\"key\"", "\"kez\""), "does not parse"),
        (good.replace(&key_line, ""), "key is unreadable"),
        (other_key.to_string(), "do not match"),
        (good.replace("\"version\": 1", "\"version\": 2"), "format version 2"),
    ];
    for (text, words) in cases {
        dir.write("state/state.json", text);
        refused(&dir, 1, &["state/state.json", words]);
        let status = call(&dir, "status --config run.toml -o json").expect(1);
        assert!(status.codes() == ["damaged-state"] && !status.stdout.contains(&key_line));
    }
    std::fs::remove_file(dir.join("state/state.json")).unwrap();
    refused(&dir, 1, &["state/state.json", "missing"]);
}

#[test]
fn a_configuration_reads_the_same_however_it_was_saved_and_wherever_it_is_called_from() {
    let (dir, elsewhere) = (configured(""), Dir::new());
    drop(start(&dir));
    for (form, bytes) in forms::encodings(&format!("# Müller's\n{WEB}")) {
        let path = dir.write("run.toml", bytes);
        assert_eq!(
            call(&elsewhere, &format!("run --dry-run {}", path.display())).expect(0).stdout,
            "nothing to write now\n",
            "{form}"
        );
    }
}

#[test]
fn a_tls_version_may_be_written_with_or_without_quotes() {
    let proxy = "[[proxy]]\nlisten = \":1\"\nupstream = \"a:2\"\nupstream-ca = [\"web/ca.crt\"]";
    for (version, status) in [("1.3", 0), ("\"1.2\"", 0), ("1.1", 2), ("true", 2)] {
        let dir = configured(&format!("{proxy}\nmin-tls-version = {version}\n"));
        call(&dir, "run run.toml --dry-run").expect(status);
    }
}
