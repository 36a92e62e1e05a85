//! What a cluster can rotate.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::names::CertificateName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Signer {
    Cluster,
    Etcd,
    FrontProxy,
    ServiceAccount,
}

impl Signer {
    pub const ALL: [Self; 4] = [Self::Cluster, Self::Etcd, Self::FrontProxy, Self::ServiceAccount];
    pub const CAS: [Self; 3] = [Self::Cluster, Self::Etcd, Self::FrontProxy];

    pub(crate) fn authority(self) -> Option<CertificateName> {
        match self {
            Self::Cluster => Some(CertificateName::Ca),
            Self::Etcd => Some(CertificateName::EtcdCa),
            Self::FrontProxy => Some(CertificateName::FrontProxyCa),
            Self::ServiceAccount => None,
        }
    }
}

impl Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cluster => "cluster CA",
            Self::Etcd => "etcd CA",
            Self::FrontProxy => "front-proxy CA",
            Self::ServiceAccount => "service-account key",
        })
    }
}
