//! A request to the API server whose failure is itself an observation.

use certshift_kube::ApiClient;
use certshift_kube::client::{RawBody, RawResponse, TransportError};
use http::StatusCode;

use super::status_body::StatusBody;

pub(crate) enum RequestError {
    Rejected { status: u16, message: String },
    NoResponse(TransportError),
}

impl From<RawResponse> for RequestError {
    fn from(response: RawResponse) -> Self {
        let message = StatusBody::parse(&response.body).message;
        Self::Rejected { status: response.status.as_u16(), message }
    }
}

pub(super) async fn get(client: &ApiClient, path: &str) -> Result<Vec<u8>, RequestError> {
    let request = http::Request::get(path);
    match client.send(request, RawBody::Empty, ApiClient::MAX_TRUSTED_BYTES).await {
        Ok(response) if response.status == StatusCode::OK => Ok(response.body),
        Ok(response) => Err(response.into()),
        Err(error) => Err(RequestError::NoResponse(error)),
    }
}
