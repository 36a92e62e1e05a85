//! The one reader of certificates, keys and CRLs, in every form that people save them.
//!
//! No message quotes the input, which may be a key.

mod contents;
#[cfg(feature = "encrypted")]
mod decrypt;
mod der;
mod encrypted;
mod java_keystore;
mod pem;

use std::fmt::Display;
use std::ops::Range;

use zeroize::Zeroizing;

pub use self::contents::{Contents, OtherContent};
use crate::{Certificate, Code, PrivateKey, Problem, text};

/// The most that is read of any one file.
pub const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

impl Contents {
    /// Reads PEM, DER, PKCS#7 or PKCS#12. One damaged part fails the whole file, so that a
    /// truncated file is not mistaken for a shorter valid one.
    pub fn parse(
        source: impl Display,
        bytes: &[u8],
        password: Option<&str>,
    ) -> Result<Self, Problem> {
        let mut contents = Self { source: source.to_string(), ..Self::default() };
        contents.read(bytes, password).map(|()| contents)
    }

    /// Returns `None` unless a part is encrypted, and otherwise reads the rest. This is cheap, so a
    /// caller can limit how much it decrypts.
    pub fn parse_if_encrypted(source: impl Display, bytes: &[u8]) -> Option<Result<Self, Problem>> {
        let mut contents =
            Self { source: source.to_string(), skips_decryption: true, ..Self::default() };
        let read = contents.read(bytes, None);
        (contents.encrypted_keys > 0).then(|| read.map(|()| contents))
    }

    /// Like [`Self::parse`], but also reads the certificates of a Java keystore. This is for
    /// reports, since the keystore's integrity is not checked.
    pub fn parse_for_report(
        source: impl Display,
        bytes: &[u8],
        password: Option<&str>,
    ) -> Result<Self, Problem> {
        if !java_keystore::is_keystore(bytes) || bytes.len() as u64 > MAX_FILE_BYTES {
            return Self::parse(source, bytes, password);
        }
        let mut contents = Self { source: source.to_string(), ..Self::default() };
        java_keystore::read(&mut contents, bytes).map(|()| contents)
    }

    fn read(&mut self, bytes: &[u8], password: Option<&str>) -> Result<(), Problem> {
        if bytes.len() as u64 > MAX_FILE_BYTES {
            Err(too_large(&self.source))
        } else if der::looks_like_der(bytes) {
            der::read_all(self, bytes, password)
        } else if java_keystore::is_keystore(bytes) {
            Err(java_keystore::refusal(self, "is a Java keystore (JKS)"))
        } else {
            pem::read(self, &text::decode(bytes), password)
        }
    }
}

pub fn too_large(source: impl Display) -> Problem {
    let message = format!("is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    Problem::new(Code::Unreadable, source, message, "check that this is the right file")
}

/// Decodes standard base64, with any white space and with or without padding.
pub fn base64(text: &str) -> Option<Zeroizing<Vec<u8>>> {
    pem::decode_body(text)
}

/// Returns `file` with the PEM block of `old` replaced by that of `new`. Every other byte is kept.
pub fn replace_certificate(
    file: &[u8],
    old: &Certificate,
    new: &Certificate,
) -> Option<Zeroizing<Vec<u8>>> {
    replace_block(file, |block| block.certificates.first() == Some(old), &new.to_pem())
}

/// Does for a key what [`replace_certificate`] does for a certificate.
pub fn replace_key(file: &[u8], old: &PrivateKey, new: &PrivateKey) -> Option<Zeroizing<Vec<u8>>> {
    replace_block(file, |block| block.keys.first() == Some(old), &new.to_pem())
}

/// Returns `file` with `new_pem` in the place of the first PEM block that `is_replaced`, and without
/// the later ones. Every other byte is kept. Returns `None` if there is no such block.
pub fn replace_blocks(
    file: &[u8],
    is_replaced: impl Fn(&[u8]) -> bool,
    new_pem: &str,
) -> Option<Zeroizing<Vec<u8>>> {
    let (mut edited, mut from) =
        (Zeroizing::new(Vec::with_capacity(file.len() + new_pem.len())), 0);
    for range in blocks(file).filter(|range| file.get(range.clone()).is_some_and(&is_replaced)) {
        edited.extend(file.get(from..range.start)?);
        let mut end = range.end;
        if from == 0 && !new_pem.is_empty() {
            edited.extend(like_block(file.get(range)?, new_pem).bytes());
        } else {
            let line_ends = [&b"\r\n"[..], b"\n"].into_iter();
            let rest = file.get(end..)?;
            end += line_ends.filter(|it| rest.starts_with(it)).map(<[u8]>::len).sum::<usize>();
        }
        from = end;
    }
    edited.extend(file.get(from..)?);
    (from > 0).then_some(edited)
}

/// Returns the certificate in a block that [`replace_blocks`] asks about.
pub fn certificate_in(block: &[u8]) -> Option<Certificate> {
    Contents::parse("", block, None).ok()?.certificates.pop()
}

fn replace_block(
    file: &[u8],
    is_wanted: impl Fn(&Contents) -> bool,
    new_pem: &str,
) -> Option<Zeroizing<Vec<u8>>> {
    let holds_wanted = |block| Contents::parse("", block, None).is_ok_and(|read| is_wanted(&read));
    let range = blocks(file).find(|range| file.get(range.clone()).is_some_and(holds_wanted))?;
    let pem = like_block(file.get(range.clone())?, new_pem);
    Some([file.get(..range.start)?, pem.as_bytes(), file.get(range.end..)?].concat().into())
}

/// Gives `pem` the line ends of `block`.
fn like_block(block: &[u8], pem: &str) -> Zeroizing<String> {
    let line_end = if block.contains(&b'\r') { "\r\n" } else { "\n" };
    Zeroizing::new(pem.trim_end().replace('\n', line_end))
}

/// Returns where each PEM block of `file` is.
fn blocks(file: &[u8]) -> impl Iterator<Item = Range<usize>> {
    const BEGIN: &[u8] = b"-----BEGIN ";
    const END: &[u8] = b"-----END ";
    const DASHES: &[u8] = b"-----";
    let mut from = 0;
    std::iter::from_fn(move || {
        let first_begin = from + position(file.get(from..)?, BEGIN)?;
        let end = first_begin + position(file.get(first_begin..)?, END)?;
        // A comment above the block may also say BEGIN.
        let before_end = file.get(first_begin..end)?;
        let start = first_begin + before_end.windows(BEGIN.len()).rposition(|it| it == BEGIN)?;
        let label = end + END.len();
        from = label + position(file.get(label..)?, DASHES)? + DASHES.len();
        Some(start..from)
    })
}

pub fn position(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len().max(1)).position(|window| window == wanted)
}
