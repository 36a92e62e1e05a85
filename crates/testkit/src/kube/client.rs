//! A small client that shares no code with the product's.

use std::io::{self, Read, Write};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::ClientConfig;
use serde_json::Value;

use crate::{Ca, net, wait};

#[derive(Clone)]
pub struct Client {
    pub address: String,
    config: Arc<ClientConfig>,
    headers: String,
}

impl Client {
    pub(super) fn new(address: String, ca: &Ca, token: &str) -> Self {
        let headers = format!("Authorization: Bearer {token}\r\n");
        Self { address, config: Arc::new(net::client_config(&[ca], None)), headers }
    }

    pub fn as_user(&self, user: &str) -> Self {
        Self { headers: format!("{}Impersonate-User: {user}\r\n", self.headers), ..self.clone() }
    }

    /// `body` comes with the end of its content type, such as `json` or `merge-patch+json`.
    pub fn try_call(
        &self,
        method: &str,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> io::Result<(u16, String)> {
        let (kind, body) =
            body.map_or(("json", String::new()), |(kind, body)| (kind, body.to_string()));
        let mut stream = net::handshake(&self.address, "localhost", &self.config)?;
        stream.sock.set_nodelay(true)?;
        let request = format!(
            "{method} {path} HTTP/1.0\r\nHost: {}\r\n{}Content-Type: application/{kind}\r\nContent-Length: {}\r\n\r\n{body}",
            self.address,
            self.headers,
            body.len()
        );
        stream.write_all(request.as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((head[9..12].parse().unwrap(), body.to_owned()))
    }

    /// The error is the answer's message.
    #[track_caller]
    pub fn call(
        &self,
        method: &str,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, String> {
        let (status, text) =
            self.try_call(method, path, body).map_err(|error| error.to_string())?;
        let value = serde_json::from_str(&text).unwrap_or(Value::String(text.clone()));
        if status < 300 {
            Ok(value)
        } else {
            Err(value["message"].as_str().map_or(text, str::to_owned))
        }
    }

    /// Null if there is none.
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, None).unwrap_or_default()
    }

    /// Server-side apply, as a GitOps tool does it. Returns the object's path.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> String {
        self.try_apply(object, "force=true").unwrap();
        path_of(object)
    }

    pub fn try_apply(&self, object: &Value, query: &str) -> Result<Value, String> {
        let path = format!("{}?fieldManager=gitops&{query}", path_of(object));
        self.call("PATCH", &path, Some(("apply-patch+yaml", object)))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.try_patch(path, patch).unwrap()
    }

    pub fn try_patch(&self, path: &str, patch: &Value) -> Result<Value, String> {
        self.call(
            "PATCH",
            &format!("{path}?fieldManager=someone"),
            Some(("merge-patch+json", patch)),
        )
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.call("DELETE", path, None).unwrap();
    }

    /// Returns the object once `holds` is true of it.
    #[track_caller]
    pub fn wait_for(&self, path: &str, what: &str, mut holds: impl FnMut(&Value) -> bool) -> Value {
        let found = wait::within(wait::LIMIT, || Some(self.get(path)).filter(&mut holds));
        found.unwrap_or_else(|| {
            let mut object = self.get(path);
            object
                .get_mut("metadata")
                .and_then(Value::as_object_mut)
                .map(|it| it.remove("managedFields"));
            panic!("timed out waiting until {path} {what}: {object}")
        })
    }
}

pub fn path_of(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let version = text("/apiVersion").unwrap();
    let plural = format!("{}s", text("/kind").unwrap().to_lowercase())
        .replace("pointss", "points")
        .replace("cys", "cies")
        .replace("tys", "ties");
    let namespace =
        text("/metadata/namespace").map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let root = if version == "v1" { "api" } else { "apis" };
    format!("/{root}/{version}{namespace}/{plural}/{}", text("/metadata/name").unwrap())
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

/// Empty for null.
pub fn unbase64(value: &Value) -> String {
    String::from_utf8(STANDARD.decode(value.as_str().unwrap_or_default()).unwrap()).unwrap()
}
