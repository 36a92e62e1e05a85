//! The spec of a `ServiceCertificate`. Doc comments here become the descriptions in the CRD.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]
#![allow(unreachable_pub, reason = "the derive makes a public type that only `crd_yaml` needs")]

use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ServiceCertificateStatus;
use crate::schema::{DNS_LABEL, DNS_SUBDOMAIN, DURATION, to_yaml};

/// The desired certificate.
#[derive(Clone, Debug, CustomResource, KubeSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[kube(group = "certshift.dev", version = "v1alpha1", kind = "ServiceCertificate", namespaced)]
#[kube(root = "Definition", status = "ServiceCertificateStatus", shortname = "svccert")]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(
    name = "Verified",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Verified")].status"#
))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Secret", type_ = "string", json_path = ".spec.secretName"))]
#[kube(printcolumn(name = "Expires", type_ = "string", json_path = ".status.leaf.not_after"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[x_kube(validation = Rule::new("!(has(self.authority) && has(self.external))").message("set authority or external, not both"))]
#[x_kube(validation = Rule::new("!(has(self.authorityRef) && (has(self.authority) || has(self.external)))").message("set authorityRef in place of authority or external"))]
#[x_kube(validation = Rule::new("has(self.authorityRef) || (has(self.services) && size(self.services) > 0)").message("list at least 1 Service in services; only a client with authorityRef needs none"))]
#[x_kube(validation = Rule::new("self.secretName == oldSelf.secretName").message("secretName cannot change: make another ServiceCertificate"))]
pub struct ServiceCertificateSpec {
    /// The Secret in this namespace that gets tls.crt, tls.key and ca.crt. It cannot change.
    #[schemars(length(max = 180), pattern(DNS_SUBDOMAIN))]
    pub secret_name: String,
    /// The Services that the certificate is for. They need not exist yet. Each webhook, APIService
    /// and CRD that calls one of them gets the CA in its caBundle.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub services: Vec<ServiceSpec>,
    /// What the certificate may be used for. The default is server, or client if there is no Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2))]
    pub usages: Option<Vec<UsageSpec>>,
    /// Lifetime of each leaf certificate, capped at the expiry of its CA. A leaf is renewed after
    /// two thirds of its lifetime. The default is 90d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub lifetime: Option<String>,
    /// Settings for the private CA that certshift creates for this certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<AuthoritySpec>,
    /// Use a ClusterAuthority, which other namespaces share, in place of a private CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority_ref: Option<AuthorityRef>,
    /// Another issuer writes the Secret. certshift injects its CAs, refreshes the Pods and verifies them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external: Option<GateSpec>,
    /// Take over a Secret and caBundles that another tool wrote. The default is false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<bool>,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
pub struct ServiceSpec {
    /// The name of a Service in this namespace.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// Ports of the Service to verify, besides those that webhooks and APIServices call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(range(min = 1)))]
    pub ports: Vec<u16>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
pub struct AuthoritySpec {
    /// Lifetime of each CA, which is rotated after two thirds of it. It must be at least nine times
    /// the soak. The default is 5y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub lifetime: Option<String>,
    #[serde(flatten)]
    pub gate: GateSpec,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
pub struct AuthorityRef {
    /// The name of the ClusterAuthority.
    #[schemars(length(max = 63), pattern(DNS_SUBDOMAIN))]
    pub name: String,
}

// The settings that decide when a phase of a rotation may end.
#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
pub struct GateSpec {
    /// How long every bundle and Pod must stay current before a phase ends. The default is 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub soak: Option<String>,
    /// What to do about a Pod that cannot be verified. With hold, the default, the rotation waits
    /// for it. With soak, it is assumed to be current after the soak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unverified: Option<UnverifiedSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UsageSpec {
    Server,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnverifiedSpec {
    Hold,
    Soak,
}

/// The CustomResourceDefinition, as YAML.
pub fn crd_yaml() -> String {
    let description = "A certificate for Services, whose CA certshift rotates in verified phases.";
    to_yaml(Definition::crd(), description)
}
