//! What a file's name says of it.

use std::path::{Path, PathBuf};

/// Ordered by how much may be expected of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Expect {
    /// It is looked into, but nothing about it is a problem.
    Nothing,
    /// It should be readable, whatever it holds.
    Readable,
    Certificate,
}

pub(super) fn expect(path: &Path) -> Expect {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    match name.rsplit('.').next().unwrap_or_default() {
        "crt" | "cer" | "cert" | "p12" | "pfx" | "p7b" | "p7c" => Expect::Certificate,
        "pem" if matches!(&*name, "cert.pem" | "fullchain.pem" | "chain.pem" | "ca.pem") => {
            Expect::Certificate
        }
        "pem" | "der" | "jks" | "kubeconfig" => Expect::Readable,
        _ => Expect::Nothing,
    }
}

/// Where the common layouts keep the key of the certificate at `path`.
pub(super) fn keys_beside(path: &Path) -> Vec<PathBuf> {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return Vec::new() };
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let mut names = match (stem, extension) {
        ("cert", "") => vec!["key".to_owned()],
        ("cert" | "fullchain", "pem") => vec!["privkey.pem".to_owned(), "key.pem".to_owned()],
        (_, "pem") => vec![format!("{}-key.pem", stem.strip_suffix("-cert").unwrap_or(stem))],
        (_, "crt" | "cer" | "cert" | "der" | "p7b") => Vec::new(),
        _ => return Vec::new(),
    };
    names.push(format!("{stem}.key"));
    names.into_iter().map(|name| path.with_file_name(name)).collect()
}
