//! The server's share of a full mTLS handshake in memory: the library beside plain rustls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certshift::ServerTls;
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};
use testkit::{Ca, Dir, net};

/// This is more than certshift remembers, so it verifies the chain of each.
pub(crate) const UNKNOWN_CLIENTS: usize = 4096;
const ROUNDS: usize = 20_000;

pub(crate) fn run() {
    let (dir, ca) = (Dir::new(), Ca::new("bench"));
    let leaf = ca.leaf("web");
    dir.mount("certs", &leaf, &[&ca]);
    let path = |name: &str| dir.join("certs").join(name);
    let tls = ServerTls::builder()
        .identity(path("tls.crt"), path("tls.key"))
        .client_roots(path("ca.crt"))
        .watch()
        .unwrap();
    // A long-lived config resumes no session, so neither side makes tickets.
    let mut fixed = net::demanding_server_config(&leaf, &ca);
    fixed.send_tls13_tickets = 0;
    let client = |_| {
        let mut client = net::client_config(&[&ca], Some(&ca.leaf("client")));
        client.resumption = rustls::client::Resumption::disabled();
        Arc::new(client)
    };
    let clients: Vec<_> = (0..UNKNOWN_CLIENTS).map(client).collect();

    let servers = [fixed, tls.rustls_config()].map(Arc::new);
    let mut times = [Vec::new(), Vec::new()];
    // In turns, so that a drift of the machine touches both alike.
    for round in 0..2 * ROUNDS {
        times[round % 2]
            .push(handshake(&clients[round / 2 % UNKNOWN_CLIENTS], &servers[round % 2]));
    }
    let [fixed, live] = times.map(|times| crate::median_and_worst(times).0);
    let extra = (live.as_secs_f64() / fixed.as_secs_f64() - 1.0) * 100.0;
    println!(
        "static rustls {fixed:.1?}, certshift {live:.1?}: {extra:+.1} % (medians of {ROUNDS})"
    );
}

/// The time that the server spends on one handshake.
pub(crate) fn handshake(client: &Arc<ClientConfig>, server: &Arc<ServerConfig>) -> Duration {
    let mut client =
        ClientConnection::new(client.clone(), "localhost".try_into().unwrap()).unwrap();
    let start = Instant::now();
    let mut server = ServerConnection::new(server.clone()).unwrap();
    let mut taken = start.elapsed();
    while server.is_handshaking() {
        let (mut there, mut back) = (Vec::new(), Vec::new());
        while client.wants_write() {
            client.write_tls(&mut there).unwrap();
        }
        let (start, mut rest) = (Instant::now(), there.as_slice());
        while !rest.is_empty() {
            server.read_tls(&mut rest).unwrap();
            server.process_new_packets().unwrap();
        }
        while server.wants_write() {
            server.write_tls(&mut back).unwrap();
        }
        taken += start.elapsed();
        let mut rest = back.as_slice();
        while !rest.is_empty() {
            client.read_tls(&mut rest).unwrap();
            client.process_new_packets().unwrap();
        }
    }
    taken
}
