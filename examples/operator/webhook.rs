//! An admission webhook that knows who is calling.

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use certshift::Peer;
use serde_json::{Value, json};

use crate::{Failure, describe, server_tls};

pub(crate) async fn run(address: &str) -> Result<(), Failure> {
    let tls = server_tls().await?;
    let listener = tls.listen(address).await?;
    listener
        .serve(
            Router::new()
                .route("/validate", post(validate))
                .route("/status", get(async move || describe(tls.status()))),
        )
        .await;
    Ok(())
}

async fn validate(ConnectInfo(peer): ConnectInfo<Peer>, body: String) -> impl IntoResponse {
    let review: Value = serde_json::from_str(&body).unwrap_or_default();
    let caller = peer.certificate().map(|leaf| leaf.subject());
    let response = json!({ "uid": review.pointer("/request/uid"), "allowed": true, "auditAnnotations": { "caller": caller } });
    let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response });
    ([(CONTENT_TYPE, "application/json")], review.to_string())
}
