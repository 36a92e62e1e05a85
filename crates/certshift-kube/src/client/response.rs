//! A response that was read whole, whatever its status.

use http::{Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::client::Body;
use tower::BoxError;

pub struct RawResponse {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl RawResponse {
    pub(super) async fn read(response: Response<Body>, max_bytes: usize) -> Result<Self, BoxError> {
        let (head, body) = response.into_parts();
        let body = Limited::new(body, max_bytes).collect().await?.to_bytes().into();
        Ok(Self { status: head.status, body })
    }

    /// The message of a `Status` object, or else the body as text.
    pub(super) fn message(&self) -> String {
        let message =
            serde_json::from_slice::<Status>(&self.body).ok().and_then(|status| status.message);
        message.unwrap_or_else(|| String::from_utf8_lossy(&self.body).trim().to_owned())
    }
}
