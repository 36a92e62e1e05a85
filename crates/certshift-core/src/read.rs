//! The one reader of certificates, keys and CRLs, in every form that people save them.
//!
//! No message quotes the input, which may be a key.

#[cfg(feature = "encrypted")]
mod decrypt;
mod der;
mod pem;

use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use crate::{Certificate, Code, Crl, PrivateKey, Problem, text};

/// The most that is read of any one file.
pub const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;
const MAX_OBJECTS: usize = 10_000;
/// Opening one can take most of a second.
const MAX_ENCRYPTED_KEYS: usize = 4;

/// All that one file held.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub source: String,
    pub certificates: Vec<Certificate>,
    pub keys: Vec<PrivateKey>,
    pub crls: Vec<Crl>,
    /// Why an encrypted part stayed closed. That matters only to a caller who needs the part.
    pub locked: Option<Problem>,
    /// What else was recognised, for the message when the wanted thing is absent.
    pub other: Option<Other>,
    encrypted_keys: usize,
}

/// Things that get mistaken for a certificate or a private key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Other {
    Request,
    PublicKey,
    SshKey,
    Parameters,
    /// A PKCS#12 file that stayed closed.
    Archive,
    Distrusted,
}

impl Contents {
    /// Reads PEM, DER, PKCS#7 or PKCS#12. A damaged part fails the whole, so that a file that was
    /// cut short is not taken for a shorter one.
    pub fn parse(
        source: impl Display,
        bytes: &[u8],
        password: Option<&str>,
    ) -> Result<Self, Problem> {
        let mut contents = Self { source: source.to_string(), ..Self::default() };
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(too_large(&contents.source));
        }
        if der::looks_like_der(bytes) {
            der::read_all(&mut contents, bytes, password)?;
        } else if matches!(bytes, [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..]) {
            let fix = format!(
                "convert it: keytool -importkeystore -srckeystore {} -destkeystore converted.p12 -deststoretype pkcs12",
                text::shell_word(&contents.source)
            );
            return Err(contents.unreadable("is a Java keystore (JKS)", fix));
        } else {
            pem::read(&mut contents, &text::decode(bytes), password)?;
        }
        Ok(contents)
    }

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
            Some(locked) if self.other == Some(Other::Archive) => Err(locked.clone()),
            _ if self.other == Some(Other::Request) => Err(self.lacks(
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
            Some(Other::Request) => "a certificate signing request",
            Some(Other::PublicKey) => "a public key",
            Some(Other::SshKey) => "an OpenSSH key",
            _ if !self.certificates.is_empty() => "a certificate",
            _ if !self.keys.is_empty() || self.locked.is_some() => "a private key",
            _ if !self.crls.is_empty() => "a revocation list",
            Some(Other::Parameters) => "key parameters",
            Some(Other::Distrusted) => "a certificate marked as rejected",
            Some(Other::Archive) | None => {
                return self.unreadable(format!("does not hold {wanted}"), fix);
            }
        };
        self.unreadable(format!("holds {held}, not {wanted}"), fix)
    }

    fn unreadable(&self, message: impl Display, fix: impl Display) -> Problem {
        Problem::new(Code::Unreadable, &self.source, message, fix)
    }

    fn truncated(&self, detail: impl Display) -> Problem {
        self.unreadable(format!("is truncated: {detail}"), "write the whole file again")
    }

    fn check_count(&self) -> Result<(), Problem> {
        if self.certificates.len() + self.keys.len() + self.crls.len() > MAX_OBJECTS {
            let message =
                format!("holds more than the limit of {MAX_OBJECTS} certificates, keys and CRLs");
            return Err(self.unreadable(message, "split it into several files"));
        }
        Ok(())
    }

    /// Adds what `sealed` holds, or notes why it stays closed.
    fn unseal(&mut self, sealed: Sealed<'_>, password: Option<&str>) -> Result<(), Problem> {
        self.encrypted_keys += 1;
        if self.encrypted_keys > MAX_ENCRYPTED_KEYS {
            let message =
                format!("holds more than the limit of {MAX_ENCRYPTED_KEYS} encrypted keys");
            return Err(self.unreadable(message, "keep one key in a file"));
        }
        #[cfg(feature = "encrypted")]
        let opened = decrypt::open(self, sealed, password);
        #[cfg(not(feature = "encrypted"))]
        let opened: Result<(), Problem> = {
            let _ = password;
            Err(self.unreadable(
                "is encrypted",
                "enable the `encrypted` feature of the certshift crate",
            ))
        };
        if let Err(problem) = opened {
            self.locked = Some(problem);
            if matches!(sealed, Sealed::Pkcs12(_)) {
                self.other = Some(Other::Archive);
            }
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
enum Sealed<'a> {
    Pkcs8(&'a [u8]),
    Pkcs12(&'a [u8]),
    /// OpenSSL's traditional form, with its `DEK-Info` header.
    Traditional {
        dek_info: &'a str,
        ciphertext: &'a [u8],
    },
}

pub fn too_large(source: impl Display) -> Problem {
    let message = format!("is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    Problem::new(Code::Unreadable, source, message, "check that this is the right file")
}

/// Standard base64, with any white space and with or without padding.
pub fn base64(text: &str) -> Option<Zeroizing<Vec<u8>>> {
    pem::decode_body(text)
}

/// `file` with the PEM block of `old` swapped for one of `new`, and every other byte as it was.
pub fn replace_certificate(
    file: &[u8],
    old: &Certificate,
    new: &Certificate,
) -> Option<Zeroizing<Vec<u8>>> {
    const BEGIN: &[u8] = b"-----BEGIN CERTIFICATE-----";
    const END: &[u8] = b"-----END CERTIFICATE-----";
    let mut from = 0;
    loop {
        let start = from + position(file.get(from..)?, BEGIN)?;
        from = start + position(file.get(start..)?, END)? + END.len();
        let block = file.get(start..from)?;
        if Contents::parse("", block, None).is_ok_and(|read| read.certificates.first() == Some(old))
        {
            let pem = new
                .to_pem()
                .trim_end()
                .replace('\n', if block.contains(&b'\r') { "\r\n" } else { "\n" });
            return Some(Zeroizing::new(
                [file.get(..start)?, pem.as_bytes(), file.get(from..)?].concat(),
            ));
        }
    }
}

pub fn position(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len().max(1)).position(|window| window == wanted)
}

pub(crate) fn to_pem(label: &str, der: &[u8]) -> Zeroizing<String> {
    let mut pem = Zeroizing::new(String::with_capacity(der.len() * 2 + 128));
    pem.extend(["-----BEGIN ", label, "-----\n"]);
    for line in der.chunks(48) {
        STANDARD.encode_string(line, &mut pem);
        pem.push('\n');
    }
    pem.extend(["-----END ", label, "-----\n"]);
    pem
}
