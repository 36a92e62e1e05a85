//! All that is known about one `ClusterAuthority` before a decision. It is plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use certshift_core::{Fingerprint, Problem};
use certshift_kube::ObjectRef;
use certshift_kube::cluster_authority::ClusterAuthority;
use certshift_kube::objects::StringMap;

use super::cert_manager::{IssuerSecret, ManagedCertificate};
use super::state::AuthorityState;
use crate::shared_ca::Report;

pub(super) struct Observation {
    pub(super) resource: Arc<ClusterAuthority>,
    pub(super) state: Arc<AuthorityState>,
    /// Every Namespace that is not being deleted, with its labels.
    pub(super) namespaces: Vec<(ObjectRef, Arc<StringMap>)>,
    /// The `ServiceCertificate`s that name it, in any namespace.
    pub(super) members: Vec<ObjectRef>,
    pub(super) reports: BTreeMap<ObjectRef, Arc<Report>>,
    /// This is `None` if the spec has no `certManager`.
    pub(super) issuer: Option<IssuerObservation>,
}

pub(super) struct IssuerObservation {
    pub(super) object: ObjectRef,
    pub(super) found: FoundIssuer,
    pub(super) certificates: Vec<(ObjectRef, Arc<ManagedCertificate>)>,
    /// Every caBundle of the cluster, whoever writes it.
    pub(super) ca_bundles: Arc<[CaBundle]>,
}

pub(super) struct CaBundle {
    pub(super) name: String,
    pub(super) cas: BTreeSet<Fingerprint>,
}

pub(super) enum FoundIssuer {
    /// A watch or a read has failed, so nothing is known.
    Unreadable(Problem),
    NotInstalled,
    Missing,
    /// It is of another type than `ca`.
    NoCaIssuer,
    Ca {
        object: ObjectRef,
        secret: Option<Arc<IssuerSecret>>,
        /// A Certificate that has cert-manager write that Secret.
        written_for: Option<ObjectRef>,
    },
}
