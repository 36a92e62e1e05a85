//! A log reader that stops reading stops nothing else.

use std::io::{BufRead, BufReader, PipeReader, Write};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use testkit::{Ca, Dir, Process, certshift, net, wait};

use crate::support::certificates;

/// Starts a command whose standard error is a pipe that is already full.
fn start_with_full_pipe(dir: &Dir, arguments: &str, flags: OFlag) -> (Process, PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(4096)).unwrap();
    writer.write_all(&vec![b'\n'; size.try_into().unwrap()]).unwrap();
    fcntl(&writer, FcntlArg::F_SETFL(flags)).unwrap();
    (Process::start_with_stderr(&mut certshift(dir, arguments), writer.into()), reader)
}

/// Also returns the admin endpoint, once that says that the daemon is ready.
fn start_unread(dir: &Dir, arguments: &str, flags: OFlag) -> (Process, PipeReader, String) {
    let admin = net::free_address();
    let (process, reader) =
        start_with_full_pipe(dir, &format!("{arguments} --admin {admin}"), flags);
    wait::until("it is ready", || net::http("GET", &admin, "/readyz").is_ok_and(|it| it.0 == 200));
    (process, reader, admin)
}

#[test]
fn a_proxy_serves_reloads_and_stops() {
    let (dir, ca, address) = (Dir::new(), Ca::new("root"), net::free_address());
    dir.write("web.pem", ca.leaf("first").combined());
    let flags = format!("--listen {address} --upstream {} --cert web.pem", net::echo_server());
    let (mut proxy, _reader, admin) = start_unread(&dir, &format!("proxy {flags}"), OFlag::empty());
    net::connect(&address).unwrap().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    wait::until("the failure is counted", || {
        net::metric(&admin, "certshift_proxy_failures_total", "handshake") == Some(1)
    });
    for leaf in ["second", "third"].map(|name| ca.leaf(name)) {
        dir.write("web.pem", leaf.combined());
        wait::until("it is served", || {
            let stream = net::echoing(&address, &net::client_config(&[&ca], None)).unwrap();
            net::served(&stream)[0] == leaf.der
        });
    }
    assert_eq!(proxy.stop(), 0);
}

#[test]
fn run_goes_on_renewing() {
    let dir = crate::run::configured("lifetime = \"2s\"\n");
    let (mut run, _reader, _) =
        start_unread(&dir, "run run.toml --log-format json", OFlag::empty());
    let first = certificates(&dir, "web/tls.crt");
    wait::until("the leaf is renewed", || certificates(&dir, "web/tls.crt") != first);
    assert_eq!(run.stop(), 0);
}

#[test]
fn lines_beyond_the_buffer_are_counted_and_the_rest_stay_whole() {
    const FILES: i64 = 3000;
    let (dir, folder) = (Dir::new(), vec!["x".repeat(200); 5].join("/"));
    dir.write(&format!("{folder}/ca.crt"), Ca::new("root").pem());
    (0..FILES).for_each(|it| std::fs::write(dir.join(&format!("{folder}/{it}")), "junk").unwrap());
    let arguments = format!("watch --ca {folder} --exec true --log-format json");
    // A pipe that is handed over as non-blocking must lose no more than any other.
    let (_watch, reader, admin) = start_unread(&dir, &arguments, OFlag::O_NONBLOCK);
    let dropped = net::metric(&admin, "certshift_log_dropped_lines_total", "").unwrap();
    assert!((1..FILES).contains(&dropped), "{dropped}");

    let (sender, lines) = std::sync::mpsc::channel();
    std::thread::spawn(move || BufReader::new(reader).lines().try_for_each(|it| sender.send(it)));
    let notice = format!("dropped {dropped} lines");
    let written: Vec<serde_json::Value> =
        std::iter::repeat_with(|| lines.recv_timeout(wait::LIMIT))
            .map(|line| line.unwrap().unwrap())
            .filter(|line| !line.is_empty())
            .take_while(|line| !line.contains(&notice))
            .map(|line| serde_json::from_str(&line).unwrap())
            .collect();
    // Two lines are not about a file: the admin endpoint's address, and what is watched.
    assert_eq!(i64::try_from(written.len()).unwrap() + dropped, FILES + 2);
}

#[test]
fn a_fatal_error_ends_the_process() {
    let dir = Dir::new();
    let (mut watch, _reader) =
        start_with_full_pipe(&dir, "watch --cert absent --exec true", OFlag::empty());
    assert_eq!(watch.wait(), 1);
}
