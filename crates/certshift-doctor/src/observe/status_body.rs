//! The body of an error response, which may or may not be a Kubernetes `Status`.

use serde::Deserialize;

use crate::lenient;

/// Webhooks and aggregated APIs write errors in any form, so k8s-openapi's `Status` is too strict.
pub(super) struct StatusBody {
    /// Whether the body has `kind: Status`.
    pub(super) is_status: bool,
    /// The body's `message` field, or else the whole body as text.
    pub(super) message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusFields {
    #[serde(deserialize_with = "lenient::field")]
    kind: String,
    #[serde(deserialize_with = "lenient::field")]
    message: Option<String>,
}

impl StatusBody {
    pub(super) fn parse(body: &[u8]) -> Self {
        let StatusFields { kind, message } = lenient::parse(body).unwrap_or_default();
        Self {
            is_status: kind == "Status",
            message: message.unwrap_or_else(|| String::from_utf8_lossy(body).trim().to_owned()),
        }
    }
}
