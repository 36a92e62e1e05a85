//! At rest, many files are not read again and again, and still no change is missed.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use testkit::{Ca, Dir, net, wait};

use crate::support::{Daemon, certificates, strings};

/// Waits until `daemon` has made fewer than `reads` read calls over several polls.
fn wait_until_at_rest(daemon: &Daemon, reads: u64) {
    let count = || {
        let io = fs::read_to_string(format!("/proc/{}/io", daemon.process.id())).unwrap();
        io.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse::<u64>().unwrap()
    };
    let mut start = (Instant::now(), count());
    wait::until("it has stopped reading its files", || {
        if count() - start.1 >= reads {
            start = (Instant::now(), count());
        }
        start.0.elapsed() > Duration::from_secs(3)
    });
}

/// Changes the file at `path` in place, and puts its modification time back.
fn overwrite_quietly(path: &std::path::Path, text: &str) {
    let modified = path.metadata().unwrap().modified().unwrap();
    fs::write(path, text).unwrap();
    fs::File::open(path).unwrap().set_modified(modified).unwrap();
}

#[test]
fn a_large_folder_of_cas_follows_writers_that_cause_no_event_in_it() {
    let dir = Dir::new();
    let padded = |name| format!("{:1000}", Ca::new(name).pem());
    // Two folders above each path are watched. If one were /tmp, its events would count as reads.
    (0..300).for_each(|name| drop(dir.write(&format!("own/cas/{name}.crt"), padded("old"))));
    fs::hard_link(dir.join("own/cas/1.crt"), dir.join("outside.crt")).unwrap();
    symlink(dir.join("own/far/away/late.crt"), dir.join("own/cas/late.crt")).unwrap();
    let flags =
        format!("--listen {} --upstream 127.0.0.1:1 --upstream-ca own/cas", net::free_address());
    let proxy = Daemon::start(&dir, &format!("proxy {flags}"));
    let wait_for = |subject: &str| {
        wait::until(subject, || {
            let subjects = strings(&proxy.status()["loaded"][0]["certificates"], "subject");
            subjects.iter().any(|it| it.contains(subject))
        });
    };

    wait_until_at_rest(&proxy, 300);
    overwrite_quietly(&dir.join("outside.crt"), &padded("through a hard link"));
    wait_for("through a hard link");
    wait_until_at_rest(&proxy, 300);
    dir.write("own/far/away/late.crt", padded("behind a dangling link"));
    wait_for("behind a dangling link");
}

#[test]
fn run_repairs_a_folder_that_it_had_stopped_reading() {
    let table = |index| format!("[[certificate]]\ndir = \"d{index}\"\nnames = [\"h\"]\n");
    let dir = crate::run::configured(&(0..60).map(table).collect::<String>());
    let run = crate::run::start(&dir);
    wait_until_at_rest(&run, 120);

    let key = dir.read("d1/tls.key");
    overwrite_quietly(&dir.join("d1/tls.key"), &dir.read("d2/tls.key"));
    fs::remove_file(dir.join("d3/ca.crt")).unwrap();
    fs::remove_dir_all(dir.join("d4")).unwrap();
    wait::until("all three are repaired", || {
        ![key.clone(), dir.read("d2/tls.key")].contains(&dir.read("d1/tls.key"))
            && certificates(&dir, "d3/ca.crt").len() == 1
            && certificates(&dir, "d4/tls.crt").len() == 1
    });
}

#[test]
fn a_pipe_in_place_of_a_key_does_not_block_run() {
    let dir = crate::run::configured("");
    let _run = crate::run::start(&dir);
    let (key, leaf) = (dir.join("web/tls.key").canonicalize().unwrap(), dir.read("web/tls.crt"));
    nix::unistd::mkfifo(&dir.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::rename(dir.join("pipe"), key).unwrap();
    wait::until("the leaf is replaced", || dir.read("web/tls.crt") != leaf);
}
