//! A type of object that the API server serves, and whether an admission rule matches it.

use certshift_kube::client::url_segment;
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::{NamespaceResourceScope, Resource};

#[derive(Clone)]
pub(crate) struct ResourceType {
    /// The API group, which is empty for the core group.
    pub(super) group: String,
    pub(super) version: String,
    pub(crate) plural: String,
    pub(crate) kind: String,
    pub(super) is_namespaced: bool,
}

/// The admission operations that doctor tries.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Create,
    Update,
}

impl ResourceType {
    pub(crate) fn of<K: Resource<Scope = NamespaceResourceScope>>() -> Self {
        Self {
            group: K::GROUP.to_owned(),
            version: K::VERSION.to_owned(),
            plural: K::URL_PATH_SEGMENT.to_owned(),
            kind: K::KIND.to_owned(),
            is_namespaced: true,
        }
    }

    /// Whether `rule` sends `operation` on this resource to its webhook.
    pub(crate) fn matches(&self, rule: &RuleWithOperations, operation: Operation) -> bool {
        includes(rule.operations.as_deref(), operation.as_str()) && self.is_covered_by(rule)
    }

    /// Whether `rule` names this resource, for any operation and in any version.
    pub(super) fn is_covered_by(&self, rule: &RuleWithOperations) -> bool {
        let resources = rule.resources.as_deref();
        let other_scope = if self.is_namespaced { "Cluster" } else { "Namespaced" };
        includes(rule.api_groups.as_deref(), &self.group)
            && (includes(resources, &self.plural) || includes(resources, "*/*"))
            && rule.scope.as_deref() != Some(other_scope)
    }

    pub(super) fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The path of the objects in `namespace`, or in all namespaces if that is empty.
    pub(super) fn collection_path(&self, namespace: &str) -> String {
        let root = discovery_path(&self.group, &self.version);
        let plural = url_segment(&self.plural);
        if self.is_namespaced && !namespace.is_empty() {
            format!("{root}/namespaces/{}/{plural}", url_segment(namespace))
        } else {
            format!("{root}/{plural}")
        }
    }
}

impl Operation {
    /// The name in admission rules and reviews.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
        }
    }
}

/// The path at which the API server lists the resources of a group's version.
pub(super) fn discovery_path(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{}", url_segment(version)),
        group => format!("/apis/{}/{}", url_segment(group), url_segment(version)),
    }
}

/// Whether a list in a rule has `item` or the wildcard.
fn includes(list: Option<&[String]>, item: &str) -> bool {
    list.into_iter().flatten().any(|entry| entry == "*" || entry == item)
}
