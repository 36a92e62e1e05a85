//! The spec of a `ClusterAuthority`. Doc comments here become the descriptions in the CRD.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]
#![allow(unreachable_pub, reason = "the derive makes a public type that only `crd_yaml` needs")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::Selector;
use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ClusterAuthorityStatus;
use crate::schema::{DNS_LABEL, DNS_SUBDOMAIN, DURATION, to_yaml};
use crate::service_certificate::GateSpec;

/// The desired CA.
#[derive(Clone, Debug, CustomResource, KubeSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[kube(group = "certshift.dev", version = "v1alpha1", kind = "ClusterAuthority")]
#[kube(root = "Definition", status = "ClusterAuthorityStatus", plural = "clusterauthorities")]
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
#[kube(printcolumn(
    name = "Namespaces",
    type_ = "integer",
    json_path = ".status.counts.namespaces"
))]
#[kube(printcolumn(
    name = "Certificates",
    type_ = "integer",
    json_path = ".status.counts.certificates"
))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(validation = Rule::new("size(self.metadata.name) <= 63").message("the name goes into a label, so it can have at most 63 characters"))]
#[x_kube(validation = Rule::new("has(self.configMapName) == has(oldSelf.configMapName) && (!has(self.configMapName) || self.configMapName == oldSelf.configMapName)").message("configMapName cannot change, because Pods mount that ConfigMap"))]
#[x_kube(validation = Rule::new("!has(self.configMapName) || !(self.configMapName in ['certshift-rotation', 'kube-root-ca.crt', 'extension-apiserver-authentication'])").message("the cluster itself uses a ConfigMap of that name: choose another configMapName"))]
#[x_kube(validation = Rule::new("has(self.certManager) || !has(self.adopt) || !self.adopt").message("adopt takes the CA from cert-manager's issuer: set certManager too"))]
pub struct ClusterAuthoritySpec {
    /// The namespaces that may use this CA and that get its bundle. An empty selector selects all.
    pub namespace_selector: NamespaceSelector,
    /// The ConfigMap that gets ca.crt in each selected namespace. It cannot change. The default is NAME-ca.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 180), pattern(DNS_SUBDOMAIN))]
    pub config_map_name: Option<String>,
    /// Lifetime of each CA, which is rotated after two thirds of it. It must be at least nine times
    /// the soak. The default is 5y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub lifetime: Option<String>,
    #[serde(flatten)]
    pub gate: GateSpec,
    /// After this time, a phase continues without the Pods and bundles that are not current, and
    /// their handshakes may fail. By default, a phase waits for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub max_hold: Option<String>,
    /// Give the CA to a CA ClusterIssuer of cert-manager, and have its Certificates reissued.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cert_manager: Option<CertManagerSpec>,
    /// Start from the CA that is already in the ClusterIssuer's Secret. The default is false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<bool>,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceSelector {
    /// Labels that a namespace must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    match_labels: BTreeMap<String, String>,
    /// Further requirements, as in any Kubernetes label selector.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
struct Requirement {
    /// The name of a label.
    key: String,
    /// In, NotIn, Exists or DoesNotExist.
    #[schemars(pattern("^(In|NotIn|Exists|DoesNotExist)$"))]
    operator: String,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    values: Option<Vec<String>>,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CertManagerSpec {
    /// The name of the ClusterIssuer.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub cluster_issuer: String,
    /// The namespace of the issuer's Secret. The default is cert-manager.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub namespace: Option<String>,
}

impl NamespaceSelector {
    /// The error says what is wrong with an expression.
    pub fn parse(&self) -> Result<Selector, String> {
        let requirement = |Requirement { key, operator, values }| LabelSelectorRequirement {
            key,
            operator,
            values,
        };
        let selector = LabelSelector {
            match_labels: Some(self.match_labels.clone()),
            match_expressions: Some(
                self.match_expressions.iter().cloned().map(requirement).collect(),
            ),
        };
        Selector::try_from(selector).map_err(|error| error.to_string())
    }
}

/// The CustomResourceDefinition, as YAML.
pub fn crd_yaml() -> String {
    let description =
        "A CA that many namespaces share, and that certshift rotates in verified phases.";
    to_yaml(Definition::crd(), description)
}
