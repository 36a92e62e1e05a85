//! A machine that misbehaves. Nothing may be lost, and no restart may be needed.

use std::process::Command;

use testkit::{Ca, Dir, Leaf, Process, certshift, net, wait};

use crate::support::{assert_keeps_secrets, shell};

struct Proxy {
    process: Process,
    address: String,
    admin: String,
    ca: Ca,
    dir: Dir,
}

impl Proxy {
    fn start() -> Self {
        net::allow_many_descriptors();
        let (dir, ca, address, admin) =
            (Dir::new(), Ca::new("root"), net::free_address(), net::free_address());
        dir.mount("certs", &ca.leaf("first"), &[&ca]);
        let flags = format!(
            "--listen {address} --upstream {} --admin {admin} --handshake-timeout 1h",
            net::echo_server()
        );
        let process = Process::start(&mut certshift(
            &dir,
            &format!("proxy {flags} --cert certs/tls.crt --key certs/tls.key"),
        ));
        process.wait_for("proxy on");
        Self { process, address, admin, ca, dir }
    }

    fn connect(&self) -> std::io::Result<net::TlsStream> {
        net::echoing(&self.address, &net::client_config(&[&self.ca], None))
    }

    fn rotate(&self) -> Leaf {
        let leaf = self.ca.leaf("next");
        self.dir.mount("certs", &leaf, &[&self.ca]);
        leaf
    }

    #[track_caller]
    fn wait_until_it_serves(&self, leaf: &Leaf) {
        wait::until("it is served", || {
            self.connect().is_ok_and(|stream| net::served(&stream)[0] == leaf.der)
        });
        assert_keeps_secrets(&self.process, &self.admin, &[leaf.key_sample().to_owned()]);
    }

    fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count()
    }
}

#[test]
fn with_no_descriptor_left_open_connections_go_on_and_a_rotation_is_caught_up_with() {
    let proxy = Proxy::start();
    let mut open = proxy.connect().unwrap();
    let limit = |most: usize| {
        shell(&proxy.dir, &format!("prlimit --pid {} --nofile={most}:", proxy.process.id()))
    };

    // Stalled clients that would take the last descriptors have to make room.
    limit(64);
    let _stalled: Vec<_> = (0..100).map(|_| net::connect(&proxy.address).unwrap()).collect();
    proxy.wait_until_it_serves(&proxy.rotate());

    limit(3);
    let leaf = proxy.rotate();
    proxy.process.wait_for("Too many open files");
    net::ping(&mut open).unwrap();
    limit(1024);
    proxy.wait_until_it_serves(&leaf);
    wait::until("it has no problem", || {
        net::status(&proxy.admin)["problems"] == serde_json::json!([])
    });
}

#[test]
fn a_renewal_with_sha1_in_its_leaf_or_its_issuer_does_not_displace_a_good_certificate() {
    let (proxy, extensions) = (Proxy::start(), "-copy_extensions copy -days 9");
    proxy.dir.write("root.pem", proxy.ca.own.combined());
    for (count, (issuer_hash, leaf_hash)) in (1..).zip([("sha1", "sha256"), ("sha256", "sha1")]) {
        let script = format!(
            "request() {{ openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $1.key -subj /CN=$1 -addext $2; }}
            request mid basicConstraints=CA:TRUE | openssl x509 -req -CA root.pem -{issuer_hash} {extensions} -out mid.crt
            request web subjectAltName=DNS:localhost | openssl x509 -req -CA mid.crt -CAkey mid.key -{leaf_hash} {extensions} -out web.crt"
        );
        shell(&proxy.dir, &script);
        let chain = proxy.dir.read("web.crt") + &proxy.dir.read("mid.crt");
        let renewal = Leaf { chain, key: proxy.dir.read("web.key"), ..proxy.ca.leaf("unused") };
        proxy.dir.mount("certs", &renewal, &[&proxy.ca]);
        proxy.process.wait_for_nth("[weak-signature]", count);
        proxy.connect().unwrap();
    }
}

#[test]
fn a_thousand_stalled_handshakes_hold_up_neither_clients_nor_a_rotation() {
    let proxy = Proxy::start();
    let at_rest = proxy.descriptors();
    let stall = |_| {
        let mut stream = net::connect(&proxy.address).unwrap();
        std::io::Write::write_all(&mut stream, b"\x16\x03\x01\x02\x00\x01")
            .map(|()| stream)
            .unwrap()
    };
    let stalled: Vec<_> = (0..1000).map(stall).collect();
    wait::until("it has accepted them", || proxy.descriptors() >= at_rest + 1000);
    proxy.connect().unwrap();
    proxy.wait_until_it_serves(&proxy.rotate());
    drop(stalled);
    wait::until("it has let go of them", || proxy.descriptors() <= at_rest);
}

#[test]
fn after_the_clock_jumps_ahead_or_back_run_has_files_that_are_valid_then() {
    let (dir, admin) = (Dir::new(), net::free_address());
    dir.write("certshift.toml", "state-dir = \"state\"\n[authority]\nsoak = \"1s\"\n[[certificate]]\ndir = \"web\"\nnames = [\"localhost\"]\n");
    let set_clock =
        |days: i64| testkit::replace(&dir.join("clock"), format!("{days:+}d\n").as_bytes());
    set_clock(0);
    let library = shell(&dir, "ls /usr/lib/*/faketime/libfaketimeMT.so.1").stdout;
    let mut command: Command = certshift(&dir, &format!("run certshift.toml --admin {admin}"));
    command.env("LD_PRELOAD", library.trim()).env("FAKETIME_TIMESTAMP_FILE", dir.join("clock"));
    let run = Process::start(
        command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    );
    let verifies = |days: i64| {
        let script = format!(
            "cd -P web/..data && openssl verify -attime $(($(date +%s) + {days} * 86400)) -CAfile ca.crt tls.crt"
        );
        testkit::output(&mut crate::support::shell_command(&dir, &script)).status == 0
    };
    wait::until("it has issued", || verifies(0));
    let ca = dir.read("web/ca.crt");

    // Past the leaf's end, and back to before the start of the leaf that was issued meanwhile.
    for days in [200, 0] {
        set_clock(days);
        wait::until("the files are valid at that time", || verifies(days));
        assert_eq!(dir.read("web/ca.crt"), ca);
    }
    let keys = [dir.read("web/tls.key").lines().nth(2).unwrap().to_owned()];
    assert_keeps_secrets(&run, &admin, &keys);
}
