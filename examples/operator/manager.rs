//! A gRPC server and an HTTPS metrics endpoint, which call outside with a token and extra CAs.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use certshift::{CertificateInfo, ClientTls, ReqwestClient, Secret, SecretText};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tonic::{Request, Response, Status};

use crate::api::scaler_server::{Scaler, ScalerServer};
use crate::api::{Query, Reading};
use crate::{Failure, describe, server_tls};

pub(crate) async fn run(
    grpc_address: &str,
    metrics_address: &str,
    queue_url: &str,
) -> Result<(), Failure> {
    let tls = server_tls().await?;
    let outside = ClientTls::builder().system_roots().roots("extra-cas").watch()?;
    let manager = Manager {
        http: outside
            .reqwest_client(|builder| builder.no_proxy().timeout(Duration::from_secs(10)))?,
        token: Secret::text("secrets/token").watch()?,
        queue_url: queue_url.to_owned(),
    };

    let grpc = tls.listen(grpc_address).await?;
    let metrics = tls.listen(metrics_address).await?;
    let app = Router::new()
        .route("/metrics", get(async || "up 1\n"))
        .route("/status", get(async move || describe(tls.status())));
    tokio::join!(
        grpc.serve_grpc(
            tonic::transport::Server::builder().add_service(ScalerServer::new(manager))
        ),
        metrics.serve(app)
    );
    Ok(())
}

struct Manager {
    http: ReqwestClient,
    token: Secret<SecretText>,
    queue_url: String,
}

impl Manager {
    async fn queue_length(&self) -> reqwest::Result<u64> {
        let request =
            self.http.current()?.get(&self.queue_url).bearer_auth(self.token.get().expose());
        Ok(request.send().await?.error_for_status()?.text().await?.lines().count() as u64)
    }
}

#[tonic::async_trait]
impl Scaler for Manager {
    type FollowStream = BoxStream<'static, Result<Reading, Status>>;

    async fn read(&self, request: Request<Query>) -> Result<Response<Reading>, Status> {
        let value =
            self.queue_length().await.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(Response::new(Reading { value, caller: caller(&request) }))
    }

    /// Counts up for as long as the stream lasts.
    async fn follow(
        &self,
        request: Request<Query>,
    ) -> Result<Response<Self::FollowStream>, Status> {
        let caller = caller(&request);
        let ticks = stream::iter(1..).then(async |value| {
            tokio::time::sleep(Duration::from_millis(50)).await;
            value
        });
        Ok(Response::new(
            ticks.map(move |value| Ok(Reading { value, caller: caller.clone() })).boxed(),
        ))
    }
}

fn caller(request: &Request<Query>) -> String {
    let leaf = request.peer_certs().and_then(|chain| CertificateInfo::from_der(chain.first()?));
    leaf.and_then(|leaf| leaf.common_name().map(str::to_owned)).unwrap_or_default()
}
