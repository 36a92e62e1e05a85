//! `certshift proxy` beside HAProxy and nginx `stream`: the same keys, the same cipher, one core.

use std::io::{Read, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use rustls::{ClientConfig, RootCertStore};
use testkit::{Ca, Dir, Process, net};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const PERIOD: Duration = Duration::from_secs(4);
const RUNS: usize = 3;
const CLIENTS: usize = 8;
const IDLE: usize = 5000;
const BLOCK: usize = 256 * 1024;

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
    let client = client(&ca);
    println!("{:10}{:>18}{:>14}{:>24}", "", "handshakes/CPU-s", "MB/CPU-s", "MiB at 5,000 idle");
    for name in ["certshift", "haproxy", "nginx"] {
        let address = net::free_address();
        let proxy =
            Process::start(command(name, &dir, &address, &upstream).current_dir(dir.path()));
        net::wait_for_listener(&address);
        let connect = || net::echoing(&address, &client).unwrap();

        let idle: Vec<_> = (0..IDLE).map(|_| connect()).collect();
        let memory = proxy.memory("VmRSS") as f64 / 1024.0;
        drop(idle);
        let handshakes = per_cpu_second(&proxy, |end| {
            std::iter::from_fn(|| (Instant::now() < end).then(connect)).count()
        });
        let bytes = per_cpu_second(&proxy, |end| {
            let (mut stream, mut block) = (connect(), vec![7; BLOCK]);
            let there_and_back = || {
                stream.write_all(&block).and_then(|()| stream.read_exact(&mut block)).unwrap();
                Instant::now() < end
            };
            (std::iter::repeat_with(there_and_back).take_while(|goes_on| *goes_on).count() + 1)
                * 2
                * BLOCK
        });
        println!("{name:10}{handshakes:18.0}{:14.0}{memory:24.1}", bytes / 1e6);
    }
}

/// The median of a few runs, in each of which `work` is done by several clients until a given time.
fn per_cpu_second(proxy: &Process, work: impl Fn(Instant) -> usize + Sync) -> f64 {
    let cpu = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", proxy.id())).unwrap();
        let of = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<f64>()
                .ok()
        };
        threads.flatten().filter_map(of).sum::<f64>() / 1e9
    };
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

/// None of them resumes a session, or makes tickets.
fn command(name: &str, dir: &Dir, listen: &str, upstream: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0"]);
    let folder = dir.path().display();
    match name {
        "haproxy" => {
            let config = format!(
                "global\n maxconn 6000\n nbthread 1\n tune.ssl.cachesize 0\n\
                 listen bench\n mode tcp\n maxconn 6000\n timeout connect 5s\n timeout client 5m\n timeout server 5m\n \
                 bind {listen} ssl crt web.pem ca-file ca.crt verify required no-tls-tickets\n server echo {upstream}\n"
            );
            command.args(["haproxy", "-f"]).arg(dir.write("haproxy.cfg", config));
        }
        "nginx" => {
            let config = format!(
                "load_module /usr/lib/nginx/modules/ngx_stream_module.so;
                daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr crit;
                events {{ worker_connections 12000; }}
                stream {{ server {{
                    listen {listen} ssl backlog=4096; proxy_pass {upstream};
                    ssl_protocols TLSv1.3; ssl_session_tickets off; ssl_session_cache off;
                    ssl_certificate {folder}/web.pem; ssl_certificate_key {folder}/web.pem;
                    ssl_client_certificate {folder}/ca.crt; ssl_verify_client on;
                }} }}"
            );
            command.args(["nginx", "-c"]).arg(dir.write("nginx.conf", config));
        }
        _ => {
            let arguments = format!(
                "proxy --listen {listen} --upstream {upstream} --cert web.pem --client-ca ca.crt"
            );
            command.arg(Process::built("certshift")).args(arguments.split(' '));
        }
    }
    command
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
    config.resumption = rustls::client::Resumption::disabled();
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
