//! The certificates of a Java keystore (JKS or JCEKS), which it stores unencrypted.

use super::contents::Contents;
use crate::{Certificate, Problem, text};

const PRIVATE_KEY_ENTRY: usize = 1;
const CERTIFICATE_ENTRY: usize = 2;
const SECRET_KEY_ENTRY: usize = 3;
const TIMESTAMP_BYTES: usize = 8;
const DIGEST_BYTES: usize = 20;

pub(super) fn is_keystore(bytes: &[u8]) -> bool {
    matches!(bytes, [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..])
}

/// Adds the certificates. The keys stay encrypted, and the digest needs the password, so neither is
/// read.
pub(super) fn read(contents: &mut Contents, bytes: &[u8]) -> Result<(), Problem> {
    let mut reader = Reader { rest: bytes, names_certificate_types: true };
    match reader.entries(&mut contents.certificates) {
        Some(Ending::Complete) => contents.check_count(),
        Some(Ending::SecretKey) => Err(refusal(contents, "is a Java keystore with a secret key")),
        None => Err(contents
            .unreadable("is a damaged Java keystore", "copy the file again, in binary mode")),
    }
}

pub(super) fn refusal(contents: &Contents, message: &str) -> Problem {
    let fix = format!(
        "convert it: keytool -importkeystore -srckeystore {} -destkeystore converted.p12 -deststoretype pkcs12",
        text::shell_word(&contents.source)
    );
    contents.unreadable(message, fix)
}

enum Ending {
    Complete,
    /// A secret key is a serialized Java object of no stated length, so nothing after it is found.
    SecretKey,
}

struct Reader<'a> {
    rest: &'a [u8],
    names_certificate_types: bool,
}

impl<'a> Reader<'a> {
    fn entries(&mut self, certificates: &mut Vec<Certificate>) -> Option<Ending> {
        let _magic = self.take(4)?;
        self.names_certificate_types = self.number(4)? >= 2;
        for _ in 0..self.number(4)? {
            let kind = self.number(4)?;
            let _alias = self.prefixed(2)?;
            self.take(TIMESTAMP_BYTES)?;
            let count = match kind {
                PRIVATE_KEY_ENTRY => self.prefixed(4).and_then(|_key| self.number(4))?,
                CERTIFICATE_ENTRY => 1,
                SECRET_KEY_ENTRY => return Some(Ending::SecretKey),
                _ => return None,
            };
            for _ in 0..count {
                certificates.push(self.certificate()?);
            }
        }
        self.take(DIGEST_BYTES).map(|_| Ending::Complete)
    }

    fn certificate(&mut self) -> Option<Certificate> {
        if self.names_certificate_types {
            self.prefixed(2)?;
        }
        Certificate::from_der(self.prefixed(4)?)
    }

    /// Bytes that follow their own length, which is `width` bytes wide.
    fn prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }
}
