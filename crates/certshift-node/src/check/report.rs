//! The result of `node check`.

use std::fmt::{self, Display};
use std::sync::Arc;

use certshift_core::{Certificate, Code, Problem};
use certshift_runtime::listing::{ListedCertificate, Origin};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::names::CertificateName;
use crate::rotation::step::ClusterPhase;

#[derive(Debug, Serialize)]
pub struct CheckReport {
    /// The certificates and CAs, sorted so that the first to expire comes first.
    pub certificates: Vec<CertificateRow>,
    pub problems: Vec<Problem>,
    /// What the check does not cover on this node, as phrases.
    pub not_checked: Vec<String>,
    /// The phase of the cluster's rotation, while this node's journal has one under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_phase: Option<ClusterPhase>,
    /// Whether processes and sockets were checked too.
    pub live: bool,
    #[serde(skip)]
    pub now: Timestamp,
}

impl CheckReport {
    /// Adds a certificate, with its expiry problem if it has one.
    pub(super) fn add(&mut self, mut row: CertificateRow, problem: Option<Problem>) {
        row.listing.status = match &problem {
            Some(problem) => Some(problem.code),
            None => (row.listing.expires <= self.now).then_some(Code::Expired),
        };
        self.certificates.push(row);
        self.problems.extend(problem);
    }
}

/// One certificate or CA in a [`CheckReport`].
#[derive(Debug, Serialize)]
pub struct CertificateRow {
    pub name: CertificateName,
    pub renewed_by: RenewedBy,
    #[serde(flatten)]
    pub listing: ListedCertificate,
}

impl CertificateRow {
    pub(super) fn new(
        name: CertificateName,
        renewed_by: RenewedBy,
        origin: Origin,
        certificate: &Certificate,
    ) -> Self {
        let listing = ListedCertificate {
            origin: Arc::new(origin),
            certificate: certificate.clone(),
            expires: certificate.validity().not_after,
            status: None,
            note: None,
        };
        Self { name, renewed_by, listing }
    }
}

/// What normally renews a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenewedBy {
    Certshift,
    Kubelet,
    /// A restart of the API server, which generates a new loopback certificate.
    Restart,
    /// Nothing on this node: the certificate is a CA, or its CA cannot sign here.
    External,
}

impl Display for RenewedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Certshift => "certshift",
            Self::Kubelet => "kubelet",
            Self::Restart => "restart",
            Self::External => "external",
        })
    }
}

impl Serialize for RenewedBy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
