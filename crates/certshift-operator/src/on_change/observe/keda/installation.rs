//! Learns how KEDA is set up, from the Deployment of its operator.

use std::time::{Duration, Instant};

use certshift_kube::objects::{ObjectMetaExt, Workload};
use certshift_kube::{ApiClient, ApiError, Kind, ListFilter};
use k8s_openapi::api::core::v1::Container;
use tokio::sync::Mutex;

use crate::delivery::parse_go_bool;
use crate::keda_version::KedaVersion;
use crate::settings::OperatorSettings;

const CACHE_TIME: Duration = Duration::from_secs(10);
const DEFAULT_NAMESPACE: &str = "keda";

#[derive(Clone)]
pub(crate) struct KedaInstallation {
    pub(crate) version: Option<KedaVersion>,
    /// Where the Secrets of a ClusterTriggerAuthentication are.
    pub(crate) namespace: String,
    /// Whether KEDA looks every Secret up in that namespace, whichever object names it.
    pub(super) restricts_secrets: bool,
}

/// Detects the installation, and caches it briefly. The operator's flags override what is detected.
#[derive(Default)]
pub(crate) struct KedaDetector {
    version: Option<KedaVersion>,
    namespace: Option<String>,
    /// The one namespace that the operator may read, if it is confined to one.
    pub(super) confined_to: Option<String>,
    cached: Mutex<Option<(Instant, KedaInstallation)>>,
}

impl KedaDetector {
    pub(crate) fn new(settings: &OperatorSettings) -> Self {
        Self {
            version: settings.on_change.keda_version,
            namespace: settings.on_change.keda_namespace.clone(),
            confined_to: settings.namespace.clone(),
            cached: Mutex::default(),
        }
    }

    pub(crate) async fn detect(&self, client: &ApiClient) -> Result<KedaInstallation, ApiError> {
        let mut cached = self.cached.lock().await;
        if let Some((_, installation)) = cached.as_ref().filter(|(at, _)| at.elapsed() < CACHE_TIME)
        {
            return Ok(installation.clone());
        }
        let filter = ListFilter::within(self.confined_to.as_deref()).labels("app=keda-operator");
        let candidates = match client.list(Kind::Deployment, &filter).await {
            Err(error) if error.is_forbidden() => Vec::new(),
            result => result?,
        };
        let installation = self.installation(&candidates);
        *cached = Some((Instant::now(), installation.clone()));
        Ok(installation)
    }

    fn installation(&self, candidates: &[Workload]) -> KedaInstallation {
        // Anyone can give a Deployment KEDA's label, so one elsewhere counts only if it is the only one.
        let expected = self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let in_expected = candidates.iter().find(|it| it.metadata.namespace() == expected);
        let operator = in_expected.or(candidates.first().filter(|_| candidates.len() == 1));
        let container = operator.and_then(|it| it.template.spec.as_ref()?.containers.first());
        let variable = |name| variable(container?, name);
        let namespace = (self.namespace.as_deref())
            .or_else(|| variable("KEDA_CLUSTER_OBJECT_NAMESPACE"))
            .or(operator.map(|it| it.metadata.namespace()));
        KedaInstallation {
            version: self.version.or_else(|| KedaVersion::parse(image_tag(container?)?).ok()),
            namespace: namespace.unwrap_or(DEFAULT_NAMESPACE).to_owned(),
            restricts_secrets: variable("KEDA_RESTRICT_SECRET_ACCESS").and_then(parse_go_bool)
                == Some(true),
        }
    }
}

fn variable<'a>(container: &'a Container, name: &str) -> Option<&'a str> {
    let named = container.env.iter().flatten().filter(|variable| variable.name == name);
    named.filter_map(|variable| variable.value.as_deref()).find(|value| !value.is_empty())
}

fn image_tag(container: &Container) -> Option<&str> {
    let without_digest = container.image.as_deref()?.split('@').next()?;
    without_digest.rsplit('/').next()?.split_once(':').map(|(_, tag)| tag)
}
