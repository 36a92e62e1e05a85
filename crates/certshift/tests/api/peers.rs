//! Who is admitted, and what is known of them.

use std::io;

use certshift::rustls::version::{TLS12, TLS13};
use certshift::{ClientTls, ErrorKind, TlsVersion};
use testkit::{Ca, Spec, net};

use crate::support::{client, echo, echo_showing_peers, mutual_server, server, two_sides};

#[tokio::test(flavor = "multi_thread")]
async fn an_optional_certificate_may_be_absent_but_not_bad() {
    let (dir, ca) = two_sides();
    let tls = mutual_server(&dir).allow_name("client").optional_client_certificates();
    let (address, peers) = echo_showing_peers(&tls.watch().unwrap()).await;
    for version in [&TLS12, &TLS13] {
        let name_seen = |leaf: Option<_>| {
            net::echoing(&address, &net::client_config_for(&[version], &[&ca], leaf.as_ref()))?;
            let peer = peers.recv().unwrap();
            io::Result::Ok(peer.certificate().map(|leaf| leaf.common_name().unwrap().to_owned()))
        };
        assert_eq!(name_seen(None).unwrap(), None);
        assert_eq!(name_seen(Some(ca.leaf("client"))).unwrap().unwrap(), "client");
        assert!(name_seen(Some(ca.leaf("stranger"))).is_err());
        assert!(name_seen(Some(Ca::new("other").leaf("client"))).is_err());
    }
    let error = server(&dir).optional_client_certificates().watch().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
}

#[tokio::test(flavor = "multi_thread")]
async fn both_sides_see_the_chain_and_the_server_name() {
    let (dir, ca) = two_sides();
    let mid = ca.intermediate("mid");
    ["server", "client"].into_iter().for_each(|side| dir.mount(side, &mid.leaf(side), &[&ca]));
    let (address, peers) = echo_showing_peers(&mutual_server(&dir).watch().unwrap()).await;
    let tls = client(&dir).watch().unwrap();
    for (host, sni) in [("LocalHost", Some("localhost")), ("127.0.0.1", None)] {
        let stream = tls.connect(&address.replace("127.0.0.1", host)).await.unwrap();
        for (peer, name) in [(stream.peer(), "server"), (&peers.recv().unwrap(), "client")] {
            let chain: Vec<_> = peer.chain().iter().filter_map(|it| it.common_name()).collect();
            assert_eq!((chain, peer.server_name()), (vec![name, "mid"], sni));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_can_be_identified_by_a_uri_which_must_match_exactly() {
    const ID: &str = "spiffe://example.org/db";
    let (dir, ca) = two_sides();
    let tls =
        ClientTls::builder().roots(dir.join("client/ca.crt")).server_name(ID).watch().unwrap();
    let serve = |ca: &Ca, name| net::tls_server(&ca.issue(&Spec::new(ID).names(&[name])));
    let right = serve(&ca, ID);
    assert!(tls.connect(&right).await.is_ok());
    assert!(net::handshake(&right, "any.example", &tls.rustls_config()).is_ok());
    assert!(
        tls.connect_over("", tokio::net::TcpStream::connect(&right).await.unwrap()).await.is_ok()
    );
    assert!(tls.connect(&serve(&Ca::new("other"), ID)).await.is_err());
    for name in ["spiffe://example.org/db/admin", "spiffe://example.org/DB", "127.0.0.1"] {
        assert!(tls.connect(&serve(&ca, name)).await.is_err(), "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minimum_version_binds_servers_and_clients() {
    let (dir, ca) = two_sides();
    let address = echo(&server(&dir).min_tls_version(TlsVersion::Tls13).watch().unwrap()).await;
    let admits =
        |version| net::echoing(&address, &net::client_config_for(&[version], &[&ca], None));
    assert!(admits(&TLS13).is_ok() && admits(&TLS12).is_err());

    let old = net::tls_server_with(net::server_config_for(&[&TLS12], &ca.leaf("old")));
    let strict = client(&dir).min_tls_version(TlsVersion::Tls13).watch().unwrap();
    assert!(client(&dir).watch().unwrap().connect(&old).await.is_ok());
    assert!(strict.connect(&old).await.is_err() && strict.connect(&address).await.is_ok());
}
