//! Reads a Node's conditions.

use k8s_openapi::api::core::v1::{Node, NodeCondition};

/// The condition that the agent keeps on its Node.
pub(crate) const CERTIFICATES_EXPIRING: &str = "CertificatesExpiring";

pub(crate) fn find<'a>(node: &'a Node, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

pub(crate) fn is_true(condition: &NodeCondition) -> bool {
    condition.status == "True"
}
