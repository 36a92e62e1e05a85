//! A certificate as `check` and `node check` list it.

use std::path::PathBuf;
use std::sync::Arc;

use certshift_core::{Certificate, CertificateSummary, Code, rfc3339};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::Endpoint;

#[derive(Clone, Debug)]
pub struct ListedCertificate {
    pub origin: Arc<Origin>,
    pub certificate: Certificate,
    /// The earliest expiry in the certificate's chain.
    pub expires: Timestamp,
    /// The code of the certificate's most severe problem.
    pub status: Option<Code>,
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
            notes: certificate.defects().iter().map(ToString::to_string).collect(),
        };
        json.serialize(serializer)
    }
}

/// Where a certificate was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File(PathBuf),
    /// A `cluster` or `user` entry of a kubeconfig.
    Embedded {
        file: PathBuf,
        kind: KubeconfigEntry,
        name: String,
    },
    Endpoint(Endpoint),
    Secret {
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
            Self::Embedded { file, kind, name } => write!(f, "{} ({kind} {name})", file.display()),
            Self::Endpoint(endpoint) => endpoint.fmt(f),
            Self::Secret { namespace, name, key } => write!(f, "secret/{namespace}/{name} ({key})"),
            Self::Bundle { kind, name, entry } => {
                write!(f, "{}/{name}", kind.to_lowercase())?;
                entry.iter().try_for_each(|entry| write!(f, " ({entry})"))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KubeconfigEntry {
    Cluster,
    User,
}

impl std::fmt::Display for KubeconfigEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Cluster => "cluster",
            Self::User => "user",
        })
    }
}
