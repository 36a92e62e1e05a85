//! A certificate as `check` and `node check` list it.

use std::path::PathBuf;
use std::sync::Arc;

use certshift_core::{Certificate, CertificateSummary, Code, rfc3339};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::probe::Server;

#[derive(Clone, Debug)]
pub struct ListedCertificate {
    pub origin: Arc<Origin>,
    pub certificate: Certificate,
    /// The earliest expiry in the certificate's chain.
    pub expires: Timestamp,
    /// The code of the certificate's most severe problem.
    pub status: Option<Code>,
    /// Why its faults are no problem, if they are not.
    pub note: Option<&'static str>,
}

impl ListedCertificate {
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let defects = self.certificate.defects().iter().map(ToString::to_string);
        defects.chain(self.note.map(str::to_owned))
    }
}

impl Serialize for ListedCertificate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json {
            #[serde(flatten)]
            record: CertificateSummary,
            #[serde(serialize_with = "rfc3339")]
            expires: Timestamp,
            status: &'static str,
            ca: bool,
            key: String,
            names: Vec<String>,
            notes: Vec<String>,
        }
        let certificate = &self.certificate;
        let json = Json {
            record: CertificateSummary::new(self.origin.to_string(), certificate),
            expires: self.expires,
            status: self.status.map_or("ok", Code::as_str),
            ca: certificate.is_ca(),
            key: certificate.key_algorithm().to_string(),
            names: certificate.alt_names().iter().map(ToString::to_string).collect(),
            notes: self.notes().collect(),
        };
        json.serialize(serializer)
    }
}

/// Where a certificate was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File(PathBuf),
    /// An entry of a kubeconfig, or of a JSON store such as Traefik's `acme.json`.
    Embedded {
        parent: Arc<Origin>,
        kind: EntryKind,
        name: String,
    },
    Endpoint(Server),
    Secret {
        namespace: String,
        name: String,
        key: String,
    },
    ConfigMap {
        namespace: String,
        name: String,
        key: String,
    },
    /// A caBundle. `entry` is the webhook, in a configuration of several.
    Bundle {
        kind: &'static str,
        name: String,
        entry: Option<String>,
    },
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Embedded { parent, kind: EntryKind::Json, name } => {
                write!(f, "{parent} ({name})")
            }
            Self::Embedded { parent, kind, name } => write!(f, "{parent} ({kind} {name})"),
            Self::Endpoint(server) => server.fmt(f),
            Self::Secret { namespace, name, key } => write!(f, "secret/{namespace}/{name} ({key})"),
            Self::ConfigMap { namespace, name, key } => {
                write!(f, "configmap/{namespace}/{name} ({key})")
            }
            Self::Bundle { kind, name, entry } => {
                write!(f, "{}/{name}", kind.to_lowercase())?;
                entry.iter().try_for_each(|entry| write!(f, " ({entry})"))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Cluster,
    User,
    Json,
}

impl std::fmt::Display for EntryKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Cluster => "cluster",
            Self::User => "user",
            Self::Json => "json",
        })
    }
}
