//! OpenSSL resumes mTLS sessions with the proxy, until a full handshake would be refused.

use testkit::{Ca, Dir, Leaf, Process, Spec, certshift, net, output, wait};

use crate::support::shell_command;

/// OpenSSL's flags for TLS 1.3, for a TLS 1.2 ticket, and for a TLS 1.2 session id.
const WAYS: [&str; 3] = ["-tls1_3", "-tls1_2", "-tls1_2 -no_ticket"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Full,
    Resumed,
    Refused,
}

struct Setup {
    proxy: Process,
    address: String,
    admin: String,
    ca: Ca,
    client: Leaf,
    dir: Dir,
}

impl Setup {
    /// Leaves a session that has been resumed for each of the ways.
    fn with_sessions(client: &Spec) -> Self {
        let (dir, ca) = (Dir::new(), Ca::new("clients"));
        let [address, admin] = [(); 2].map(|()| net::free_address());
        dir.write("server.pem", Ca::new("servers").leaf("server").combined());
        dir.write("ca.crt", ca.pem());
        dir.write("crl.pem", ca.crl(1, &[]));
        let proxy = start_proxy(&dir, &address, &admin, "client");
        let client = ca.issue(client);
        dir.write("client.pem", client.combined());
        let setup = Self { proxy, address, admin, ca, client, dir };
        assert_eq!(setup.connect("-cert client.pem -sess_out SESSION"), [Outcome::Full; 3]);
        // The session alone gets these in, since they have no certificate to show.
        assert_eq!(setup.connect("-sess_in SESSION"), [Outcome::Resumed; 3]);
        assert_eq!(net::metric(&setup.admin, "certshift_proxy_resumed", ""), Some(3));
        setup
    }

    /// Connects in each way. `SESSION` in `flags` stands for that way's session file.
    fn connect(&self, flags: &str) -> [Outcome; 3] {
        WAYS.map(|way| {
            let script = format!(
                "printf 'GET / HTTP/1.0\r\n\r\n' |
                    openssl s_client -ign_eof -connect {} {way} {}",
                self.address,
                flags.replace("SESSION", &format!("'session{way}'"))
            );
            let said = output(&mut shell_command(&self.dir, &script));
            match (said.stdout.contains("HTTP/1.1 200"), said.stdout.contains("\nReused, ")) {
                (true, true) => Outcome::Resumed,
                (true, false) => Outcome::Full,
                (false, _) => {
                    assert!(said.stderr.contains("alert"), "{said:?}");
                    Outcome::Refused
                }
            }
        })
    }

    fn reload(&self, file: &str, text: &str) {
        self.dir.write(file, text);
        wait::until("it is loaded", || {
            net::metric(&self.admin, "certshift_reloads_total", "trust") == Some(1)
        });
    }

    /// The session is refused, and does not stand in the way of a client that has `good` by now.
    #[track_caller]
    fn assert_only_gets_in_with(&self, good: &Leaf) {
        assert_eq!(self.connect("-sess_in SESSION"), [Outcome::Refused; 3]);
        assert_eq!(self.connect("-cert client.pem -sess_in SESSION"), [Outcome::Refused; 3]);
        self.dir.write("good.pem", good.combined());
        assert_eq!(self.connect("-cert good.pem -sess_in SESSION"), [Outcome::Full; 3]);
    }
}

fn start_proxy(dir: &Dir, address: &str, admin: &str, allowed: &str) -> Process {
    let upstream = net::http_server(|_| 200);
    let proxy = Process::start(&mut certshift(
        dir,
        &format!(
            "proxy --listen {address} --upstream {upstream} --admin {admin} --cert server.pem \
             --client-ca ca.crt --crl crl.pem --allow-name {allowed}"
        ),
    ));
    proxy.wait_for("proxy on");
    proxy
}

#[test]
fn a_session_ends_when_its_ca_is_removed() {
    let (setup, next) = (Setup::with_sessions(&Spec::new("client")), Ca::new("next"));
    setup.reload("ca.crt", next.pem());
    setup.assert_only_gets_in_with(&next.leaf("client"));
}

#[test]
fn a_session_ends_when_its_certificate_is_revoked() {
    let setup = Setup::with_sessions(&Spec::new("client"));
    setup.reload("crl.pem", &setup.ca.crl(2, &[&setup.client]));
    setup.assert_only_gets_in_with(&setup.ca.leaf("client"));
}

#[test]
fn a_session_ends_when_its_certificate_expires() {
    let setup = Setup::with_sessions(&Spec::new("client").seconds(-60, 15));
    wait::until("a full handshake is refused", || {
        setup.connect("-cert client.pem") == [Outcome::Refused; 3]
    });
    setup.assert_only_gets_in_with(&setup.ca.leaf("client"));
}

/// Only a restart changes the names, and the ticket keys must not survive it.
#[test]
fn a_session_ends_when_its_name_is_no_longer_allowed() {
    let mut setup = Setup::with_sessions(&Spec::new("client"));
    setup.proxy.stop();
    setup.proxy = start_proxy(&setup.dir, &setup.address, &setup.admin, "other");
    setup.assert_only_gets_in_with(&setup.ca.leaf("other"));
}
