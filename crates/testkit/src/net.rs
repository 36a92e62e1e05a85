//! Ports, plain servers, and TLS peers made of static rustls.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned,
    SupportedProtocolVersion,
};

use crate::{Ca, Leaf, wait};

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

/// A loopback address that nothing listens on. Its port is below those that the kernel hands out,
/// so no client takes it meanwhile.
pub fn free_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate = || {
        format!(
            "127.0.0.1:{}",
            20_000
                + (std::process::id() % 24 * 500 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000
        )
    };
    // Not tested by binding: a child that is being started would hold on to that socket.
    std::iter::repeat_with(candidate).find(|address| TcpStream::connect(address).is_err()).unwrap()
}

#[track_caller]
pub fn wait_for_listener(address: &str) {
    wait::until(&format!("{address} listens"), || TcpStream::connect(address).is_ok());
}

pub fn connect(address: &str) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(wait::LIMIT))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Runs `serve` for each connection, in a thread, and returns the address.
pub fn server(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    address
}

/// Sends back what it gets, and `bye` after the client has finished sending.
pub fn echo_server() -> String {
    server(|stream| {
        let _ = stream.set_nodelay(true);
        let _ = io::copy(&mut &stream, &mut &stream).and_then(|_| (&stream).write_all(b"bye"));
        let _ = stream.shutdown(Shutdown::Write);
    })
}

/// Answers each line that ends a request's headers, and keeps the connection open.
pub fn http_server(answer: impl Fn(&str) -> u16 + Clone + Send + 'static) -> String {
    server(move |stream| {
        let mut request = String::new();
        for line in io::BufRead::lines(io::BufReader::new(&stream)).map_while(Result::ok) {
            request += &line;
            if line.is_empty() {
                let response =
                    format!("HTTP/1.1 {} X\r\ncontent-length: 6\r\n\r\nhello\n", answer(&request));
                if (&stream).write_all(response.as_bytes()).is_err()
                    || std::mem::take(&mut request).contains("HTTP/1.0")
                {
                    return;
                }
            }
        }
    })
}

/// A TLS server that never reloads.
pub fn tls_server(leaf: &Leaf) -> String {
    tls_server_with(server_config(leaf))
}

pub fn tls_server_with(config: ServerConfig) -> String {
    let config = Arc::new(config);
    server(move |stream| {
        let mut stream =
            StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream);
        let _ = io::copy(&mut stream, &mut io::sink());
    })
}

pub fn server_config(leaf: &Leaf) -> ServerConfig {
    server_config_of(&leaf.chain, &leaf.key)
}

pub fn server_config_for(
    versions: &[&'static SupportedProtocolVersion],
    leaf: &Leaf,
) -> ServerConfig {
    config_without_client_auth(versions, &leaf.chain, &leaf.key)
}

/// Refuses a client that has no certificate from `ca`.
pub fn demanding_server_config(leaf: &Leaf, ca: &Ca) -> ServerConfig {
    let mut roots = RootCertStore::empty();
    roots.add(ca.own.der.clone()).unwrap();
    let verifier =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let (chain, key) = identity(&leaf.chain, &leaf.key);
    builder
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(chain, key)
        .unwrap()
}

/// Asks for a client certificate, but does without one, and names the CAs in the PEM text `cas`.
pub fn server_config_naming(chain: &str, key: &str, cas: &str) -> ServerConfig {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(cas.as_bytes()).flatten());
    if roots.is_empty() {
        return server_config_of(chain, key);
    }
    let verifier =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let (chain, key) = identity(chain, key);
    let verifier = verifier.allow_unauthenticated().build().unwrap();
    builder.unwrap().with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap()
}

pub fn server_config_of(chain: &str, key: &str) -> ServerConfig {
    config_without_client_auth(rustls::DEFAULT_VERSIONS, chain, key)
}

fn config_without_client_auth(
    versions: &[&'static SupportedProtocolVersion],
    chain: &str,
    key: &str,
) -> ServerConfig {
    let (chain, key) = identity(chain, key);
    let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(versions);
    builder.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap()
}

/// With session resumption on, as rustls has it by default.
pub fn client_config(trusted: &[&Ca], leaf: Option<&Leaf>) -> ClientConfig {
    client_config_for(rustls::DEFAULT_VERSIONS, trusted, leaf)
}

pub fn client_config_for(
    versions: &[&'static SupportedProtocolVersion],
    trusted: &[&Ca],
    leaf: Option<&Leaf>,
) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    trusted.iter().for_each(|ca| roots.add(ca.own.der.clone()).unwrap());
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)
        .unwrap()
        .with_root_certificates(roots);
    match leaf.map(|leaf| identity(&leaf.chain, &leaf.key)) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
        None => builder.with_no_client_auth(),
    }
}

/// Completes the client's side of a handshake. Under TLS 1.3 a refusal shows only at the first read.
pub fn handshake(address: &str, name: &str, config: &ClientConfig) -> io::Result<TlsStream> {
    let connection =
        ClientConnection::new(Arc::new(config.clone()), name.to_owned().try_into().unwrap())
            .unwrap();
    let mut stream = StreamOwned::new(connection, connect(address)?);
    while stream.conn.is_handshaking() {
        stream.conn.complete_io(&mut stream.sock)?;
    }
    Ok(stream)
}

/// A connection to an echo server that has answered once.
pub fn echoing(address: &str, config: &ClientConfig) -> io::Result<TlsStream> {
    let mut stream = handshake(address, "localhost", config)?;
    ping(&mut stream).map(|()| stream)
}

pub fn ping(stream: &mut (impl Read + Write)) -> io::Result<()> {
    let mut reply = [0; 4];
    stream.write_all(b"ping").and_then(|()| stream.read_exact(&mut reply))?;
    if reply == *b"ping" { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}

pub fn served(stream: &TlsStream) -> &[CertificateDer<'static>] {
    stream.conn.peer_certificates().unwrap()
}

/// The status and the body.
pub fn http(method: &str, address: &str, path: &str) -> io::Result<(u16, String)> {
    let (mut stream, mut response) = (connect(address)?, String::new());
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.to_owned()))
}

/// An admin endpoint's `/status`; null while it does not answer.
pub fn status(admin: &str) -> serde_json::Value {
    http("GET", admin, "/status")
        .map(|(_, body)| serde_json::from_str(&body).unwrap())
        .unwrap_or_default()
}

/// The value of the first sample at `/metrics` that begins with `name` and holds `label`.
pub fn metric(admin: &str, name: &str, label: &str) -> Option<i64> {
    let (_, body) = http("GET", admin, "/metrics").ok()?;
    body.lines()
        .find(|line| line.starts_with(name) && line.contains(label))?
        .rsplit(' ')
        .next()?
        .parse()
        .ok()
}

fn identity(chain: &str, key: &str) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).map(Result::unwrap).collect();
    (chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap())
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// For thousands of connections. Programs that are started later inherit it.
pub fn allow_many_descriptors() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(65_536), hard).unwrap();
}
