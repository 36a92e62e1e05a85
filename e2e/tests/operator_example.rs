//! The three-process example, under load, through each kind of change.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, RwLock};

use rustls::ClientConfig;
use testkit::{Ca, Dir, Process, certshift, net, wait};

use crate::support::Load;

const ROLES: [&str; 3] = ["manager", "adapter", "webhook"];

/// Makes a fresh handshake for each request, with what the test last gave it.
#[derive(Clone)]
struct Caller(Arc<RwLock<ClientConfig>>);

impl Caller {
    fn request(&self, address: &str, head: &str, body: &str) -> Result<String, String> {
        let config = self.0.read().unwrap().clone();
        let exchange = || {
            let (mut stream, mut response) =
                (net::handshake(address, "localhost", &config)?, String::new());
            write!(
                stream,
                "{head} HTTP/1.1\r\nhost: x\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )?;
            stream.read_to_string(&mut response).map(|_| response)
        };
        match exchange() {
            Ok(response) if response.starts_with("HTTP/1.1 200") => {
                Ok(response.split_once("\r\n\r\n").unwrap().1.to_owned())
            }
            other => Err(format!("{head}: {other:?}")),
        }
    }
}

struct Operator {
    loads: Vec<Load>,
    processes: Vec<Process>,
    dir: Dir,
    caller: Caller,
    grpc: String,
    /// In the order of `ROLES`.
    https: [String; 3],
}

impl Operator {
    fn start(ca: &Ca, outside: &Ca) -> Self {
        let (dir, [grpc, queue], https) = (
            Dir::new(),
            [(); 2].map(|()| net::free_address()),
            [(); 3].map(|()| net::free_address()),
        );
        dir.write("manager/extra-cas/outside.crt", outside.pem());
        dir.write("manager/secrets/token", "token-1\n");
        dir.write("queue.pem", outside.leaf("queue").combined());
        let backend =
            net::http_server(|request| if request.contains("Bearer token-") { 200 } else { 401 });
        let role = |arguments: String| {
            let mut command = Command::new(Process::built("examples/operator"));
            let folder = dir.join(arguments.split(' ').next().unwrap());
            std::fs::create_dir_all(&folder).unwrap();
            Process::start(command.args(arguments.split(' ')).current_dir(folder))
        };
        let processes = vec![
            Process::start(&mut certshift(
                &dir,
                &format!(
                    "proxy --listen {queue} --upstream {backend} --cert queue.pem --drain-timeout 0"
                ),
            )),
            role(format!("manager {grpc} {} https://{queue}/", https[0])),
            role(format!("adapter {} https://{grpc}", https[1])),
            role(format!("webhook {}", https[2])),
        ];
        let caller = Caller(Arc::new(RwLock::new(net::client_config(&[], None))));
        let mut operator = Self { loads: Vec::new(), processes, dir, caller, grpc, https };
        operator.hand_out("v1", ca, &[ca]);

        let requests = [
            ("GET /metrics", "", "up 1"),
            ("GET /metric", "", "1 for "),
            ("POST /validate", r#"{"request":{"uid":"7"}}"#, "CN=caller"),
        ];
        for (address, (head, body, expected)) in operator.https.clone().into_iter().zip(requests) {
            let caller = operator.caller.clone();
            operator.loads.push(Load::start(move || {
                caller
                    .request(&address, head, body)
                    .and_then(|reply| if reply.contains(expected) { Ok(()) } else { Err(reply) })
            }));
        }
        operator
    }

    /// Gives everyone a leaf named `name`, one process after another, and waits until it is in use.
    fn hand_out(&self, name: &str, issuer: &Ca, trusted: &[&Ca]) {
        for role in ROLES {
            self.dir.mount(&format!("{role}/certs"), &issuer.leaf(name), trusted);
        }
        let mut config = net::client_config(trusted, Some(&issuer.leaf("caller")));
        config.resumption = rustls::client::Resumption::disabled();
        *self.caller.0.write().unwrap() = config;

        let ca_names: Vec<_> = trusted
            .iter()
            .map(|ca| {
                certshift::CertificateInfo::from_der(&ca.own.der)
                    .unwrap()
                    .subject()
                    .replace("CN=", "")
            })
            .collect();
        let loaded = format!("Identity: {name}\nTrust: {}\n", ca_names.join(", "));
        for address in &self.https {
            let status = || self.caller.request(address, "GET /status", "");
            wait::until(&format!("{address} has {loaded}"), || {
                status().is_ok_and(|status| status.replace(&loaded, "").is_empty())
            });
        }
        wait::until("the gRPC channel has moved", || {
            self.ask_adapter("/metric").is_some_and(|(_, caller)| caller == name)
        });
    }

    fn ask_adapter(&self, path: &str) -> Option<(u64, String)> {
        let reply = self.caller.request(&self.https[1], &format!("GET {path}"), "").ok()?;
        reply
            .trim()
            .split_once(" for ")
            .map(|(value, caller)| (value.parse().unwrap(), caller.to_owned()))
    }

    fn assert_none_failed(&self, stage: &str) {
        self.loads
            .iter()
            .zip(ROLES)
            .for_each(|(load, role)| load.assert_none_failed(&format!("{role}, up to {stage}")));
    }

    /// For each port, whether a client from `ca` gets an answer.
    fn admits(&self, ca: &Ca, servers: &Ca) -> Vec<bool> {
        let mut config = net::client_config(&[servers], Some(&ca.leaf("caller")));
        config.alpn_protocols = vec![b"h2".to_vec()];
        let answers = |address: &String| {
            let mut stream = net::handshake(address, "localhost", &config).unwrap();
            stream
                .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
                .and_then(|()| stream.read_exact(&mut [0]))
                .is_ok()
        };
        self.https.iter().chain([&self.grpc]).map(answers).collect()
    }
}

#[test]
fn it_rides_through_a_leaf_change_and_a_staged_ca_change_and_heals_after_an_abrupt_one() {
    let [first, second, foreign, outside, next_outside] =
        ["first", "second", "foreign", "outside", "next-outside"].map(Ca::new);
    let mut operator = Operator::start(&first, &outside);
    wait::until("the stream is open", || {
        operator.ask_adapter("/followed").is_some_and(|(_, caller)| caller == "v1")
    });

    operator.hand_out("v2", &first, &[&first]);
    let (ticks, _) = operator.ask_adapter("/followed").unwrap();
    wait::until("the same stream goes on", || {
        operator
            .ask_adapter("/followed")
            .is_some_and(|(now, caller)| now > ticks + 5 && caller == "v1")
    });
    operator.assert_none_failed("the leaf change");

    operator.dir.write("manager/secrets/token", "token-2\n");
    operator.dir.write("manager/extra-cas/next.crt", next_outside.pem());
    operator.processes[1].wait_for("secrets/token");
    operator.processes[1].wait_for("extra-cas");
    operator.dir.write("queue.pem", next_outside.leaf("queue").combined());
    operator.processes[0].wait_for("loaded");
    std::fs::remove_file(operator.dir.join("manager/extra-cas/outside.crt")).unwrap();
    operator.processes[1].wait_for_nth("extra-cas", 2);
    operator.assert_none_failed("the outside CA's change");

    operator.hand_out("v3", &first, &[&first, &second]);
    operator.hand_out("v4", &second, &[&first, &second]);
    // As a rotation's soak does, this lets the requests that began under the old CA finish.
    operator.assert_none_failed("the switch");
    operator.hand_out("v5", &second, &[&second]);
    operator.assert_none_failed("the staged CA change");
    assert_eq!(
        (operator.admits(&first, &second), operator.admits(&second, &second)),
        (vec![false; 4], vec![true; 4])
    );

    operator.hand_out("v6", &foreign, &[&foreign]);
    operator.loads.iter().for_each(|load| {
        load.wait_for_more(3);
        load.take_failures();
    });
    operator.assert_none_failed("the end");
    assert_eq!(
        (operator.admits(&second, &foreign), operator.admits(&foreign, &foreign)),
        (vec![false; 4], vec![true; 4])
    );
    assert!(operator.processes.iter_mut().all(Process::is_running));
}
