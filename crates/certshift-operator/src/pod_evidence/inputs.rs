//! What the Pods of one source are judged by. A source is a Secret or a ConfigMap with certificates.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use certshift_core::gate::{Phase, Stage};
use certshift_core::rotation::{CaStore, KnownCas, RetiredCa};
use certshift_core::{Certificate, Fingerprint, Problem};
use certshift_kube::ObjectRef;
use certshift_kube::objects::PodSummary;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::facts::PodFacts;
use crate::clocks::Clocks;
use crate::write_record::SecretWriteRecord;

#[derive(Clone, Copy)]
pub(crate) struct PodInputs<'a> {
    pub(crate) source: &'a ObjectRef,
    pub(crate) role: SourceRole,
    /// This is `None` if the source does not exist.
    pub(crate) metadata: Option<&'a ObjectMeta>,
    /// The certificates in `tls.crt`, leaf first.
    pub(crate) chain: &'a [Certificate],
    pub(crate) is_for_clients: bool,
    /// Whether others verify with the same CAs, so that the trust of a mere server counts too.
    pub(crate) shares_trust: bool,
    /// The unfinished Pods that use the source, or that may serve its leaf.
    pub(crate) pods: &'a [Arc<PodSummary>],
    /// Why `pods` may be incomplete or out of date.
    pub(crate) gaps: &'a [Problem],
    pub(crate) facts: &'a PodFacts,
    /// The stamps of the restarts that certshift began after this version of the source.
    pub(crate) restart_stamps: &'a BTreeSet<String>,
    pub(crate) soak: Duration,
    pub(crate) settings: &'a PlanSettings,
    pub(crate) clocks: Clocks,
}

/// Where the certificates in a source come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourceRole {
    OwnCa,
    External,
    /// The Secret of a `ServiceCertificate` with `authorityRef`.
    Member,
    /// The ConfigMap of a `ClusterAuthority`, which has no leaf.
    Bundle,
    /// The Secret of a cert-manager Certificate, whose `ca.crt` never has more than one CA.
    CertManager,
}

/// The operator's flags, as far as they decide anything.
pub(crate) struct PlanSettings {
    pub(crate) cluster_domain: String,
    pub(crate) honours_reloader: bool,
    /// Whether the controller runs that restarts workloads and watches their annotations.
    pub(crate) has_on_change: bool,
    pub(crate) evicts: bool,
    pub(crate) rollout_timeout: Duration,
}

/// Where a rotation stands, whoever issues the certificate.
pub(crate) struct TrustState {
    pub(crate) stage: Stage<Fingerprint>,
    pub(crate) since: Timestamp,
    /// Every CA of the rotation, oldest first.
    pub(crate) authorities: Vec<Certificate>,
    /// The CAs that every bundle should hold.
    pub(crate) trusted: Vec<Certificate>,
    pub(crate) retired: Vec<RetiredCa>,
    /// What the source holds now.
    pub(crate) record: SecretWriteRecord,
    /// Whether Pods may be hurried to that content.
    pub(crate) is_deliverable: bool,
    /// Whether that content is also all that this phase asks for. Only then is lagging a Pod's fault.
    pub(crate) is_complete: bool,
}

impl<'a> PodInputs<'a> {
    pub(crate) fn wall(&self) -> Timestamp {
        self.clocks.wall()
    }

    pub(crate) fn now(&self) -> Duration {
        self.clocks.monotonic
    }

    /// The Pods that read the source in any way.
    pub(crate) fn users(&self) -> impl Iterator<Item = &'a PodSummary> + use<'a> {
        let source = self.source;
        self.pods.iter().map(Arc::as_ref).filter(move |pod| pod.uses(source))
    }
}

impl TrustState {
    /// For a source that holds `record`, which is all that the phase of `store` asks for.
    pub(crate) fn of(store: &CaStore, record: SecretWriteRecord) -> Self {
        Self {
            stage: store.state().stage(),
            since: store.since,
            authorities: store.certificates(),
            trusted: store.bundle(),
            retired: store.retired.clone(),
            record,
            is_deliverable: true,
            is_complete: true,
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.stage.phase
    }

    pub(crate) fn known_cas(&self) -> KnownCas<'_, '_> {
        KnownCas { newest: self.stage.newest, trusted: &self.trusted, retired: &self.retired }
    }
}

/// Whether every Pod that uses the missing `source` cannot start until it exists.
pub(crate) fn do_all_await(source: &ObjectRef, pods: &[Arc<PodSummary>], gaps: &[Problem]) -> bool {
    let is_waiting = |pod: &Arc<PodSummary>| {
        pod.containers.iter().all(|container| container.run.is_none())
            && pod.references_to(source).all(|reference| !reference.is_optional)
    };
    gaps.is_empty() && pods.iter().filter(|pod| pod.uses(source)).all(is_waiting)
}
