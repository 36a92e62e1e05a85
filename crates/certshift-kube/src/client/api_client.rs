//! Reads and writes of objects, through `kube::Api`.

use std::fmt::Debug;
use std::time::Duration;

use certshift_core::{Code, Problem};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, PartialObjectMeta, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::core::DynamicResourceScope;
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::http_status::with_status_errors;
use super::nesting::with_bounded_nesting;
use super::segment::confine;
use super::server_clock::ServerClock;
use super::{ApiError, ApiFailure, ListFilter, TransportError, Verb, WithCappedTimes};
use crate::annotations::FIELD_MANAGER;
use crate::patch::{JsonPatch, MergePatch};
use crate::{FromObject, Kind, ObjectRef};

/// A `kube::Client` whose requests have a time limit, and whose errors name the object and the fix.
#[derive(Clone)]
pub struct ApiClient {
    pub(crate) client: kube::Client,
    /// The same connections, with error responses left as they came.
    pub(super) raw_client: kube::Client,
    pub(crate) server: String,
    pub(crate) timeout: Duration,
    clock: ServerClock,
}

impl ApiClient {
    pub(super) fn new(raw_client: kube::Client, server: String, timeout: Duration) -> Self {
        let clock = ServerClock::default();
        let client = json_client(&raw_client, timeout, &clock);
        Self { client, raw_client, server, timeout, clock }
    }

    /// The API server's time, to within a second or so. It is `None` before the first response.
    pub fn server_time(&self) -> Option<Timestamp> {
        self.clock.now()
    }

    /// The namespace of the kubeconfig's context, or of the Pod that this process runs in.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let client = json_client(&self.raw_client, timeout, &self.clock);
        Self { client, timeout, ..self.clone() }
    }

    /// Returns `None` if the object, or its whole kind, does not exist.
    pub async fn get<T: FromObject>(&self, object: &ObjectRef) -> Result<Option<T>, ApiError> {
        let Some(found) = self.fetch::<DynamicObject>(object).await? else { return Ok(None) };
        let unparsable = || self.error(ApiFailure::Unparsable, Verb::Get, object);
        T::from_object(object.kind, found).map(Some).ok_or_else(unparsable)
    }

    /// The API server sends only the metadata, so this never brings a Secret's content here.
    pub async fn get_metadata(&self, object: &ObjectRef) -> Result<Option<ObjectMeta>, ApiError> {
        Ok(self.fetch::<PartialObjectMeta>(object).await?.map(|found| found.metadata))
    }

    /// Fails if the namespace does not exist, because an empty result would then look healthy. It
    /// passes for a user who may not read Namespaces.
    pub async fn require_namespace(&self, name: &str) -> Result<(), Problem> {
        let object = Kind::Namespace.named("", name);
        match self.get_metadata(&object).await {
            Ok(None) => {
                let fix = "check the name given with -n, or in the kubeconfig's context";
                Err(Problem::new(Code::NotFound, object, "does not exist", fix))
            }
            Err(error) if !error.is_forbidden() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// A kind whose CRD is not installed has no objects. Items that do not fit `T` are skipped.
    pub async fn list<T: FromObject>(
        &self,
        kind: Kind,
        filter: &ListFilter,
    ) -> Result<Vec<T>, ApiError> {
        let mut all = Vec::new();
        self.for_each(kind, filter, |item| all.push(item)).await?;
        Ok(all)
    }

    pub async fn list_metadata(
        &self,
        kind: Kind,
        filter: &ListFilter,
    ) -> Result<Vec<ObjectMeta>, ApiError> {
        let mut all = Vec::new();
        self.pages(kind, filter, |item: PartialObjectMeta| all.push(item.metadata)).await?;
        Ok(all)
    }

    /// Lists like [`Self::list`], but holds only one page in memory at a time.
    pub async fn for_each<T: FromObject>(
        &self,
        kind: Kind,
        filter: &ListFilter,
        mut visit: impl FnMut(T),
    ) -> Result<(), ApiError> {
        self.pages(kind, filter, |item| T::from_object(kind, item).into_iter().for_each(&mut visit))
            .await
            .map(drop)
    }

    /// Creates `content` under the name and namespace of `object`.
    pub async fn create<K>(&self, object: &ObjectRef, mut content: K) -> Result<(), ApiError>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + Serialize + DeserializeOwned,
    {
        content.meta_mut().name = Some(object.name.clone());
        let api = Api::<K>::namespaced(self.client.clone(), &confine(&object.namespace));
        self.call(Verb::Create, object, api.create(&post_params(), &content)).await.map(drop)
    }

    /// Creates an object of a kind that has no namespace.
    pub async fn create_in_cluster<K>(
        &self,
        object: &ObjectRef,
        mut content: K,
    ) -> Result<(), ApiError>
    where
        K: Resource<DynamicType = (), Scope = ClusterResourceScope>,
        K: Clone + Debug + Serialize + DeserializeOwned,
    {
        content.meta_mut().name = Some(object.name.clone());
        let api = Api::<K>::all(self.client.clone());
        self.call(Verb::Create, object, api.create(&post_params(), &content)).await.map(drop)
    }

    /// Fails with a conflict if the object is no longer at `version`.
    pub async fn delete_if_version(
        &self,
        object: &ObjectRef,
        version: &Option<String>,
    ) -> Result<(), ApiError> {
        let (api, name) = (self.api::<DynamicObject>(object), confine(&object.name));
        let preconditions = Preconditions { resource_version: version.clone(), uid: None };
        let params = DeleteParams::default().preconditions(preconditions);
        self.call(Verb::Delete, object, api.delete(&name, &params)).await.map(drop)
    }

    /// Asks the Eviction API to delete a Pod, if that still has `uid`. A PodDisruptionBudget that
    /// allows no disruption now answers with HTTP 429.
    pub async fn evict(&self, pod: &ObjectRef, uid: &str) -> Result<(), ApiError> {
        let (api, name) = (self.api::<DynamicObject>(pod), confine(&pod.name));
        let eviction = serde_json::json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": pod.name },
            "deleteOptions": { "preconditions": { "uid": uid } },
        });
        let params = post_params();
        let request =
            api.create_subresource::<_, serde_json::Value>("eviction", &name, &params, &eviction);
        self.call(Verb::Evict, pod, request).await.map(drop)
    }

    pub async fn merge_patch(&self, object: &ObjectRef, patch: MergePatch) -> Result<(), ApiError> {
        self.patch(object, &Patch::Merge(patch)).await.map(drop)
    }

    /// Patches like [`Self::merge_patch`], and returns the object as it was stored.
    pub async fn merge_patch_and_get<T: FromObject>(
        &self,
        object: &ObjectRef,
        patch: MergePatch,
    ) -> Result<T, ApiError> {
        let stored = self.patch(object, &Patch::Merge(patch)).await?;
        T::from_object(object.kind, stored)
            .ok_or_else(|| self.error(ApiFailure::Unparsable, Verb::Patch, object))
    }

    pub async fn json_patch(&self, object: &ObjectRef, patch: JsonPatch) -> Result<(), ApiError> {
        self.patch(object, &Patch::Json(patch.0)).await.map(drop)
    }

    pub async fn json_patch_status(
        &self,
        object: &ObjectRef,
        patch: JsonPatch,
    ) -> Result<(), ApiError> {
        self.patch_status(object, &Patch::Json(patch.0)).await
    }

    /// A strategic merge keeps the conditions that `patch` does not name. Only built-in kinds have it.
    pub async fn strategic_patch_status(
        &self,
        object: &ObjectRef,
        patch: MergePatch,
    ) -> Result<(), ApiError> {
        self.patch_status(object, &Patch::Strategic(patch)).await
    }

    /// The API for the kind and namespace of `object`. With `PartialObjectMeta` as `K`, it asks
    /// for metadata only.
    pub(crate) fn api<K>(&self, object: &ObjectRef) -> Api<WithCappedTimes<K>>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    {
        let (client, resource) = (self.client.clone(), object.kind.api_resource());
        match object.namespace.as_str() {
            "" => Api::all_with(client, &resource),
            namespace => Api::namespaced_with(client, &confine(namespace), &resource),
        }
    }

    pub(crate) fn error(&self, failure: ApiFailure, verb: Verb, object: &ObjectRef) -> ApiError {
        ApiError { failure, verb, object: Box::new(object.clone()), server: self.server.clone() }
    }

    /// Runs `request` within the time limit.
    pub(crate) async fn call<T>(
        &self,
        verb: Verb,
        object: &ObjectRef,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let failure = match tokio::time::timeout(self.timeout, request).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => error.into(),
            Err(_) => ApiFailure::NoResponse(TransportError::Timeout),
        };
        Err(self.error(failure, verb, object))
    }

    async fn fetch<K>(&self, object: &ObjectRef) -> Result<Option<K>, ApiError>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + Debug + DeserializeOwned,
    {
        if object.name.is_empty() {
            return Ok(None);
        }
        match self.call(Verb::Get, object, self.api::<K>(object).get(&confine(&object.name))).await
        {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(|found| Some(found.0)),
        }
    }

    /// Returns the list's metadata, or `None` if the kind's CRD is not installed.
    pub(crate) async fn pages<K>(
        &self,
        kind: Kind,
        filter: &ListFilter,
        mut visit: impl FnMut(K),
    ) -> Result<Option<ListMeta>, ApiError>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: Clone + Debug + DeserializeOwned,
    {
        let collection = filter.collection(kind);
        let (api, mut params) = (self.api::<K>(&collection), filter.first_page(kind));
        loop {
            let may_be_absent = kind.is_custom() && params.continue_token.is_none();
            let page = match self.call(Verb::List, &collection, api.list(&params)).await {
                Err(error) if error.is_not_found() && may_be_absent => return Ok(None),
                page => page?,
            };
            page.items.into_iter().for_each(|item| visit(item.0));
            params.continue_token =
                page.metadata.continue_.clone().filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(Some(page.metadata));
            }
        }
    }

    async fn patch(
        &self,
        object: &ObjectRef,
        patch: &Patch<MergePatch>,
    ) -> Result<DynamicObject, ApiError> {
        let (api, name) = (self.api::<DynamicObject>(object), confine(&object.name));
        Ok(self.call(Verb::Patch, object, api.patch(&name, &patch_params(), patch)).await?.0)
    }

    async fn patch_status(
        &self,
        object: &ObjectRef,
        patch: &Patch<MergePatch>,
    ) -> Result<(), ApiError> {
        let (api, name) = (self.api::<DynamicObject>(object), confine(&object.name));
        self.call(Verb::Patch, object, api.patch_status(&name, &patch_params(), patch))
            .await
            .map(drop)
    }
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: false }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

fn json_client(raw_client: &kube::Client, timeout: Duration, clock: &ServerClock) -> kube::Client {
    with_bounded_nesting(with_status_errors(raw_client.clone(), timeout, clock.clone()))
}

#[cfg(test)]
impl ApiClient {
    /// A client of the plain HTTP server at `address`.
    pub(super) fn for_test(address: &str) -> Self {
        let mut config = kube::Config::new(format!("http://{address}").parse().unwrap());
        (config.root_cert, config.default_retry) = (Some(Vec::new()), false);
        Self::new(config.try_into().unwrap(), address.to_owned(), Duration::from_secs(30))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client_answering(status: u16) -> ApiClient {
        let address = testkit::net::http_server(move |_| status);
        ApiClient::for_test(&address)
    }

    #[tokio::test]
    async fn a_404_is_an_empty_list_only_for_a_kind_that_needs_a_crd() {
        use Kind::*;
        let (client, all) = (client_answering(404), ListFilter::default());
        for kind in [Rollout, ScaledObject, ServiceCertificate, MachineV1Beta2] {
            assert_eq!(client.list_metadata(kind, &all).await, Ok(Vec::new()));
        }
        for kind in [Secret, Deployment, ValidatingWebhookConfiguration, ApiService] {
            assert!(client.list_metadata(kind, &all).await.unwrap_err().is_not_found());
        }
    }

    #[tokio::test]
    async fn a_namespace_goes_unchecked_only_without_permission() {
        for (status, code) in
            [(403, None), (404, Some(Code::NotFound)), (503, Some(Code::Unreachable))]
        {
            let problem = client_answering(status).require_namespace("a").await.err();
            assert_eq!(problem.map(|problem| problem.code), code);
        }
    }
}
