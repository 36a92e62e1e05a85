//! What no watch shows about Pods: their TLS handshakes, and the annotations of their owners.
//!
//! A plan asks for these with an [`Inquiry`]. They are gathered in the background, so a Pod or an
//! API server that does not answer delays no write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use certshift_core::Problem;
use certshift_kube::ObjectRef;
use certshift_kube::objects::{ObjectMetaExt, PodSummary, StringMap, Workload};
use certshift_runtime::probe::{ExpectedChain, ServedChain};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::ports::PortUse;
use crate::delivery::policy_annotations;

#[derive(Default)]
pub(crate) struct PodFacts {
    /// The last probe of each Pod, by its UID.
    pub(crate) probes: BTreeMap<String, PodProbe>,
    /// The Pods' owners, and their Namespace.
    pub(crate) lookups: BTreeMap<ObjectRef, Lookup>,
}

pub(crate) struct PodProbe {
    /// The Pod as it was when the probe was asked for.
    pub(crate) pod: Arc<PodSummary>,
    pub(crate) began: Duration,
    pub(crate) answers: BTreeMap<u16, PortAnswer>,
}

#[derive(Clone)]
pub(crate) enum PortAnswer {
    Served(Arc<ServedChain>),
    /// `why` completes a sentence that begins with the port.
    Silent {
        why: String,
        is_refused: bool,
    },
}

pub(crate) struct Lookup {
    /// `None` means that the object does not exist.
    pub(crate) result: Result<Option<OwnerFacts>, Problem>,
    pub(crate) at: Duration,
    /// Whether a watch has shown a change of the object since.
    pub(crate) is_outdated: bool,
}

/// What decides the policy of the Pods below an object.
#[derive(Clone, Default)]
pub(crate) struct OwnerFacts {
    pub(crate) annotations: StringMap,
    pub(crate) controller: Option<ObjectRef>,
}

/// The facts that a plan lacks, or has only in an old version.
#[derive(Default)]
pub(crate) struct Inquiry {
    pub(crate) probes: Vec<ProbeRequest>,
    /// The chain in the Secret, which a server with several certificates is asked for.
    pub(crate) expected: Option<ExpectedChain>,
    pub(crate) lookups: BTreeSet<ObjectRef>,
}

pub(crate) struct ProbeRequest {
    pub(crate) pod: Arc<PodSummary>,
    pub(crate) ports: BTreeMap<u16, PortUse>,
}

impl PodFacts {
    /// A lookup that fails leaves an earlier result in use, unless that is known to be outdated.
    pub(crate) fn merge(&mut self, new: Self) {
        self.probes.extend(new.probes);
        for (object, lookup) in new.lookups {
            match (self.lookups.get_mut(&object), &lookup.result) {
                (Some(old), Err(_)) if old.result.is_ok() && !old.is_outdated => old.at = lookup.at,
                _ => drop(self.lookups.insert(object, lookup)),
            }
        }
    }

    /// Forgets what concerns none of `pods`.
    pub(crate) fn retain(&mut self, namespace: &ObjectRef, pods: &[Arc<PodSummary>]) {
        let uids: BTreeSet<_> = pods.iter().map(|pod| pod.uid.as_str()).collect();
        self.probes.retain(|uid, _| uids.contains(uid.as_str()));
        let mut owners: BTreeSet<_> = pods
            .iter()
            .filter_map(|pod| owner_named(&namespace.name, pod.controller.as_ref()?))
            .collect();
        let above =
            |owner| self.lookups.get(owner)?.result.as_ref().ok()?.as_ref()?.controller.clone();
        owners.extend(owners.iter().filter_map(above).collect::<Vec<_>>());
        self.lookups.retain(|object, _| {
            owners.contains(object) || (object == namespace && !pods.is_empty())
        });
    }
}

impl PortAnswer {
    pub(crate) fn chain(&self) -> Option<&ServedChain> {
        if let Self::Served(chain) = self { Some(chain) } else { None }
    }
}

impl Inquiry {
    pub(crate) fn is_empty(&self) -> bool {
        self.probes.is_empty() && self.lookups.is_empty()
    }
}

impl From<ObjectMeta> for OwnerFacts {
    fn from(metadata: ObjectMeta) -> Self {
        let controller = metadata.controller().and_then(|it| owner_named(metadata.namespace(), it));
        Self { annotations: policy_annotations(metadata), controller }
    }
}

/// Returns `None` for an owner of a kind that certshift does not read.
pub(crate) fn owner_named(namespace: &str, owner: &OwnerReference) -> Option<ObjectRef> {
    Some(Workload::kind_named(&owner.api_version, &owner.kind)?.named(namespace, &owner.name))
}
