//! A Pod with its kubelet: the volume that follows a Secret, and the program that reads it.

use std::sync::Arc;

use certshift_core::Certificate;
use certshift_kube::annotations::ON_CHANGE;
use certshift_kube::objects::{ContainerRun, PodSummary};
use certshift_runtime::probe::ServedChain;
use serde_json::json;

use super::cluster::{Cluster, NAMESPACE};
use crate::certificate_secret::CertificateSecret;
use crate::pod_evidence::PortAnswer;
use crate::x509::distinct;

/// The kubelet updates a volume this often by itself.
const SYNC_SECONDS: u64 = 60;

/// What a program does when its files change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Program {
    Reloads,
    /// It reloads, but never drops a CA, as KEDA does.
    OnlyAddsCas,
    /// It reloads its leaf and not its CAs, as etcd does.
    ReloadsLeafOnly,
    NeverReloads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Port {
    /// It asks for a client certificate, and names its CAs.
    NamesCas,
    Serves,
    Refuses,
    TimesOut,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PodTemplate {
    pub(super) name: &'static str,
    pub(super) service: &'static str,
    pub(super) secret: &'static str,
    /// The name of its StatefulSet.
    pub(super) owner: &'static str,
    /// The value of `certshift.dev/on-change`.
    pub(super) on_change: &'static str,
    pub(super) program: Program,
    pub(super) port: Port,
    /// The keys that it mounts, or none for all of them.
    pub(super) items: &'static [&'static str],
}

pub(super) const POD: PodTemplate = PodTemplate {
    name: "pod",
    service: "one",
    secret: "a",
    owner: "one",
    on_change: "ignore",
    program: Program::Reloads,
    port: Port::Serves,
    items: &[],
};

#[derive(Clone, Default)]
pub(super) struct Files {
    pub(super) chain: Vec<Certificate>,
    pub(super) cas: Vec<Certificate>,
}

pub(super) struct Pod {
    pub(super) template: PodTemplate,
    pub(super) summary: Arc<PodSummary>,
    /// It is empty until the Secret exists, and the program starts only then.
    pub(super) volume: Files,
    pub(super) loaded: Files,
    /// Whether its kubelet has seen the Secret immutable, and so no longer watches it.
    is_frozen: bool,
    seconds_to_sync: u64,
}

impl Pod {
    pub(super) fn create(template: PodTemplate, cluster: &mut Cluster) -> Self {
        let PodTemplate { name, service, secret, owner, on_change, items, .. } = template;
        let items: Vec<_> = items.iter().map(|key| json!({ "key": key, "path": key })).collect();
        let owner = json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "uid": owner, "controller": true });
        let container =
            json!({ "name": "app", "volumeMounts": [{ "name": "tls", "mountPath": "/tls" }] });
        let pod = json!({
            "metadata": {
                "name": name,
                "namespace": NAMESPACE,
                "uid": cluster.next_id(),
                "creationTimestamp": cluster.time,
                "labels": { "app": service },
                "annotations": { ON_CHANGE: on_change },
                "ownerReferences": [owner],
            },
            "spec": { "containers": [container], "volumes": [{ "name": "tls", "secret": { "secretName": secret, "items": items } }] },
        });
        let (volume, loaded) = Default::default();
        let summary = Arc::new(serde_json::from_value(pod).unwrap());
        Self { template, summary, volume, loaded, is_frozen: false, seconds_to_sync: 0 }
    }

    pub(super) fn annotate(&mut self, name: &str, value: &str) {
        Arc::make_mut(&mut self.summary).annotations.insert(name.to_owned(), value.to_owned());
        self.seconds_to_sync = 0;
    }

    /// Starts the container, or starts it again. The node's clock is far ahead.
    pub(super) fn start_container(&mut self) {
        self.loaded = self.volume.clone();
        let pod = Arc::make_mut(&mut self.summary);
        let restart_count = pod.containers[0].run.map_or(0, |run| run.restart_count + 1);
        pod.containers[0].run = Some(ContainerRun {
            restart_count,
            running_since: "2100-01-01T00:00:00Z".parse().ok(),
        });
        (pod.is_running, pod.is_ready, pod.address) = (true, true, "10.0.0.1".parse().ok());
    }

    /// Lets one second pass.
    pub(super) fn tick(&mut self, cluster: &Cluster) {
        self.seconds_to_sync = self.seconds_to_sync.saturating_sub(1);
        let secret = cluster.secret(self.template.secret).filter(|it| !it.chain.is_empty());
        let Some(secret) = secret.filter(|_| !self.is_frozen) else { return };
        self.is_frozen = secret.is_immutable;
        if self.seconds_to_sync == 0 || self.is_frozen {
            (self.volume, self.seconds_to_sync) = (secret.as_ref().into(), SYNC_SECONDS);
        }
        let Files { chain, cas } = self.volume.clone();
        match self.template.program {
            _ if !self.summary.is_running => self.start_container(),
            Program::Reloads => self.loaded = Files { chain, cas },
            Program::OnlyAddsCas => {
                self.loaded =
                    Files { chain, cas: distinct([self.loaded.cas.clone(), cas].concat()) }
            }
            Program::ReloadsLeafOnly => self.loaded.chain = chain,
            Program::NeverReloads => {}
        }
    }

    pub(super) fn answer(&self) -> PortAnswer {
        let port = self.template.port;
        if matches!(port, Port::Refuses | Port::TimesOut) {
            return PortAnswer::Silent {
                why: "shows no certificate".to_owned(),
                is_refused: port == Port::Refuses,
            };
        }
        let named = self.loaded.cas.iter().filter(|_| port == Port::NamesCas);
        PortAnswer::Served(Arc::new(ServedChain {
            leaf: self.loaded.chain[0].clone(),
            others: self.loaded.chain[1..].to_vec(),
            wants_client_certificate: port == Port::NamesCas,
            accepted_cas: named.map(|ca| ca.subject().id()).collect(),
        }))
    }
}

impl From<&CertificateSecret> for Files {
    fn from(secret: &CertificateSecret) -> Self {
        Self { chain: secret.chain.clone(), cas: secret.cas.clone() }
    }
}
