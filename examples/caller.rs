//! A client that calls servers over mTLS, each time on a new connection, while its files change.
//!
//! Usage: `caller TLS_FOLDER CA_FILE HOST:PORT...`. It asks port 6379 for a Redis `PING`, and any
//! other for an HTTP `GET`, and prints the first line of each answer.

use std::error::Error;
use std::time::Duration;

use certshift::ClientTls;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

const PAUSE: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(20);

#[tokio::main]
#[expect(clippy::print_stdout, reason = "it is the example's whole output")]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, cas, servers @ ..] = arguments.as_slice() else {
        return Err("usage: caller TLS_FOLDER CA_FILE HOST:PORT...".into());
    };
    let tls = ClientTls::builder()
        .identity(format!("{folder}/tls.crt"), format!("{folder}/tls.key"))
        .roots(cas)
        .watch()?;
    loop {
        for server in servers {
            match tokio::time::timeout(TIMEOUT, call(&tls, server)).await {
                Ok(Ok(answer)) => println!("{server} {}", answer.trim()),
                Ok(Err(error)) => println!("{server} failed: {error}"),
                Err(_) => println!("{server} failed: no answer"),
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn call(tls: &ClientTls, server: &str) -> Result<String, Box<dyn Error>> {
    let mut stream = BufReader::new(tls.connect(server).await?);
    let request = if server.ends_with(":6379") { "PING\r\n" } else { "GET / HTTP/1.0\r\n\r\n" };
    stream.write_all(request.as_bytes()).await?;
    let mut answer = String::new();
    stream.read_line(&mut answer).await?;
    Ok(answer)
}
