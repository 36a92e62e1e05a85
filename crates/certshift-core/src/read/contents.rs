//! What was read from one file, and the errors for a file that lacks what is wanted.

use std::fmt::Display;

use crate::{Certificate, Code, Crl, PrivateKey, Problem};

pub(super) const MAX_OBJECTS: usize = 10_000;

/// The certificates, keys and CRLs of one file.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub source: String,
    pub certificates: Vec<Certificate>,
    /// OpenSSL's `TRUSTED CERTIFICATE`s that are marked as rejected. They must never be trusted.
    pub rejected: Vec<Certificate>,
    pub keys: Vec<PrivateKey>,
    pub crls: Vec<Crl>,
    /// Why an encrypted part could not be decrypted. This matters only to a caller who needs that
    /// part.
    pub locked: Option<Problem>,
    /// What else was recognised, for the message when the wanted thing is absent.
    pub other: Option<OtherContent>,
    pub(super) encrypted_keys: usize,
    pub(super) skips_decryption: bool,
}

/// Things that get mistaken for a certificate or a private key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherContent {
    Request,
    PublicKey,
    SshKey,
    Parameters,
    /// A PKCS#12 file that could not be decrypted.
    Archive,
}

impl Contents {
    /// The first certificate that issued none of the others.
    pub fn leaf(&self) -> Option<&Certificate> {
        let issuers: std::collections::HashSet<_> = self
            .certificates
            .iter()
            .filter(|child| !child.is_self_issued())
            .map(Certificate::issuer)
            .collect();
        let unused = || {
            self.certificates.iter().filter(|certificate| !issuers.contains(certificate.subject()))
        };
        unused()
            .find(|certificate| !certificate.is_ca())
            .or_else(|| unused().next())
            .or(self.certificates.first())
    }

    pub fn require_certificates(&self) -> Result<&[Certificate], Problem> {
        match &self.locked {
            _ if !self.certificates.is_empty() => Ok(&self.certificates),
            Some(locked) if self.other == Some(OtherContent::Archive) => Err(locked.clone()),
            _ if self.other == Some(OtherContent::Request) => Err(self.lacks(
                "a certificate",
                "have a CA sign the request, and use the certificate that it returns",
            )),
            _ => Err(self.lacks("a certificate", "name the file that has the certificate")),
        }
    }

    pub fn require_keys(&self) -> Result<&[PrivateKey], Problem> {
        match &self.locked {
            _ if !self.keys.is_empty() => Ok(&self.keys),
            Some(locked) => Err(locked.clone()),
            None => Err(self.lacks("a private key", "name the file that has the private key")),
        }
    }

    pub fn require_crls(&self) -> Result<&[Crl], Problem> {
        if self.crls.is_empty() {
            return Err(self.lacks("a revocation list", "name a file that has an X509 CRL"));
        }
        Ok(&self.crls)
    }

    fn lacks(&self, wanted: &str, fix: &str) -> Problem {
        let held = match self.other {
            Some(OtherContent::Request) => "a certificate signing request",
            Some(OtherContent::PublicKey) => "a public key",
            Some(OtherContent::SshKey) => "an OpenSSH key",
            _ if !self.certificates.is_empty() => "a certificate",
            _ if !self.keys.is_empty() || self.locked.is_some() => "a private key",
            _ if !self.crls.is_empty() => "a revocation list",
            _ if !self.rejected.is_empty() => "a certificate marked as rejected",
            Some(OtherContent::Parameters) => "key parameters",
            Some(OtherContent::Archive) | None => {
                return self.unreadable(format!("does not hold {wanted}"), fix);
            }
        };
        self.unreadable(format!("holds {held}, not {wanted}"), fix)
    }

    pub(super) fn unreadable(&self, message: impl Display, fix: impl Display) -> Problem {
        Problem::new(Code::Unreadable, &self.source, message, fix)
    }

    pub(super) fn truncated(&self, detail: impl Display) -> Problem {
        self.unreadable(format!("is truncated: {detail}"), "write the whole file again")
    }

    pub(super) fn check_count(&self) -> Result<(), Problem> {
        let certificates = self.certificates.len() + self.rejected.len();
        if certificates + self.keys.len() + self.crls.len() > MAX_OBJECTS {
            let message =
                format!("holds more than the limit of {MAX_OBJECTS} certificates, keys and CRLs");
            return Err(self.unreadable(message, "split it into several files"));
        }
        Ok(())
    }
}

/// A part that needs a password.
#[derive(Clone, Copy)]
#[cfg_attr(
    not(feature = "encrypted"),
    expect(dead_code, reason = "without the feature nothing opens it")
)]
pub(super) enum EncryptedPart<'a> {
    Pkcs8(&'a [u8]),
    Pkcs12(&'a [u8]),
    /// OpenSSL's traditional form, with its `DEK-Info` header.
    Traditional {
        dek_info: &'a str,
        ciphertext: &'a [u8],
    },
}
