//! Comparing the chain that a server sends with the one that it should have loaded.

use std::fmt::Display;

use certshift_core::path::IssuerIndex;
use certshift_core::{AltName, Certificate, Code, Identity, Problem};

use super::handshake::ServedChain;

#[derive(Clone, Debug)]
pub struct ExpectedChain {
    pub leaf: Certificate,
    /// The leaf's issuers in its file, without roots, which a server need not send.
    pub intermediates: Vec<Certificate>,
}

/// How a served chain differs from the expected one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    Leaf {
        served: Certificate,
        stored: Certificate,
    },
    /// The server sends this intermediate, and the file does not have it.
    OtherIntermediate(Certificate),
    MissingIntermediate(Certificate),
}

impl ExpectedChain {
    /// `stored` is what the leaf's file holds, in any order.
    pub fn new(leaf: &Certificate, stored: &[Certificate]) -> Self {
        Self { leaf: leaf.clone(), intermediates: IssuerIndex::new(stored).intermediates_of(leaf) }
    }

    /// If the file has no intermediate, the server may take them from another file, so any will do.
    pub fn difference(&self, served: &ServedChain) -> Option<Difference> {
        if served.leaf != self.leaf {
            let (served, stored) = (served.leaf.clone(), self.leaf.clone());
            return Some(Difference::Leaf { served, stored });
        }
        if self.intermediates.is_empty() {
            return None;
        }
        let sent = Self::new(&served.leaf, &served.others).intermediates;
        let other = sent.iter().find(|each| !self.intermediates.contains(each));
        let missing = self.intermediates.iter().find(|each| !served.others.contains(each));
        let other = other.cloned().map(Difference::OtherIntermediate);
        other.or(missing.cloned().map(Difference::MissingIntermediate))
    }
}

impl From<&Identity> for ExpectedChain {
    fn from(identity: &Identity) -> Self {
        let intermediates = identity.chain().skip(1).cloned().collect();
        Self { leaf: identity.leaf().clone(), intermediates }
    }
}

impl Difference {
    /// Completes a sentence that begins with the server. `file` is what it should have loaded.
    pub fn describe(&self, file: impl Display) -> String {
        match self {
            Self::Leaf { served, stored } => {
                format!("serves another certificate ({served}) than {file} holds ({stored})")
            }
            Self::OtherIntermediate(served) => {
                format!("serves an intermediate ({served}) that {file} does not hold")
            }
            Self::MissingIntermediate(stored) => {
                format!("does not serve the intermediate ({stored}) that {file} holds")
            }
        }
    }

    pub fn problem(&self, server: impl Display, file: impl Display) -> Problem {
        let fix = "reload or restart the program, or check which file it reads";
        Problem::new(Code::Stale, server, self.describe(file), fix)
    }
}

/// Returns a DNS name of `leaf` to use as the SNI, unless `host` is one of them already. A server
/// with several certificates sends the right one only for such a name.
pub fn fallback_server_name(leaf: &Certificate, host: &str) -> Option<String> {
    let is_host = |name: &AltName| matches!(name, AltName::Dns(name) if name == host);
    let first = leaf.alt_names().iter().find_map(|name| match name {
        AltName::Dns(name) => Some(name.replacen('*', "certshift", 1)),
        AltName::Ip(_) | AltName::Uri(_) => None,
    });
    first.filter(|_| !leaf.alt_names().iter().any(is_host))
}
