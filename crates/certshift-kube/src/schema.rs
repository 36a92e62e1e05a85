//! What the definitions of certshift's custom resources share.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::json;

pub(crate) const DURATION: &str = r"^([0-9]{1,10}(y|d|h|ms|m|s)){1,6}$";
pub(crate) const DNS_LABEL: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub(crate) const DNS_SUBDOMAIN: &str =
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// An object with the same fields as in `certshift status -o json`.
pub(crate) struct OpenObject;

impl JsonSchema for OpenObject {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "OpenObject".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
    }
}

/// `definition` as YAML, with `description` in place of the one that the derive makes up.
pub(crate) fn to_yaml(mut definition: CustomResourceDefinition, description: &str) -> String {
    for version in &mut definition.spec.versions {
        if let Some(schema) = version.schema.as_mut().and_then(|it| it.open_api_v3_schema.as_mut())
        {
            schema.description = Some(description.to_owned());
            // kstatus takes a resource with no status for ready, so a new one must look unobserved.
            if let Some(status) = schema.properties.as_mut().and_then(|it| it.get_mut("status")) {
                status.default = Some(JSON(json!({ "observedGeneration": 0 })));
            }
        }
    }
    serde_saphyr::to_string(&definition).unwrap_or_default()
}

/// A status that this release cannot read counts as empty, and so is written again.
pub(crate) fn status_or_empty<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Deserialize::deserialize(from)?).unwrap_or_default())
}
