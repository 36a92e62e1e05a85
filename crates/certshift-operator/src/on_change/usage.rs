//! `certshift status secret/NAME`: what uses a Secret or ConfigMap, and whether each has its latest
//! content. This runs in the CLI, needs no operator, and only reads.

mod freshness;
mod inspector;
mod report;

use std::sync::Arc;

use certshift_core::{Code, Problem};
use certshift_kube::objects::PodSummary;
use certshift_kube::{ApiClient, ApiError, FromObject, Kind, ListFilter, ObjectRef};
use kube::api::DynamicObject;
use kube::core::SelectorExt;

use self::freshness::AWAITS_WINDOW;
use self::inspector::UsageInspector;
pub use self::report::{ConsumerUsage, Freshness, OnChangeSetting, UsageReport};
use super::fingerprint_key::readable_keys;
use super::observe::{Consumer, ConsumerObject, KedaDetector, ScaledResource, SubscribingReader};
use crate::delivery::NamespaceDefaults;

/// `source` is a Secret or a ConfigMap. Whatever the user may not read becomes a warning.
pub async fn usage(client: &ApiClient, source: &ObjectRef) -> Result<UsageReport, Problem> {
    let mut problems = Vec::new();
    let found = client.get(source).await;
    let may_read = found.is_ok();
    let data = match found {
        Ok(None) => {
            let fix = "check its name, and the namespace given with -n";
            problems.push(Problem::new(Code::NotFound, source, "does not exist", fix));
            None
        }
        Err(error) if error.is_forbidden() => None,
        found => found?,
    };
    let mut warn = |error: ApiError| Problem::from(error).warning().add_if_new(&mut problems);
    let here = ListFilter::within(Some(&source.namespace));
    let mut pods: Vec<PodSummary> =
        client.list(Kind::Pod, &here).await.map_err(&mut warn).unwrap_or_default();
    pods.retain(|pod| !pod.has_finished);
    let (reader, keda) =
        (SubscribingReader { client, subscription: None }, &KedaDetector::default());
    let namespace = client.get_metadata(&Kind::Namespace.named("", &source.namespace)).await;
    let inspector = UsageInspector {
        defaults: namespace.ok().flatten().and_then(NamespaceDefaults::of).unwrap_or_default(),
        reader,
        keda,
        source,
        data,
        may_read,
        keys: readable_keys(client).await.into_iter().map(Arc::new).collect(),
        pods: &pods,
    };

    // The Secrets of KEDA's own namespace serve KEDA objects in all namespaces.
    let is_in_kedas_namespace =
        keda.detect(client).await.is_ok_and(|keda| keda.namespace == source.namespace);
    let (mut users, mut selectors, mut unparsable) = (Vec::new(), Vec::new(), Vec::new());
    let mut invalid = Vec::new();
    for kind in Consumer::kinds() {
        let is_cluster_wide = is_in_kedas_namespace && ScaledResource::KINDS.contains(&kind);
        let filter = if is_cluster_wide { ListFilter::default() } else { here.clone() };
        for listed in client.list(kind, &filter).await.map_err(&mut warn).unwrap_or_default() {
            let content = match listed {
                ListedConsumer::Parsed(content) => content,
                ListedConsumer::Unparsable(object) => {
                    unparsable.push(object);
                    continue;
                }
            };
            let Ok(consumer) = Consumer::new(reader, kind, content).await.map_err(&mut warn) else {
                continue;
            };
            let selector = consumer.workload().map(|workload| workload.selector.clone());
            if let Ok(Some((user, problem))) = inspector.consumer(consumer).await.map_err(&mut warn)
            {
                selectors.extend(selector.filter(|selector| !selector.selects_all()));
                users.push(user);
                invalid.extend(problem);
            }
        }
    }
    let other_pods =
        pods.iter().filter(|pod| !selectors.iter().any(|selector| selector.matches(&pod.labels)));
    users.extend(other_pods.filter_map(|pod| inspector.pod(pod)));

    problems.extend(invalid.into_iter().map(Problem::warning));
    problems.extend(unparsable.into_iter().map(|object| {
        let message = format!("cannot be parsed, so whether it uses {source} is unknown");
        Problem::new(Code::Unreadable, object, message, "correct the field that has a wrong type")
            .warning()
    }));
    // Waiting for the window is what the workload asked for.
    let stale =
        users.iter().filter(|user| user.state == Freshness::Stale && user.detail != AWAITS_WINDOW);
    let fix = "see its Events, and check that certshift operator runs";
    problems.extend(
        stale.map(|user| Problem::new(Code::Stale, &user.name, user.detail, fix).warning()),
    );
    Ok(UsageReport { source: source.to_string(), users, problems })
}

/// A list skips what it cannot parse, and the report must not.
enum ListedConsumer {
    Parsed(ConsumerObject),
    Unparsable(ObjectRef),
}

impl FromObject for ListedConsumer {
    fn from_object(kind: Kind, object: DynamicObject) -> Option<Self> {
        let name = kind.object(&object.metadata);
        Some(ConsumerObject::from_object(kind, object).map_or(Self::Unparsable(name), Self::Parsed))
    }
}
