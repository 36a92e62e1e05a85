//! The CAs, their keys and the phase, in one record so that they change in one step.

use std::fmt::Display;

use super::{Authority, Plan, Policy, RetiredCa, State, Step};
use crate::gate::Phase;
use crate::issue::{self, Issued};
use crate::read::Contents;
use crate::record::{self, Record};
use crate::{Certificate, Fingerprint, PrivateKey, Problem, duration, text};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaStore {
    pub phase: Phase,
    pub since: Timestamp,
    pub newest: StoredCa,
    pub previous: Vec<StoredCa>,
    /// A CA joins these when `Retiring` begins.
    pub retired: Vec<RetiredCa>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredCa {
    pub certificate: Certificate,
    pub key: Option<PrivateKey>,
}

/// A new state that has not been stored yet.
pub struct Transition {
    pub store: CaStore,
    /// The line to log once the state is stored.
    pub line: String,
    /// Whether a CA was made.
    pub is_new: bool,
    /// Whether a CA was adopted, or a key was lost.
    pub is_unusual: bool,
}

impl CaStore {
    /// Reads a stored record. `fix` is the advice for one that is damaged.
    pub fn decode(source: impl Display, bytes: &[u8], fix: &str) -> Result<Self, Problem> {
        let file: StateRecord = record::decode(&source, bytes, fix)?;
        let read =
            |stored: &PemCa| stored.read().map_err(|detail| record::damaged(&source, detail, fix));
        let previous = file.previous.iter().map(read).collect::<Result<_, _>>()?;
        let (newest, retired) = (read(&file.newest)?, file.retired);
        Ok(Self { phase: file.phase, since: file.since, newest, previous, retired })
    }

    pub fn record(&self) -> impl Record + use<> {
        let stored = |ca: &StoredCa| PemCa {
            certificate: ca.certificate.to_pem(),
            key: ca.key.as_ref().map(PrivateKey::to_pem),
        };
        StateRecord {
            phase: self.phase,
            since: self.since,
            newest: stored(&self.newest),
            previous: self.previous.iter().map(stored).collect(),
            retired: self.retired.clone(),
        }
    }

    /// Applies the first step of `plan` to `known`, if that step changes the state. `published` are
    /// the CAs in the bundles, which the plan may adopt.
    pub fn after(
        known: Option<&Self>,
        plan: &Plan,
        policy: Policy,
        published: &[Certificate],
        now: Timestamp,
    ) -> Result<Option<Transition>, Problem> {
        let (phase, newest, previous) = match (plan.steps.first(), known) {
            (Some(Step::NewAuthority { phase, previous }), _) => {
                let Issued { certificate, key } = issue::authority(policy.lifetime, now)?;
                (*phase, StoredCa { certificate, key: Some(key) }, previous)
            }
            (Some(Step::Advance(state)), Some(known)) => {
                (state.phase, known.newest.clone(), &state.previous)
            }
            _ => return Ok(None),
        };
        let stored = |old: &Authority| known.and_then(|known| known.find(old.id));
        let kept = |old: &Authority| {
            let adopted = || {
                let certificate = published.iter().find(|ca| ca.fingerprint() == old.id)?.clone();
                Some(StoredCa { certificate, key: None })
            };
            let ca = stored(old).cloned().or_else(adopted)?;
            Some(StoredCa { key: ca.key.filter(|_| old.has_key), ..ca })
        };
        let is_new = known.is_none_or(|known| known.newest != newest);
        let (ca, reason) = (&newest.certificate, text::printable(&plan.reason));
        let mut line = if is_new {
            let life = duration::format(ca.validity().lifetime());
            format!("{phase}: made {}, good for {life}, because {reason}", ca.subject().short())
        } else {
            format!("{phase}: {reason}")
        };
        if plan.short_cut {
            line += "; consumers that lag will fail handshakes until they reload";
        }
        let is_unusual = previous.iter().any(|old| stored(old).is_none())
            || known.is_some_and(|known| is_new && known.newest.key.is_none());
        let since = duration::whole_second(now);
        let previous: Vec<_> = previous.iter().filter_map(kept).collect();
        let mut store = Self { phase, since, newest, previous, retired: Vec::new() };
        let leaving = store.previous.iter().map(|ca| RetiredCa {
            certificate: ca.certificate.clone(),
            was_compromised: plan.retires_compromised,
        });
        let retired = known.map(|known| known.retired.as_slice()).unwrap_or_default();
        store.retired = RetiredCa::list_after(retired, leaving, &store.bundle(), now);
        Ok(Some(Transition { store, line, is_new, is_unusual }))
    }

    pub fn state(&self) -> State {
        let authority = |ca: &StoredCa| Authority {
            has_key: ca.key.is_some(),
            ..Authority::of(&ca.certificate)
        };
        State {
            phase: self.phase,
            newest: authority(&self.newest),
            previous: self.previous.iter().map(authority).collect(),
        }
    }

    /// All the CAs, oldest first.
    pub fn all(&self) -> impl Iterator<Item = &StoredCa> {
        self.previous.iter().chain([&self.newest])
    }

    pub fn certificates(&self) -> Vec<Certificate> {
        self.all().map(|ca| ca.certificate.clone()).collect()
    }

    pub fn find(&self, id: Fingerprint) -> Option<&StoredCa> {
        self.all().find(|ca| ca.certificate.fingerprint() == id)
    }

    pub fn signer(&self, id: Fingerprint) -> Option<Issued> {
        let StoredCa { certificate, key } = self.find(id)?.clone();
        Some(Issued { certificate, key: key? })
    }

    /// What every `ca.crt` should hold.
    pub fn bundle(&self) -> Vec<Certificate> {
        self.state()
            .trusted()
            .filter_map(|trusted| Some(self.find(trusted.id)?.certificate.clone()))
            .collect()
    }

    pub fn issuer_of(&self, leaf: &Certificate) -> Option<Fingerprint> {
        self.all()
            .find(|ca| leaf.is_issued_by(&ca.certificate))
            .map(|ca| ca.certificate.fingerprint())
    }
}

#[derive(Serialize, Deserialize)]
struct StateRecord {
    phase: Phase,
    since: Timestamp,
    newest: PemCa,
    previous: Vec<PemCa>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    retired: Vec<RetiredCa>,
}

impl Record for StateRecord {
    const VERSION: u32 = 1;
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PemCa {
    certificate: String,
    /// `null` means that the CA has no key. A missing field means that the record is damaged.
    #[serde(deserialize_with = "Option::deserialize")]
    key: Option<Zeroizing<String>>,
}

impl PemCa {
    fn read(&self) -> Result<StoredCa, &'static str> {
        let parse = |pem: &str| Contents::parse("", pem.as_bytes(), None).unwrap_or_default();
        let certificate = parse(&self.certificate)
            .certificates
            .pop()
            .ok_or("a CA's certificate is unreadable")?;
        let key = self
            .key
            .as_ref()
            .map(|pem| parse(pem).keys.pop().ok_or("a CA's key is unreadable"))
            .transpose()?;
        if key.as_ref().is_some_and(|key| {
            !key.belongs_to(&certificate) || !certificate.is_issued_by(&certificate)
        }) {
            return Err("a CA's key and certificate do not match");
        }
        Ok(StoredCa { certificate, key })
    }
}
