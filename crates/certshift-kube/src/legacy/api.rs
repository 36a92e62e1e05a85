//! Requests to a Kubernetes API server, each with a time limit.

mod alarm;
mod cache;
mod connect;
mod error;
mod events;
mod lease;
mod names;
mod resource;

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::alarm::{Alarm, Alarms};
pub use self::cache::{Cache, Health, Watch};
pub use self::connect::Access;
pub use self::error::{ApiError, NO_ANSWER};
pub use self::lease::{Holder, Lease, Sighting};
pub use self::names::namespace_name;
pub use self::names::{lease_duration, object_name};
pub use self::resource::{Kind, ObjectRef, escape, segment};

/// The field manager of every write. Flux removes the fields of names that begin with `kubectl`.
pub const MANAGER: &str = "certshift";

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const MERGE: &str = "application/merge-patch+json";

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    server: String,
    timeout: Duration,
    largest_answer: usize,
}

/// Narrows a list or a watch.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
    pub metadata_only: bool,
}

impl Filter {
    pub fn within(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::default() }
    }

    pub fn labels(self, labels: impl Into<String>) -> Self {
        Self { labels: labels.into(), ..self }
    }

    pub fn fields(self, fields: impl Into<String>) -> Self {
        Self { fields: fields.into(), ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }
}

impl Cluster {
    /// The namespace of the kubeconfig's context, or of the Pod that this runs in.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// For answers that come from someone who is not trusted.
    pub fn wary(&self, timeout: Duration) -> Self {
        Self { timeout, largest_answer: 4 << 20, ..self.clone() }
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<T>, ApiError> {
        self.fetch(object, JSON).await
    }

    pub async fn get_metadata<T: DeserializeOwned>(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<T>, ApiError> {
        self.fetch(object, METADATA).await
    }

    /// A kind that the server does not know has no objects.
    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind,
        filter: &Filter,
    ) -> Result<Vec<T>, ApiError> {
        let mut all = Vec::new();
        self.for_each(kind, filter, |item| all.push(item)).await?;
        Ok(all)
    }

    /// Holds one page in memory at a time. Items that do not fit `T` are passed over.
    pub async fn for_each<T: DeserializeOwned>(
        &self,
        kind: Kind,
        filter: &Filter,
        mut visit: impl FnMut(T),
    ) -> Result<(), ApiError> {
        let mut next = String::new();
        loop {
            let page = self.page(kind, filter, &next).await?;
            page.items.into_iter().filter_map(decode).for_each(&mut visit);
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    /// For a server that is not trusted to ever end its list.
    pub async fn first_page<T: DeserializeOwned>(
        &self,
        kind: Kind,
        filter: &Filter,
    ) -> Result<Vec<T>, ApiError> {
        Ok(self.page(kind, filter, "").await?.items.into_iter().filter_map(decode).collect())
    }

    /// `body` needs no `apiVersion`, `kind` or name.
    pub async fn create(&self, object: &ObjectRef, mut body: Value) -> Result<(), ApiError> {
        if let Some(fields) = body.as_object_mut() {
            fields.insert("apiVersion".into(), object.kind.api_version().into());
            fields.insert("kind".into(), object.kind.name().into());
            let metadata = fields.entry("metadata").or_insert_with(|| serde_json::json!({}));
            if let Some(metadata) = metadata.as_object_mut() {
                metadata.insert("name".into(), object.name.as_str().into());
            }
        }
        let path = object.kind.all_in(&object.namespace).path();
        self.write(Method::POST, object, &path, JSON, &body).await.map(drop)
    }

    /// A `metadata.resourceVersion` in `patch` makes it conditional. Returns the object as stored.
    pub async fn merge(&self, object: &ObjectRef, patch: &Value) -> Result<Value, ApiError> {
        self.write(Method::PATCH, object, &object.path(), MERGE, patch).await
    }

    /// `content_type` says what kind of patch it is.
    pub async fn patch_status(
        &self,
        object: &ObjectRef,
        content_type: &str,
        patch: &Value,
    ) -> Result<(), ApiError> {
        let path = format!("{}/status", object.path());
        self.write(Method::PATCH, object, &path, content_type, patch).await.map(drop)
    }

    pub async fn json_patch(&self, object: &ObjectRef, operations: &Value) -> Result<(), ApiError> {
        let content_type = "application/json-patch+json";
        self.write(Method::PATCH, object, &object.path(), content_type, operations).await.map(drop)
    }

    /// Any request. The answer is returned whatever its status.
    pub async fn send(
        &self,
        request: http::request::Builder,
        body: Option<(&str, &Value)>,
    ) -> Result<(u16, Vec<u8>), String> {
        let request = match body {
            Some((content_type, body)) => {
                request.header(CONTENT_TYPE, content_type).body(body.to_string().into_bytes())
            }
            None => request.body(Vec::new()),
        };
        let request = request.map_err(|error| error.to_string())?;
        let exchange = async {
            let response = self
                .client
                .send(request.map(Into::into))
                .await
                .map_err(|error| error::root_cause(&error))?;
            let status = response.status().as_u16();
            let body = Limited::new(response.into_body(), self.largest_answer).collect().await;
            Ok((status, body.map_err(|error| error::root_cause(&*error))?.to_bytes().into()))
        };
        tokio::time::timeout(self.timeout, exchange)
            .await
            .unwrap_or_else(|_| Err(NO_ANSWER.to_owned()))
    }

    /// A connection to a port of `pod`, from inside the Pod's own network.
    pub async fn port_forward(
        &self,
        pod: &ObjectRef,
        port: u16,
    ) -> Result<(impl AsyncRead + AsyncWrite + Unpin + use<>, Forward), ApiError> {
        let failed =
            |error: &kube::Error| ApiError::of(error, "port-forward to", pod, &self.server);
        let pods: kube::Api<k8s_openapi::api::core::v1::Pod> =
            kube::Api::namespaced(self.client.clone(), &pod.namespace);
        let silent = || ApiError::new(0, NO_ANSWER, "port-forward to", pod, &self.server);
        let opened = tokio::time::timeout(self.timeout, pods.portforward(&pod.name, &[port])).await;
        let mut forward = opened.map_err(|_| silent())?.map_err(|error| failed(&error))?;
        Ok((forward.take_stream(port).ok_or_else(silent)?, Forward(forward, port)))
    }

    async fn page(&self, kind: Kind, filter: &Filter, next: &str) -> Result<Page, ApiError> {
        let all = kind.all_in(filter.namespace.as_deref().unwrap_or_default());
        let [labels, fields, next] = [&filter.labels, &filter.fields, next].map(escape);
        let (path, limit) = (all.path(), kind.page_size());
        let request = Request::get(format!(
            "{path}?limit={limit}&labelSelector={labels}&fieldSelector={fields}&continue={next}"
        ));
        let accept = if filter.metadata_only { METADATA_LIST } else { JSON };
        match self.call("list", &all, request.header(ACCEPT, accept), None).await {
            Err(error) if error.is_not_found() => Ok(Page::default()),
            page => page,
        }
    }

    async fn fetch<T: DeserializeOwned>(
        &self,
        object: &ObjectRef,
        accept: &str,
    ) -> Result<Option<T>, ApiError> {
        if object.name.is_empty() {
            return Ok(None);
        }
        let request = Request::get(object.path()).header(ACCEPT, accept);
        match self.call("get", object, request, None).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    async fn write(
        &self,
        method: Method,
        object: &ObjectRef,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value, ApiError> {
        let verb = if method == Method::POST { "create" } else { "patch" };
        let request =
            Request::builder().method(method).uri(format!("{path}?fieldManager={MANAGER}"));
        self.call(verb, object, request, Some((content_type, body))).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        verb: &'static str,
        object: &ObjectRef,
        request: http::request::Builder,
        body: Option<(&str, &Value)>,
    ) -> Result<T, ApiError> {
        let failed =
            |status, message: &str| ApiError::new(status, message, verb, object, &self.server);
        let (status, answer) = self.send(request, body).await.map_err(|cause| failed(0, &cause))?;
        let answer = zeroize::Zeroizing::new(answer);
        if !(200..300).contains(&status) {
            return Err(failed(status, &message_of(&answer)));
        }
        // A parser's error may quote a Secret, so it is not passed on.
        let parsed = serde_json::from_slice(&answer).ok().and_then(decode);
        parsed.ok_or_else(|| failed(status, "its answer has a form that certshift does not know"))
    }
}

/// Keeps a port-forward open.
pub struct Forward(kube::api::Portforwarder, u16);

impl Forward {
    /// What the kubelet said went wrong, if it does so soon.
    pub async fn error(&mut self) -> Option<String> {
        tokio::time::timeout(Duration::from_millis(500), self.0.take_error(self.1)?).await.ok()?
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    items: Vec<Value>,
    metadata: PageMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageMetadata {
    r#continue: String,
}

/// Go writes an empty list or time as `null`, which here means the same as leaving it out.
pub fn decode<T: DeserializeOwned>(mut value: Value) -> Option<T> {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(strip);
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    strip(&mut value);
    serde_json::from_value(value).ok()
}

/// The message of a `Status`, or else the text itself.
pub fn message_of(answer: &[u8]) -> String {
    let status: Option<Value> = serde_json::from_slice(answer).ok();
    let message = status.as_ref().and_then(|status| status.get("message")?.as_str());
    message.map_or_else(|| String::from_utf8_lossy(answer).trim().to_owned(), str::to_owned)
}

impl From<&Cluster> for crate::ApiClient {
    fn from(old: &Cluster) -> Self {
        Self { client: old.client.clone(), server: old.server.clone(), timeout: old.timeout }
    }
}
