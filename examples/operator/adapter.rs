//! An HTTPS server that answers from the manager, over one gRPC channel and one long stream.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use certshift::{ClientTls, GrpcChannel};
use tokio::sync::watch;

use crate::api::scaler_client::ScalerClient;
use crate::api::{Query, Reading};
use crate::{Failure, describe, server_tls};

pub(crate) async fn run(address: &str, manager_url: &str) -> Result<(), Failure> {
    let server = server_tls().await?;
    let client = ClientTls::builder()
        .identity("certs/tls.crt", "certs/tls.key")
        .roots("certs/ca.crt")
        .watch()?;
    let manager = ScalerClient::new(client.grpc_channel(manager_url, |endpoint| endpoint)?);

    let (latest, followed) = watch::channel(Reading::default());
    tokio::spawn(follow(manager.clone(), latest));

    let listener = server.listen(address).await?;
    let read = async move || match manager.clone().read(Query {}).await {
        Ok(reading) => Ok(show(reading.get_ref())),
        Err(status) => Err((StatusCode::BAD_GATEWAY, status.to_string())),
    };
    let app = Router::new()
        .route("/metric", get(read))
        .route("/followed", get(async move || show(&followed.borrow())))
        .route(
            "/status",
            get(async move || describe(server.status().into_iter().chain(client.status()))),
        );
    listener.serve(app).await;
    Ok(())
}

/// A stream ends when the certificates that it began under are no longer trusted, so it is opened again.
async fn follow(mut manager: ScalerClient<GrpcChannel>, latest: watch::Sender<Reading>) {
    loop {
        if let Ok(mut stream) = manager.follow(Query {}).await {
            while let Ok(Some(reading)) = stream.get_mut().message().await {
                latest.send_replace(reading);
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn show(reading: &Reading) -> String {
    format!("{} for {}\n", reading.value, reading.caller)
}
