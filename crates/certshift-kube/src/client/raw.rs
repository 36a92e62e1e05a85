//! Requests that `kube::Api` cannot make: to paths that are no objects, and to peers whose
//! responses must be bounded in size.

use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DynamicObject, ObjectList, PartialObjectMeta};
use serde_json::Value;

use super::throttling::send_with_retries;
use super::{
    ApiClient, ApiError, ApiFailure, ListFilter, RawResponse, TransportError, Verb, WithCappedTimes,
};
use crate::Kind;

/// The body of a raw request.
#[derive(Clone, Copy, Debug)]
pub enum RawBody<'a> {
    Empty,
    Json(&'a Value),
    MergePatch(&'a Value),
}

impl ApiClient {
    /// The size limit for a response from our own API server: a page of the largest objects.
    pub const MAX_TRUSTED_BYTES: usize = 256 << 20;
    /// The size limit for a response from someone who is not trusted, such as a proxied Pod.
    pub const MAX_UNTRUSTED_BYTES: usize = 4 << 20;

    /// Sends any request, and reads a response of up to `max_bytes`.
    pub async fn send(
        &self,
        request: http::request::Builder,
        body: RawBody<'_>,
        max_bytes: usize,
    ) -> Result<RawResponse, TransportError> {
        let request = match body {
            RawBody::Empty => request.body(Vec::new()),
            RawBody::Json(json) => {
                request.header(CONTENT_TYPE, "application/json").body(json.to_string().into())
            }
            RawBody::MergePatch(json) => request
                .header(CONTENT_TYPE, "application/merge-patch+json")
                .body(json.to_string().into()),
        };
        self.exchange(request.map_err(|error| TransportError::of(&error))?, max_bytes).await
    }

    /// Lists metadata on a server that is not trusted, and so may send pages without end. Only the
    /// first page is read.
    pub async fn list_metadata_untrusted(
        &self,
        kind: Kind,
        filter: &ListFilter,
    ) -> Result<Vec<ObjectMeta>, ApiError> {
        let collection = filter.collection(kind);
        let failed = |failure| self.error(failure, Verb::List, &collection);
        let request =
            kube::core::Request::new(self.api::<DynamicObject>(&collection).resource_url())
                .list_metadata(&filter.first_page(kind))
                .map_err(|error| failed(kube::Error::BuildRequest(error).into()))?;
        let response = self.exchange(request, Self::MAX_UNTRUSTED_BYTES).await;
        let response = response.map_err(|error| failed(ApiFailure::NoResponse(error)))?;
        match response.status {
            StatusCode::NOT_FOUND if kind.is_custom() => Ok(Vec::new()),
            status if !status.is_success() => {
                Err(failed(ApiFailure::refused(status.as_u16(), &response.message())))
            }
            _ => {
                let page: ObjectList<WithCappedTimes<PartialObjectMeta>> =
                    serde_json::from_slice(&response.body)
                        .map_err(|_| failed(ApiFailure::Unparsable))?;
                Ok(page.items.into_iter().map(|item| item.0.metadata).collect())
            }
        }
    }

    async fn exchange(
        &self,
        request: Request<Vec<u8>>,
        max_bytes: usize,
    ) -> Result<RawResponse, TransportError> {
        let exchange = async {
            let response =
                send_with_retries(&self.raw_client, request.map(Into::into), self.timeout).await;
            let response = response.map_err(|error| TransportError::of(&error))?;
            RawResponse::read(response, max_bytes)
                .await
                .map_err(|error| TransportError::of(&*error))
        };
        tokio::time::timeout(self.timeout, exchange).await.unwrap_or(Err(TransportError::Timeout))
    }
}
