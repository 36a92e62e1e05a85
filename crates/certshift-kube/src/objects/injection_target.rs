//! The places where the API server is told whom to call, and which CAs to trust for that call.

use std::fmt::{self, Display};

use certshift_core::Certificate;
use certshift_core::read::Contents;
use certshift_runtime::listing::Origin;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::DynamicObject;
use serde_json::Value;

use super::metadata::has_field;
use super::{ManagedFieldsExt, ObjectMetaExt};
use crate::patch::JsonPatch;
use crate::{FromObject, Kind, ObjectRef};

const DEFAULT_PORT: u16 = 443;

/// An object of one of the kinds that hold caBundles.
#[derive(Clone, Debug)]
pub enum InjectableObject {
    Validating(ValidatingWebhookConfiguration),
    Mutating(MutatingWebhookConfiguration),
    ApiService(Box<APIService>),
    /// The schemas of its versions are left out.
    Crd(Box<CustomResourceDefinition>),
}

/// One caBundle field: that of an admission webhook, an APIService or a conversion webhook.
#[derive(Clone, Debug, PartialEq)]
pub struct InjectionTarget {
    pub object: ObjectRef,
    pub uid: String,
    /// This is set for an admission webhook, since one configuration may have several.
    pub webhook: Option<WebhookEntry>,
    pub calls: CallTarget,
    pub ca_bundle: Option<ByteString>,
    pub skips_verification: bool,
    /// Whether certshift's field manager owns the caBundle.
    pub was_written_by_us: bool,
    /// The other field manager that most likely wrote the caBundle.
    pub other_manager: Option<String>,
}

/// The place of an admission webhook in its configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookEntry {
    pub index: usize,
    pub name: String,
}

/// What the API server connects to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallTarget {
    Service { service: ObjectRef, port: u16, path: String },
    Url(String),
}

impl InjectableObject {
    pub const KINDS: [Kind; 4] = [
        Kind::ValidatingWebhookConfiguration,
        Kind::MutatingWebhookConfiguration,
        Kind::ApiService,
        Kind::CustomResourceDefinition,
    ];

    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Validating(object) => &object.metadata,
            Self::Mutating(object) => &object.metadata,
            Self::ApiService(object) => &object.metadata,
            Self::Crd(object) => &object.metadata,
        }
    }

    /// A local APIService and a CRD without a conversion webhook call nothing, and have no target.
    pub fn targets(&self) -> Vec<InjectionTarget> {
        match self {
            Self::Validating(object) => {
                let webhooks =
                    object.webhooks.iter().flatten().map(|it| (&it.name, &it.client_config));
                admission_targets(Kind::ValidatingWebhookConfiguration, &object.metadata, webhooks)
            }
            Self::Mutating(object) => {
                let webhooks =
                    object.webhooks.iter().flatten().map(|it| (&it.name, &it.client_config));
                admission_targets(Kind::MutatingWebhookConfiguration, &object.metadata, webhooks)
            }
            Self::ApiService(object) => api_service_target(object).into_iter().collect(),
            Self::Crd(object) => conversion_target(object).into_iter().collect(),
        }
    }
}

impl FromObject for InjectableObject {
    fn from_object(kind: Kind, mut object: DynamicObject) -> Option<Self> {
        match kind {
            Kind::ValidatingWebhookConfiguration => {
                FromObject::from_object(kind, object).map(Self::Validating)
            }
            Kind::MutatingWebhookConfiguration => {
                FromObject::from_object(kind, object).map(Self::Mutating)
            }
            Kind::ApiService => FromObject::from_object(kind, object).map(Self::ApiService),
            Kind::CustomResourceDefinition => {
                // A schema can be a megabyte of JSON, and many times that once it is parsed.
                let versions =
                    object.data.pointer_mut("/spec/versions").and_then(Value::as_array_mut);
                for version in versions.into_iter().flatten().filter_map(Value::as_object_mut) {
                    version.remove("schema");
                }
                FromObject::from_object(kind, object).map(Self::Crd)
            }
            _ => None,
        }
    }
}

impl InjectionTarget {
    /// The Service and port that are called, unless the call goes to a URL.
    pub fn service(&self) -> Option<(&ObjectRef, u16)> {
        match &self.calls {
            CallTarget::Service { service, port, .. } => Some((service, *port)),
            CallTarget::Url(_) => None,
        }
    }

    pub fn webhook_name(&self) -> Option<&str> {
        self.webhook.as_ref().map(|webhook| webhook.name.as_str())
    }

    /// The name that the API server expects in the served certificate.
    pub fn server_name(&self) -> String {
        match &self.calls {
            CallTarget::Service { service, .. } => {
                format!("{}.{}.svc", service.name, service.namespace)
            }
            CallTarget::Url(url) => {
                let url = url.parse::<http::Uri>().unwrap_or_default();
                url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned()
            }
        }
    }

    pub fn bundle_bytes(&self) -> &[u8] {
        self.ca_bundle.as_ref().map_or(&[], |bundle| &bundle.0)
    }

    /// The CAs in the caBundle. The API server reads only PEM, so any other content counts as none.
    pub fn authorities(&self) -> Vec<Certificate> {
        let bytes = self.bundle_bytes();
        let mut lines = bytes.split(|byte| *byte == b'\n');
        let is_pem = lines.any(|line| line.starts_with(b"-----BEGIN CERTIFICATE-----"));
        Contents::parse("", bytes, None).ok().filter(|_| is_pem).unwrap_or_default().certificates
    }

    pub fn origin(&self) -> Origin {
        let entry = self.webhook_name().map(str::to_owned);
        Origin::Bundle { kind: self.object.kind.name(), name: self.object.name.clone(), entry }
    }

    /// The path from the object's root to the field that holds `service` and `caBundle`.
    pub fn client_config_path(&self) -> Vec<String> {
        match (&self.webhook, self.object.kind) {
            (Some(webhook), _) => {
                vec!["webhooks".into(), webhook.index.to_string(), "clientConfig".into()]
            }
            (None, Kind::CustomResourceDefinition) => {
                ["spec", "conversion", "webhook", "clientConfig"].map(String::from).into()
            }
            (None, _) => vec!["spec".into()],
        }
    }

    /// Adds operations that set the caBundle to `pem`. They fail if this target has changed since
    /// it was read, so the CAs can never reach another webhook or Service.
    pub fn add_injection(&self, patch: JsonPatch, pem: &str) -> JsonPatch {
        let client_config = self.client_config_path();
        let below = |fields: &[&'static str]| -> Vec<&str> {
            client_config.iter().map(String::as_str).chain(fields.iter().copied()).collect()
        };
        let mut patch = patch.test(&["metadata", "uid"], &self.uid);
        if let Some(WebhookEntry { index, name }) = &self.webhook {
            patch = patch.test(&["webhooks", &index.to_string(), "name"], name);
        }
        if let Some((service, _)) = self.service() {
            patch = patch
                .test(&below(&["service", "namespace"]), &service.namespace)
                .test(&below(&["service", "name"]), &service.name);
        }
        patch
            .test(&below(&["caBundle"]), &self.ca_bundle)
            .add(&below(&["caBundle"]), &ByteString(pem.into()))
    }

    fn new(
        kind: Kind,
        metadata: &ObjectMeta,
        webhook: Option<WebhookEntry>,
        calls: CallTarget,
        ca_bundle: Option<ByteString>,
    ) -> Self {
        let name = webhook.as_ref().map(|webhook| webhook.name.as_str());
        let ours = metadata.managed_fields().iter().filter(|entry| entry.is_ours());
        let was_written_by_us = ours
            .filter_map(|entry| entry.fields_of(name))
            .any(|fields| has_field(fields, "caBundle"));
        Self {
            object: kind.object(metadata),
            uid: metadata.uid().to_owned(),
            webhook,
            calls,
            ca_bundle,
            skips_verification: false,
            was_written_by_us,
            other_manager: metadata.other_manager("caBundle").map(str::to_owned),
        }
    }
}

impl Display for InjectionTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin().fmt(f)
    }
}

impl CallTarget {
    fn service(namespace: &str, name: &str, port: Option<i32>, path: Option<&str>) -> Self {
        Self::Service {
            service: Kind::Service.named(namespace, name),
            port: port.and_then(|port| port.try_into().ok()).unwrap_or(DEFAULT_PORT),
            path: path.unwrap_or_default().to_owned(),
        }
    }
}

fn admission_targets<'a>(
    kind: Kind,
    metadata: &ObjectMeta,
    webhooks: impl Iterator<Item = (&'a String, &'a WebhookClientConfig)>,
) -> Vec<InjectionTarget> {
    let target = |(index, (name, config)): (usize, (&String, &WebhookClientConfig))| {
        let calls = match &config.service {
            Some(it) => CallTarget::service(&it.namespace, &it.name, it.port, it.path.as_deref()),
            None => CallTarget::Url(config.url.clone()?),
        };
        let webhook = WebhookEntry { index, name: name.clone() };
        Some(InjectionTarget::new(kind, metadata, Some(webhook), calls, config.ca_bundle.clone()))
    };
    webhooks.enumerate().filter_map(target).collect()
}

fn api_service_target(object: &APIService) -> Option<InjectionTarget> {
    let spec = object.spec.as_ref()?;
    let service = spec.service.as_ref()?;
    let [namespace, name] =
        [&service.namespace, &service.name].map(|it| it.as_deref().unwrap_or_default());
    let calls = CallTarget::service(namespace, name, service.port, None);
    Some(InjectionTarget {
        skips_verification: spec.insecure_skip_tls_verify == Some(true),
        ..InjectionTarget::new(
            Kind::ApiService,
            &object.metadata,
            None,
            calls,
            spec.ca_bundle.clone(),
        )
    })
}

fn conversion_target(object: &CustomResourceDefinition) -> Option<InjectionTarget> {
    let config = object.spec.conversion.as_ref()?.webhook.as_ref()?.client_config.as_ref()?;
    let calls = match &config.service {
        Some(it) => CallTarget::service(&it.namespace, &it.name, it.port, it.path.as_deref()),
        None => CallTarget::Url(config.url.clone()?),
    };
    Some(InjectionTarget::new(
        Kind::CustomResourceDefinition,
        &object.metadata,
        None,
        calls,
        config.ca_bundle.clone(),
    ))
}
