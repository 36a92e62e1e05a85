//! Has Cluster API measure a Machine's certificates again once they have been renewed in place.
//!
//! A workload cluster is not trusted: all that is taken from it is that something changed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certshift_core::record::{self, Record};
use certshift_core::{Code, Fingerprint, Problem, duration};
use certshift_runtime::Metrics;
use certshift_runtime::admin::AdminSource;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use kube::config::Kubeconfig;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::operator::Context;
use crate::workers::Teller;
use certshift_files::lock;
use certshift_kube::legacy::api::{Cluster, Filter, Kind, ObjectRef};
use certshift_kube::legacy::node_status::{Bulletin, CONTROL_PLANE};
use certshift_kube::legacy::objects::{Data, Header, Meta, text_at};

const EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const SEEN: &str = "certshift.dev/renewal-seen";
const AT_ONCE: usize = 8;
/// A Node that keeps reporting renewals must not keep Cluster API from ever knowing a date.
const ROUNDS_BETWEEN_RESETS: u32 = 10;

/// The kinds of one API version, the newer first.
const VERSIONS: [Kinds; 2] = [
    Kinds {
        cluster: Kind::ClusterBeta2,
        machine: Kind::MachineBeta2,
        config: Kind::KubeadmConfigBeta2,
    },
    Kinds {
        cluster: Kind::ClusterBeta1,
        machine: Kind::MachineBeta1,
        config: Kind::KubeadmConfigBeta1,
    },
];

#[derive(Clone, Copy)]
struct Kinds {
    cluster: Kind,
    machine: Kind,
    config: Kind,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Meta,
    spec: Value,
    status: Value,
}

/// Which renewal a KubeadmConfig was last reset for, by the operator's own clock.
#[derive(Serialize, Deserialize)]
struct Seen {
    apiserver: Fingerprint,
    at: Timestamp,
}

impl Record for Seen {
    const VERSION: u32 = 1;
}

pub(crate) struct ClusterApi {
    context: Arc<Context>,
    /// Its problems, and how many Machines it has had measured again.
    state: Mutex<(Vec<Problem>, u64)>,
}

impl ClusterApi {
    pub(crate) fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), state: Mutex::default() })
    }

    pub(crate) async fn work(self: &Arc<Self>) {
        let mut tellers = BTreeMap::<ObjectRef, Teller>::new();
        loop {
            let found = self.round().await;
            tellers.retain(|object, _| found.iter().any(|(other, ..)| other == object));
            for (object, uid, problem) in &found {
                let cluster = self.context.writer().filter(|_| !uid.is_empty());
                tellers
                    .entry(object.clone())
                    .or_default()
                    .tell_new(cluster, (object, uid), std::slice::from_ref(problem))
                    .await;
            }
            lock(&self.state).0 = found.into_iter().map(|(.., problem)| problem).collect();
            tokio::time::sleep(self.interval()).await;
        }
    }

    fn interval(&self) -> Duration {
        self.context.settings.cluster_api_interval.max(Duration::from_millis(100))
    }

    /// Returns each problem with the object that it is about, and that object's UID.
    async fn round(&self) -> Vec<(ObjectRef, String, Problem)> {
        let filter = self.context.scope().labels("cluster.x-k8s.io/control-plane");
        let mut clusters = BTreeMap::<ObjectRef, (Kinds, Vec<Object>)>::new();
        for kinds in VERSIONS {
            let add = |machine: Object| {
                let cluster = kinds
                    .cluster
                    .named(&machine.metadata.namespace, text_at(&machine.spec, "/clusterName"));
                clusters.entry(cluster).or_insert((kinds, Vec::new())).1.push(machine);
            };
            if let Err(error) = self.context.cluster.for_each(kinds.machine, &filter, add).await {
                return vec![(kinds.machine.all_in(""), String::new(), error.into())];
            } else if !clusters.is_empty() {
                break;
            }
        }
        let visits: Vec<_> = clusters
            .iter()
            .map(|(cluster, (kinds, machines))| self.visit(cluster, *kinds, machines))
            .collect();
        stream::iter(visits).buffer_unordered(AT_ONCE).concat().await
    }

    async fn visit(
        &self,
        object: &ObjectRef,
        kinds: Kinds,
        machines: &[Object],
    ) -> Vec<(ObjectRef, String, Problem)> {
        let cluster: Object = match self.context.cluster.get(object).await {
            Ok(Some(cluster)) if !stands_still(&cluster) => cluster,
            Ok(_) => return Vec::new(),
            Err(error) => return vec![(object.clone(), String::new(), error.into())],
        };
        let machines: Vec<_> = machines
            .iter()
            .filter(|it| !stands_still(it) && it.status.get("nodeRef").is_some())
            .collect();
        if machines.is_empty() {
            return Vec::new();
        }
        let nodes = match self.nodes_of(object).await {
            Ok(nodes) => nodes,
            Err(problem) => return vec![(object.clone(), cluster.metadata.uid, problem)],
        };
        let mut problems = Vec::new();
        for machine in machines {
            let node = nodes
                .iter()
                .find(|node| node.metadata.name == text_at(&machine.status, "/nodeRef/name"));
            let bulletin = node
                .and_then(|node| Bulletin::on(&node.metadata))
                .filter(|it| it.last_renewal.is_some());
            let Some(apiserver) = bulletin.and_then(|it| it.apiserver) else { continue };
            let own = kinds.machine.named(&object.namespace, &machine.metadata.name);
            let result = self.reset(&own, kinds, machine, apiserver).await;
            problems
                .extend(result.err().map(|problem| (own, machine.metadata.uid.clone(), problem)));
        }
        problems
    }

    async fn nodes_of(&self, cluster: &ObjectRef) -> Result<Vec<Header>, Problem> {
        let object =
            Kind::Secret.named(&cluster.namespace, &format!("{}-kubeconfig", cluster.name));
        let refuse = |code, why: &str| {
            let fix =
                "let Cluster API write it, with the server's address and embedded credentials only";
            Problem::new(
                code,
                &object,
                format!("{why}, so renewals in {cluster} go unnoticed"),
                fix,
            )
        };
        let secret: Option<Data> = self.context.cluster.get(&object).await?;
        let bytes = secret
            .and_then(|secret| secret.bytes("value"))
            .ok_or_else(|| refuse(Code::NotFound, "is missing"))?;
        let parsed = str::from_utf8(&bytes).ok().and_then(|text| Kubeconfig::from_yaml(text).ok());
        let kubeconfig = parsed.ok_or_else(|| refuse(Code::Unreadable, "is no kubeconfig"))?;
        if let Some(field) = reaches_out(&kubeconfig) {
            return Err(refuse(Code::InvalidConfig, &format!("is refused for its {field}")));
        }
        let workload =
            Cluster::of(&object.to_string(), kubeconfig, None).await?.wary(Duration::from_secs(10));
        Ok(workload
            .first_page(Kind::Node, &Filter::default().labels(CONTROL_PLANE).metadata_only())
            .await?)
    }

    async fn reset(
        &self,
        own: &ObjectRef,
        kinds: Kinds,
        machine: &Object,
        apiserver: Fingerprint,
    ) -> Result<(), Problem> {
        if machine.metadata.annotation(EXPIRY).is_some() {
            let message =
                "was renewed, but its own expiry annotation overrides what Cluster API measures";
            let fix =
                format!("kubectl -n {} annotate machine {} {EXPIRY}-", own.namespace, own.name);
            return Err(Problem::new(Code::ExpiryOverridden, own, message, fix).warning());
        }
        if text_at(&machine.spec, "/bootstrap/configRef/kind") != kinds.config.name() {
            return Ok(());
        }
        let object =
            kinds.config.named(&own.namespace, text_at(&machine.spec, "/bootstrap/configRef/name"));
        let Some(config) =
            self.context.cluster.get::<Object>(&object).await?.filter(|it| !stands_still(it))
        else {
            return Ok(());
        };
        let seen = config.metadata.annotation(SEEN).and_then(record::decode_line::<Seen>);
        let now = Timestamp::now();
        if seen.is_some_and(|seen| {
            seen.apiserver == apiserver
                || duration::between(seen.at, now) < self.interval() * ROUNDS_BETWEEN_RESETS
        }) {
            return Ok(());
        }
        let news =
            "have Cluster API measure its certificates again, because they were renewed in place";
        let Some(cluster) = self.context.writer() else {
            tracing::info!("{own}: would {news}");
            return Ok(());
        };
        let annotations =
            json!({ EXPIRY: null, SEEN: record::encode_line(&Seen { apiserver, at: now }) });
        let metadata = json!({ "resourceVersion": config.metadata.resource_version, "annotations": annotations });
        match cluster.merge(&object, &json!({ "metadata": metadata })).await {
            Err(error) if error.is_lost_race() => return Ok(()),
            result => result?,
        };
        lock(&self.state).1 += 1;
        tracing::info!("{own}: {news}");
        cluster.tell(own, &machine.metadata.uid, "ExpiryReset", news).await;
        Ok(())
    }
}

impl AdminSource for ClusterApi {
    fn problems(&self) -> Vec<Problem> {
        lock(&self.state).0.clone()
    }

    fn status(&self, status: &mut Map<String, Value>) {
        status.insert("cluster_api".into(), json!({ "resets": lock(&self.state).1 }));
    }

    fn metrics(&self, metrics: &mut Metrics) {
        let help = "Machines that Cluster API was asked to measure again";
        metrics.counter("certshift_machine_expiry_resets", help, &[], lock(&self.state).1);
    }
}

fn stands_still(Object { metadata, spec, .. }: &Object) -> bool {
    metadata.deletion_timestamp.is_some()
        || metadata.annotation(PAUSED).is_some()
        || spec.get("paused") == Some(&true.into())
}

/// A field that would have the operator run a program, read a file of its own, or use a proxy.
fn reaches_out(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let users =
        kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref()).flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", user.token_file.is_some()),
                ("client-certificate", user.client_certificate.is_some()),
                ("client-key", user.client_key.is_some()),
            ]
        });
    let clusters =
        kubeconfig.clusters.iter().filter_map(|each| each.cluster.as_ref()).flat_map(|cluster| {
            [
                ("proxy-url", cluster.proxy_url.is_some()),
                ("certificate-authority", cluster.certificate_authority.is_some()),
                (
                    "server, which is not https",
                    !cluster.server.as_ref().is_some_and(|it| it.starts_with("https://")),
                ),
            ]
        });
    users.chain(clusters).find(|(_, is_there)| *is_there).map(|(field, _)| field)
}
