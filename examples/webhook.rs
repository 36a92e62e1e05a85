//! An admission webhook that serves the Secret of a `ServiceCertificate`, and follows it.
//!
//! Usage: `webhook ADDRESS FOLDER`, where the folder has `tls.crt` and `tls.key`.

use std::path::PathBuf;

use axum::Router;
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::post;
use certshift::ServerTls;
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut arguments = std::env::args().skip(1);
    let (address, folder) = arguments
        .next()
        .zip(arguments.next().map(PathBuf::from))
        .ok_or("usage: webhook ADDRESS FOLDER")?;
    let tls =
        ServerTls::builder().identity(folder.join("tls.crt"), folder.join("tls.key")).watch()?;
    tls.listen(&address).await?.serve(Router::new().route("/admit", post(admit))).await;
    Ok(())
}

#[expect(clippy::print_stdout, reason = "it is the example's whole output")]
async fn admit(body: String) -> impl IntoResponse {
    let review: Value = serde_json::from_str(&body).unwrap_or_default();
    println!("admitted");
    let response = json!({ "uid": review.pointer("/request/uid"), "allowed": true });
    let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response });
    // The API server would keep one connection for good. Closing it makes each call a handshake,
    // which a test of rotation needs and a real webhook does not.
    ([(CONTENT_TYPE, "application/json"), (CONNECTION, "close")], review.to_string())
}
