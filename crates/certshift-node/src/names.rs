//! The names of certificates, components and commands, as reports and backups spell them.

use std::fmt::{self, Display};

use certshift_core::Usage;
use serde::{Serialize, Serializer};

/// A certificate or CA of a node. Those that `kubeadm certs check-expiration` lists are spelled as
/// it spells them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateName {
    ApiServer,
    ApiServerEtcdClient,
    ApiServerKubeletClient,
    /// The API server generates this one at each start, and never writes it to disk.
    ApiServerLoopbackClient,
    FrontProxyClient,
    EtcdServer,
    EtcdPeer,
    EtcdHealthcheckClient,
    AdminConf,
    SuperAdminConf,
    ControllerManagerConf,
    SchedulerConf,
    /// A `kubelet.conf` that does not point to the certificate that the kubelet rotates.
    KubeletConf,
    /// The kubelet rotates this one itself, unless something kept it from doing so in time.
    KubeletClient,
    /// This one is self-signed or comes from a signing request, so certshift only lists it.
    KubeletServer,
    Ca,
    FrontProxyCa,
    EtcdCa,
}

impl CertificateName {
    /// The usages without which a leaf of this name is refused.
    pub(crate) fn usages(self) -> &'static [Usage] {
        match self {
            Self::ApiServer | Self::EtcdServer | Self::KubeletServer => &[Usage::Server],
            Self::EtcdPeer => &[Usage::Server, Usage::Client],
            _ => &[Usage::Client],
        }
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::ApiServer => "apiserver",
            Self::ApiServerEtcdClient => "apiserver-etcd-client",
            Self::ApiServerKubeletClient => "apiserver-kubelet-client",
            Self::ApiServerLoopbackClient => "apiserver-loopback-client",
            Self::FrontProxyClient => "front-proxy-client",
            Self::EtcdServer => "etcd-server",
            Self::EtcdPeer => "etcd-peer",
            Self::EtcdHealthcheckClient => "etcd-healthcheck-client",
            Self::AdminConf => "admin.conf",
            Self::SuperAdminConf => "super-admin.conf",
            Self::ControllerManagerConf => "controller-manager.conf",
            Self::SchedulerConf => "scheduler.conf",
            Self::KubeletConf => "kubelet.conf",
            Self::KubeletClient => "kubelet-client",
            Self::KubeletServer => "kubelet-server",
            Self::Ca => "ca",
            Self::FrontProxyCa => "front-proxy-ca",
            Self::EtcdCa => "etcd-ca",
        }
    }

    pub fn is_managed_by_kubelet(self) -> bool {
        matches!(self, Self::KubeletClient | Self::KubeletServer)
    }
}

impl Display for CertificateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for CertificateName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// A program that runs on the node: the kubelet, or a container of a static Pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Component {
    Kubelet,
    Etcd,
    ApiServer,
    Scheduler,
    ControllerManager,
    /// Any other container, such as kube-vip, by its name.
    Other(String),
}

impl Component {
    pub(crate) fn of_container(name: String) -> Self {
        [Self::Etcd, Self::ApiServer, Self::Scheduler, Self::ControllerManager]
            .into_iter()
            .find(|known| known.as_str() == name)
            .unwrap_or(Self::Other(name))
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Kubelet => "kubelet",
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
            Self::Other(name) => name,
        }
    }
}

impl Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for Component {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// A command that changes the node's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeCommand {
    Renew,
    Rollback,
    Extend,
    Rotate,
}

impl ChangeCommand {
    pub(crate) const ALL: [Self; 4] = [Self::Renew, Self::Rollback, Self::Extend, Self::Rotate];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Renew => "renew",
            Self::Rollback => "rollback",
            Self::Extend => "extend",
            Self::Rotate => "rotate",
        }
    }

    /// What the command does to a certificate.
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Renew => "renew",
            Self::Rollback => "restore",
            Self::Extend | Self::Rotate => "reissue",
        }
    }

    pub(crate) fn past_tense(self) -> &'static str {
        match self {
            Self::Renew => "renewed",
            Self::Rollback => "restored",
            Self::Extend | Self::Rotate => "reissued",
        }
    }
}
