//! `certshift proxy` beside HAProxy and nginx `stream`: the same keys, the same cipher, one core.

mod programs;

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs::{Ticketer, cipher_suite, default_provider, kx_group};
use rustls::{ClientConfig, HandshakeKind, RootCertStore};
use testkit::{Ca, Dir, Process, net};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::programs::{Mode, Program};
use crate::handshake::UNKNOWN_CLIENTS;

const PERIOD: Duration = Duration::from_secs(4);
const RUNS: usize = 3;
const CLIENTS: usize = 8;
const IDLE: usize = 5000;
const BLOCK: usize = 256 * 1024;
const ROUNDS_IN_MEMORY: usize = 10_000;

pub(crate) fn run() {
    net::allow_many_descriptors();
    // Thousands of closed connections stay behind, and here they are in nobody's way.
    testkit::kube::enter_network();
    let mut second_core = CpuSet::new();
    second_core.set(1).unwrap();
    sched_setaffinity(Pid::from_raw(0), &second_core).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let upstream = runtime.block_on(echo_server());

    let (dir, ca) = (Dir::new(), Ca::new("bench"));
    dir.write("web.pem", ca.leaf("web").combined());
    dir.write("ca.crt", ca.pem());
    let unknown: Vec<_> = (0..UNKNOWN_CLIENTS).map(|_| client(&ca)).collect();
    let (client, next) = (client(&ca), AtomicUsize::new(0));
    let next_unknown = || &unknown[next.fetch_add(1, Relaxed) % UNKNOWN_CLIENTS];
    println!("Connections and MB per CPU-second, and MiB resident at {IDLE} idle connections");
    println!(
        "{:10}{:>20}{:>20}{:>10}{:>8}{:>8}",
        "", "full, new client", "full, same client", "resumed", "MB", "MiB"
    );
    let [own, ..] = [Program::Certshift, Program::Haproxy, Program::Nginx].map(|program| {
        let (proxy, address) = program.start(Mode::MutualTls, &dir, &upstream);
        let idle: Vec<_> = (0..IDLE).map(|_| net::echoing(&address, &client).unwrap()).collect();
        let memory = proxy.memory("VmRSS") as f64 / 1024.0;
        drop(idle);
        let new =
            per_cpu_second(&proxy, |end| repeat(end, || drop(connect(&address, next_unknown()))));
        let same = per_cpu_second(&proxy, |end| repeat(end, || drop(connect(&address, &client))));
        let resumed = per_cpu_second(&proxy, |end| resume(&address, &client, end));
        let megabytes = per_cpu_second(&proxy, |end| transfer(&address, &client, end)) / 1e6;
        let name = program.name();
        println!("{name:10}{new:20.0}{same:20.0}{resumed:10.0}{megabytes:8.0}{memory:8.1}");
        [("a new client", 1e6 / new), ("the same client", 1e6 / same)]
    });

    println!("\nCPU time for one connection with a full handshake");
    let [haproxy, nginx] = [Program::Haproxy, Program::Nginx].map(|program| {
        let (relay, address) = program.start(Mode::PlainTcp, &dir, &upstream);
        let connect = || net::ping(&mut net::connect(&address).unwrap()).unwrap();
        let micros = 1e6 / per_cpu_second(&relay, |end| repeat(end, connect));
        println!("{micros:6.0} µs  {} as a plain TCP relay", program.name());
        micros
    });
    let rustls = rustls_in_memory(&ca, &client).as_secs_f64() * 1e6;
    println!("{rustls:6.0} µs  rustls alone, in memory");
    for (case, micros) in own {
        let ratio = micros / (rustls + haproxy.min(nginx));
        println!(
            "{micros:6.0} µs  certshift, {case}: {ratio:.2} times rustls and the cheaper relay"
        );
    }
}

fn connect(address: &str, client: &ClientConfig) -> net::TlsStream {
    net::echoing(address, client).unwrap()
}

/// Does `work` until `end`, and returns how often.
fn repeat(end: Instant, mut work: impl FnMut()) -> usize {
    std::iter::from_fn(|| (Instant::now() < end).then(&mut work)).count()
}

/// Every connection but the first must resume, or the figure would mean nothing.
fn resume(address: &str, client: &ClientConfig, end: Instant) -> usize {
    let mut client = client.clone();
    client.resumption = Resumption::default();
    drop(connect(address, &client));
    repeat(end, || {
        assert_eq!(connect(address, &client).conn.handshake_kind(), Some(HandshakeKind::Resumed));
    })
}

/// Returns the number of bytes that passed, in both directions.
fn transfer(address: &str, client: &ClientConfig, end: Instant) -> usize {
    let (mut stream, mut block) = (connect(address, client), vec![7; BLOCK]);
    let there_and_back =
        || stream.write_all(&block).and_then(|()| stream.read_exact(&mut block)).unwrap();
    repeat(end, there_and_back) * 2 * BLOCK
}

/// The server's share of the same full handshake, with one ticket as the proxy sends.
fn rustls_in_memory(ca: &Ca, client: &ClientConfig) -> Duration {
    let mut server = net::demanding_server_config(&ca.leaf("web"), ca);
    server.ticketer = Ticketer::new().unwrap();
    server.send_tls13_tickets = 1;
    let (client, server) = (Arc::new(client.clone()), Arc::new(server));
    let times = (0..ROUNDS_IN_MEMORY).map(|_| crate::handshake::handshake(&client, &server));
    crate::median_and_worst(times.collect()).0
}

/// The median of a few runs, in each of which `work` is done by several clients until a given time.
fn per_cpu_second(proxy: &Process, work: impl Fn(Instant) -> usize + Sync) -> f64 {
    let cpu = || crate::cpu_seconds(proxy);
    let mut rates = [0; RUNS].map(|_| {
        let (before, end) = (cpu(), Instant::now() + PERIOD);
        let done: usize = std::thread::scope(|scope| {
            let clients = [0; CLIENTS].map(|_| scope.spawn(|| work(end)));
            clients.map(|client| client.join().unwrap()).iter().sum()
        });
        done as f64 / (cpu() - before)
    });
    rates.sort_by(f64::total_cmp);
    rates[RUNS / 2]
}

/// It offers only TLS 1.3 with X25519 and AES-128-GCM, so all three use those.
fn client(ca: &Ca) -> ClientConfig {
    let mut provider = default_provider();
    provider.cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256];
    provider.kx_groups = vec![kx_group::X25519];
    let mut roots = RootCertStore::empty();
    roots.add(ca.own.der.clone()).unwrap();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13]);
    let identity = net::client_config(&[], Some(&ca.leaf("client"))).client_auth_cert_resolver;
    let mut config =
        builder.unwrap().with_root_certificates(roots).with_client_cert_resolver(identity);
    config.resumption = Resumption::disabled();
    config
}

async fn echo_server() -> String {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    // Room for a whole block each way, since a client writes one before it reads.
    socket.set_send_buffer_size(BLOCK as u32).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                stream.set_nodelay(true).unwrap();
                let mut buffer = Vec::with_capacity(64);
                while stream.read_buf(&mut buffer).await.is_ok_and(|length| length > 0)
                    && stream.write_all(&buffer).await.is_ok()
                {
                    if buffer.len() == buffer.capacity() {
                        buffer.reserve_exact(BLOCK - buffer.len().min(BLOCK));
                    }
                    buffer.clear();
                }
            });
        }
    });
    address
}
