//! A record with signatures by the cluster CA's key, which only control-plane nodes have.

use std::fmt::Display;

use certshift_core::issue::{is_message_signed_by, sign_message};
use certshift_core::record::{self, Record};
use certshift_core::{Certificate, PrivateKey, Problem, text};
use serde::{Deserialize, Serialize};

/// A record has one signature for the old CA and one for the new. More would only cost time.
const MAX_SIGNATURES: usize = 4;

pub trait Signable: Record {
    /// Is signed along, so that a signature for one kind of record is useless for another.
    const CONTEXT: &str;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signed<T> {
    content: T,
    envelope: Envelope,
}

/// The content stays text, so that fields of a later release are signed and verified too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Envelope {
    content: String,
    signatures: Vec<String>,
}

impl<T: Signable> Signed<T> {
    pub fn new(content: T, keys: &[PrivateKey]) -> Result<Self, Problem> {
        let line = record::encode_line(&content);
        let message = message::<T>(&line);
        let signatures =
            keys.iter().map(|key| Ok(text::hex(&sign_message(key, message.as_bytes())?)));
        let signatures = signatures.collect::<Result<_, Problem>>()?;
        Ok(Self { content, envelope: Envelope { content: line, signatures } })
    }

    /// Reads the record and verifies nothing. `fix` is the advice for a damaged one.
    pub fn decode(source: impl Display, text: &str, fix: &str) -> Result<Self, Problem> {
        let envelope: Envelope = record::decode(&source, text.as_bytes(), fix)?;
        Ok(Self { content: record::decode(source, envelope.content.as_bytes(), fix)?, envelope })
    }

    pub fn is_from_later_release(text: &str) -> bool {
        let envelope = record::decode_line::<Envelope>(text);
        record::is_from_later_release::<Envelope>(text.as_bytes())
            || envelope.is_some_and(|it| record::is_from_later_release::<T>(it.content.as_bytes()))
    }

    pub fn encode(&self) -> String {
        record::encode_line(&self.envelope)
    }

    pub fn content(&self) -> &T {
        &self.content
    }

    pub fn is_signed_by<'a>(&self, cas: impl IntoIterator<Item = &'a Certificate>) -> bool {
        let message = message::<T>(&self.envelope.content);
        let signatures = self.envelope.signatures.iter().take(MAX_SIGNATURES);
        let signatures: Vec<_> = signatures.filter_map(|hex| text::unhex(hex)).collect();
        let mut cas = cas.into_iter();
        cas.any(|ca| signatures.iter().any(|it| is_message_signed_by(ca, message.as_bytes(), it)))
    }
}

impl Record for Envelope {
    const VERSION: u32 = 1;
}

fn message<T: Signable>(content: &str) -> String {
    format!("{}\n{content}", T::CONTEXT)
}
