use std::io::Read;
use std::time::Duration;

use certshift::{ClientTls, ServerTls};
use testkit::{Ca, Dir, KeyKind, Spec, forms, net, wait};

use crate::support::{NEVER, echo, mutual_server, server, two_sides};

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_key_and_form_of_file_is_served_with_its_chain() {
    let (dir, root) = (Dir::new(), Ca::new("root"));
    let mid = root.intermediate("mid");
    let kinds = [KeyKind::Rsa, KeyKind::P256, KeyKind::P384, KeyKind::P521, KeyKind::Ed25519];
    let leaves = kinds.map(|kind| mid.issue(&Spec::new("web").key(kind)));
    let by_kind = leaves.iter().map(|leaf| (leaf, ("clean", leaf.combined().into_bytes())));
    for (leaf, (form, bytes)) in
        by_kind.chain(forms::pem(&leaves[1].combined()).into_iter().map(|form| (&leaves[1], form)))
    {
        let file = dir.write("identity", bytes);
        let address = echo(&ServerTls::builder().identity(&file, &file).watch().unwrap()).await;
        let stream = net::echoing(&address, &net::client_config(&[&root], None)).unwrap();
        assert_eq!(net::served(&stream), [leaf.der.clone(), mid.own.der.clone()], "{form}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sni_chooses_among_identities_and_each_reloads() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let issue = |names: &[&str]| ca.issue(&Spec::new("web").names(names));
    let leaves = [
        issue(&["127.0.0.1", "localhost"]),
        issue(&["*.shop.example"]),
        issue(&["pay.shop.example"]),
    ];
    let paths = [0, 1, 2].map(|index| dir.write(&index.to_string(), leaves[index].combined()));
    let tls = paths
        .iter()
        .fold(ServerTls::builder(), |builder, path| builder.identity(path, path))
        .watch()
        .unwrap();
    let address = echo(&tls).await;
    let served = |name| {
        net::served(&net::handshake(&address, name, &net::client_config(&[&ca], None)).unwrap())[0]
            .clone()
    };
    assert_eq!(
        ["127.0.0.1", "www.shop.example", "PAY.shop.example"].map(served),
        leaves.map(|leaf| leaf.der)
    );

    let next = issue(&["pay.shop.example"]);
    dir.write("2", next.combined());
    wait::until("the third is replaced", || served("pay.shop.example") == next.der);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_clients_with_an_allowed_name_and_the_client_usage_get_in() {
    let (dir, ca) = two_sides();
    let tls = mutual_server(&dir)
        .allow_name("Billing.Example")
        .allow_name("spiffe://example/web")
        .watch()
        .unwrap();
    let address = echo(&tls).await;
    let admits = |spec: Spec| {
        net::echoing(&address, &net::client_config(&[&ca], Some(&ca.issue(&spec)))).is_ok()
    };
    let named = |name| Spec::new("billing.example").names(&["unrelated.example", name]);
    assert!(admits(named("billing.example")) && admits(named("spiffe://example/web")));
    for name in
        ["*.example", "billing.example.org", "spiffe://example/web/admin", "spiffe://example/WEB"]
    {
        assert!(!admits(named(name)), "{name}");
    }
    assert!(!admits(Spec { server_only: true, ..named("billing.example") }));
    assert!(!admits(named("billing.example").days(-9, -1)));
}

#[test]
fn a_call_that_would_protect_nothing_is_refused() {
    let (dir, _) = two_sides();
    let wrong = [
        server(&dir).allow_name("a"),
        server(&dir).system_client_roots(),
        mutual_server(&dir).allow_name("*.example"),
        server(&dir).crls("a"),
        mutual_server(&dir).allow_name("a b"),
        server(&dir).alpn([""]),
    ];
    for builder in wrong {
        assert_eq!(builder.watch().unwrap_err().code(), "invalid-config");
    }
    assert_eq!(ClientTls::builder().watch().unwrap_err().code(), "invalid-config");
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_handshakes_block_nobody_and_time_out() {
    let (dir, ca) = two_sides();
    let address = echo(&server(&dir).handshake_timeout(NEVER).watch().unwrap()).await;
    let _stalled: Vec<_> = (0..100).map(|_| net::connect(&address).unwrap()).collect();
    assert!(net::echoing(&address, &net::client_config(&[&ca], None)).is_ok());

    let address =
        echo(&server(&dir).handshake_timeout(Duration::from_millis(50)).watch().unwrap()).await;
    assert_eq!(net::connect(&address).unwrap().read(&mut [0]).unwrap(), 0);
}
