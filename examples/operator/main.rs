//! An autoscaling operator in three processes, shaped like KEDA, in which every connection reloads.
//!
//! ```text
//! API server ──HTTPS──▶ webhook
//! API server ──HTTPS──▶ adapter ──gRPC──▶ manager ──HTTPS, token──▶ a queue outside
//! Prometheus ──HTTPS────────────────────▶ manager
//! ```
//!
//! Each process has `certs/{tls.crt,tls.key,ca.crt}` in its working folder. The manager also has a
//! folder `extra-cas` for outside calls, and the file `secrets/token`.

mod adapter;
mod api;
mod manager;
mod webhook;

use certshift::{ServerTls, Status};

type Failure = Box<dyn std::error::Error + Send + Sync>;

const USAGE: &str = "usage: operator manager GRPC_ADDR METRICS_ADDR QUEUE_URL | adapter ADDR MANAGER_URL | webhook ADDR";

#[tokio::main]
async fn main() -> Result<(), Failure> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["manager", grpc, metrics, queue] => manager::run(grpc, metrics, queue).await,
        ["adapter", address, manager] => adapter::run(address, manager).await,
        ["webhook", address] => webhook::run(address).await,
        _ => Err(USAGE.into()),
    }
}

/// In a first install the Secret may come after the pod, so this waits for it.
async fn server_tls() -> Result<ServerTls, certshift::Error> {
    ServerTls::builder()
        .identity("certs/tls.crt", "certs/tls.key")
        .client_roots("certs/ca.crt")
        .watch_when_ready()
        .await
}

/// One line for each set of files, with the names that it has loaded.
fn describe(loaded: impl IntoIterator<Item = Status>) -> String {
    let line = |status: Status| {
        let names: Vec<_> = status
            .certificates()
            .iter()
            .filter_map(|certificate| certificate.common_name())
            .collect();
        format!("{:?}: {}\n", status.kind(), names.join(", "))
    };
    loaded.into_iter().map(line).collect()
}
