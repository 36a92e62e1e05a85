//! The CAs, their keys and the phase, in one file so that they change in one step.

use std::path::{Path, PathBuf};

use certshift_core::issue::Issued;
use certshift_core::read::Contents;
use certshift_core::rotation::{Authority, Phase, State};
use certshift_core::{Certificate, Fingerprint, PrivateKey, Problem};
use certshift_ops::versioned;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::report;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Store {
    pub(super) phase: Phase,
    pub(super) since: Timestamp,
    pub(super) newest: Ca,
    pub(super) previous: Vec<Ca>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Ca {
    pub(super) certificate: Certificate,
    pub(super) key: Option<PrivateKey>,
}

impl Store {
    pub(super) fn path(state_dir: &Path) -> PathBuf {
        state_dir.join("state.json")
    }

    /// `None` only where `run` has never stored a CA.
    pub(super) fn load(state_dir: &Path) -> Result<Option<Self>, Problem> {
        let fix = "restore it from a backup; or move the whole state folder away, and run will rotate to a new CA";
        Self::read(state_dir).map_err(|problem| {
            if problem.message.starts_with("is damaged") { problem.with_fix(fix) } else { problem }
        })
    }

    fn read(state_dir: &Path) -> Result<Option<Self>, Problem> {
        let path = Self::path(state_dir);
        let Some(file) = versioned::read::<File>(&path)? else {
            let was_used = report::path(state_dir).exists();
            return if was_used {
                Err(versioned::damaged(&path, "it is missing from a folder that was in use"))
            } else {
                Ok(None)
            };
        };
        let read =
            |stored: &StoredCa| stored.read().map_err(|detail| versioned::damaged(&path, detail));
        let previous = file.previous.iter().map(read).collect::<Result<_, _>>()?;
        Ok(Some(Self {
            phase: file.phase,
            since: file.since,
            newest: read(&file.newest)?,
            previous,
        }))
    }

    pub(super) fn save(&self, state_dir: &Path) -> Result<(), Problem> {
        let stored = |ca: &Ca| StoredCa {
            certificate: ca.certificate.to_pem(),
            key: ca.key.as_ref().map(PrivateKey::to_pem),
        };
        let file = File {
            phase: self.phase,
            since: self.since,
            newest: stored(&self.newest),
            previous: self.previous.iter().map(stored).collect(),
        };
        versioned::write(&Self::path(state_dir), &file)
    }

    pub(super) fn state(&self) -> State {
        let authority = |ca: &Ca| Authority::of(&ca.certificate, ca.key.is_some());
        State {
            phase: self.phase,
            newest: authority(&self.newest),
            previous: self.previous.iter().map(authority).collect(),
        }
    }

    /// Oldest first.
    pub(super) fn all(&self) -> impl Iterator<Item = &Ca> {
        self.previous.iter().chain([&self.newest])
    }

    pub(super) fn find(&self, id: Fingerprint) -> Option<&Ca> {
        self.all().find(|ca| ca.certificate.fingerprint() == id)
    }

    pub(super) fn signer(&self, id: Fingerprint) -> Option<Issued> {
        let Ca { certificate, key } = self.find(id)?.clone();
        Some(Issued { certificate, key: key? })
    }

    /// What every `ca.crt` should hold.
    pub(super) fn bundle(&self) -> Vec<Certificate> {
        self.state()
            .trusted()
            .filter_map(|trusted| Some(self.find(trusted.id)?.certificate.clone()))
            .collect()
    }

    pub(super) fn issuer_of(&self, leaf: &Certificate) -> Option<Fingerprint> {
        self.all()
            .find(|ca| leaf.is_issued_by(&ca.certificate))
            .map(|ca| ca.certificate.fingerprint())
    }
}

#[derive(Serialize, Deserialize)]
struct File {
    phase: Phase,
    since: Timestamp,
    newest: StoredCa,
    previous: Vec<StoredCa>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredCa {
    certificate: String,
    /// `null` says that there is none; a missing field is damage.
    #[serde(deserialize_with = "Option::deserialize")]
    key: Option<Zeroizing<String>>,
}

impl StoredCa {
    fn read(&self) -> Result<Ca, &'static str> {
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
        Ok(Ca { certificate, key })
    }
}
