//! The node's CAs, and whether each can sign here.

use certshift_core::issue::Issued;
use certshift_core::{Certificate, Code, PrivateKey, Problem};

use crate::Root;
use crate::observe::layout::AuthorityFiles;

pub(crate) struct Authority {
    pub(crate) name: &'static str,
    pub(crate) source: String,
    /// The file may be a bundle.
    pub(crate) certificates: Vec<Certificate>,
    keys: Vec<PrivateKey>,
    /// Why it cannot sign, should none of the keys fit.
    keyless: Problem,
}

impl Authority {
    pub(crate) fn read(root: &Root, files: &AuthorityFiles) -> Result<Self, Problem> {
        let source = root.show(&files.certificate);
        let certificates = root
            .contents(&files.certificate)
            .and_then(|contents| contents.require_certificates().map(<[_]>::to_vec));
        let certificates = certificates.map_err(|problem| {
            problem.with_fix("copy it from another control-plane node, or from a backup")
        })?;

        let present: Vec<_> = files.keys.iter().filter(|path| root.has(path)).collect();
        let read: Vec<_> = present
            .iter()
            .map(|path| {
                root.contents(path).and_then(|contents| contents.require_keys().map(<[_]>::to_vec))
            })
            .collect();
        let fix = "renew through whoever holds the CA, or put its key here";
        let keyless = match (present.first(), read.first()) {
            (_, Some(Err(unreadable))) => unreadable.clone(),
            (Some(path), _) => Problem::new(
                Code::KeyMismatch,
                root.show(path),
                format!("is not the key of the CA in {source} that signs"),
                fix,
            ),
            (None, _) => {
                let key = files.keys.first().map(|path| root.show(path)).unwrap_or_default();
                Problem::new(Code::ExternalCa, key, "is not here (an external CA)", fix)
            }
        };
        Ok(Self {
            name: files.name,
            source,
            certificates,
            keys: read.into_iter().flatten().flatten().collect(),
            keyless,
        })
    }

    /// Of several editions of one CA, the one that lasts longest.
    pub(crate) fn issuer_of(&self, child: &Certificate) -> Option<&Certificate> {
        self.certificates
            .iter()
            .filter(|ca| child.is_issued_by(ca))
            .max_by_key(|ca| ca.validity().not_after)
    }

    pub(crate) fn signer(&self, certificate: &Certificate) -> Result<Issued, Problem> {
        let key = self
            .keys
            .iter()
            .find(|key| key.belongs_to(certificate))
            .ok_or_else(|| self.keyless.clone())?;
        Ok(Issued { certificate: certificate.clone(), key: key.clone() })
    }
}
