use std::io::{Read, Write};
use std::net::Shutdown;

use testkit::{Ca, Dir, Process, Spec, certshift, net, wait};

use crate::support::{Daemon, call, strings};

const MUTUAL: &str = "--cert server/tls.crt --key server/tls.key --client-ca server/ca.crt";

struct Setup {
    dir: Dir,
    ca: Ca,
    proxy: Daemon,
    address: String,
    client: rustls::ClientConfig,
}

impl Setup {
    fn new(flags: &str) -> Self {
        let (dir, ca, address) = (Dir::new(), Ca::new("first"), net::free_address());
        dir.mount("server", &ca.leaf("server"), &[&ca]);
        let proxy = Daemon::start(
            &dir,
            &format!("proxy --listen {address} --upstream {} {MUTUAL} {flags}", net::echo_server()),
        );
        Self {
            client: net::client_config(&[&ca], Some(&ca.leaf("client"))),
            dir,
            ca,
            proxy,
            address,
        }
    }

    fn connect(&self) -> std::io::Result<net::TlsStream> {
        net::echoing(&self.address, &self.client)
    }

    /// A second proxy that takes plain TCP and speaks mTLS to the first.
    fn originating(&self, flags: &str) -> (Daemon, String) {
        self.dir.mount("client", &self.ca.leaf("client"), &[&self.ca]);
        let files = "--upstream-ca client/ca.crt --upstream-cert client/tls.crt --upstream-key client/tls.key";
        let address = net::free_address();
        (
            Daemon::start(
                &self.dir,
                &format!("proxy --listen {address} --upstream {} {files} {flags}", self.address),
            ),
            address,
        )
    }
}

#[test]
fn reloads_change_new_connections_and_never_touch_open_ones() {
    let (setup, new) = (Setup::new(""), Ca::new("second"));
    let mut open = setup.connect().unwrap();
    let leaf = new.leaf("server");
    setup.dir.mount("server", &leaf, &[&new]);
    let renewed = net::client_config(&[&new], Some(&new.leaf("client")));
    wait::until("the new CA is in use", || net::echoing(&setup.address, &renewed).is_ok());
    assert!(
        net::echoing(&setup.address, &net::client_config(&[&new], Some(&setup.ca.leaf("client"))))
            .is_err()
    );
    net::ping(&mut open).unwrap();

    let loaded = &setup.proxy.status()["loaded"][0];
    let fingerprint = certshift_core::Fingerprint::of(&leaf.der).to_string();
    assert_eq!(
        (loaded["generation"].as_u64(), strings(&loaded["certificates"], "sha256")),
        (Some(2), vec![fingerprint.clone()])
    );
    assert!(
        setup
            .proxy
            .metric("certshift_loaded_certificate_expiry_timestamp_seconds", &fingerprint)
            .is_some()
    );
    assert_eq!(setup.proxy.metric("certshift_reloads_total", "trust"), Some(1));
}

#[test]
fn a_broken_pair_is_reported_everywhere_and_the_old_one_is_served() {
    let setup = Setup::new("");
    let stray = setup.ca.leaf("stray");
    std::fs::write(setup.dir.join("server/tls.key"), &stray.key).unwrap();
    setup.proxy.wait_for_problems(&["key-mismatch"]);
    setup.proxy.process.wait_for("the previous value stays in use");
    assert!(setup.connect().is_ok());
    assert_eq!(
        ["certshift_reload_failures_total", "certshift_reload_failing"]
            .map(|name| setup.proxy.metric(name, "identity")),
        [Some(1); 2]
    );
    let get = |path| net::http("GET", &setup.proxy.admin, path).unwrap();
    assert_eq!(["/healthz", "/readyz", "/nothing"].map(|path| get(path).0), [200, 200, 404]);
    assert_eq!(net::http("POST", &setup.proxy.admin, "/status").unwrap().0, 405);
    assert!(
        ![get("/status").1, get("/metrics").1, setup.proxy.process.log()]
            .concat()
            .contains(stray.key_sample())
    );
}

#[test]
fn close_untrusted_ends_a_connection_whose_ca_is_removed() {
    let setup = Setup::new("--close-untrusted 10ms");
    let mut open = setup.connect().unwrap();
    setup.dir.mount("server", &setup.ca.leaf("server"), &[&Ca::new("second")]);
    assert!(
        open.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::UnexpectedEof)
    );
}

#[test]
fn bulk_data_and_a_half_close_pass_through_both_kinds_of_proxy() {
    let setup = Setup::new("");
    let (_outer, address) = setup.originating("");
    let sent: Vec<u8> = (0..8_000_000u32).map(|index| (index % 251) as u8).collect();
    let (stream, mut received) = (net::connect(&address).unwrap(), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap()
        });
        (&stream).read_to_end(&mut received).unwrap();
    });
    assert!(received == [&sent[..], b"bye"].concat());

    let (mut abrupt, mut rest) = (setup.connect().unwrap(), String::new());
    abrupt.sock.shutdown(Shutdown::Write).unwrap();
    abrupt.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "bye");
}

#[test]
fn an_upstream_is_verified_by_name_and_a_refusal_is_explained() {
    let setup = Setup::new("--allow-name nobody.example");
    for (flags, words) in [
        ("--upstream-name elsewhere", "not valid for name"),
        ("--upstream-name server", "upstream"),
    ] {
        let (outer, address) = setup.originating(flags);
        assert!(net::ping(&mut net::connect(&address).unwrap()).is_err());
        wait::until("it is counted", || {
            outer.metric("certshift_proxy_failures_total", "upstream") == Some(1)
        });
        outer.process.wait_for(words);
    }
}

#[test]
fn an_upstream_can_be_named_by_its_spiffe_id() {
    let (setup, id) = (Setup::new(""), "spiffe://example.org/db");
    setup.dir.mount("server", &setup.ca.issue(&Spec::new("db").names(&[id])), &[&setup.ca]);
    setup.proxy.process.wait_for("CN=db");
    let [right, wrong] =
        ["", "2"].map(|end| setup.originating(&format!("--upstream-name {id}{end}")));
    net::ping(&mut net::connect(&right.1).unwrap()).unwrap();
    assert!(net::ping(&mut net::connect(&wrong.1).unwrap()).is_err());
    wrong.0.process.wait_for("not valid for the name");
}

#[test]
fn a_client_below_the_minimum_version_is_refused_with_the_reason() {
    let (setup, old) = (Setup::new("--min-tls-version 1.3"), [&rustls::version::TLS12]);
    let config = net::client_config_for(&old, &[&setup.ca], Some(&setup.ca.leaf("client")));
    assert!(setup.connect().is_ok() && net::echoing(&setup.address, &config).is_err());
    setup.proxy.process.wait_for("TLS version is below the minimum");
}

#[test]
fn a_renewal_that_has_lost_the_client_usage_is_reported_and_not_presented() {
    let setup = Setup::new("");
    let (outer, address) = setup.originating("");
    let renewal = setup.ca.issue(&Spec { server_only: true, ..Spec::new("client") });
    setup.dir.mount("client", &renewal, &[&setup.ca]);
    outer.wait_for_problems(&["chain-invalid"]);
    net::ping(&mut net::connect(&address).unwrap()).unwrap();
}

#[test]
fn allow_name_and_alpn_are_enforced() {
    let mut setup = Setup::new("--allow-name client --alpn h2,http/1.1");
    assert!(
        net::echoing(
            &setup.address,
            &net::client_config(&[&setup.ca], Some(&setup.ca.leaf("stranger")))
        )
        .is_err()
    );
    setup.proxy.process.wait_for("has none of the allowed names");
    setup.client.alpn_protocols = vec![b"http/1.1".to_vec(), b"h2".to_vec()];
    assert_eq!(setup.connect().unwrap().conn.alpn_protocol(), Some(&b"h2"[..]));
    setup.client.alpn_protocols = vec![b"imap".to_vec()];
    assert!(setup.connect().is_err());
}

#[test]
fn the_connection_limit_counts_open_connections_and_not_stalled_handshakes() {
    let setup = Setup::new("--max-connections 2 --handshake-timeout 1h");
    let _stalled: Vec<_> = (0..10).map(|_| net::connect(&setup.address).unwrap()).collect();
    let mut open = vec![setup.connect().unwrap(), setup.connect().unwrap()];
    assert!(setup.connect().is_err());
    assert_eq!(setup.proxy.metric("certshift_proxy_failures_total", "limit"), Some(1));
    open.pop();
    wait::until("there is room again", || setup.connect().is_ok());
}

#[test]
fn a_silent_client_is_dropped_at_the_handshake_timeout() {
    let setup = Setup::new("--handshake-timeout 50ms");
    assert_eq!(net::connect(&setup.address).unwrap().read(&mut [0]).unwrap(), 0);
}

#[test]
fn sigterm_drains_open_connections_up_to_the_time_limit() {
    let mut setup = Setup::new("--drain-timeout 1h");
    let mut open = setup.connect().unwrap();
    setup.proxy.process.signal("SIGTERM");
    setup.proxy.process.wait_for("draining 1 connection");
    assert!(net::connect(&setup.address).is_err() && net::ping(&mut open).is_ok());
    assert_eq!(net::http("GET", &setup.proxy.admin, "/readyz").unwrap().0, 503);
    drop(open);
    assert_eq!(setup.proxy.process.wait(), 0);

    let mut setup = Setup::new("--drain-timeout 50ms");
    let _open = setup.connect().unwrap();
    assert_eq!(setup.proxy.process.stop(), 0);
}

#[test]
fn missing_or_expired_files_are_an_error_unless_it_is_told_to_wait() {
    let (dir, ca, [address, admin]) =
        (Dir::new(), Ca::new("root"), [(); 2].map(|()| net::free_address()));
    let command = format!("proxy --listen {address} --upstream {} {MUTUAL}", net::echo_server());
    assert!(call(&dir, &command).expect(1).stderr.contains("server/tls.crt does not exist"));
    dir.mount("server", &ca.issue(&Spec::new("old").days(-9, -1)), &[&ca]);
    assert!(call(&dir, &command).expect(1).stderr.contains("expired"));

    let proxy = Process::start(&mut certshift(&dir, &format!("{command} --wait --admin {admin}")));
    proxy.wait_for("waiting, because");
    assert_eq!(net::http("GET", &admin, "/readyz").unwrap().0, 503);
    dir.mount("server", &ca.leaf("server"), &[&ca]);
    wait::until("it serves", || {
        net::echoing(&address, &net::client_config(&[&ca], Some(&ca.leaf("client")))).is_ok()
    });
}

#[test]
fn contradictory_flags_are_a_wrong_call() {
    for flags in [
        "",
        "--key k",
        "--client-ca c",
        "--cert c --allow-name a",
        "--cert c --crl r",
        "--cert c --drain-timeout soon",
    ] {
        call(&Dir::new(), &format!("proxy --listen 127.0.0.1:1 --upstream 127.0.0.1:2 {flags}"))
            .expect(2);
    }
}
