//! What a consumer was last given, in a form that tells a reader nothing.
//!
//! The annotation is `1:KEY:NAME=CONTENT,…`: a version, the id of the HMAC key, and two HMACs for
//! each thing that the consumer uses. Both cover the consumer's UID, so equal Secrets do not show.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use aws_lc_rs::hmac;
use certshift_core::{Code, Problem, issue, text};
use serde_json::json;

use crate::workers::Failure;
use certshift_kube::legacy::api::{Cluster, Kind};
use certshift_kube::legacy::objects::{Data, OWN_LABEL, encode_data};

pub(super) const ANNOTATION: &str = "certshift.dev/fingerprint";
pub(super) const KEY_SECRET: &str = "certshift-fingerprint-key";
const VERSION: &str = "1";

pub(super) struct Key {
    hmac: hmac::Key,
    id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    name: String,
    content: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint {
    key: String,
    entries: BTreeMap<String, String>,
}

impl Key {
    pub(super) fn of(secret: &Data) -> Option<Self> {
        secret.bytes("key").filter(|bytes| bytes.len() >= 32).map(|bytes| Self::new(&bytes))
    }

    /// Makes one if there is none. A dry run keeps that to itself.
    pub(super) async fn fetch(
        cluster: &Cluster,
        namespace: &str,
        may_write: bool,
    ) -> Result<Self, Failure> {
        let object = Kind::Secret.named(namespace, KEY_SECRET);
        if let Some(secret) = cluster.get::<Data>(&object).await? {
            let fix = "delete it: a new key is made, and nothing restarts";
            return Ok(Self::of(&secret)
                .ok_or_else(|| Problem::new(Code::DamagedState, object, "holds no key", fix))?);
        }
        let bytes = zeroize::Zeroizing::new(issue::random::<32>()?);
        if may_write {
            let metadata = json!({ "labels": { OWN_LABEL.0: OWN_LABEL.1 } });
            let secret = json!({ "metadata": metadata, "type": "certshift.dev/state", "data": { "key": encode_data(*bytes) } });
            cluster.create(&object, secret).await?;
        }
        Ok(Self::new(&*bytes))
    }

    fn new(bytes: &[u8]) -> Self {
        let mut key = Self { hmac: hmac::Key::new(hmac::HMAC_SHA256, bytes), id: String::new() };
        key.id = key.sign(4, ["id"]);
        key
    }

    pub(super) fn entry<'a>(
        &self,
        uid: &'a str,
        name: &[&'a str],
        content: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Entry {
        let head = |purpose| [purpose, uid].into_iter().chain(name.iter().copied());
        let pairs = content.into_iter().flat_map(|(key, value)| [key, value]);
        Entry {
            name: self.sign(6, head("name")),
            content: self.sign(12, head("content").chain(pairs)),
        }
    }

    pub(super) fn fingerprint<'a>(
        &self,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Fingerprint {
        let entries = entries.into_iter().map(|entry| (entry.name.clone(), entry.content.clone()));
        Fingerprint { key: self.id.clone(), entries: entries.collect() }
    }

    /// One made with another key, or by a later release, says nothing.
    pub(super) fn parse(&self, annotation: &str) -> Option<Fingerprint> {
        let entries = annotation.strip_prefix(&format!("{VERSION}:{}:", self.id))?;
        let entries = entries.split(',').filter_map(|entry| entry.split_once('='));
        let entries = entries.map(|(name, content)| (name.to_owned(), content.to_owned()));
        Some(Fingerprint { key: self.id.clone(), entries: entries.collect() })
    }

    fn sign<'a>(&self, length: usize, parts: impl IntoIterator<Item = &'a str>) -> String {
        let mut context = hmac::Context::with_key(&self.hmac);
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part.as_bytes());
        }
        text::hex(context.sign().as_ref().get(..length).unwrap_or_default())
    }
}

impl Fingerprint {
    /// `None` for a new reference, which came with an edit that had its own effect.
    pub(super) fn differs(&self, entry: &Entry) -> Option<bool> {
        self.entries.get(&entry.name).map(|content| *content != entry.content)
    }
}

impl Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> =
            self.entries.iter().map(|(name, content)| format!("{name}={content}")).collect();
        write!(f, "{VERSION}:{}:{}", self.key, entries.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fingerprints are stored on users' objects: if this changes, an upgrade restarts them all.
    /// The value was worked out with Python's `hmac`.
    #[test]
    fn version_1_stays_as_it_is() {
        let key = Key::new(&[7; 32]);
        let entry =
            key.entry("uid", &["secret/a/db (password)", "start"], [("password", "aHVudGVyMg==")]);
        assert_eq!(
            key.fingerprint([&entry]).to_string(),
            "1:ef94d101:d4f6588c559d=fdd9725a1d7c3c49b03c9021"
        );
    }

    #[test]
    fn neither_a_moved_boundary_nor_another_consumer_gives_the_same() {
        let key = Key::new(&[7; 32]);
        let entry = |uid, pair| key.entry(uid, &["secret/a/db"], [pair]).content;
        assert_ne!(entry("one", ("ab", "c")), entry("one", ("a", "bc")));
        assert_ne!(entry("one", ("ab", "c")), entry("two", ("ab", "c")));
    }
}
