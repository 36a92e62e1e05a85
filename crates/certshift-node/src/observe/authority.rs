//! Reads one of the node's CAs, with the keys that may belong to it.

use std::path::Path;

use certshift_core::issue::Issued;
use certshift_core::{Certificate, Code, PrivateKey, Problem};

use super::certificate_file::AuthorityFiles;
use crate::names::CertificateName;
use crate::root::NodeRoot;

pub(crate) struct Authority {
    pub(crate) name: CertificateName,
    /// The path of the CA file, for messages.
    pub(crate) source: String,
    /// All the certificates in the file, which may be a bundle.
    pub(crate) certificates: Vec<Certificate>,
    keys: Vec<PrivateKey>,
    /// The problem to report if none of the keys belongs to the CA that has to sign.
    missing_key: Problem,
}

impl Authority {
    pub(super) fn read(root: &NodeRoot, files: &AuthorityFiles) -> Result<Self, Problem> {
        let source = root.display(&files.certificate);
        let certificates = read_certificates(root, &files.certificate).map_err(|problem| {
            problem.with_fix("copy it from another control-plane node, or from a backup")
        })?;
        let key_files: Vec<_> = files
            .keys
            .iter()
            .filter(|path| root.exists(path))
            .map(|path| (path, read_keys(root, path)))
            .collect();

        let fix = "renew through whoever holds the CA, or put its key here";
        let missing_key = match key_files.first() {
            Some((_, Err(unreadable))) => unreadable.clone(),
            Some((path, Ok(_))) => {
                let message = format!("is not the key of the CA in {source} that signs");
                Problem::new(Code::KeyMismatch, root.display(path), message, fix)
            }
            None => {
                let path = files.keys.first().map(|path| root.display(path)).unwrap_or_default();
                Problem::new(Code::ExternalCa, path, "is not here (an external CA)", fix)
            }
        };
        let keys = key_files.into_iter().filter_map(|(_, keys)| keys.ok()).flatten().collect();
        Ok(Self { name: files.name, source, certificates, keys, missing_key })
    }

    /// Returns the CA certificate that issued `child`. If the CA was reissued with the same key,
    /// several fit, and the one that expires last is returned.
    pub(super) fn issuer_of(&self, child: &Certificate) -> Option<&Certificate> {
        self.certificates
            .iter()
            .filter(|ca| child.is_issued_by(ca))
            .max_by_key(|ca| ca.validity().not_after)
    }

    /// Returns a problem if there is a key file that cannot sign for any CA in the file.
    pub(crate) fn key_problem(&self) -> Option<&Problem> {
        let has_key = self.certificates.iter().any(|ca| self.signer(ca).is_ok());
        Some(&self.missing_key).filter(|problem| !has_key && problem.code != Code::ExternalCa)
    }

    /// Returns the CA whose key is on this node, in its latest certificate.
    pub(crate) fn signing(&self) -> Result<Issued, Problem> {
        let usable = self.certificates.iter().filter_map(|ca| self.signer(ca).ok());
        let latest = usable.max_by_key(|it| it.certificate.validity().not_after);
        latest.ok_or_else(|| self.missing_key.clone())
    }

    /// Pairs one of this CA's certificates with its key.
    pub(crate) fn signer(&self, certificate: &Certificate) -> Result<Issued, Problem> {
        let key = self
            .keys
            .iter()
            .find(|key| key.belongs_to(certificate))
            .ok_or_else(|| self.missing_key.clone())?;
        Ok(Issued { certificate: certificate.clone(), key: key.clone() })
    }
}

fn read_certificates(root: &NodeRoot, path: &Path) -> Result<Vec<Certificate>, Problem> {
    Ok(root.read_contents(path)?.require_certificates()?.to_vec())
}

fn read_keys(root: &NodeRoot, path: &Path) -> Result<Vec<PrivateKey>, Problem> {
    Ok(root.read_contents(path)?.require_keys()?.to_vec())
}
