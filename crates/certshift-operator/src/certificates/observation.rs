//! All that is known about one `ServiceCertificate` before a decision. It is plain data.

use std::collections::BTreeSet;
use std::sync::Arc;

use certshift_core::{Certificate, Problem};
use certshift_kube::ObjectRef;
use certshift_kube::objects::{InjectionTarget, PodSummary, ServiceSummary};
use certshift_kube::service_certificate::ServiceCertificate;
use jiff::Timestamp;

use super::claim::Claim;
use super::state::StateSecret;
use crate::certificate_secret::CertificateSecret;
use crate::pod_evidence::{PodFacts, do_all_await};
use crate::shared_ca::{AuthorityView, SharedCa};
use crate::x509::root_of;

pub(super) struct Observation<'a> {
    pub(super) resource: Arc<ServiceCertificate>,
    /// This resource, and those that compete with it for a Secret or a Service.
    pub(super) claims: Vec<(ObjectRef, Arc<Claim>)>,
    /// It is read only for a new resource and before a write, and the operator may lack the right.
    pub(super) namespace: Option<NamespaceIdentity>,
    /// The `ClusterAuthority` that the spec names, if it names one.
    pub(super) authority: Option<AuthorityView>,
    pub(super) secret: Option<Arc<CertificateSecret>>,
    pub(super) state: Arc<StateSecret>,
    /// The caBundles of whatever calls one of the Services, or another name of the stored leaf.
    pub(super) targets: Vec<Target>,
    /// Why `targets` may be incomplete or out of date.
    pub(super) target_gaps: Vec<Problem>,
    /// The Services of the spec and of the stored leaf that exist.
    pub(super) services: Vec<Arc<ServiceSummary>>,
    /// The unfinished Pods that use the Secret or are selected by one of the Services.
    pub(super) pods: Vec<Arc<PodSummary>>,
    /// Why `services` or `pods` may be incomplete or out of date.
    pub(super) pod_gaps: Vec<Problem>,
    pub(super) pod_facts: &'a PodFacts,
    /// The stamps of the restarts that certshift began after this version of the Secret.
    pub(super) restart_stamps: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) struct NamespaceIdentity {
    pub(super) uid: String,
    pub(super) created: Timestamp,
}

/// An injection target with the CAs in its caBundle.
pub(super) struct Target {
    pub(super) field: InjectionTarget,
    pub(super) cas: Vec<Certificate>,
}

impl Observation<'_> {
    pub(super) fn shared_ca(&self) -> Option<&Arc<SharedCa>> {
        if let Some(AuthorityView::Usable(ca)) = &self.authority { Some(ca) } else { None }
    }

    pub(super) fn chain(&self) -> &[Certificate] {
        self.secret.as_ref().map_or(&[], |secret| &secret.chain)
    }

    pub(super) fn leaf(&self) -> Option<&Certificate> {
        self.chain().first()
    }

    /// The CAs in `ca.crt`.
    pub(super) fn secret_cas(&self) -> &[Certificate] {
        self.secret.as_ref().map_or(&[], |secret| &secret.cas)
    }

    pub(super) fn service(&self, object: &ObjectRef) -> Option<&ServiceSummary> {
        self.services.iter().map(Arc::as_ref).find(|service| service.object == *object)
    }

    /// The Pods that read the Secret in any way.
    pub(super) fn users(&self) -> impl Iterator<Item = &PodSummary> {
        let secret = self.resource.secret();
        self.pods.iter().map(Arc::as_ref).filter(move |pod| pod.uses(&secret))
    }

    pub(super) fn may_have_users(&self) -> bool {
        self.users().next().is_some() || !self.pod_gaps.is_empty()
    }

    /// Whether the Secret is missing, and every Pod that uses it cannot start until it exists.
    pub(super) fn do_pods_await_secret(&self) -> bool {
        self.secret.is_none() && do_all_await(&self.resource.secret(), &self.pods, &self.pod_gaps)
    }
}

impl Target {
    /// Whether a call would succeed if its Service served `chain`. Dates are not judged.
    pub(super) fn accepts(&self, chain: &[Certificate]) -> bool {
        chain.first().is_some_and(|leaf| leaf.is_for_host(&self.field.server_name()))
            && root_of(chain, &self.cas).is_some()
    }
}

impl From<InjectionTarget> for Target {
    fn from(field: InjectionTarget) -> Self {
        Self { cas: field.authorities(), field }
    }
}
