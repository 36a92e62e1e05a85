//! The kinds that certshift touches, and the names of objects.

use std::fmt::{self, Display, Write};

macro_rules! kinds {
    ($($variant:ident: $name:literal, $version:literal, $plural:literal, $scope:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($variant,)* }

        impl Kind {
            fn row(self) -> (&'static str, &'static str, &'static str, Scope) {
                match self { $(Self::$variant => ($name, $version, $plural, Scope::$scope),)* }
            }
        }
    };
}

#[derive(PartialEq)]
enum Scope {
    Namespace,
    Cluster,
}

kinds! {
    ConfigMap: "ConfigMap", "v1", "configmaps", Namespace;
    Event: "Event", "v1", "events", Namespace;
    Namespace: "Namespace", "v1", "namespaces", Cluster;
    Node: "Node", "v1", "nodes", Cluster;
    Pod: "Pod", "v1", "pods", Namespace;
    Secret: "Secret", "v1", "secrets", Namespace;
    Service: "Service", "v1", "services", Namespace;
    DaemonSet: "DaemonSet", "apps/v1", "daemonsets", Namespace;
    Deployment: "Deployment", "apps/v1", "deployments", Namespace;
    ReplicaSet: "ReplicaSet", "apps/v1", "replicasets", Namespace;
    StatefulSet: "StatefulSet", "apps/v1", "statefulsets", Namespace;
    Rollout: "Rollout", "argoproj.io/v1alpha1", "rollouts", Namespace;
    Lease: "Lease", "coordination.k8s.io/v1", "leases", Namespace;
    EndpointSlice: "EndpointSlice", "discovery.k8s.io/v1", "endpointslices", Namespace;
    NetworkPolicy: "NetworkPolicy", "networking.k8s.io/v1", "networkpolicies", Namespace;
    PeerAuthentication: "PeerAuthentication", "security.istio.io/v1beta1", "peerauthentications", Namespace;
    Validating: "ValidatingWebhookConfiguration", "admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", Cluster;
    Mutating: "MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", Cluster;
    ApiService: "APIService", "apiregistration.k8s.io/v1", "apiservices", Cluster;
    Definition: "CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions", Cluster;
    ServiceCertificate: "ServiceCertificate", "certshift.dev/v1alpha1", "servicecertificates", Namespace;
    ScaledObject: "ScaledObject", "keda.sh/v1alpha1", "scaledobjects", Namespace;
    ScaledJob: "ScaledJob", "keda.sh/v1alpha1", "scaledjobs", Namespace;
    Authentication: "TriggerAuthentication", "keda.sh/v1alpha1", "triggerauthentications", Namespace;
    ClusterAuthentication: "ClusterTriggerAuthentication", "keda.sh/v1alpha1", "clustertriggerauthentications", Cluster;
    ClusterBeta1: "Cluster", "cluster.x-k8s.io/v1beta1", "clusters", Namespace;
    ClusterBeta2: "Cluster", "cluster.x-k8s.io/v1beta2", "clusters", Namespace;
    MachineBeta1: "Machine", "cluster.x-k8s.io/v1beta1", "machines", Namespace;
    MachineBeta2: "Machine", "cluster.x-k8s.io/v1beta2", "machines", Namespace;
    KubeadmConfigBeta1: "KubeadmConfig", "bootstrap.cluster.x-k8s.io/v1beta1", "kubeadmconfigs", Namespace;
    KubeadmConfigBeta2: "KubeadmConfig", "bootstrap.cluster.x-k8s.io/v1beta2", "kubeadmconfigs", Namespace;
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn api_version(self) -> &'static str {
        self.row().1
    }

    pub fn plural(self) -> &'static str {
        self.row().2
    }

    pub fn is_namespaced(self) -> bool {
        self.row().3 == Scope::Namespace
    }

    pub fn group_and_version(self) -> (&'static str, &'static str) {
        self.api_version().split_once('/').unwrap_or(("", self.api_version()))
    }

    /// As RBAC and kubectl name it.
    pub fn resource(self) -> String {
        match self.group_and_version().0 {
            "" => self.plural().to_owned(),
            group => format!("{}.{group}", self.plural()),
        }
    }

    /// Small, since a page is held in memory whole and one object may be a megabyte.
    pub fn page_size(self) -> u32 {
        match self {
            Self::Definition => 10,
            _ => 100,
        }
    }

    pub fn named(self, namespace: &str, name: &str) -> ObjectRef {
        let namespace = if self.is_namespaced() { namespace } else { "" };
        ObjectRef { kind: self, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// An empty `namespace` stands for all of them.
    pub fn all_in(self, namespace: &str) -> ObjectRef {
        self.named(namespace, "")
    }
}

/// One object or, with no name, all of a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn path(&self) -> String {
        let version = self.kind.api_version();
        let mut path = format!("/{}/{version}", if version == "v1" { "api" } else { "apis" });
        if !self.namespace.is_empty() {
            path += &format!("/namespaces/{}", segment(&self.namespace));
        }
        path += &format!("/{}", self.kind.plural());
        if !self.name.is_empty() {
            path += &format!("/{}", segment(&self.name));
        }
        path
    }
}

impl Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() {
            return f.write_str(&self.kind.resource());
        }
        f.write_str(&self.kind.name().to_lowercase())?;
        let parts = [&self.namespace, &self.name];
        parts.iter().filter(|part| !part.is_empty()).try_for_each(|part| write!(f, "/{part}"))
    }
}

/// Names come from users' objects, and the API server decodes `%2F` before it routes. So a name
/// that could lead to another path is changed into one that no object has.
pub fn segment(name: &str) -> String {
    if matches!(name, "." | "..") { "_".to_owned() } else { escape(&name.replace(['/', '%'], "_")) }
}

pub fn escape(text: &str) -> String {
    text.bytes().fold(String::new(), |mut escaped, byte| {
        if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "%{byte:02X}");
        }
        escaped
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_lead_to_another_object() {
        let path = |name| Kind::Secret.named("a", name).path();
        assert_eq!(path("tls.v1"), "/api/v1/namespaces/a/secrets/tls.v1");
        assert_eq!(path("../../b/secrets/x"), "/api/v1/namespaces/a/secrets/.._.._b_secrets_x");
        assert_eq!(path(".."), "/api/v1/namespaces/a/secrets/_");
        assert_eq!(path("x?watch=1"), "/api/v1/namespaces/a/secrets/x%3Fwatch%3D1");
    }
}
