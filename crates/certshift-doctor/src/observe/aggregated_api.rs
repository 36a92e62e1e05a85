//! Reads through an APIService: its discovery, and then some of its resources.
//!
//! Discovery alone proves little. A server answers it from memory, while a read needs whatever lies
//! behind the server, such as KEDA's operator or a database.

use certshift_kube::client::url_segment;
use certshift_kube::objects::{ObjectMetaExt, selector_of};
use certshift_kube::{ApiClient, Kind, ListFilter};
use futures_util::future::join_all;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::request::{RequestError, get};
use super::resource_type::discovery_path;

pub(crate) const EXTERNAL_METRICS: &str = "external.metrics.k8s.io";
const CUSTOM_METRICS: &str = "custom.metrics.k8s.io";
/// Several reads are made, because one resource or metric may be broken in an API that works.
const MAX_READS: usize = 3;

pub(super) struct AggregatedApi<'a> {
    pub(super) group: &'a str,
    pub(super) version: &'a str,
    /// The namespace to read in, which keeps a list short even if the server ignores `limit`.
    pub(super) namespace: &'a str,
}

pub(crate) struct AggregatedApiCalls {
    /// How many resources discovery lists. This is `None` if its response is no resource list.
    pub(crate) resource_count: Result<Option<usize>, RequestError>,
    pub(crate) reads: Vec<ResourceRead>,
}

pub(crate) struct ResourceRead {
    pub(crate) kind: ReadKind,
    /// The request's path and query.
    pub(crate) path: String,
    pub(crate) result: Result<(), RequestError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadKind {
    List,
    /// The request that a HorizontalPodAutoscaler makes.
    AutoscalerMetric,
    /// A metric from discovery with no selector, which a healthy server may refuse.
    MadeUpMetric,
}

impl AggregatedApi<'_> {
    pub(super) async fn call(&self, client: &ApiClient) -> AggregatedApiCalls {
        let resources = match get(client, &self.root()).await {
            Ok(body) => {
                serde_json::from_slice::<APIResourceList>(&body).ok().map(|it| it.resources)
            }
            Err(error) => return AggregatedApiCalls { resource_count: Err(error), reads: vec![] },
        };
        let mut autoscalers = Vec::new();
        if self.group == EXTERNAL_METRICS {
            let keep = |autoscaler| {
                if autoscalers.len() < MAX_READS && self.metric_path(&autoscaler).is_some() {
                    autoscalers.push(autoscaler);
                }
            };
            // Without them a made-up metric is read, and the report says so.
            let _ =
                client.for_each(Kind::HorizontalPodAutoscaler, &ListFilter::default(), keep).await;
        }
        let planned = self.plan_reads(resources.as_deref().unwrap_or_default(), &autoscalers);
        let reads = planned.into_iter().map(async |(kind, path)| {
            let result = get(client, &path).await.map(drop);
            ResourceRead { kind, path, result }
        });
        let reads = join_all(reads).await;
        AggregatedApiCalls { resource_count: Ok(resources.map(|all| all.len())), reads }
    }

    fn plan_reads(
        &self,
        resources: &[APIResource],
        autoscalers: &[HorizontalPodAutoscaler],
    ) -> Vec<(ReadKind, String)> {
        let metrics = autoscalers.iter().filter_map(|it| self.metric_path(it));
        let mut reads: Vec<_> = metrics.map(|path| (ReadKind::AutoscalerMetric, path)).collect();
        if reads.is_empty() {
            reads.extend(resources.iter().filter_map(|it| self.read_of(it)).take(MAX_READS));
        }
        reads
    }

    fn read_of(&self, resource: &APIResource) -> Option<(ReadKind, String)> {
        let scope = if resource.namespaced { self.root_in(self.namespace) } else { self.root() };
        let name = url_segment(&resource.name);
        match (self.group, resource.name.split_once('/')) {
            (EXTERNAL_METRICS, None) => Some((ReadKind::MadeUpMetric, format!("{scope}/{name}"))),
            // A custom metric is listed as `pods/METRIC`, and `*` stands for all Pods.
            (CUSTOM_METRICS, Some((objects, metric))) if objects != "namespaces" => {
                let (objects, metric) = (url_segment(objects), url_segment(metric));
                Some((ReadKind::MadeUpMetric, format!("{scope}/{objects}/*/{metric}")))
            }
            // Doctor reads no secrets, whichever API serves them.
            (_, None)
                if resource.verbs.iter().any(|it| it == "list") && !name.contains("secret") =>
            {
                Some((ReadKind::List, format!("{scope}/{name}?limit=1")))
            }
            _ => None,
        }
    }

    /// The path at which `autoscaler` reads its first external metric.
    fn metric_path(&self, autoscaler: &HorizontalPodAutoscaler) -> Option<String> {
        let mut metrics = autoscaler.spec.as_ref()?.metrics.iter().flatten();
        let metric = &metrics.find_map(|it| it.external.as_ref())?.metric;
        let selector = selector_of(metric.selector.as_ref()).to_string();
        Some(format!(
            "{}/{}?labelSelector={}",
            self.root_in(autoscaler.metadata.namespace()),
            url_segment(&metric.name),
            utf8_percent_encode(&selector, NON_ALPHANUMERIC)
        ))
    }

    fn root(&self) -> String {
        discovery_path(self.group, self.version)
    }

    fn root_in(&self, namespace: &str) -> String {
        format!("{}/namespaces/{}", self.root(), url_segment(namespace))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::ReadKind::{AutoscalerMetric, List, MadeUpMetric};
    use super::*;

    fn resource(name: &str, namespaced: bool, verb: &str) -> APIResource {
        let (name, verbs) = (name.to_owned(), vec![verb.to_owned()]);
        APIResource { name, namespaced, verbs, ..APIResource::default() }
    }

    #[test]
    fn each_resource_is_read_as_its_api_serves_it() {
        let cases = [
            ("a.io", resource("pods", true, "list"), Some((List, "namespaces/ns/pods?limit=1"))),
            ("a.io", resource("nodes", false, "list"), Some((List, "nodes?limit=1"))),
            ("a.io", resource("reviews", false, "create"), None),
            ("a.io", resource("pods/status", true, "list"), None),
            ("a.io", resource("sealedsecrets", true, "list"), None),
            (
                EXTERNAL_METRICS,
                resource("lag", true, "get"),
                Some((MadeUpMetric, "namespaces/ns/lag")),
            ),
            (
                CUSTOM_METRICS,
                resource("pods/load", true, "get"),
                Some((MadeUpMetric, "namespaces/ns/pods/*/load")),
            ),
            (CUSTOM_METRICS, resource("namespaces/load", false, "get"), None),
        ];
        for (group, resource, expected) in cases {
            let api = AggregatedApi { group, version: "v1", namespace: "ns" };
            let expected = expected.map(|(kind, path)| (kind, format!("/apis/{group}/v1/{path}")));
            assert_eq!(api.read_of(&resource), expected, "{}", resource.name);
        }
    }

    #[test]
    fn an_autoscalers_metric_is_preferred_to_a_made_up_one() {
        let metric = json!({ "name": "s0-jobs", "selector": { "matchLabels": { "a/b": "c" } } });
        let autoscaler = json!({
            "metadata": { "namespace": "shop" },
            "spec": { "metrics": [{ "type": "Resource" }, { "external": { "metric": metric } }] },
        });
        let api = AggregatedApi { group: EXTERNAL_METRICS, version: "v1", namespace: "ns" };
        let reads =
            api.plan_reads(&[resource("lag", true, "get")], &[from_value(autoscaler).unwrap()]);
        let path =
            "/apis/external.metrics.k8s.io/v1/namespaces/shop/s0-jobs?labelSelector=a%2Fb%3Dc";
        assert_eq!(reads, [(AutoscalerMetric, path.to_owned())]);
    }
}
