//! A session is resumed only while a full handshake would give the same result.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use certshift::rustls::client::{Resumption, Tls12Resumption};
use certshift::rustls::version::{TLS12, TLS13};
use certshift::rustls::{
    ClientConfig, ClientConnection, HandshakeKind, ServerConfig, ServerConnection, StreamOwned,
};
use certshift::{ClientStream, ClientTls};
use testkit::{Ca, Leaf, Spec, net, wait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{client, echo, echo_showing_peers, mutual_server, server, two_sides};

/// A client for each way to resume: TLS 1.3, a TLS 1.2 ticket, and a TLS 1.2 session id.
fn resuming_clients(ca: &Ca, leaf: Option<&Leaf>) -> [ClientConfig; 3] {
    let mut clients = [&TLS13, &TLS12, &TLS12].map(|it| net::client_config_for(&[it], &[ca], leaf));
    clients[2].resumption = Resumption::default().tls12_resumption(Tls12Resumption::SessionIdOnly);
    clients
}

/// Whether the session was resumed, or `None` if the client was refused.
fn resumed(address: &str, config: &ClientConfig) -> Option<bool> {
    let stream = net::echoing(address, config).ok()?;
    Some(stream.conn.handshake_kind() == Some(HandshakeKind::Resumed))
}

/// Reads a reply, and with it the server's ticket.
async fn call(tls: &ClientTls, address: &str) -> std::io::Result<ClientStream> {
    let mut stream = tls.connect(address).await?;
    stream.write_all(b"ping").await?;
    stream.read_exact(&mut [0; 4]).await?;
    Ok(stream)
}

fn echo_once(config: &Arc<ServerConfig>, tcp: std::net::TcpStream) {
    let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp);
    let mut bytes = [0; 4];
    let _ = stream.read_exact(&mut bytes).and_then(|()| stream.write_all(&bytes));
}

/// An echo server on plain rustls, which resumes whatever its config allows.
fn echo_with(config: ServerConfig) -> String {
    let config = Arc::new(config);
    net::server(move |tcp| echo_once(&config, tcp))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_handler_sees_the_same_peer_on_a_resumed_session() {
    let (dir, ca) = two_sides();
    let tls = mutual_server(&dir).optional_client_certificates().watch().unwrap();
    let (address, peers) = echo_showing_peers(&tls).await;
    for (leaf, length) in [(Some(ca.intermediate("mid").leaf("client")), 2), (None, 0)] {
        for config in resuming_clients(&ca, leaf.as_ref()) {
            assert_eq!([(); 3].map(|()| resumed(&address, &config)), [false, true, true].map(Some));
            for peer in [(); 3].map(|()| peers.recv().unwrap()) {
                assert_eq!(peer.certificate().map(|it| it.der()), leaf.as_ref().map(|it| &*it.der));
                assert_eq!((peer.chain().len(), peer.server_name()), (length, Some("localhost")));
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_ca_or_a_revocation_ends_the_sessions() {
    for file in ["ca.crt", "crl.pem"] {
        let (dir, ca) = two_sides();
        let leaf = ca.leaf("client");
        let tls = server(&dir).client_roots(dir.write("ca.crt", ca.pem()));
        let tls = tls.crls(dir.write("crl.pem", ca.crl(1, &[]))).watch().unwrap();
        let (address, clients) = (echo(&tls).await, resuming_clients(&ca, Some(&leaf)));
        let attempt = || clients.each_ref().map(|config| resumed(&address, config));
        assert_eq!([attempt(), attempt()], [[Some(false); 3], [Some(true); 3]]);

        let other = Ca::new("other");
        dir.write(file, if file == "ca.crt" { other.own.pem } else { ca.crl(2, &[&leaf]) });
        tls.reload().unwrap();
        assert_eq!(attempt(), [None; 3], "{file}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_delays_its_hello_past_a_reload_does_not_resume() {
    let (dir, ca) = two_sides();
    let tls = mutual_server(&dir).watch().unwrap();
    let (address, config) =
        (echo(&tls).await, net::client_config(&[&ca], Some(&ca.leaf("client"))));
    let silent = net::connect(&address).unwrap();
    // The listener has begun with `silent` by the time that it has served these.
    assert_eq!([(); 2].map(|()| resumed(&address, &config)), [Some(false), Some(true)]);
    dir.write("server/ca.crt", Ca::new("other").pem());
    tls.reload().unwrap();
    let connection = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
    assert!(net::ping(&mut StreamOwned::new(connection.unwrap(), silent)).is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn resuming_again_and_again_does_not_outlast_any_certificate_of_the_chain() {
    let ((dir, ca), brief) = (two_sides(), |spec: Spec| spec.seconds(-60, 5));
    let brief_root = Ca::from_spec(&brief(Ca::spec("root")), None);
    let brief_issuer = Ca::from_spec(&brief(Ca::spec("mid")), Some(&ca));
    let leaves = [ca.issue(&brief(Spec::new("a"))), brief_issuer.leaf("b"), brief_root.leaf("c")];
    let mut sessions = Vec::new();
    for (leaf, root) in leaves.iter().zip([&ca, &ca, &brief_root]) {
        let tls = server(&dir).client_roots(dir.write(&leaf.serial.to_string(), root.pem()));
        let address = echo(&tls.watch().unwrap()).await;
        for config in resuming_clients(&ca, Some(leaf)) {
            assert_eq!([(); 2].map(|()| resumed(&address, &config)), [Some(false), Some(true)]);
            sessions.push((address.clone(), config));
        }
    }
    wait::until("all are refused", || {
        sessions.retain(|(address, config)| resumed(address, config).is_some());
        sessions.is_empty()
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_is_good_only_on_the_server_that_made_it() {
    let (dir, ca) = two_sides();
    let lax = echo(&mutual_server(&dir).watch().unwrap()).await;
    let strict = echo(&mutual_server(&dir).allow_name("other").watch().unwrap()).await;
    for config in resuming_clients(&ca, Some(&ca.leaf("client"))) {
        let outcomes = [&lax, &lax, &strict].map(|address| resumed(address, &config));
        assert_eq!(outcomes, [Some(false), Some(true), None]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_server_certificate_is_seen_at_once() {
    let (dir, ca) = two_sides();
    let tls = server(&dir).watch().unwrap();
    let (address, config) = (echo(&tls).await, net::client_config(&[&ca], None));
    assert_eq!([(); 2].map(|()| resumed(&address, &config)), [Some(false), Some(true)]);
    let next = ca.leaf("next");
    dir.mount("server", &next, &[&ca]);
    tls.reload().unwrap();
    assert_eq!(net::served(&net::echoing(&address, &config).unwrap())[0], next.der);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_resumes_with_a_lasting_config_or_when_it_is_turned_off() {
    let (dir, ca) = two_sides();
    let lasting = echo_with(mutual_server(&dir).watch().unwrap().rustls_config());
    let off = echo(&mutual_server(&dir).session_resumption(false).watch().unwrap()).await;
    for config in resuming_clients(&ca, Some(&ca.leaf("client"))) {
        assert_eq!(
            [&lasting, &lasting, &off, &off].map(|it| resumed(it, &config)),
            [Some(false); 4]
        );
    }

    let willing = echo_with(net::server_config(&ca.leaf("server")));
    let lasting = client(&dir).watch().unwrap().rustls_config();
    assert_eq!([(); 2].map(|()| resumed(&willing, &lasting)), [Some(false); 2]);
    let off = client(&dir).session_resumption(false).watch().unwrap();
    for _ in 0..2 {
        assert!(!call(&off, &willing).await.unwrap().is_resumed());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_very_long_chain_gets_no_session_and_still_gets_in() {
    let (dir, ca) = two_sides();
    let address = echo(&mutual_server(&dir).watch().unwrap()).await;
    let names: Vec<_> = (0..600).map(|index| format!("host-{index}.example.org")).collect();
    let leaf = ca.issue(&Spec { names, ..Spec::new("large") });
    for config in resuming_clients(&ca, Some(&leaf)) {
        assert_eq!([(); 2].map(|()| resumed(&address, &config)), [Some(false); 2]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_resumes_until_its_identity_or_its_trust_changes() {
    for version in [&TLS12, &TLS13] {
        let (dir, ca) = two_sides();
        let leaf = ca.leaf("server");
        let address = echo_with(net::server_config_for(&[version], &leaf));
        let tls = client(&dir).crls(dir.write("crl.pem", ca.crl(1, &[]))).watch().unwrap();
        let resumes_the_second_time = async || {
            assert!(!call(&tls, &address).await.unwrap().is_resumed());
            let second = call(&tls.with_alpn(["h2"]), &address).await.unwrap();
            assert!(second.is_resumed() && second.peer().chain()[0].der() == &*leaf.der);
        };
        resumes_the_second_time().await;
        dir.mount("client", &ca.leaf("renewed"), &[&ca]);
        tls.reload().unwrap();
        resumes_the_second_time().await;

        dir.write("crl.pem", ca.crl(2, &[&leaf]));
        tls.reload().unwrap();
        assert!(call(&tls, &address).await.is_err());
        dir.write("crl.pem", ca.crl(3, &[]));
        tls.reload().unwrap();
        resumes_the_second_time().await;

        dir.write("client/ca.crt", Ca::new("other").pem());
        tls.reload().unwrap();
        assert!(call(&tls, &address).await.is_err());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_does_not_resume_with_a_server_whose_certificate_has_expired() {
    let (dir, ca) = two_sides();
    let address = echo_with(net::server_config(&ca.issue(&Spec::new("brief").seconds(-60, 4))));
    let tls = client(&dir).watch().unwrap();
    call(&tls, &address).await.unwrap();
    assert!(call(&tls, &address).await.unwrap().is_resumed());
    wait::until_async("it is refused", async || call(&tls, &address).await.is_err()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_fails_at_its_own_tickets_is_dialled_again_without_one() {
    const INTERNAL_ERROR: [u8; 7] = [21, 3, 3, 0, 2, 2, 80];
    let (dir, ca) = two_sides();
    let config = Arc::new(net::server_config(&ca.leaf("server")));
    let accepted = Arc::new(AtomicUsize::new(0));
    let count = accepted.clone();
    // The second connection is the one that offers a ticket.
    let address = net::server(move |mut tcp| match count.fetch_add(1, SeqCst) {
        1 => drop(tcp.write_all(&INTERNAL_ERROR).and_then(|()| tcp.read_to_end(&mut Vec::new()))),
        _ => echo_once(&config, tcp),
    });
    let tls = client(&dir).watch().unwrap();
    for _ in 0..4 {
        assert!(!call(&tls, &address).await.unwrap().is_resumed());
    }
    assert_eq!(accepted.load(SeqCst), 5);
}

/// An unread ticket would make the client's kernel reset the connection when it closes.
#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_only_writes_is_sent_nothing() {
    let (dir, ca) = two_sides();
    let mut listener = mutual_server(&dir).watch().unwrap().listen("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let config = net::client_config(&[&ca], Some(&ca.leaf("client")));
    let client = tokio::task::spawn_blocking(move || {
        let mut stream = net::handshake(&address, "localhost", &config).unwrap();
        stream.write_all(b"ping").and_then(|()| stream.flush()).map(|()| stream.sock).unwrap()
    });
    let (mut stream, mut socket) = (listener.accept().await, client.await.unwrap());
    stream.read_exact(&mut [0; 4]).await.unwrap();
    stream.flush().await.unwrap();
    drop(stream);
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_sends_nothing_gets_its_ticket_and_can_go_on() {
    let (dir, ca) = two_sides();
    let address = echo(&mutual_server(&dir).watch().unwrap()).await;
    let config = net::client_config(&[&ca], Some(&ca.leaf("client")));
    let mut silent = net::handshake(&address, "localhost", &config).unwrap();
    while silent.conn.tls13_tickets_received() == 0 {
        silent.conn.complete_io(&mut silent.sock).unwrap();
    }
    net::ping(&mut silent).unwrap();
    assert_eq!(resumed(&address, &config), Some(true));
}

/// Every read and write of the handshake and of the ticket is cut short.
#[tokio::test]
async fn a_stream_that_carries_a_few_bytes_at_a_time_works() {
    let (dir, _) = two_sides();
    let (server, client) = (mutual_server(&dir).watch().unwrap(), client(&dir).watch().unwrap());
    let (near, far) = tokio::io::duplex(7);
    let serve = async {
        let mut stream = server.accept(near).await.unwrap();
        stream.write_all(b"hello").await.unwrap();
        stream.shutdown().await.unwrap();
    };
    let call = async {
        let mut text = String::new();
        let mut stream = client.connect_over("localhost", far).await.unwrap();
        stream.read_to_string(&mut text).await.map(|_| text).unwrap()
    };
    assert_eq!(
        wait::done("both have finished", async { tokio::join!(serve, call).1 }).await,
        "hello"
    );
}
