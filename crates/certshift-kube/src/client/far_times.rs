//! Reads objects that hold a time outside the range of k8s-openapi's types.
//!
//! The API server stores any time in the years 0 to 9999, in any time zone. Some tools write the
//! last second of that range for "never". One such value would fail a whole list or watch.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

const LATEST_TIME: &str = "9999-12-30T00:00:00Z";
/// How each time that is out of range begins, and what it becomes. The API server converts to UTC,
/// which can move a time into the year before or after its range.
const CAPS: [(&str, &str); 3] =
    [("9999-12-3", LATEST_TIME), ("10000-", LATEST_TIME), ("-0001-", "0000-01-01T00:00:00Z")];
/// Kubernetes' API conventions end the name of a time field in one of these.
const TIME_SUFFIXES: [&str; 4] = ["time", "Time", "Timestamp", "At"];
/// The keys of these maps are users' own, and their values must stay as they are.
const FREE_FORM_MAPS: [&str; 2] = ["annotations", "data"];

/// A `K` whose times were capped before it was parsed.
#[derive(Clone, Debug)]
pub(crate) struct WithCappedTimes<K>(pub(crate) K);

impl<'de, K: DeserializeOwned> Deserialize<'de> for WithCappedTimes<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Value::deserialize(deserializer)?;
        cap_times(&mut object);
        serde_json::from_value(object).map(Self).map_err(D::Error::custom)
    }
}

impl<K: Resource> Resource for WithCappedTimes<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn kind(resource: &K::DynamicType) -> Cow<'_, str> {
        K::kind(resource)
    }

    fn group(resource: &K::DynamicType) -> Cow<'_, str> {
        K::group(resource)
    }

    fn version(resource: &K::DynamicType) -> Cow<'_, str> {
        K::version(resource)
    }

    fn plural(resource: &K::DynamicType) -> Cow<'_, str> {
        K::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}

fn cap_times(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(cap_times),
        Value::Object(fields) => {
            for (name, field) in fields {
                if let Some(text) = field.as_str()
                    && let Some((_, cap)) = CAPS.iter().find(|(start, _)| text.starts_with(start))
                    && TIME_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
                {
                    *field = (*cap).into();
                } else if !FREE_FORM_MAPS.contains(&name.as_str()) {
                    cap_times(field);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn times_are_capped_and_users_text_is_kept() {
        const NEVER: &str = "9999-12-31T23:59:59Z";
        let object = |time| {
            json!({
                "metadata": { "managedFields": [{ "time": time }], "annotations": { "endTime": NEVER } },
                "data": { "expiresAt": NEVER },
                "spec": { "restartAt": time, "env": [{ "value": NEVER }] },
                "status": { "conditions": [{ "lastProbeTime": time }], "startTime": "2026-01-01T00:00:00Z" },
            })
        };
        let capped = WithCappedTimes::<Value>::deserialize(object(NEVER)).unwrap();
        assert_eq!(capped.0, object(LATEST_TIME));
    }

    #[test]
    fn every_time_that_the_api_server_can_send_is_read() {
        for time in [
            "-0001-12-31T23:00:00Z",
            "0000-01-01T00:00:00Z",
            "9999-12-30T23:00:00Z",
            "10000-01-01T04:59:59Z",
        ] {
            let metadata = json!({ "managedFields": [{ "time": time }] });
            assert!(WithCappedTimes::<ObjectMeta>::deserialize(metadata).is_ok(), "{time}");
        }
    }
}
