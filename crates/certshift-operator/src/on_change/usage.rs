//! `certshift status secret/NAME`: what uses a Secret or ConfigMap, and whether each has its latest
//! content. This runs in the CLI, needs no operator, and only reads.

mod inspector;
mod report;

use certshift_core::{Code, Problem};
use certshift_kube::objects::PodSummary;
use certshift_kube::{ApiClient, ApiError, Kind, ListFilter, ObjectRef};
use kube::core::SelectorExt;

use self::inspector::UsageInspector;
pub use self::report::{ConsumerUsage, Freshness, OnChangeSetting, UsageReport};
use super::fingerprint_key::readable_keys;
use super::observe::{Consumer, KedaDetector, ScaledResource, SubscribingReader};

/// `source` is a Secret or a ConfigMap. Whatever the user may not read becomes a warning.
pub async fn usage(client: &ApiClient, source: &ObjectRef) -> Result<UsageReport, Problem> {
    let mut problems = Vec::new();
    let metadata = match client.get_metadata(source).await {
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
    let inspector = UsageInspector {
        reader,
        keda,
        source,
        metadata,
        keys: readable_keys(client).await,
        pods: &pods,
    };

    // The Secrets of KEDA's own namespace serve KEDA objects in all namespaces.
    let is_in_kedas_namespace =
        keda.detect(client).await.is_ok_and(|keda| keda.namespace == source.namespace);
    let (mut users, mut selectors) = (Vec::new(), Vec::new());
    for kind in Consumer::kinds() {
        let is_cluster_wide = is_in_kedas_namespace && ScaledResource::KINDS.contains(&kind);
        let filter = if is_cluster_wide { ListFilter::default() } else { here.clone() };
        for content in client.list(kind, &filter).await.map_err(&mut warn).unwrap_or_default() {
            let Ok(consumer) = Consumer::new(reader, kind, content).await.map_err(&mut warn) else {
                continue;
            };
            if let Ok(Some(user)) = inspector.consumer(&consumer).await.map_err(&mut warn) {
                selectors.extend(consumer.workload().map(|workload| workload.selector.clone()));
                users.push(user);
            }
        }
    }
    let other_pods =
        pods.iter().filter(|pod| !selectors.iter().any(|selector| selector.matches(&pod.labels)));
    users.extend(other_pods.filter_map(|pod| inspector.pod(pod)));

    let stale = users.iter().filter(|user| user.state == Freshness::Stale);
    let fix = "see its Events, and check that certshift operator runs";
    problems.extend(
        stale.map(|user| Problem::new(Code::Stale, &user.name, user.detail, fix).warning()),
    );
    Ok(UsageReport { source: source.to_string(), users, problems })
}
