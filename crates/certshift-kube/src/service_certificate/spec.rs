//! The spec of a `ServiceCertificate`. Doc comments here become the descriptions in the CRD.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]
#![allow(unreachable_pub, reason = "the derive makes a public type that only `crd_yaml` needs")]

use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ServiceCertificateStatus;
use crate::schema::{DNS_LABEL, DNS_SUBDOMAIN, DURATION, to_yaml};

/// What is wanted.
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
    /// The Secret in this namespace that holds tls.crt, tls.key and ca.crt.
    #[schemars(length(max = 180), pattern(DNS_SUBDOMAIN))]
    pub secret_name: String,
    /// Services in this namespace, which need not exist yet. Whatever calls one gets the caBundle.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub services: Vec<ServiceSpec>,
    /// What the certificate may be used for. The default is server, or client if there is no Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2))]
    pub usages: Option<Vec<UsageSpec>>,
    /// How long a leaf lasts. The default is 90d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub lifetime: Option<String>,
    /// The CA that certshift keeps for this certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<AuthoritySpec>,
    /// Take the CA from a ClusterAuthority, which other namespaces share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority_ref: Option<AuthorityRef>,
    /// Someone else writes the Secret, and certshift only injects, refreshes and verifies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external: Option<GateSpec>,
    /// Take over a Secret and caBundles that someone else wrote, with no outage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<bool>,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
pub struct ServiceSpec {
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// Ports of the Service to verify, besides those that webhooks and APIServices call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(range(min = 1)))]
    pub ports: Vec<u16>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
pub struct AuthoritySpec {
    /// How long a CA lasts. The default is 5y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub lifetime: Option<String>,
    #[serde(flatten)]
    pub gate: GateSpec,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
pub struct AuthorityRef {
    #[schemars(length(max = 63), pattern(DNS_SUBDOMAIN))]
    pub name: String,
}

// The settings that decide when a phase of a rotation may end.
#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
pub struct GateSpec {
    /// How long all must be well before the next phase. The default is 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub soak: Option<String>,
    /// Whether a Pod that cannot be verified holds a rotation. The default is hold.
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
    let description = "A certificate for Services, with a CA that rotates without an outage.";
    to_yaml(Definition::crd(), description)
}
