//! Plain streams that stay open across changes.

use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use certshift::{ClientStream, ClientTls, ServerStream, ServerTls};
use testkit::{Ca, Spec, wait};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::support::{client, mutual_server, two_sides};

async fn pair(
    server: &ServerTls,
    client: &ClientTls,
) -> (ServerStream<DuplexStream>, ClientStream<DuplexStream>) {
    let (one, other) = tokio::io::duplex(1 << 16);
    tokio::try_join!(server.accept(one), client.connect_over("localhost", other)).unwrap()
}

#[tokio::test]
async fn a_plain_stream_is_told_of_distrust_but_left_alone() {
    let ((dir, old), new) = (two_sides(), Ca::new("second"));
    let (server, client) = (mutual_server(&dir).watch().unwrap(), client(&dir).watch().unwrap());
    let (mut accepted, mut dialled) = pair(&server, &client).await;
    assert_eq!(accepted.peer().certificate().unwrap().common_name(), Some("client"));
    assert_eq!(
        dialled.peer().certificate().unwrap().dns_names().collect::<Vec<_>>(),
        ["server", "localhost"]
    );

    let mut untrusted = Box::pin(accepted.untrusted());
    dir.mount("server", &old.leaf("next"), &[&old, &new]);
    server.reload().unwrap();
    assert!(
        tokio::time::timeout(Duration::ZERO, &mut untrusted).await.is_err(),
        "more trust and a new leaf change nothing"
    );

    for side in ["server", "client"] {
        dir.mount(side, &new.leaf(side), &[&new]);
    }
    wait::done("both sides notice", async { tokio::join!(untrusted, dialled.untrusted()) }).await;
    dialled.write_u8(7).await.unwrap();
    assert_eq!(accepted.read_u8().await.unwrap(), 7);
}

#[tokio::test]
async fn a_stream_can_be_closed_when_its_peer_is_revoked() {
    let (dir, ca) = two_sides();
    let leaf = ca.leaf("client");
    dir.mount("client", &leaf, &[&ca]);
    let server = mutual_server(&dir).crls(dir.write("ca.crl", ca.crl(1, &[]))).watch().unwrap();
    let (mut accepted, _dialled) = pair(&server, &client(&dir).watch().unwrap()).await;
    accepted.close_when_untrusted(Duration::from_millis(10));

    dir.write("ca.crl", ca.crl(2, &[&leaf]));
    assert_eq!(
        wait::done("the read fails", accepted.read_u8()).await.unwrap_err().kind(),
        ErrorKind::ConnectionAborted
    );
    wait::until_async("writes fail too", async || accepted.write_u8(0).await.is_err()).await;
}

#[tokio::test]
async fn a_peer_is_untrusted_once_its_certificate_has_expired() {
    let (dir, ca) = two_sides();
    dir.mount("client", &ca.issue(&Spec::new("brief").seconds(-60, 4)), &[&ca]);
    let (accepted, _dialled) =
        pair(&mutual_server(&dir).watch().unwrap(), &client(&dir).watch().unwrap()).await;
    wait::done("it has expired", accepted.untrusted()).await;
    assert!(SystemTime::now() > accepted.peer().certificate().unwrap().not_after());
}
