//! The `AdmissionReview` or `ConversionReview` that doctor sends in its test calls.

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::GroupVersionKind;
use serde::Serialize;
use serde_json::Value;

use super::builtin_samples;
use super::resource_type::{Operation, ResourceType};
use super::sample_object::SampleObject;
use crate::webhook::{ConversionSpec, ReviewVersion, Webhook, WebhookSpec};

/// The `request.uid` of every review, which a reply must repeat.
pub(crate) const REVIEW_UID: &str = "5f3a1c0e-0000-4000-8000-63657274736d";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Review {
    pub(crate) api_version: String,
    pub(crate) kind: &'static str,
    request: ReviewRequest,
    #[serde(skip)]
    pub(crate) version: ReviewVersion,
    /// Whether the review is so like a real one that a healthy webhook has no reason to fail on it.
    #[serde(skip)]
    pub(crate) is_realistic: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ReviewRequest {
    Admission(Box<AdmissionRequest>),
    Conversion(ConversionRequest),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionRequest {
    uid: &'static str,
    kind: GroupVersionKind,
    request_kind: GroupVersionKind,
    resource: GroupVersionResource,
    request_resource: GroupVersionResource,
    name: String,
    namespace: String,
    operation: &'static str,
    user_info: UserInfo,
    object: Value,
    old_object: Option<Value>,
    dry_run: bool,
    options: DryRunOptions,
}

/// kube's type of this name serializes a fourth field, which a review must not have.
#[derive(Clone, Serialize)]
struct GroupVersionResource {
    group: String,
    version: String,
    resource: String,
}

/// A `CreateOptions` or `UpdateOptions`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DryRunOptions {
    api_version: &'static str,
    kind: &'static str,
    dry_run: [&'static str; 1],
}

#[derive(Serialize)]
struct ConversionRequest {
    uid: &'static str,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    objects: [Value; 0],
}

impl Review {
    /// Returns `None` for an APIService, which takes no reviews.
    pub(crate) fn new(webhook: &Webhook, sample: Option<&SampleObject>) -> Option<Self> {
        let version = webhook.review_version().unwrap_or(ReviewVersion::V1);
        match &webhook.spec {
            WebhookSpec::Admission(_) => {
                Some(Self::admission(version, sample.unwrap_or(&builtin_samples::fallback())))
            }
            WebhookSpec::Conversion(crd) => Some(Self::conversion(version, crd)),
            WebhookSpec::ApiService { .. } => None,
        }
    }

    /// All keys are strings, so this cannot fail.
    pub(super) fn to_json(&self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    fn admission(version: ReviewVersion, sample: &SampleObject) -> Self {
        Self {
            api_version: format!("admission.k8s.io/{}", version.as_str()),
            kind: "AdmissionReview",
            request: ReviewRequest::Admission(Box::new(AdmissionRequest::new(sample))),
            version,
            is_realistic: sample.is_realistic,
        }
    }

    fn conversion(version: ReviewVersion, crd: &ConversionSpec) -> Self {
        let desired = crd.versions.first().map_or("", |version| &version.name);
        let request = ConversionRequest {
            uid: REVIEW_UID,
            desired_api_version: format!("{}/{desired}", crd.group),
            objects: [],
        };
        Self {
            api_version: format!("apiextensions.k8s.io/{}", version.as_str()),
            kind: "ConversionReview",
            request: ReviewRequest::Conversion(request),
            version,
            is_realistic: true,
        }
    }
}

impl AdmissionRequest {
    fn new(sample: &SampleObject) -> Self {
        let ResourceType { group, version, plural, kind, .. } = sample.resource.clone();
        let kind = GroupVersionKind::gvk(&group, &version, &kind);
        let resource = GroupVersionResource { group, version, resource: plural };
        // The review goes to whoever answers, trusted or not.
        let object = sample.object_without_data();
        let (options_kind, old_object) = match sample.operation {
            Operation::Create => ("CreateOptions", None),
            Operation::Update => ("UpdateOptions", Some(object.clone())),
        };
        let username = Some("certshift-doctor".to_owned());
        Self {
            uid: REVIEW_UID,
            request_kind: kind.clone(),
            kind,
            request_resource: resource.clone(),
            resource,
            name: sample.name().to_owned(),
            namespace: sample.namespace().to_owned(),
            operation: sample.operation.as_str(),
            user_info: UserInfo { username, ..UserInfo::default() },
            object,
            old_object,
            dry_run: true,
            options: DryRunOptions {
                api_version: "meta.k8s.io/v1",
                kind: options_kind,
                dry_run: ["All"],
            },
        }
    }
}
