//! Sends the API server a request that makes it call the webhook: a dry run for an admission
//! webhook, a read for an APIService, or a list of objects for a conversion webhook.

use std::time::Duration;

use certshift_kube::ApiClient;
use certshift_kube::client::{RawBody, url_segment};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::aggregated_api::{AggregatedApi, AggregatedApiCalls};
use super::request::{RequestError, get};
use super::resource_type::{Operation, ResourceType};
use super::sample_object::SampleObject;
use crate::webhook::{ConversionSpec, Webhook, WebhookSpec};

/// Doctor waits this much longer than the API server waits for the webhook, to get its error.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(1);

/// The request that should have made the API server call the webhook, and how it ended.
pub(crate) enum LiveCall {
    /// No object was found that the admission webhook matches.
    NoSample,
    DryRun(DryRun),
    AggregatedApi(AggregatedApiCalls),
    /// The CRD serves only its storage version.
    NothingToConvert,
    ConvertingList(ConvertingList),
}

/// A server-side dry run of a sample object.
pub(crate) struct DryRun {
    pub(crate) resource: ResourceType,
    /// The sample's namespace, which is empty if it has none.
    pub(crate) namespace: String,
    pub(crate) operation: Operation,
    pub(crate) result: Result<(), RequestError>,
}

/// A list of a CRD's objects in a version other than the stored one.
pub(crate) struct ConvertingList {
    pub(crate) group: String,
    pub(crate) plural: String,
    pub(crate) version: String,
    /// An empty list needs no conversion, and so shows nothing about the webhook.
    pub(crate) has_items: Result<bool, RequestError>,
}

/// A list response, of which only the number of items matters.
#[derive(Deserialize)]
struct AnyList {
    items: Vec<IgnoredAny>,
}

impl LiveCall {
    /// Whether a backend answered an APIService's discovery, whatever became of the reads.
    pub(crate) fn has_discovery_passed(&self) -> bool {
        matches!(self, Self::AggregatedApi(calls) if calls.resource_count.is_ok())
    }

    pub(super) async fn trigger(
        client: &ApiClient,
        webhook: &Webhook,
        sample: Option<&SampleObject>,
    ) -> Self {
        let client = client.with_timeout(webhook.timeout() + TIMEOUT_MARGIN);
        match (&webhook.spec, sample) {
            (WebhookSpec::Admission(_), Some(sample)) => {
                Self::DryRun(dry_run(&client, sample).await)
            }
            (WebhookSpec::Admission(_), None) => Self::NoSample,
            (WebhookSpec::ApiService { group, version }, _) => {
                let service = webhook.target.service();
                let namespace = service.map_or("default", |(service, _)| &service.namespace);
                let api = AggregatedApi { group, version, namespace };
                Self::AggregatedApi(api.call(&client).await)
            }
            (WebhookSpec::Conversion(crd), _) => converting_list(&client, crd).await,
        }
    }
}

async fn dry_run(client: &ApiClient, sample: &SampleObject) -> DryRun {
    let no_change = Value::Object(Map::new());
    let (request, body) = match sample.operation {
        Operation::Create => {
            let request = http::Request::post(format!("{}?dryRun=All", sample.collection_path()));
            (request, RawBody::Json(&sample.object))
        }
        Operation::Update => {
            let request = http::Request::patch(format!("{}?dryRun=All", sample.path()));
            // An object that was read from the cluster stays as it is. The user's own is merged in.
            let patch = if sample.has_uid() { &no_change } else { &sample.object };
            (request, RawBody::MergePatch(patch))
        }
    };
    let result = match client.send(request, body, ApiClient::MAX_TRUSTED_BYTES).await {
        Ok(response) if response.status.is_success() => Ok(()),
        Ok(response) => Err(response.into()),
        Err(error) => Err(RequestError::NoResponse(error)),
    };
    DryRun {
        resource: sample.resource.clone(),
        namespace: sample.namespace().to_owned(),
        operation: sample.operation,
        result,
    }
}

async fn converting_list(client: &ApiClient, crd: &ConversionSpec) -> LiveCall {
    let Some(version) = crd.versions.iter().find(|it| it.served && !it.storage) else {
        return LiveCall::NothingToConvert;
    };
    let (group, plural, version) = (crd.group.clone(), crd.plural.clone(), version.name.clone());
    let path = [&group, &version, &plural].map(|name| url_segment(name)).join("/");
    let has_items = get(client, &format!("/apis/{path}?limit=1")).await.map(|body| {
        serde_json::from_slice::<AnyList>(&body).is_ok_and(|list| !list.items.is_empty())
    });
    LiveCall::ConvertingList(ConvertingList { group, plural, version, has_items })
}
