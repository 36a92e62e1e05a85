use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift::{CertificateInfo, ClientTls, GrpcChannel, ServerTls};
use testkit::{Ca, net, wait};
use tonic::service::InterceptorLayer;
use tonic::transport::Server;
use tonic::{Request, Streaming};
use tonic_health::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_health::server::HealthReporter;

use crate::support::{NEVER, client, mutual_server, two_sides};

struct Pair {
    client: HealthClient<GrpcChannel>,
    reporter: HealthReporter,
    /// The name in the last caller's certificate, as `peer_certs()` gave it.
    caller: Arc<Mutex<String>>,
}

impl Pair {
    async fn new(server: &ServerTls, client: &ClientTls) -> Self {
        let ((reporter, service), caller) =
            (tonic_health::server::health_reporter(), Arc::<Mutex<String>>::default());
        let noted = caller.clone();
        let note = move |request: Request<()>| {
            assert!(request.remote_addr().is_some());
            let leaf = CertificateInfo::from_der(&request.peer_certs().unwrap()[0]).unwrap();
            *noted.lock().unwrap() = leaf.common_name().unwrap().to_owned();
            Ok(request)
        };
        let listener = server.listen("127.0.0.1:0").await.unwrap();
        let uri = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(
            listener.serve_grpc(
                Server::builder().layer(InterceptorLayer::new(note)).add_service(service),
            ),
        );
        Self {
            client: HealthClient::new(client.grpc_channel(&uri, |endpoint| endpoint).unwrap()),
            reporter,
            caller,
        }
    }

    async fn call(&self) -> Option<String> {
        self.client.clone().check(HealthCheckRequest::default()).await.ok()?;
        Some(self.caller.lock().unwrap().clone())
    }

    async fn stream(&self) -> Streaming<HealthCheckResponse> {
        let mut stream =
            self.client.clone().watch(HealthCheckRequest::default()).await.unwrap().into_inner();
        stream.message().await.unwrap().unwrap();
        stream
    }

    async fn carries(&self, stream: &mut Streaming<HealthCheckResponse>) -> bool {
        self.reporter.set_service_status("", ServingStatus::NotServing).await;
        matches!(stream.message().await, Ok(Some(_)))
    }
}

#[tokio::test]
async fn calls_move_to_a_new_identity_while_a_stream_goes_on() {
    let (dir, ca) = two_sides();
    let (server, client) =
        (mutual_server(&dir).grace(Duration::ZERO), client(&dir).grace(Duration::ZERO));
    let pair = Pair::new(&server.watch().unwrap(), &client.watch().unwrap()).await;
    let mut stream = pair.stream().await;
    for round in ["second", "third", "fourth"] {
        dir.mount("server", &ca.leaf("server"), &[&ca]);
        dir.mount("client", &ca.leaf(round), &[&ca]);
        wait::until_async("the new identity is in use", async || {
            pair.call().await.unwrap() == round
        })
        .await;
        assert!(pair.carries(&mut stream).await);
    }
}

#[tokio::test]
async fn a_distrusted_client_keeps_its_stream_for_the_grace_but_gets_no_new_call() {
    let ((dir, old), new) = (two_sides(), Ca::new("second"));
    let pair = Pair::new(
        &mutual_server(&dir).grace(NEVER).watch().unwrap(),
        &client(&dir).watch().unwrap(),
    )
    .await;
    let mut stream = pair.stream().await;
    dir.mount("server", &old.leaf("server"), &[&new]);
    wait::until_async("calls are refused", async || pair.call().await.is_none()).await;
    assert!(pair.carries(&mut stream).await);

    dir.mount("client", &new.leaf("renewed"), &[&old]);
    wait::until_async("the channel has redialled", async || {
        pair.call().await.as_deref() == Some("renewed")
    })
    .await;
}

#[tokio::test]
async fn a_stream_ends_after_the_grace_whichever_side_lost_trust() {
    for side in ["server", "client"] {
        let (dir, old) = two_sides();
        let grace = Duration::from_millis(20);
        let pair = Pair::new(
            &mutual_server(&dir).grace(grace).watch().unwrap(),
            &client(&dir).grace(grace).watch().unwrap(),
        )
        .await;
        let mut stream = pair.stream().await;
        dir.mount(side, &old.leaf(side), &[&Ca::new("second")]);
        assert!(wait::done("the stream ends", stream.message()).await.is_err(), "{side}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_does_not_wait_for_connections_that_have_ended() {
    let (dir, ca) = two_sides();
    let listener =
        mutual_server(&dir).grace(NEVER).watch().unwrap().listen("127.0.0.1:0").await.unwrap();
    let (address, (stop, stopped)) =
        (listener.local_addr().unwrap().to_string(), tokio::sync::oneshot::channel::<()>());
    let router = Server::builder().add_service(tonic_health::server::health_reporter().1);
    let server =
        tokio::spawn(listener.serve_grpc_with_shutdown(router, async { drop(stopped.await) }));
    let mut config = net::client_config(&[&ca], Some(&ca.leaf("client")));
    config.alpn_protocols = vec![b"h2".to_vec()];
    assert_eq!(
        net::handshake(&address, "localhost", &config).unwrap().conn.alpn_protocol(),
        Some(&b"h2"[..])
    );
    drop(stop);
    wait::done("the server ends", server).await.unwrap();
}

#[test]
fn a_channel_needs_an_https_uri() {
    let (dir, _) = two_sides();
    let error = client(&dir)
        .watch()
        .unwrap()
        .grpc_channel("http://localhost:1", |endpoint| endpoint)
        .unwrap_err();
    assert_eq!(error.code(), "invalid-config");
}

#[tokio::test]
async fn a_stream_that_outlasts_the_grace_is_cut_at_a_shutdown() {
    let (dir, _) = two_sides();
    let listener = mutual_server(&dir)
        .grace(Duration::from_millis(20))
        .watch()
        .unwrap()
        .listen("127.0.0.1:0")
        .await
        .unwrap();
    let channel = client(&dir)
        .watch()
        .unwrap()
        .grpc_channel(&format!("https://{}", listener.local_addr().unwrap()), |endpoint| endpoint);
    let ((_reporter, service), (stop, stopped)) =
        (tonic_health::server::health_reporter(), tokio::sync::oneshot::channel::<()>());
    tokio::spawn(
        listener.serve_grpc_with_shutdown(Server::builder().add_service(service), async {
            drop(stopped.await)
        }),
    );
    let mut stream = HealthClient::new(channel.unwrap())
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    stream.message().await.unwrap();
    drop(stop);
    assert!(wait::done("the stream ends", stream.message()).await.is_err());
}
