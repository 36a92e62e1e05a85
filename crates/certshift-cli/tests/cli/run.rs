use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use certshift_core::Certificate;
use serde_json::{Value, json};
use testkit::{Ca, Dir, net, wait};

use crate::support::{Daemon, call, certificates, strings, tree};

pub(crate) const WEB: &str =
    "[authority]\nsoak = \"200ms\"\n[[certificate]]\ndir = \"web\"\nnames = [\"localhost\"]\n";

pub(crate) fn configured(more: &str) -> Dir {
    let dir = Dir::new();
    dir.write("run.toml", format!("{WEB}{more}"));
    dir
}

pub(crate) fn start(dir: &Dir) -> Daemon {
    Daemon::start(dir, "run run.toml")
}

fn leaf(dir: &Dir) -> Certificate {
    certificates(dir, "web/tls.crt").remove(0)
}

#[track_caller]
fn wait_until_held(run: &Daemon, phase: &str, by: &str) {
    wait::until(&format!("{by} holds {phase}"), || {
        let status = run.status();
        status["phase"] == phase && status["held_by"] == json!([by])
    });
}

#[test]
fn the_first_run_writes_private_keys_and_a_restart_writes_nothing() {
    let dir = configured("on-change = [\"sh\", \"-c\", \"echo $CERTSHIFT_DIR >> told\"]\n");
    let mut run = start(&dir);
    wait::until("the command has run", || run.status()["pending"] == json!([]));
    let mode = |name| dir.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["state", "state/state.json", "web/tls.key", "web/tls.crt", "web/ca.crt"].map(mode),
        [0o700, 0o600, 0o600, 0o644, 0o644]
    );
    assert_eq!(dir.read("told").trim(), dir.join("web").to_str().unwrap());
    assert!(leaf(&dir).is_issued_by(&certificates(&dir, "web/ca.crt")[0]));
    assert_eq!(leaf(&dir).validity().lifetime(), certshift_core::duration::days(30));
    assert_eq!(run.process.stop(), 0);

    let before = tree(dir.path());
    assert_eq!(start(&dir).process.stop(), 0);
    assert_eq!(tree(dir.path()), before);
}

#[test]
fn three_files_switch_together_and_the_previous_generation_stays() {
    let dir = configured("");
    let _run = start(&dir);
    let (old_folder, old_leaf, old_ca) = (
        dir.join("web/..data").canonicalize().unwrap(),
        dir.read("web/tls.crt"),
        dir.read("web/ca.crt"),
    );
    call(&dir, "rotate --config run.toml --wait").expect(0);
    assert!(dir.read("web/tls.crt") != old_leaf && dir.read("web/ca.crt") == old_ca);
    assert_eq!(fs::read_to_string(old_folder.join("tls.crt")).unwrap(), old_leaf);
    for name in ["tls.crt", "tls.key", "ca.crt"] {
        assert_eq!(
            fs::read_link(dir.join("web").join(name)).unwrap(),
            Path::new("..data").join(name)
        );
    }
}

#[test]
fn changed_names_or_usages_reissue_from_the_same_ca() {
    let dir = configured("");
    let run = start(&dir);
    let (first, ca) = (leaf(&dir), dir.read("web/ca.crt"));
    dir.write("run.toml", WEB.replace("\"localhost\"", "\"localhost\", \"10.0.0.1\""));
    assert!(
        call(&dir, "run run.toml --dry-run").expect(0).stdout.contains("names or usages changed")
    );
    assert_eq!(
        (leaf(&dir), call(&dir, "status --config run.toml -o json").codes()),
        (first, vec!["stale".to_owned()])
    );
    drop(run);
    drop(start(&dir));
    assert_eq!(leaf(&dir).alt_names().len(), 2);

    dir.write("run.toml", dir.read("run.toml") + "usages = [\"client\"]\n");
    drop(start(&dir));
    assert_eq!(
        (leaf(&dir).usages(), dir.read("web/ca.crt")),
        (&[certshift_core::Usage::Client][..], ca)
    );
}

#[test]
fn a_ca_rotation_goes_through_its_phases_and_destroys_the_old_key() {
    let listen = net::free_address();
    let proxy =
        format!("[[proxy]]\nlisten = \"{listen}\"\nupstream = \"{}\"\n", net::echo_server());
    let dir = configured(&format!(
        "verify = [\"{listen}\"]\n{proxy}cert = \"web/tls.crt\"\nkey = \"web/tls.key\"\nclient-ca = [\"web/ca.crt\"]\n"
    ));
    dir.write(
        "run.toml",
        dir.read("run.toml").replace("[authority]", "[authority]\nunverified = \"hold\""),
    );
    let run = Daemon::start(&dir, "run run.toml --log-format json");
    let old: Value = serde_json::from_str(&dir.read("state/state.json")).unwrap();
    let old_key = old["newest"]["key"].as_str().unwrap().lines().nth(2).unwrap();

    let before = tree(&dir.join("web"));
    assert!(
        call(&dir, "rotate --config run.toml --authority --dry-run")
            .expect(0)
            .stdout
            .contains("enter Trusting")
    );
    assert_eq!(tree(&dir.join("web")), before);
    assert!(
        call(&dir, "rotate --config run.toml --authority --wait")
            .expect(0)
            .stdout
            .ends_with("done\n")
    );

    run.process.wait_for("Steady: no bundle");
    let lines: Vec<Value> =
        run.process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut phases: Vec<_> = lines
        .iter()
        .filter_map(|line| line["message"].as_str()?.split_once(':'))
        .map(|(first, _)| first)
        .collect();
    phases.retain(|word| ["Steady", "Trusting", "Switching", "Retiring"].contains(word));
    phases.dedup();
    assert_eq!(phases, ["Steady", "Trusting", "Switching", "Retiring", "Steady"]);
    assert!(lines.iter().all(|line| line["level"] == "INFO"), "{lines:?}");

    let status = call(&dir, "status --config run.toml -o json").expect(0).json();
    assert_eq!(strings(&status["consumers"], "evidence"), ["current", "current"]);
    assert_eq!(strings(&status["certificates"], "sha256"), [leaf(&dir).fingerprint().to_string()]);
    assert_eq!(certificates(&dir, "web/ca.crt").len(), 1);
    assert!(
        !dir.read("state/state.json").contains(old_key) && !run.process.log().contains(old_key)
    );
    wait::until("the metric follows", || {
        run.metric("certshift_rotation_phase{", "Steady") == Some(1)
    });
    assert_eq!(run.metric("certshift_issued_total", "authority"), Some(2));
}

#[test]
fn a_failing_on_change_is_retried_and_holds_the_rotation() {
    let dir = configured(
        "on-change = [\"sh\", \"-c\", \"echo >> tries; test ! -e broken || { echo no pid file; exit 3; }\"]\n",
    );
    let run = start(&dir);
    dir.write("broken", "");
    call(&dir, "rotate --config run.toml --authority").expect(0);
    wait_until_held(&run, "Trusting", "on-change of web");
    let tries = dir.read("tries").len();
    wait::until("it was retried for longer than a soak", || dir.read("tries").len() >= tries + 2);

    let status = call(&dir, "status --config run.toml").expect(1).stdout;
    assert!(
        status.starts_with("Trusting")
            && status.contains(
                "error[action-failed]: on-change of web failed (exit status: 3): no pid file"
            ),
        "{status}"
    );
    assert!(
        call(&dir, "rotate --config run.toml --authority --wait --timeout 100ms")
            .expect(1)
            .stdout
            .contains("under way already")
    );
    fs::remove_file(dir.join("broken")).unwrap();
    call(&dir, "rotate --config run.toml --authority --wait").expect(0);
    run.wait_for_problems(&[]);
}

#[test]
fn a_command_that_a_crash_cut_off_is_run_after_the_restart() {
    let dir = configured(
        "on-change = [\"sh\", \"-c\", \"if test -e crash; then rm crash; kill -KILL $PPID; else cp web/tls.crt told; fi\"]\n",
    );
    let mut run = start(&dir);
    wait::until("the command has run", || run.status()["pending"] == json!([]));
    dir.write("crash", "");
    call(&dir, "rotate --config run.toml").expect(0);
    assert_eq!(run.process.wait(), -1);
    assert_ne!(dir.read("told"), dir.read("web/tls.crt"));
    let _run = start(&dir);
    wait::until("it is told", || dir.read("told") == dir.read("web/tls.crt"));
}

#[test]
fn an_endpoint_that_does_not_reload_holds_the_switch_and_is_reported() {
    let stale = net::tls_server(&Ca::new("other").leaf("web"));
    let dir = configured(&format!("usages = [\"server\"]\nverify = [\"{stale}\"]\n"));
    let run = start(&dir);
    call(&dir, "rotate --config run.toml --authority").expect(0);
    wait_until_held(&run, "Switching", &stale);
    run.wait_for_problems(&["stale"]);
    assert_eq!(
        (run.status()["phase"].as_str(), certificates(&dir, "web/ca.crt").len()),
        (Some("Switching"), 2)
    );
}

#[test]
fn the_cas_that_an_endpoint_names_hold_trusting_and_one_that_it_keeps_is_reported() {
    // The server reloads its leaf at each connection, and its CAs only when this test does.
    let (dir, named) = (Dir::new(), Arc::new(Mutex::new(String::new())));
    let (folder, cas) = (dir.join("web"), named.clone());
    let address = net::server(move |mut stream| {
        let Ok(files) = folder.join("tls.crt").canonicalize() else { return };
        let read = |name| fs::read_to_string(files.with_file_name(name)).unwrap();
        let config =
            net::server_config_naming(&read("tls.crt"), &read("tls.key"), &cas.lock().unwrap());
        let _ = rustls::ServerConnection::new(Arc::new(config)).unwrap().complete_io(&mut stream);
    });
    dir.write("run.toml", format!("{WEB}usages = [\"server\"]\nverify = [\"{address}\"]\n"));
    let run = start(&dir);
    let add_cas = || *named.lock().unwrap() += &dir.read("web/ca.crt");
    add_cas();
    call(&dir, "rotate --config run.toml --authority").expect(0);
    wait_until_held(&run, "Trusting", &address);
    wait::until("it is seen to lack the CA", || {
        let verdict = run.status()["consumers"][0].take();
        verdict["detail"] == "has not loaded the newest CA" && verdict["basis"] == "seen"
    });

    add_cas();
    run.wait_for_problems(&["still-trusts"]);
    let status = run.status();
    assert_eq!(
        (&status["phase"], &status["problems"][0]["severity"]),
        (&json!("Steady"), &json!("warning"))
    );
    call(&dir, "rotate --config run.toml --compromised --yes").expect(0);
    wait::until("it is an error", || run.status()["problems"].to_string().contains("compromised"));
    assert!(call(&dir, "rotate --config run.toml --wait").expect(1).stderr.contains("compromised"));
    *named.lock().unwrap() = dir.read("web/ca.crt");
    run.wait_for_problems(&[]);
}

#[test]
fn trust_that_no_handshake_can_show_holds_only_when_asked_to() {
    let listen = net::free_address();
    let dir = configured(&format!("verify = [\"{listen}\"]\n"));
    let mut run = start(&dir);
    let _server = Daemon::start(
        &dir,
        &format!(
            "proxy --listen {listen} --upstream {} --cert web/tls.crt --key web/tls.key",
            net::echo_server()
        ),
    );
    call(&dir, "rotate --config run.toml --authority --wait").expect(0);
    run.process.wait_for(&format!("unproven: {listen}"));
    run.process.stop();

    dir.write(
        "run.toml",
        dir.read("run.toml").replace("[authority]", "[authority]\nunverified = \"hold\""),
    );
    let run = start(&dir);
    call(&dir, "rotate --config run.toml --authority").expect(0);
    wait_until_held(&run, "Trusting", &listen);
    run.wait_for_problems(&["unverified"]);
}

#[test]
fn a_compromised_ca_goes_at_once_but_only_when_confirmed_and_only_once() {
    let dir = configured("");
    dir.write("run.toml", WEB.replace("200ms", "1h"));
    drop(start(&dir));
    let old = certificates(&dir, "web/ca.crt");
    assert!(
        call(&dir, "rotate --config run.toml --compromised").expect(2).stderr.contains("--yes")
    );
    assert!(
        call(&dir, "rotate --config run.toml --compromised --yes --wait")
            .expect(1)
            .stderr
            .contains("certshift run run.toml")
    );
    assert!(
        call(&dir, "rotate --config run.toml --compromised --yes")
            .expect(0)
            .stdout
            .contains("nothing changes until")
    );
    assert_eq!(call(&dir, "status --config run.toml -o json").expect(1).codes(), ["not-running"]);

    let run = start(&dir);
    let new = certificates(&dir, "web/ca.crt");
    assert!(new.len() == 1 && new != old && leaf(&dir).is_issued_by(&new[0]));
    run.process.wait_for("[short-cut]");
    drop(run);
    drop(start(&dir));
    assert_eq!(certificates(&dir, "web/ca.crt"), new);
}

#[test]
fn a_lost_state_folder_brings_a_loud_rotation_that_keeps_the_old_ca_and_leaf() {
    let dir = configured("");
    dir.write("run.toml", WEB.replace("200ms", "1h"));
    drop(start(&dir));
    let (old_leaf, old_ca) = (leaf(&dir), certificates(&dir, "web/ca.crt").remove(0));
    fs::remove_dir_all(dir.join("state")).unwrap();
    let run = start(&dir);
    run.process.wait_for("WARN Trusting");
    assert_eq!(
        (
            leaf(&dir),
            certificates(&dir, "web/ca.crt")[0].clone(),
            certificates(&dir, "web/ca.crt").len()
        ),
        (old_leaf, old_ca, 2)
    );
}

#[test]
fn what_is_damaged_or_deleted_while_it_runs_is_put_back() {
    let dir = configured("");
    let _run = start(&dir);
    let (state, ca, first) = (dir.read("state/state.json"), dir.read("web/ca.crt"), leaf(&dir));

    fs::write(dir.join("web/ca.crt"), Ca::new("stranger").pem()).unwrap();
    fs::remove_file(dir.join("web/tls.key")).unwrap();
    dir.write("state/state.json", "{");
    wait::until("all is back", || {
        dir.read("web/ca.crt") == ca
            && dir.join("web/tls.key").exists()
            && dir.read("state/state.json") == state
    });
    assert_eq!(leaf(&dir), first);

    fs::rename(dir.join("web"), dir.join("gone")).unwrap();
    wait::until("the folder is back", || dir.read("web/ca.crt") == ca);
    assert_ne!(leaf(&dir), first);
}

#[test]
fn state_of_format_version_1_opens_whole() {
    let dir = configured("");
    dir.write("run.toml", WEB.replace("soak = \"200ms\"", "lifetime = \"100y\"\nsoak = \"1h\""));
    let stored = include_str!("../state-v1.json");
    dir.write("state/state.json", stored);
    let status = start(&dir).status();
    assert_eq!(
        (status["phase"].as_str(), dir.read("state/state.json").as_str()),
        (Some("Trusting"), stored)
    );
    let bundle = certificates(&dir, "web/ca.crt");
    assert!(bundle.len() == 2 && leaf(&dir).is_issued_by(&bundle[0]));
}

#[test]
fn a_certificate_that_nothing_is_known_of_is_unverified_beside_one_with_evidence() {
    let dir = configured(
        "on-change = [\"true\"]\n[[certificate]]\ndir = \"client\"\nnames = [\"client\"]\n",
    );
    dir.write(
        "run.toml",
        dir.read("run.toml").replace("[authority]", "[authority]\nunverified = \"hold\""),
    );
    let run = start(&dir);
    call(&dir, "rotate --config run.toml --authority").expect(0);
    wait_until_held(&run, "Trusting", "whatever uses client");
}

#[test]
fn a_restored_older_state_does_not_bring_its_ca_back() {
    let dir = configured("");
    let run = start(&dir);
    let (backup, old) = (dir.read("state/state.json"), certificates(&dir, "web/ca.crt").remove(0));
    call(&dir, "rotate --config run.toml --compromised --yes --wait").expect(0);
    drop(run);

    let in_use = leaf(&dir);
    dir.write("state/state.json", backup);
    dir.write("run.toml", WEB.replace("200ms", "1h"));
    start(&dir).process.wait_for("WARN Trusting");
    assert!(leaf(&dir) == in_use && !certificates(&dir, "web/ca.crt").contains(&old));
}

#[test]
fn status_sees_an_expiry_that_a_hung_run_does_not_report() {
    let dir = configured("lifetime = \"3s\"\n");
    let run = start(&dir);
    run.process.signal("SIGSTOP");
    wait::until("it is reported", || {
        call(&dir, "status --config run.toml -o json").codes() == ["expired"]
    });
    run.process.signal("SIGCONT");
}

#[test]
fn only_so_many_commands_run_at_once_and_each_gets_its_turn() {
    const COMMANDS: usize = 40;
    let script = "echo >> started; until test -e go; do sleep 0.2; done; echo >> ended";
    let table = |index| {
        format!(
            "[[certificate]]\ndir = \"d{index}\"\nnames = [\"h\"]\non-change = [\"sh\", \"-c\", \"{script}\"]\n"
        )
    };
    let dir = configured(&(0..COMMANDS).map(table).collect::<String>());
    let run = start(&dir);
    wait::until("the first commands have started", || dir.read("started").len() >= 32);
    // By the time that it has mended a folder, it has started all that it is going to.
    fs::remove_file(dir.join("web/ca.crt")).unwrap();
    wait::until("it has reconciled again", || dir.join("web/ca.crt").exists());
    let threads = fs::read_dir(format!("/proc/{}/task", run.process.id())).unwrap().flatten();
    let children = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    assert_eq!(children.collect::<String>().split_whitespace().count(), 32);
    dir.write("go", "");
    wait::until("all have succeeded", || run.status()["pending"] == json!([]));
    assert_eq!((dir.read("ended").len(), &run.status()["problems"]), (COMMANDS, &json!([])));
}
