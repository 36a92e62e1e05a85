use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::routing::get;
use certshift::{ClientTls, Peer, ServerTls};
use http_body_util::BodyExt;
use testkit::{Ca, Spec, wait};
use tokio::sync::{Notify, oneshot};

use crate::support::{NEVER, client, mutual_server, two_sides};

/// `/slow` answers only when told to.
#[derive(Default)]
struct Gate {
    entered: Notify,
    released: Notify,
}

/// `/` answers with the client's name and port.
fn app(gate: Arc<Gate>) -> Router {
    let whoami = async |ConnectInfo(peer): ConnectInfo<Peer>| {
        format!(
            "{} {}",
            peer.certificate().unwrap().common_name().unwrap(),
            peer.address().unwrap().port()
        )
    };
    let slow = async move || {
        gate.entered.notify_one();
        gate.released.notified().await;
        "done"
    };
    Router::new().route("/", get(whoami)).route("/slow", get(slow))
}

async fn serve(tls: &ServerTls) -> (SocketAddr, Arc<Gate>) {
    let (listener, gate) = (tls.listen("127.0.0.1:0").await.unwrap(), Arc::<Gate>::default());
    let address = listener.local_addr().unwrap();
    tokio::spawn(listener.serve(app(gate.clone())));
    (address, gate)
}

#[derive(Clone)]
enum Client {
    Hyper(certshift::HyperClient<String>),
    Reqwest(certshift::ReqwestClient),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Library {
    Hyper,
    Reqwest,
}

const EACH: [(Library, &str); 4] = [
    (Library::Hyper, "h2"),
    (Library::Hyper, "http/1.1"),
    (Library::Reqwest, "h2"),
    (Library::Reqwest, "http/1.1"),
];

impl Client {
    fn new((library, protocol): (Library, &str), tls: &ClientTls) -> Self {
        let tls = tls.with_alpn([protocol]);
        match library {
            Library::Hyper => Self::Hyper(tls.hyper_client(|builder| builder)),
            Library::Reqwest => {
                Self::Reqwest(tls.reqwest_client(|builder| builder.no_proxy()).unwrap())
            }
        }
    }

    async fn get(self, address: SocketAddr, path: &str) -> Option<String> {
        let url = format!("https://{address}{path}");
        match self {
            Self::Hyper(client) => {
                let response = client
                    .request(http::Request::get(url).body(String::new()).unwrap())
                    .await
                    .ok()?;
                String::from_utf8(response.into_body().collect().await.ok()?.to_bytes().to_vec())
                    .ok()
            }
            Self::Reqwest(client) => {
                client.current().unwrap().get(url).send().await.ok()?.text().await.ok()
            }
        }
    }

    /// A request that has reached its handler.
    async fn begin_slow(
        &self,
        address: SocketAddr,
        gate: &Gate,
    ) -> tokio::task::JoinHandle<Option<String>> {
        let request = tokio::spawn(self.clone().get(address, "/slow"));
        wait::done("the handler runs", gate.entered.notified()).await;
        request
    }
}

#[tokio::test]
async fn a_pool_reuses_its_connection_and_moves_to_a_new_identity_without_a_failure() {
    for kind in EACH {
        let (dir, ca) = two_sides();
        let (address, gate) = serve(&mutual_server(&dir).watch().unwrap()).await;
        let http = Client::new(kind, &client(&dir).grace(Duration::ZERO).watch().unwrap());
        let whoami = async || http.clone().get(address, "/").await.unwrap();
        wait::until_async("a connection is reused", async || whoami().await == whoami().await)
            .await;

        let slow = http.begin_slow(address, &gate).await;
        dir.mount("client", &ca.leaf("renewed"), &[&ca]);
        wait::until_async("the new identity is in use", async || {
            whoami().await.starts_with("renewed")
        })
        .await;
        gate.released.notify_one();
        assert_eq!(slow.await.unwrap().as_deref(), Some("done"), "{kind:?}");
    }
}

#[tokio::test]
async fn a_pool_keeps_its_old_identity_for_its_share_of_the_jitter() {
    let (dir, ca) = two_sides();
    let (address, _) = serve(&mutual_server(&dir).watch().unwrap()).await;
    let tls = client(&dir).jitter(NEVER * 8760).watch().unwrap();
    let http = Client::new(EACH[0], &tls);
    let before = http.clone().get(address, "/").await.unwrap();
    dir.mount("client", &ca.leaf("renewed"), &[&ca]);
    tls.reload().unwrap();
    assert_eq!(http.get(address, "/").await.unwrap(), before);
}

#[tokio::test]
async fn a_distrusted_client_finishes_its_request_gets_no_other_and_redials() {
    for kind in EACH {
        let ((dir, old), new) = (two_sides(), Ca::new("second"));
        let (address, gate) = serve(&mutual_server(&dir).grace(NEVER).watch().unwrap()).await;
        let http = Client::new(kind, &client(&dir).watch().unwrap());
        let slow = http.begin_slow(address, &gate).await;
        assert!(http.clone().get(address, "/").await.is_some());

        dir.mount("server", &old.leaf("server"), &[&new]);
        wait::until_async("new requests are refused", async || {
            http.clone().get(address, "/").await.is_none()
        })
        .await;
        gate.released.notify_one();
        assert_eq!(slow.await.unwrap().as_deref(), Some("done"), "{kind:?}");
        assert!(http.clone().get(address, "/").await.is_none(), "{kind:?}");

        dir.mount("client", &new.leaf("renewed"), &[&old]);
        wait::until_async("it is back", async || http.clone().get(address, "/").await.is_some())
            .await;
    }
}

#[tokio::test]
async fn a_request_that_outlasts_the_grace_is_cut_by_either_side() {
    for (side, kind) in
        [("server", EACH[0]), ("server", EACH[3]), ("client", EACH[0]), ("client", EACH[1])]
    {
        let (dir, old) = two_sides();
        let grace = Duration::from_millis(20);
        let (address, gate) = serve(&mutual_server(&dir).grace(grace).watch().unwrap()).await;
        let slow = Client::new(kind, &client(&dir).grace(grace).watch().unwrap())
            .begin_slow(address, &gate)
            .await;
        dir.mount(side, &old.leaf(side), &[&Ca::new("second")]);
        assert_eq!(wait::done("it is cut", slow).await.unwrap(), None, "{side} {kind:?}");
    }
}

#[tokio::test]
async fn a_pool_sends_nothing_more_to_a_server_that_it_stopped_trusting() {
    for kind in EACH {
        let (dir, old) = two_sides();
        let (address, gate) = serve(&mutual_server(&dir).watch().unwrap()).await;
        let tls = client(&dir).jitter(NEVER).grace(NEVER).watch().unwrap();
        let http = Client::new(kind, &tls);
        let slow = http.begin_slow(address, &gate).await;
        assert!(http.clone().get(address, "/").await.is_some());

        dir.mount("client", &old.leaf("client"), &[&Ca::new("second")]);
        tls.reload().unwrap();
        assert_eq!(http.get(address, "/").await, None, "{kind:?}");
        gate.released.notify_one();
        assert_eq!(slow.await.unwrap().as_deref(), Some("done"), "{kind:?}");
    }
}

#[tokio::test]
async fn a_pool_leaves_a_connection_whose_server_certificate_has_expired() {
    let (dir, ca) = two_sides();
    dir.mount("server", &ca.issue(&Spec::new("brief").seconds(-60, 4)), &[&ca]);
    let (address, _) = serve(&mutual_server(&dir).watch().unwrap()).await;
    let http = Client::new(EACH[2], &client(&dir).watch().unwrap());
    let first = http.clone().get(address, "/").await.unwrap();
    dir.mount("server", &ca.leaf("renewed"), &[&ca]);
    wait::until_async("it has redialled", async || {
        http.clone().get(address, "/").await.unwrap() != first
    })
    .await;
}

#[tokio::test]
async fn a_shutdown_waits_for_requests_in_flight() {
    let (dir, _) = two_sides();
    let listener =
        mutual_server(&dir).grace(NEVER).watch().unwrap().listen("127.0.0.1:0").await.unwrap();
    let (address, gate, (stop, stopped)) =
        (listener.local_addr().unwrap(), Arc::<Gate>::default(), oneshot::channel::<()>());
    let server = tokio::spawn(
        listener.serve_with_shutdown(app(gate.clone()), async { drop(stopped.await) }),
    );
    let slow =
        Client::new(EACH[0], &client(&dir).watch().unwrap()).begin_slow(address, &gate).await;
    drop(stop);
    wait::until_async("the port is closed", async || {
        tokio::net::TcpStream::connect(address).await.is_err()
    })
    .await;
    assert!(!server.is_finished());
    gate.released.notify_one();
    assert_eq!(slow.await.unwrap().as_deref(), Some("done"));
    wait::done("the server ends", server).await.unwrap();
}

#[tokio::test]
async fn axum_serve_takes_the_listener_and_cuts_a_distrusted_client_after_the_grace() {
    let (dir, old) = two_sides();
    let listener = mutual_server(&dir)
        .grace(Duration::from_millis(20))
        .watch()
        .unwrap()
        .listen("127.0.0.1:0")
        .await
        .unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        axum::serve(listener, app(Arc::default()).into_make_service_with_connect_info::<Peer>())
            .into_future(),
    );
    let http = Client::new(EACH[1], &client(&dir).watch().unwrap());
    assert!(http.clone().get(address, "/").await.unwrap().starts_with("client "));
    dir.mount("server", &old.leaf("server"), &[&Ca::new("second")]);
    wait::until_async("it is cut off", async || http.clone().get(address, "/").await.is_none())
        .await;
}
