//! Guessing from a file's name what it holds, and where its key is.

use std::path::{Path, PathBuf};

/// What a file should hold, which decides whether anything else in it is a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExpectedContent {
    /// The file is searched for certificates, but failing to read it is not a problem.
    Anything,
    /// The file must parse, but need not hold a certificate.
    Parsable,
    Certificate,
}

impl ExpectedContent {
    pub(crate) fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match name.rsplit('.').next().unwrap_or_default() {
            "crt" | "cer" | "cert" | "p12" | "pfx" | "p7b" | "p7c" => Self::Certificate,
            "pem" if matches!(&*name, "cert.pem" | "fullchain.pem" | "chain.pem" | "ca.pem") => {
                Self::Certificate
            }
            "pem" | "der" | "crl" | "jks" | "kubeconfig" => Self::Parsable,
            _ => Self::Anything,
        }
    }
}

/// The names under which common layouts keep a certificate's CA beside it.
pub(crate) const CA_FILE_NAMES: [&str; 5] =
    ["ca.crt", "ca.pem", "chain.pem", "ca-cert.pem", "root-cert.pem"];

/// The names of the certificates that those CA files belong to.
pub(crate) const CHAIN_FILE_NAMES: [&str; 4] =
    ["tls.crt", "cert.pem", "fullchain.pem", "cert-chain.pem"];

pub(crate) fn is_backup(name: &str) -> bool {
    let mut suffixes = name.split('.').skip(1);
    name.ends_with('~')
        || suffixes.any(|it| matches!(it, "bak" | "backup" | "old" | "orig" | "save"))
}

/// Whether this is the store of Traefik or of k3s.
pub(crate) fn is_json_store(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name == "dynamic-cert.json" || (name.contains("acme") && name.ends_with(".json"))
}

/// Returns the paths at which common layouts keep the key of the certificate at `path`.
pub(crate) fn keys_beside(path: &Path) -> Vec<PathBuf> {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return Vec::new() };
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let mut names = match (stem, extension) {
        ("cert", "") => vec!["key".to_owned()],
        ("cert" | "fullchain", "pem") => vec!["privkey.pem".to_owned(), "key.pem".to_owned()],
        ("crt" | "cert-chain", "pem") => vec!["key.pem".to_owned()],
        (_, "pem") => vec![format!("{}-key.pem", stem.strip_suffix("-cert").unwrap_or(stem))],
        (_, "crt" | "cer" | "cert" | "der" | "p7b") => Vec::new(),
        _ => return Vec::new(),
    };
    names.push(format!("{stem}.key"));
    names.into_iter().map(|name| path.with_file_name(name)).collect()
}
