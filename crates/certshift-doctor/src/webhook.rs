//! The configuration of one admission webhook, APIService or conversion webhook.

use std::fmt::{self, Display};
use std::time::Duration;

use certshift_kube::Kind;
use certshift_kube::objects::{
    CallTarget, InjectableObject, InjectionTarget, StringMap, selector_of,
};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, RuleWithOperations, ValidatingWebhook,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinitionSpec, CustomResourceDefinitionVersion,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::core::SelectorExt;
use serde::Serialize;

/// Go allows a TLS handshake this long. The cap also bounds how long a hanging webhook delays the
/// report.
const MAX_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Webhook {
    /// What the API server connects to, and the caBundle that it verifies with.
    pub(crate) target: InjectionTarget,
    /// The metadata of the webhook configuration, APIService or CRD.
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: WebhookSpec,
    /// Whether another configuration has a webhook of the same name. The API server's errors and
    /// metrics cannot tell the two apart.
    pub(crate) has_duplicate_name: bool,
}

pub(crate) enum WebhookSpec {
    Admission(AdmissionSpec),
    ApiService { group: String, version: String },
    Conversion(ConversionSpec),
}

/// The fields that validating and mutating webhooks share.
pub(crate) struct AdmissionSpec {
    /// The position in the configuration's `webhooks`.
    pub(crate) index: usize,
    pub(crate) failure_policy: FailurePolicy,
    pub(crate) timeout_seconds: Option<i32>,
    pub(crate) rules: Vec<RuleWithOperations>,
    pub(crate) namespace_selector: Option<LabelSelector>,
    pub(crate) object_selector: Option<LabelSelector>,
    /// `matchConditions` are CEL expressions, which doctor does not evaluate.
    pub(crate) has_match_conditions: bool,
    review_versions: Vec<String>,
}

/// The parts of a CRD that concern its conversion webhook.
pub(crate) struct ConversionSpec {
    pub(crate) group: String,
    pub(crate) plural: String,
    pub(crate) versions: Vec<CustomResourceDefinitionVersion>,
    review_versions: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum FailurePolicy {
    Fail,
    Ignore,
}

/// The versions of `AdmissionReview` and `ConversionReview` that the API server can send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReviewVersion {
    V1,
    V1Beta1,
}

impl Webhook {
    pub(crate) fn all_in(object: &InjectableObject) -> impl Iterator<Item = Self> {
        object.targets().into_iter().filter_map(|target| {
            Some(Self {
                spec: WebhookSpec::of(object, &target)?,
                metadata: object.metadata().clone(),
                target,
                has_duplicate_name: false,
            })
        })
    }

    /// The name that the API server's errors and metrics use.
    pub(crate) fn name(&self) -> &str {
        self.target.webhook_name().unwrap_or(&self.target.object.name)
    }

    pub(crate) fn kind(&self) -> Kind {
        self.target.object.kind
    }

    pub(crate) fn admission(&self) -> Option<&AdmissionSpec> {
        if let WebhookSpec::Admission(admission) = &self.spec { Some(admission) } else { None }
    }

    pub(crate) fn is_admission(&self) -> bool {
        self.admission().is_some()
    }

    pub(crate) fn is_mutating(&self) -> bool {
        self.kind() == Kind::MutatingWebhookConfiguration
    }

    pub(crate) fn failure_policy(&self) -> Option<FailurePolicy> {
        self.admission().map(|admission| admission.failure_policy)
    }

    pub(crate) fn has_match_conditions(&self) -> bool {
        self.admission().is_some_and(|admission| admission.has_match_conditions)
    }

    /// How long doctor waits for the webhook to answer.
    pub(crate) fn timeout(&self) -> Duration {
        let seconds = self.admission().and_then(|it| u64::try_from(it.timeout_seconds?).ok());
        seconds.map_or(MAX_TIMEOUT, Duration::from_secs).min(MAX_TIMEOUT)
    }

    /// The first of the webhook's review versions that the API server knows.
    pub(crate) fn review_version(&self) -> Option<ReviewVersion> {
        let accepted = match &self.spec {
            WebhookSpec::Admission(admission) => &admission.review_versions,
            WebhookSpec::Conversion(conversion) => &conversion.review_versions,
            WebhookSpec::ApiService { .. } => return None,
        };
        let known = [ReviewVersion::V1, ReviewVersion::V1Beta1];
        accepted.iter().find_map(|name| known.into_iter().find(|version| version.as_str() == name))
    }

    /// The HTTP path that is called. For an APIService, this is its discovery path.
    pub(crate) fn path(&self) -> String {
        if let WebhookSpec::ApiService { group, version } = &self.spec {
            return format!("/apis/{group}/{version}");
        }
        match &self.target.calls {
            CallTarget::Service { path, .. } => format!("/{}", path.trim_start_matches('/')),
            CallTarget::Url(url) => url.parse::<http::Uri>().unwrap_or_default().path().to_owned(),
        }
    }

    /// The URL that is called, as the API server's errors quote it.
    pub(crate) fn url(&self) -> String {
        match &self.target.calls {
            CallTarget::Service { port, .. } => {
                format!("https://{}:{port}{}", self.target.server_name(), self.path())
            }
            CallTarget::Url(url) => url.clone(),
        }
    }
}

/// `ValidatingWebhook` and `MutatingWebhook` have these fields under the same names, but share no
/// trait.
macro_rules! admission_spec {
    ($index:expr, $webhook:expr) => {
        WebhookSpec::Admission(AdmissionSpec {
            index: $index,
            failure_policy: match $webhook.failure_policy.as_deref() {
                Some("Ignore") => FailurePolicy::Ignore,
                _ => FailurePolicy::Fail,
            },
            timeout_seconds: $webhook.timeout_seconds,
            rules: $webhook.rules.clone().unwrap_or_default(),
            namespace_selector: $webhook.namespace_selector.clone(),
            object_selector: $webhook.object_selector.clone(),
            has_match_conditions: $webhook.match_conditions.iter().any(|all| !all.is_empty()),
            review_versions: $webhook.admission_review_versions.clone(),
        })
    };
}

impl WebhookSpec {
    fn of(object: &InjectableObject, target: &InjectionTarget) -> Option<Self> {
        let index = target.webhook.as_ref().map(|entry| entry.index);
        Some(match object {
            InjectableObject::Validating(configuration) => {
                let webhook: &ValidatingWebhook = configuration.webhooks.as_ref()?.get(index?)?;
                admission_spec!(index?, webhook)
            }
            InjectableObject::Mutating(configuration) => {
                let webhook: &MutatingWebhook = configuration.webhooks.as_ref()?.get(index?)?;
                admission_spec!(index?, webhook)
            }
            InjectableObject::ApiService(api_service) => {
                let spec = api_service.spec.as_ref()?;
                Self::ApiService {
                    group: spec.group.clone().unwrap_or_default(),
                    version: spec.version.clone().unwrap_or_default(),
                }
            }
            InjectableObject::Crd(crd) => Self::Conversion(ConversionSpec::of(&crd.spec)?),
        })
    }
}

impl AdmissionSpec {
    pub(crate) fn selects_namespace(&self, labels: &StringMap) -> bool {
        selector_of(self.namespace_selector.as_ref()).matches(labels)
    }

    pub(crate) fn selects_object(&self, labels: &StringMap) -> bool {
        selector_of(self.object_selector.as_ref()).matches(labels)
    }
}

impl ConversionSpec {
    fn of(crd: &CustomResourceDefinitionSpec) -> Option<Self> {
        let webhook = crd.conversion.as_ref()?.webhook.as_ref()?;
        Some(Self {
            group: crd.group.clone(),
            plural: crd.names.plural.clone(),
            versions: crd.versions.clone(),
            review_versions: webhook.conversion_review_versions.clone(),
        })
    }
}

impl ReviewVersion {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::V1Beta1 => "v1beta1",
        }
    }
}

impl Display for FailurePolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fail => "Fail",
            Self::Ignore => "Ignore",
        })
    }
}
