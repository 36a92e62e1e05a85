//! Finds an object that an admission webhook's rules and selectors match.

use std::path::Path;
use std::time::Duration;

use certshift_core::{Code, Problem};
use certshift_kube::client::RawBody;
use certshift_kube::objects::{ObjectMetaExt, StringMap};
use certshift_kube::{ApiClient, Kind, ListFilter};
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResourceList, LabelSelector, ObjectMeta};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::builtin_samples;
use super::manifest::{self, ManifestObject};
use super::resource_type::{Operation, ResourceType, discovery_path};
use super::sample_object::SampleObject;
use crate::webhook::{AdmissionSpec, Webhook};

/// At most this many of a webhook's resource types are searched for an object.
const MAX_RESOURCE_TYPES: usize = 8;
/// A sample is optional, so a slow aggregated API must not hold up the report.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct SampleFinder<'a> {
    client: &'a ApiClient,
    /// This is empty if the namespaces cannot be listed.
    namespaces: Vec<ObjectMeta>,
    /// The objects of `--dry-run-file`.
    user_samples: Vec<SampleObject>,
}

/// A list of objects of any kind.
#[derive(Deserialize)]
struct UntypedList {
    items: Vec<Value>,
}

impl<'a> SampleFinder<'a> {
    pub(crate) async fn new(
        client: &'a ApiClient,
        dry_run_file: Option<&Path>,
    ) -> Result<Self, Problem> {
        let namespaces =
            client.list_metadata(Kind::Namespace, &ListFilter::default()).await.unwrap_or_default();
        let mut finder = Self { client, namespaces, user_samples: Vec::new() };
        if let Some(file) = dry_run_file {
            for object in manifest::read(file)? {
                let sample = finder.user_sample(file, object).await?;
                finder.user_samples.push(sample);
            }
        }
        Ok(finder)
    }

    /// Prefers the user's own object, then a made-up valid one, then one that exists in the cluster,
    /// and last an empty one. Only an admission webhook needs a sample.
    pub(super) async fn find(&self, webhook: &Webhook) -> Option<SampleObject> {
        let admission = webhook.admission()?;
        if let Some(own) = self.user_samples.iter().find(|own| self.matches(admission, own)) {
            return Some(own.clone());
        }
        let namespaces = self.candidate_namespaces(webhook);
        let labels = labels_matching(admission.object_selector.as_ref());
        let in_matching_namespace = |made_up: SampleObject| {
            let place = |namespace: &&str| made_up.clone().with_metadata(namespace, labels.clone());
            namespaces.iter().map(place).find(|sample| self.matches(admission, sample))
        };
        if let Some(valid) = builtin_samples::samples().into_iter().find_map(in_matching_namespace)
        {
            return Some(valid);
        }
        let resources = self.resource_types(admission).await;
        if let Some(existing) = self.existing_object(admission, &resources).await {
            return Some(existing);
        }
        resources.into_iter().map(SampleObject::empty).find_map(in_matching_namespace)
    }

    /// For a namespace that was not listed, this is the one label that every namespace has.
    pub(super) fn namespace_labels(&self, name: &str) -> StringMap {
        match self.namespaces.iter().find(|namespace| namespace.name() == name) {
            Some(namespace) => namespace.labels().clone(),
            None => [("kubernetes.io/metadata.name".to_owned(), name.to_owned())].into(),
        }
    }

    async fn user_sample(
        &self,
        file: &Path,
        object: ManifestObject,
    ) -> Result<SampleObject, Problem> {
        let ManifestObject { api_version, kind, content } = object;
        let unusable = || {
            let message = format!(
                "has an object that has no name, or is of a kind ({api_version} {kind}) that the cluster does not serve"
            );
            let fix = "give a manifest that kubectl apply would take";
            Problem::new(Code::InvalidConfig, file.display(), message, fix)
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let served = self.discover(group, version).await;
        let resource = served.into_iter().find(|it| it.kind == kind).ok_or_else(unusable)?;
        let mut sample = SampleObject {
            resource,
            object: content,
            operation: Operation::Create,
            is_realistic: true,
        };
        if sample.name().is_empty() {
            return Err(unusable());
        }
        sample.set_default_namespace(self.client.default_namespace());
        if self.get::<IgnoredAny>(&sample.path()).await.is_some() {
            sample.operation = Operation::Update;
        }
        Ok(sample)
    }

    /// Whether the API server would send `sample` to the webhook, leaving `matchConditions` aside.
    fn matches(&self, admission: &AdmissionSpec, sample: &SampleObject) -> bool {
        let labels = sample.labels();
        let is_namespace_selected = || match sample.namespace() {
            _ if sample.resource.kind == "Namespace" => admission.selects_namespace(&labels),
            // The namespaceSelector does not apply to other cluster-scoped objects.
            "" => true,
            namespace => admission.selects_namespace(&self.namespace_labels(namespace)),
        };
        admission.rules.iter().any(|rule| sample.resource.matches(rule, sample.operation))
            && admission.selects_object(&labels)
            && is_namespace_selected()
    }

    /// The namespaces to try for a made-up object: the user's own first, and the Service's last.
    fn candidate_namespaces<'b>(&'b self, webhook: &'b Webhook) -> Vec<&'b str> {
        let active = self.namespaces.iter().filter(|it| it.deletion_timestamp.is_none());
        let of_service = webhook.target.service().map(|(service, _)| service.namespace.as_str());
        let own = [self.client.default_namespace()];
        own.into_iter().chain(active.map(ObjectMetaExt::name)).chain(of_service).collect()
    }

    /// The served resource types that the webhook's rules name. A wildcard group is not searched.
    async fn resource_types(&self, admission: &AdmissionSpec) -> Vec<ResourceType> {
        let mut resources = Vec::new();
        for rule in &admission.rules {
            let mut versions = rule.api_versions.iter().flatten();
            let version = versions.find(|version| *version != "*").map_or("v1", String::as_str);
            let groups = rule.api_groups.iter().flatten().filter(|group| *group != "*");
            for group in groups.take(MAX_RESOURCE_TYPES.saturating_sub(resources.len())) {
                let served = self.discover(group, version).await;
                resources.extend(served.into_iter().filter(|it| it.is_covered_by(rule)));
            }
        }
        resources.truncate(MAX_RESOURCE_TYPES);
        resources
    }

    async fn existing_object(
        &self,
        admission: &AdmissionSpec,
        resources: &[ResourceType],
    ) -> Option<SampleObject> {
        // The search never lists Secrets.
        for resource in resources.iter().filter(|resource| resource.plural != "secrets") {
            let path = format!("{}?limit=20", resource.collection_path(""));
            let Some(UntypedList { items }) = self.get(&path).await else { continue };
            let mut samples =
                items.into_iter().map(|item| SampleObject::listed(resource.clone(), item));
            if let Some(sample) = samples.find(|sample| self.matches(admission, sample)) {
                return Some(sample);
            }
        }
        None
    }

    /// The resource types of a group's version, without subresources.
    async fn discover(&self, group: &str, version: &str) -> Vec<ResourceType> {
        let list: APIResourceList =
            self.get(&discovery_path(group, version)).await.unwrap_or_default();
        let resources = list.resources.into_iter().filter(|it| !it.name.contains('/'));
        let resource_types = resources.map(|resource| ResourceType {
            group: group.to_owned(),
            version: version.to_owned(),
            plural: resource.name,
            kind: resource.kind,
            is_namespaced: resource.namespaced,
        });
        resource_types.collect()
    }

    /// Returns `None` on any failure.
    async fn get<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        let (client, request) =
            (self.client.with_timeout(LOOKUP_TIMEOUT), http::Request::get(path));
        let response = client.send(request, RawBody::Empty, ApiClient::MAX_TRUSTED_BYTES).await;
        let response = response.ok().filter(|response| response.status == StatusCode::OK)?;
        serde_json::from_slice(&response.body).ok()
    }
}

/// Returns the labels that `selector` requires.
fn labels_matching(selector: Option<&LabelSelector>) -> StringMap {
    let Some(selector) = selector else { return StringMap::new() };
    let expressions = selector.match_expressions.iter().flatten();
    let required = expressions.filter(|it| ["In", "Exists"].contains(&it.operator.as_str()));
    let labels = required.map(|expression| {
        let first_value = expression.values.iter().flatten().next();
        (expression.key.clone(), first_value.cloned().unwrap_or_default())
    });
    labels.chain(selector.match_labels.clone().unwrap_or_default()).collect()
}
