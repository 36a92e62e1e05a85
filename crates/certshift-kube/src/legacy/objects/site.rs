//! The places where the API server is told whom to call and which CAs to trust for it.

use std::fmt::{self, Display};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certshift_core::Certificate;
use certshift_core::read::Contents;
use certshift_runtime::listing::Origin;
use serde_json::{Value, json};

use super::{Meta, text_at};
use crate::legacy::api::{Kind, MANAGER, ObjectRef, decode};

pub const SITE_KINDS: [Kind; 4] =
    [Kind::Validating, Kind::Mutating, Kind::ApiService, Kind::Definition];

/// One admission webhook, APIService or conversion webhook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub object: ObjectRef,
    pub uid: String,
    /// An admission webhook's position and name.
    pub entry: Option<(usize, String)>,
    pub target: Target,
    /// As the API gives it, in base64.
    pub bundle: Option<String>,
    pub skips_verification: bool,
    pub was_written_by_us: bool,
    pub other_manager: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Service { service: ObjectRef, port: u16, path: String },
    Url(String),
}

impl Site {
    pub fn all_in(kind: Kind, object: &Value) -> Vec<Self> {
        let metadata: Meta = object.get("metadata").cloned().and_then(decode).unwrap_or_default();
        let site = |entry: Option<(usize, String)>| {
            let client = object.pointer(&client_pointer(kind, entry.as_ref()))?;
            let ours = metadata.managed_fields.iter().filter(|each| each.manager == MANAGER);
            let name = entry.as_ref().map(|(_, name)| name.as_str());
            let was_written_by_us = ours
                .filter_map(|each| each.fields_of(name))
                .any(|fields| super::has_key(fields, "f:caBundle"));
            Some(Self {
                object: kind.named("", &metadata.name),
                uid: metadata.uid.clone(),
                entry,
                target: Target::of(client)?,
                bundle: client.get("caBundle").and_then(Value::as_str).map(str::to_owned),
                skips_verification: client.get("insecureSkipTLSVerify") == Some(&true.into()),
                was_written_by_us,
                other_manager: metadata.other_manager("caBundle").map(str::to_owned),
            })
        };
        if !matches!(kind, Kind::Validating | Kind::Mutating) {
            return site(None).into_iter().collect();
        }
        let webhooks = object.get("webhooks").and_then(Value::as_array).into_iter().flatten();
        let entries = webhooks.map(|webhook| text_at(webhook, "/name").to_owned()).enumerate();
        entries.filter_map(|entry| site(Some(entry))).collect()
    }

    pub fn service(&self) -> Option<(&ObjectRef, u16)> {
        match &self.target {
            Target::Service { service, port, .. } => Some((service, *port)),
            Target::Url(_) => None,
        }
    }

    /// The name that the API server wants to find in the certificate.
    pub fn server_name(&self) -> String {
        match &self.target {
            Target::Service { service, .. } => {
                format!("{}.{}.svc", service.name, service.namespace)
            }
            Target::Url(url) => {
                let url = url.parse::<http::Uri>().unwrap_or_default();
                url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned()
            }
        }
    }

    pub fn bundle_bytes(&self) -> Vec<u8> {
        STANDARD.decode(self.bundle.as_deref().unwrap_or_default()).unwrap_or_default()
    }

    /// None, if the bundle is missing or a placeholder. The API server reads only PEM.
    pub fn authorities(&self) -> Vec<Certificate> {
        let bytes = self.bundle_bytes();
        let is_pem = bytes
            .split(|byte| *byte == b'\n')
            .any(|line| line.starts_with(b"-----BEGIN CERTIFICATE-----"));
        let contents = Contents::parse("", &bytes, None).ok().filter(|_| is_pem);
        contents.unwrap_or_default().certificates
    }

    pub fn origin(&self) -> Origin {
        let entry = self.entry.as_ref().map(|(_, name)| name.clone());
        Origin::Bundle { kind: self.object.kind.name(), name: self.object.name.clone(), entry }
    }

    /// The JSON pointer to what holds `service` and `caBundle`.
    pub fn pointer(&self) -> String {
        client_pointer(self.object.kind, self.entry.as_ref())
    }

    /// JSON patch operations that set `bundle`, and fail if this is no longer the same site.
    pub fn injection(&self, bundle: &Value) -> Vec<Value> {
        let test =
            |path: String, value: Value| json!({ "op": "test", "path": path, "value": value });
        let client = self.pointer();
        let mut operations = vec![test("/metadata/uid".into(), json!(self.uid))];
        if let Some((index, name)) = &self.entry {
            operations.push(test(format!("/webhooks/{index}/name"), json!(name)));
        }
        if let Some((service, _)) = self.service() {
            operations.push(test(format!("{client}/service/namespace"), json!(service.namespace)));
            operations.push(test(format!("{client}/service/name"), json!(service.name)));
        }
        operations.push(test(format!("{client}/caBundle"), json!(self.bundle)));
        operations
            .push(json!({ "op": "add", "path": format!("{client}/caBundle"), "value": bundle }));
        operations
    }
}

impl Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin().fmt(f)
    }
}

impl Target {
    fn of(client: &Value) -> Option<Self> {
        let Some(service) = client.get("service").filter(|service| !service.is_null()) else {
            return Some(Self::Url(client.get("url")?.as_str()?.to_owned()));
        };
        let port =
            service.get("port").and_then(Value::as_u64).and_then(|port| port.try_into().ok());
        Some(Self::Service {
            port: port.unwrap_or(443),
            path: text_at(service, "/path").to_owned(),
            service: Kind::Service.named(text_at(service, "/namespace"), text_at(service, "/name")),
        })
    }
}

fn client_pointer(kind: Kind, entry: Option<&(usize, String)>) -> String {
    match (kind, entry) {
        (_, Some((index, _))) => format!("/webhooks/{index}/clientConfig"),
        (Kind::Definition, None) => "/spec/conversion/webhook/clientConfig".to_owned(),
        (_, None) => "/spec".to_owned(),
    }
}
