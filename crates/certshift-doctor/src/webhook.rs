//! A webhook, an APIService or a conversion webhook, with all of its configuration.

use std::time::Duration;

use serde_json::Value;

use crate::Request;
use certshift_kube::legacy::api::{Kind, decode};
use certshift_kube::legacy::objects::{Header, Meta, Selector, Site, Target, text_at};

/// Go gives a handshake no longer, and it bounds how long a hanging webhook delays the report.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Patient {
    pub(crate) site: Site,
    pub(crate) metadata: Meta,
    /// The entry in `webhooks`, or else the object's `spec`.
    pub(crate) own: Value,
    /// Another configuration has a webhook of the same name, which errors and counters mix up with it.
    pub(crate) has_namesake: bool,
}

impl Patient {
    pub(crate) fn all_in(kind: Kind, object: &Value) -> impl Iterator<Item = Self> {
        Site::all_in(kind, object).into_iter().map(|site| {
            let pointer = site
                .entry
                .as_ref()
                .map_or("/spec".to_owned(), |(index, _)| format!("/webhooks/{index}"));
            let Header { metadata } =
                decode(serde_json::json!({ "metadata": object.get("metadata") }))
                    .unwrap_or_default();
            Self {
                own: object.pointer(&pointer).cloned().unwrap_or_default(),
                metadata,
                site,
                has_namesake: false,
            }
        })
    }

    pub(crate) fn is_meant(&self, request: &Request) -> bool {
        let service = self.site.service().map(|(service, _)| service);
        let is_named = |name: &String| {
            [self.name(), &self.site.object.name, &self.site.object.to_string()]
                .contains(&name.as_str())
                || service.is_some_and(|service| service.name == *name)
        };
        request.name.as_ref().is_none_or(is_named)
            && request
                .namespace
                .as_ref()
                .is_none_or(|name| service.is_some_and(|it| it.namespace == *name))
    }

    /// As the API server's errors and counters have it.
    pub(crate) fn name(&self) -> &str {
        self.site.entry.as_ref().map_or(&self.site.object.name, |(_, name)| name)
    }

    pub(crate) fn kind(&self) -> Kind {
        self.site.object.kind
    }

    pub(crate) fn is_admission(&self) -> bool {
        self.site.entry.is_some()
    }

    pub(crate) fn ignores_failure(&self) -> bool {
        text_at(&self.own, "/failurePolicy") == "Ignore"
    }

    /// They are CEL, which is not evaluated here.
    pub(crate) fn has_conditions(&self) -> bool {
        self.own.pointer("/matchConditions/0").is_some()
    }

    pub(crate) fn timeout(&self) -> Duration {
        let seconds = self.own.get("timeoutSeconds").and_then(Value::as_u64);
        seconds.map_or(LONGEST_WAIT, Duration::from_secs).min(LONGEST_WAIT)
    }

    pub(crate) fn path(&self) -> String {
        match &self.site.target {
            _ if self.kind() == Kind::ApiService => {
                let [group, version] = ["/group", "/version"].map(|at| text_at(&self.own, at));
                format!("/apis/{group}/{version}")
            }
            Target::Service { path, .. } => format!("/{}", path.trim_start_matches('/')),
            Target::Url(url) => url.parse::<http::Uri>().unwrap_or_default().path().to_owned(),
        }
    }

    pub(crate) fn calls(&self) -> String {
        match &self.site.target {
            Target::Service { port, .. } => {
                format!("https://{}:{port}{}", self.site.server_name(), self.path())
            }
            Target::Url(url) => url.clone(),
        }
    }

    pub(crate) fn selector(&self, field: &str) -> Selector {
        self.own.get(field).cloned().and_then(decode).unwrap_or_default()
    }

    pub(crate) fn rules(&self) -> Vec<Rule> {
        self.own.get("rules").cloned().and_then(decode).unwrap_or_default()
    }

    pub(crate) fn texts(&self, pointer: &str) -> impl Iterator<Item = &str> {
        self.own
            .pointer(pointer)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    /// A command that sets one field of it. `value` is for the shell to expand, between double quotes.
    pub(crate) fn patch(&self, pointer: &str, value: &str) -> String {
        let (kind, name) = (
            self.kind().name().to_lowercase(),
            certshift_core::text::shell_word(&self.site.object.name),
        );
        format!(
            r#"kubectl patch {kind} {name} --type json -p '[{{"op":"add","path":"{pointer}","value":{value}}}]'"#
        )
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rule {
    pub(crate) api_groups: Vec<String>,
    pub(crate) api_versions: Vec<String>,
    operations: Vec<String>,
    pub(crate) resources: Vec<String>,
    scope: String,
}

impl Rule {
    pub(crate) fn has(&self, operation: &str) -> bool {
        lists(&self.operations, operation)
    }

    pub(crate) fn covers(&self, group: &str, resource: &str, is_namespaced: bool) -> bool {
        lists(&self.api_groups, group)
            && (lists(&self.resources, resource) || self.resources.iter().any(|it| it == "*/*"))
            && self.scope != if is_namespaced { "Cluster" } else { "Namespaced" }
    }
}

fn lists(list: &[String], item: &str) -> bool {
    list.iter().any(|each| each == "*" || each == item)
}
