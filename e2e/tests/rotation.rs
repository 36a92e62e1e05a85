//! The main job, seen by curl and OpenSSL.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use testkit::{Dir, Process, certshift, net, output, wait};

use crate::support::{Load, shell, shell_command};

const CERTIFICATES: &str = r#"
[authority]
lifetime = "30s"
soak = "2s"

[[certificate]]
dir = "client"
names = ["client"]
usages = ["client"]
lifetime = "10s"

[[certificate]]
dir = "web"
names = ["localhost", "127.0.0.1"]
usages = ["server"]
lifetime = "10s"
"#;

/// Each reads the files of one generation, anew.
const CURL: &str = "cd -P client/..data; curl -sS --fail --noproxy '*' --max-time 20 --cacert ca.crt --cert tls.crt --key tls.key https://$ADDRESS/";
const OPENSSL: &str = "cd -P client/..data; exec openssl s_client -connect $ADDRESS -servername localhost -quiet -verify_quiet -verify_return_error -x509_strict \
    -verify_hostname localhost -no-CApath -no-CAstore -CAfile ca.crt -cert tls.crt -key tls.key";

struct Clients {
    loads: Vec<(&'static str, Load)>,
    held_open: Child,
    /// Every CA that has signed the client's leaf.
    issuers: Arc<Mutex<BTreeSet<String>>>,
}

impl Clients {
    fn start(dir: &Dir, address: &str) -> Self {
        net::wait_for_listener(address);
        let command = |script: &str| {
            let mut command = shell_command(dir, script);
            command.env("ADDRESS", address);
            command
        };
        let request = |mut command: Command| {
            move || match output(&mut command) {
                out if out.status == 0 && out.stdout.ends_with("hello\n") => Ok(()),
                out => Err(format!("{out:?}")),
            }
        };
        let once =
            |version| command(&format!("{OPENSSL} {version} <<< $'GET / HTTP/1.0\\r\\n\\r'"));
        let (issuers, leaf) =
            (Arc::<Mutex<BTreeSet<String>>>::default(), dir.join("client/tls.crt"));
        let (noted, mut curl) = (issuers.clone(), request(command(CURL)));
        let loads = vec![
            (
                "curl",
                Load::start(move || {
                    noted.lock().unwrap().insert(issuer(&leaf));
                    curl()
                }),
            ),
            ("OpenSSL", {
                let (mut requests, mut turn) =
                    ([request(once("-tls1_2")), request(once("-tls1_3"))], 0);
                Load::start(move || {
                    turn += 1;
                    requests[turn % 2]()
                })
            }),
        ];
        let held_open =
            command(OPENSSL).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut clients = Self { loads, held_open, issuers };
        clients.use_the_open_connection();
        clients
    }

    fn use_the_open_connection(&mut self) {
        self.held_open.stdin.as_mut().unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let mut lines = BufReader::new(self.held_open.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "hello"), "the open connection was closed");
    }

    fn finish(mut self) {
        self.use_the_open_connection();
        self.loads.iter().for_each(|(name, load)| load.assert_none_failed(name));
        assert_eq!(self.issuers.lock().unwrap().len(), 4, "three rotations make four CAs");
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        let _ = self.held_open.kill().and_then(|()| self.held_open.wait());
    }
}

fn issuer(leaf: &std::path::Path) -> String {
    let der = CertificateDer::from_pem_file(leaf).unwrap();
    certshift::CertificateInfo::from_der(&der).unwrap().issuer()
}

#[track_caller]
fn wait_for_phase(dir: &Dir, phase: &str) {
    let stored =
        || serde_json::from_str::<Value>(&dir.read("state/state.json")).unwrap_or_default();
    // Not the usual wait, which looks ever less often: Retiring lasts well under a second.
    let start = std::time::Instant::now();
    while wait::within(std::time::Duration::from_millis(100), || {
        (stored()["phase"] == phase).then_some(())
    })
    .is_none()
    {
        assert!(start.elapsed() < wait::LIMIT, "the phase did not become {phase}");
    }
}

#[test]
fn no_request_fails_through_three_ca_rotations() {
    let (dir, address, upstream) = (Dir::new(), net::free_address(), net::http_server(|_| 200));
    let proxy = format!(
        "listen = '{address}'\nupstream = '{upstream}'\ncert = 'web/tls.crt'\nkey = 'web/tls.key'\nclient-ca = ['web/ca.crt']"
    );
    dir.write("run.toml", format!("{CERTIFICATES}verify = ['{address}']\n[[proxy]]\n{proxy}"));
    let run = Process::start(&mut certshift(&dir, "run run.toml"));
    run.wait_for("proxy on");
    let clients = Clients::start(&dir, &address);
    for rotation in 1..=3 {
        run.wait_for_nth("Steady: no bundle has the old CA", rotation);
    }
    clients.finish();
    assert_eq!(run.count("WARN"), 0);
}

/// The proxy is a process of its own here, as any program on the files would be.
#[test]
fn no_request_fails_when_run_is_killed_in_each_phase() {
    let (dir, address, upstream) = (Dir::new(), net::free_address(), net::http_server(|_| 200));
    // The command makes Retiring last long enough to be killed in.
    dir.write(
        "run.toml",
        format!("{CERTIFICATES}verify = ['{address}']\non-change = ['sleep', '0.5']\n"),
    );
    let files = "--cert web/tls.crt --key web/tls.key --client-ca web/ca.crt";
    let _proxy = Process::start(&mut certshift(
        &dir,
        &format!("proxy --wait --listen {address} --upstream {upstream} {files}"),
    ));
    let start = || Process::start(&mut certshift(&dir, "run run.toml"));
    let mut run = start();
    run.wait_for("web: new leaf");
    let clients = Clients::start(&dir, &address);

    for phase in ["Trusting", "Switching", "Retiring", "Steady"].repeat(3) {
        wait_for_phase(&dir, phase);
        run.kill();
        assert_eq!(run.count("short-cut"), 0, "{}", run.log());
        run = start();
        run.wait_for(&format!("{phase}: resuming"));
    }
    clients.finish();
}

/// strace kills it on entering the nth call that changes the disk, for every n in turn.
#[test]
fn killed_at_every_write_the_files_agree_and_the_next_run_finishes() {
    let config = "[authority]\nsoak = '0s'\n[[certificate]]\ndir = 'a'\nnames = ['a']\n[[certificate]]\ndir = 'b'\nnames = ['b']\n";
    let consistent = "for leaf in a b; do for bundle in a b; do openssl verify -no-CApath -no-CAstore -CAfile $bundle/ca.crt $leaf/tls.crt; done
        cmp <(openssl x509 -in $leaf/tls.crt -noout -pubkey) <(openssl pkey -in $leaf/tls.key -pubout); done";
    let dir = Dir::new();
    dir.write("run.toml", config);
    let finish = || {
        let mut run = Process::start(&mut certshift(&dir, "run run.toml"));
        wait::until("it is steady", || {
            let is_asked = std::fs::read_dir(dir.join("state")).is_ok_and(|mut names| {
                names.any(|name| name.unwrap().file_name().to_string_lossy().starts_with("request"))
            });
            !is_asked && run.count("Steady") > 0 && dir.read("state/status.json").contains("Steady")
        });
        assert_eq!((run.stop(), dir.read("a/ca.crt").matches("BEGIN").count()), (0, 1));
    };
    finish();

    let mut kills = 0;
    for call in ["/^rename", "/^symlink", "/^mkdir", "fchmod"] {
        for nth in 1.. {
            let old = dir.read("a/ca.crt");
            output(&mut certshift(&dir, "rotate --config run.toml --authority")).expect(0);
            let inject = format!(
                "exec strace -D -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={nth} $CERTSHIFT run run.toml"
            );
            let mut run = Process::start(&mut shell_command(&dir, &inject));
            let was_killed = wait::for_value("it is killed or done", || match run.is_running() {
                true => (run.count("Steady: no bundle") > 0).then_some(false),
                false => Some(true),
            });
            drop(run);
            shell(&dir, consistent);
            finish();
            assert_ne!(dir.read("a/ca.crt"), old);
            if !was_killed {
                break;
            }
            kills += 1;
        }
    }
    println!("run was killed at {kills} writes");
    assert!(kills >= 40, "only {kills} writes were hit");
}
