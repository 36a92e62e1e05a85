use std::io::{BufRead, BufReader, Write};
use std::sync::{Arc, Mutex, mpsc};

use testkit::{Ca, Dir, Leaf, Process, Spec, certshift, net, output, wait};

use crate::support::{Daemon, call};

const FILES: &str = "watch --cert web/tls.crt --key web/tls.key --ca web/ca.crt";
/// A shell that runs its traps promptly.
const IDLE: &str = "while :; do sleep 0.05; done";

fn mounted() -> (Dir, Ca) {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    dir.mount("web", &ca.leaf("first"), &[&ca]);
    (dir, ca)
}

#[track_caller]
fn wait_for_file(dir: &Dir, name: &str, text: &str) {
    wait::until(&format!("{name} holds {text:?}"), || dir.read(name) == text);
}

#[test]
fn a_command_runs_once_for_each_valid_change_and_never_for_a_bad_one() {
    let (dir, ca) = mounted();
    dir.write("password", "one");
    let watch = Daemon::start_with(
        &dir,
        &format!("{FILES} --file password"),
        &["--exec", r#"cat "$CERTSHIFT_CERT" >> told"#],
    );
    let (second, third) = (ca.leaf("second"), ca.leaf("third"));
    dir.mount("web", &second, &[&ca, &Ca::new("another")]);
    wait_for_file(&dir, "told", &second.pem);

    dir.mount("web", &Leaf { key: second.key.clone(), ..third.clone() }, &[&ca]);
    watch.wait_for_problems(&["key-mismatch"]);
    // A good pair is no reason to have the program read a broken bundle or an empty password.
    dir.mount("web", &third, &[]);
    watch.wait_for_problems(&["unreadable"]);
    dir.write("password", "");
    dir.mount("web", &third, &[&ca]);
    watch.process.wait_for("password is empty");
    assert_eq!(dir.read("told"), second.pem);

    dir.write("password", "two");
    wait_for_file(&dir, "told", &format!("{}{}", second.pem, third.pem));
}

#[test]
fn a_renewal_without_the_client_usage_is_held_back_only_from_a_client() {
    let (dir, ca) = mounted();
    let [unknown, client] = ["", "--usage server,client"]
        .map(|flags| Daemon::start(&dir, &format!("{FILES} --exec true {flags}")));
    dir.mount("web", &ca.issue(&Spec { server_only: true, ..Spec::new("renewed") }), &[&ca]);
    unknown.process.wait_for("done: ");
    client.wait_for_problems(&["chain-invalid"]);
    assert_eq!(client.metric("certshift_watch_actions_total", "success"), Some(0));

    dir.mount("web", &ca.issue(&Spec { client_only: true, ..Spec::new("other") }), &[&ca]);
    unknown.wait_for_problems(&["chain-invalid"]);
    assert_eq!(unknown.metric("certshift_watch_actions_total", "success"), Some(1));
}

#[test]
fn a_signal_goes_to_the_process_in_the_pid_file_once_that_is_sound() {
    let (dir, ca) = mounted();
    let mut shell = std::process::Command::new("sh");
    let program =
        Process::start(shell.args(["-c", &format!("trap 'echo reloaded' USR1; echo up; {IDLE}")]));
    program.wait_for("up");
    dir.write("pid", "no number\n");
    let watch = Daemon::start(&dir, &format!("{FILES} --signal usr1 --pid-file pid"));
    dir.mount("web", &ca.leaf("second"), &[&ca]);
    watch.wait_for_problems(&["action-failed"]);

    dir.write("pid", format!("{}\r\n", program.id()));
    program.wait_for("reloaded");
    watch.wait_for_problems(&[]);
    assert_eq!(watch.metric("certshift_watch_actions_total", "success"), Some(1));
}

#[test]
fn a_post_is_retried_until_it_is_accepted_and_its_query_is_not_logged() {
    let (dir, ca) = mounted();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let address = net::http_server(move |request| {
        let mut seen = noted.lock().unwrap();
        seen.push(request.to_owned());
        if seen.len() == 1 { 503 } else { 200 }
    });
    let watch =
        Daemon::start(&dir, &format!("{FILES} --post http://{address}/-/reload?token=hunter2"));
    dir.mount("web", &ca.leaf("second"), &[&ca]);
    watch.process.wait_for("done: POST");
    assert!(
        seen.lock()
            .unwrap()
            .iter()
            .all(|request| request.starts_with("POST /-/reload?token=hunter2 "))
    );
    assert!(
        seen.lock().unwrap().len() == 2
            && watch.process.count("503") == 1
            && watch.process.count("hunter2") == 0
    );
}

#[test]
fn an_https_post_trusts_the_ca_and_names_its_host() {
    let (dir, ca) = mounted();
    let config = Arc::new(net::server_config(&ca.leaf("program")));
    let (sender, requests) = mpsc::channel();
    let address = net::server(move |tcp| {
        let connection = rustls::ServerConnection::new(config.clone()).unwrap();
        let mut stream = rustls::StreamOwned::new(connection, tcp);
        let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
        sender.send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>()).unwrap();
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    });
    let watch = Daemon::start(&dir, &format!("{FILES} --post https://{address}?now"));
    dir.mount("web", &ca.leaf("second"), &[&ca]);
    watch.process.wait_for("done: POST");
    assert_eq!(
        requests.recv().unwrap(),
        ["POST /?now HTTP/1.1", "content-length: 0", &format!("host: {address}")]
    );
}

#[test]
fn a_program_that_never_picks_it_up_is_reported_and_told_again() {
    let (dir, ca) = mounted();
    let deaf = net::tls_server(&ca.leaf("older"));
    let watch =
        Daemon::start_with(&dir, &format!("{FILES} --verify {deaf}"), &["--exec", "echo >> told"]);
    watch.wait_for_problems(&["stale"]);
    wait::until("it is told, though nothing changed since the start, and told again", || {
        dir.read("told").len() >= 2
    });
    assert_eq!(watch.metric("certshift_watch_delivered", ""), Some(0));
}

#[test]
fn a_child_is_restarted_on_a_change_and_gets_the_signals() {
    let (dir, ca) = mounted();
    let script = format!(
        "trap 'echo hup >> log' HUP; trap 'echo term >> log; exit 7' TERM; echo up >> log; {IDLE}"
    );
    let mut watch = Daemon::start_with(&dir, FILES, &["--", "sh", "-c", &script]);
    wait_for_file(&dir, "log", "up\n");
    dir.mount("web", &ca.leaf("second"), &[&ca]);
    wait_for_file(&dir, "log", "up\nterm\nup\n");
    watch.process.signal("SIGHUP");
    wait_for_file(&dir, "log", "up\nterm\nup\nhup\n");
    assert_eq!(watch.process.stop(), 7);
}

#[test]
fn a_child_is_signalled_instead_when_a_signal_is_given() {
    let (dir, ca) = mounted();
    let script = format!("trap 'echo hup >> log' HUP; echo up >> log; {IDLE}");
    let mut watch =
        Daemon::start_with(&dir, &format!("{FILES} --signal HUP"), &["--", "sh", "-c", &script]);
    wait_for_file(&dir, "log", "up\n");
    dir.mount("web", &ca.leaf("second"), &[&ca]);
    wait_for_file(&dir, "log", "up\nhup\n");
    assert_eq!(watch.process.stop(), 128 + 15);
}

#[test]
fn a_child_that_ignores_sigterm_is_killed_for_its_restart() {
    let (dir, ca) = mounted();
    let script = format!("test -e log || trap '' TERM; echo up >> log; {IDLE}");
    let _watch = Daemon::start_with(
        &dir,
        &format!("{FILES} --stop-timeout 50ms"),
        &["--", "sh", "-c", &script],
    );
    wait_for_file(&dir, "log", "up\n");
    dir.mount("web", &ca.leaf("second"), &[&ca]);
    wait_for_file(&dir, "log", "up\nup\n");
}

#[test]
fn a_childs_status_is_passed_on_and_wrong_calls_are_refused() {
    let (dir, _) = mounted();
    output(certshift(&dir, FILES).args(["--", "sh", "-c", "exit 42"])).expect(42);
    assert!(
        call(&dir, &format!("{FILES} -- ./absent"))
            .expect(1)
            .stderr
            .contains("./absent could not be started")
    );
    for wrong in [
        "",
        "--signal HUP",
        "--pid-file p",
        "--signal LOUD --pid-file p",
        "--exec a --post http://a",
        "--post a",
        "--post http://a:b@c",
        "--post http://127.0.0.1:99999/",
    ] {
        call(&dir, &format!("{FILES} {wrong}")).expect(2);
    }
    call(&dir, "watch --exec true").expect(2);
}

#[test]
fn a_restart_ends_what_a_wrapper_started_and_a_real_time_signal_is_an_end_too() {
    let (dir, ca) = mounted();
    dir.write("server", "trap 'echo term >> log; exit' TERM; echo up >> log; while test -e server; do sleep 0.05; done");
    let _watch = Daemon::start_with(&dir, FILES, &["--", "sh", "-c", "sh server; true"]);
    wait_for_file(&dir, "log", "up\n");
    dir.mount("web", &ca.leaf("second"), &[&ca]);
    wait_for_file(&dir, "log", "up\nterm\nup\n");

    output(certshift(&dir, FILES).args(["--", "sh", "-c", "kill -40 $$"])).expect(128 + 40);
}

#[test]
fn a_child_and_what_it_started_end_with_watch_however_that_ends() {
    let is_running = |pid: &str| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
        status.is_ok_and(|status| !status.contains("State:\tZ"))
    };
    for signal in ["SIGKILL", "SIGTERM"] {
        let (dir, ca) = mounted();
        dir.write(
            "server",
            "trap '' TERM; echo $$ >> pids; while test -e server; do sleep 0.05; done",
        );
        let arguments = format!("{FILES} --stop-timeout 100ms");
        let mut watch = Daemon::start_with(
            &dir,
            &arguments,
            &["--", "sh", "-c", "echo $$ >> pids; sh server; true"],
        );
        wait::until("it has started", || dir.read("pids").lines().count() == 2);
        dir.mount("web", &ca.leaf("second"), &[&ca]);
        wait::until("it has been restarted", || dir.read("pids").lines().count() == 4);
        watch.process.wait_for("done: a restart");
        watch.process.signal(signal);
        watch.process.wait();
        wait::until(&format!("none is left after {signal}"), || {
            !dir.read("pids").lines().any(is_running)
        });
    }
}

#[test]
fn a_chain_in_the_wrong_order_is_held_back_until_it_is_mended_and_sighup_is_harmless() {
    let (dir, ca) = mounted();
    let watch = Daemon::start_with(&dir, FILES, &["--exec", "cat web/tls.crt >> told"]);
    watch.process.signal("SIGHUP");
    let mid = ca.intermediate("mid");
    let leaf = mid.leaf("second");
    dir.mount("web", &Leaf { chain: mid.pem().to_owned() + &leaf.pem, ..leaf.clone() }, &[&ca]);
    watch.wait_for_problems(&["nonconforming"]);
    dir.mount("web", &leaf, &[&ca]);
    wait_for_file(&dir, "told", &leaf.chain);
}
