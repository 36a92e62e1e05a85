//! The kinds that certshift touches, and the names of objects.

use std::fmt::{self, Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ApiResource;
use kube::core::GroupVersionKind;

macro_rules! kinds {
    ($($variant:ident: $name:literal, $api_version:literal, $plural:literal, $scope:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($variant,)* }

        impl Kind {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$variant => $api_version,)* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$variant => $plural,)* }
            }

            fn scope(self) -> Scope {
                match self { $(Self::$variant => Scope::$scope,)* }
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
    HorizontalPodAutoscaler: "HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers", Namespace;
    Rollout: "Rollout", "argoproj.io/v1alpha1", "rollouts", Namespace;
    Lease: "Lease", "coordination.k8s.io/v1", "leases", Namespace;
    EndpointSlice: "EndpointSlice", "discovery.k8s.io/v1", "endpointslices", Namespace;
    Role: "Role", "rbac.authorization.k8s.io/v1", "roles", Namespace;
    RoleBinding: "RoleBinding", "rbac.authorization.k8s.io/v1", "rolebindings", Namespace;
    CertificateSigningRequest: "CertificateSigningRequest", "certificates.k8s.io/v1", "certificatesigningrequests", Cluster;
    NetworkPolicy: "NetworkPolicy", "networking.k8s.io/v1", "networkpolicies", Namespace;
    PeerAuthentication: "PeerAuthentication", "security.istio.io/v1beta1", "peerauthentications", Namespace;
    LinkerdServerV1Beta1: "Server", "policy.linkerd.io/v1beta1", "servers", Namespace;
    LinkerdServerV1Beta3: "Server", "policy.linkerd.io/v1beta3", "servers", Namespace;
    LinkerdServerAuthorization: "ServerAuthorization", "policy.linkerd.io/v1beta1", "serverauthorizations", Namespace;
    LinkerdAuthorizationPolicy: "AuthorizationPolicy", "policy.linkerd.io/v1alpha1", "authorizationpolicies", Namespace;
    ValidatingWebhookConfiguration: "ValidatingWebhookConfiguration", "admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", Cluster;
    MutatingWebhookConfiguration: "MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", Cluster;
    ApiService: "APIService", "apiregistration.k8s.io/v1", "apiservices", Cluster;
    CustomResourceDefinition: "CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions", Cluster;
    ServiceCertificate: "ServiceCertificate", "certshift.dev/v1alpha1", "servicecertificates", Namespace;
    ClusterAuthority: "ClusterAuthority", "certshift.dev/v1alpha1", "clusterauthorities", Cluster;
    Certificate: "Certificate", "cert-manager.io/v1", "certificates", Namespace;
    ClusterIssuer: "ClusterIssuer", "cert-manager.io/v1", "clusterissuers", Cluster;
    ScaledObject: "ScaledObject", "keda.sh/v1alpha1", "scaledobjects", Namespace;
    ScaledJob: "ScaledJob", "keda.sh/v1alpha1", "scaledjobs", Namespace;
    TriggerAuthentication: "TriggerAuthentication", "keda.sh/v1alpha1", "triggerauthentications", Namespace;
    ClusterTriggerAuthentication: "ClusterTriggerAuthentication", "keda.sh/v1alpha1", "clustertriggerauthentications", Cluster;
    ClusterV1Beta1: "Cluster", "cluster.x-k8s.io/v1beta1", "clusters", Namespace;
    ClusterV1Beta2: "Cluster", "cluster.x-k8s.io/v1beta2", "clusters", Namespace;
    MachineV1Beta1: "Machine", "cluster.x-k8s.io/v1beta1", "machines", Namespace;
    MachineV1Beta2: "Machine", "cluster.x-k8s.io/v1beta2", "machines", Namespace;
    KubeadmConfigV1Beta1: "KubeadmConfig", "bootstrap.cluster.x-k8s.io/v1beta1", "kubeadmconfigs", Namespace;
    KubeadmConfigV1Beta2: "KubeadmConfig", "bootstrap.cluster.x-k8s.io/v1beta2", "kubeadmconfigs", Namespace;
}

impl Kind {
    /// The API group, which is empty for the core group.
    pub fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether a CRD defines it. Only then does a 404 for a list mean that it is not installed; for
    /// any other kind that answer comes from a proxy.
    pub(crate) fn is_custom(self) -> bool {
        !matches!(self.group(), "" | "apps" | "autoscaling") && !self.group().ends_with(".k8s.io")
    }

    /// The resource as RBAC and kubectl name it, such as `deployments.apps`.
    pub fn resource(self) -> String {
        match self.group() {
            "" => self.plural().to_owned(),
            group => format!("{}.{group}", self.plural()),
        }
    }

    /// The namespace is ignored for a kind that has none.
    pub fn named(self, namespace: &str, name: &str) -> ObjectRef {
        let namespace = if self.scope() == Scope::Namespace { namespace } else { "" };
        ObjectRef { kind: self, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The object of this kind that has `metadata`.
    pub fn object(self, metadata: &ObjectMeta) -> ObjectRef {
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        self.named(namespace, metadata.name.as_deref().unwrap_or_default())
    }

    /// All objects of this kind in `namespace`, or in every namespace if that is empty.
    pub fn all_in(self, namespace: &str) -> ObjectRef {
        self.named(namespace, "")
    }

    /// Pages are small, because a page is held in memory whole and one object may be a megabyte.
    pub(crate) fn page_size(self) -> u32 {
        match self {
            Self::CustomResourceDefinition => 10,
            _ => 100,
        }
    }

    pub(crate) fn api_resource(self) -> ApiResource {
        let version = self.api_version().rsplit('/').next().unwrap_or_default();
        let gvk = GroupVersionKind::gvk(self.group(), version, self.name());
        ApiResource::from_gvk_with_plural(&gvk, self.plural())
    }
}

/// One object or, with an empty name, all objects of a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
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
