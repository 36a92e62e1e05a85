//! Records which content a consumer was last given, without revealing that content.
//!
//! The annotation is `1:KEY:NAME=CONTENT,…`: a version, the id of the HMAC key, and for each input of
//! the consumer an HMAC of its name and one of its content. Both also cover the consumer's UID, so a
//! reader cannot tell that two consumers use equal Secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use aws_lc_rs::hmac;
use certshift_core::text;

const VERSION: &str = "1";
const MAX_KEY_TAGS: usize = 64;

/// The value of `certshift.dev/fingerprint` on a consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ConsumerFingerprint {
    key_id: String,
    /// From the HMAC of each input's name to that of its content.
    entries: BTreeMap<String, String>,
}

/// The HMACs of the name and of the content of one input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct InputFingerprint {
    pub(super) name: String,
    pub(super) content: String,
}

/// How an input compares with a stored fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Same,
    Changed,
    /// The reference is new. It came with an edit of the consumer, which had its own effect.
    NotRecorded,
}

/// The HMAC key. Without it, nobody can test a guess of a password against a fingerprint.
pub(super) struct FingerprintKey {
    hmac: hmac::Key,
    id: String,
}

impl ConsumerFingerprint {
    pub(super) fn compare(&self, input: &InputFingerprint) -> Comparison {
        match self.entries.get(&input.name) {
            Some(content) if *content == input.content => Comparison::Same,
            Some(_) => Comparison::Changed,
            None => Comparison::NotRecorded,
        }
    }

    /// The HMAC of the content that is recorded under the name of `input`.
    pub(super) fn content_of(&self, input: &InputFingerprint) -> Option<&str> {
        self.entries.get(&input.name).map(String::as_str)
    }

    pub(super) fn set(&mut self, input: &InputFingerprint, content: &str) {
        self.entries.insert(input.name.clone(), content.to_owned());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether it has an input that `other` lacks.
    pub(super) fn has_more_than(&self, other: &Self) -> bool {
        self.entries.keys().any(|name| !other.entries.contains_key(name))
    }
}

impl Display for ConsumerFingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> =
            self.entries.iter().map(|(name, content)| format!("{name}={content}")).collect();
        write!(f, "{VERSION}:{}:{}", self.key_id, entries.join(","))
    }
}

impl FingerprintKey {
    pub(super) fn new(bytes: &[u8]) -> Self {
        let mut key = Self { hmac: hmac::Key::new(hmac::HMAC_SHA256, bytes), id: String::new() };
        key.id = key.sign(4, ["id"]);
        key
    }

    /// Fingerprints one input of the consumer that has `uid`. `content` holds its keys and values.
    pub(super) fn entry<'a>(
        &self,
        uid: &'a str,
        name: &[&'a str],
        content: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> InputFingerprint {
        let head = |purpose| [purpose, uid].into_iter().chain(name.iter().copied());
        let pairs = content.into_iter().flat_map(|(key, value)| [key, value]);
        InputFingerprint {
            name: self.sign(6, head("name")),
            content: self.sign(12, head("content").chain(pairs)),
        }
    }

    /// Short HMACs of the names of a source's keys, which show later whether one was removed. A
    /// source with many keys gets one for all of them, so that the annotation stays small.
    pub(super) fn key_tags(&self, uid: &str, keys: &[&str]) -> BTreeSet<String> {
        let group_size = if keys.len() > MAX_KEY_TAGS { keys.len() } else { 1 };
        let tag =
            |keys: &[&str]| self.sign(4, ["keys", uid].into_iter().chain(keys.iter().copied()));
        keys.chunks(group_size).map(tag).collect()
    }

    pub(super) fn fingerprint<'a>(
        &self,
        entries: impl IntoIterator<Item = &'a InputFingerprint>,
    ) -> ConsumerFingerprint {
        let entries = entries.into_iter().map(|entry| (entry.name.clone(), entry.content.clone()));
        ConsumerFingerprint { key_id: self.id.clone(), entries: entries.collect() }
    }

    /// Returns `None` for a fingerprint that was made with another key, or by a later release.
    pub(super) fn parse(&self, annotation: &str) -> Option<ConsumerFingerprint> {
        let entries = annotation.strip_prefix(&format!("{VERSION}:{}:", self.id))?;
        let entries = entries.split(',').filter_map(|entry| entry.split_once('='));
        let entries = entries.map(|(name, content)| (name.to_owned(), content.to_owned()));
        Some(ConsumerFingerprint { key_id: self.id.clone(), entries: entries.collect() })
    }

    /// Returns the first `length` bytes of the HMAC, in hexadecimal.
    fn sign<'a>(&self, length: usize, parts: impl IntoIterator<Item = &'a str>) -> String {
        let mut context = hmac::Context::with_key(&self.hmac);
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part.as_bytes());
        }
        text::hex(context.sign().as_ref().get(..length).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fingerprints are stored on users' objects: if this changes, an upgrade restarts them all.
    /// The value was worked out with Python's `hmac`.
    #[test]
    fn version_1_stays_as_it_is() {
        let key = FingerprintKey::new(&[7; 32]);
        let entry =
            key.entry("uid", &["secret/a/db (password)", "start"], [("password", "aHVudGVyMg==")]);
        assert_eq!(
            key.fingerprint([&entry]).to_string(),
            "1:ef94d101:d4f6588c559d=fdd9725a1d7c3c49b03c9021"
        );
    }

    #[test]
    fn neither_a_moved_boundary_nor_another_consumer_gives_the_same() {
        let key = FingerprintKey::new(&[7; 32]);
        let entry = |uid, pair| key.entry(uid, &["secret/a/db"], [pair]).content;
        assert_ne!(entry("one", ("ab", "c")), entry("one", ("a", "bc")));
        assert_ne!(entry("one", ("ab", "c")), entry("two", ("ab", "c")));
    }
}
