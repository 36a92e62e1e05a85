//! PEM blocks, found anywhere in a text.
//!
//! Strict parsers want each marker alone at the start of a line, and silently skip a block that
//! follows a byte order mark or an indent. Here a marker counts wherever it stands.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use zeroize::Zeroizing;

use super::contents::{Contents, EncryptedPart, OtherContent};
use super::{der, encrypted};
use crate::{Certificate, Problem, text};

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) fn read(
    contents: &mut Contents,
    text: &str,
    password: Option<&str>,
) -> Result<(), Problem> {
    if !text.contains(BEGIN) {
        return read_without_markers(contents, text, password);
    }
    let mut rest = text;
    let mut line = 1;
    while let Some((before, block)) = rest.split_once(BEGIN) {
        line += before.matches('\n').count();
        check_between(contents, before, line)?;
        let unfinished =
            || contents.truncated(format!("the block that begins on line {line} has no END line"));
        let (label, block) = block.split_once(DASHES).ok_or_else(unfinished)?;
        let (body, block) = block
            .split_once(END)
            .filter(|(body, _)| !body.contains(BEGIN))
            .ok_or_else(unfinished)?;
        let (_, after) = block
            .split_once(DASHES)
            .filter(|(end, _)| end.trim() == label.trim())
            .ok_or_else(unfinished)?;

        if !is_commented_out(before, body) {
            read_block(contents, label.trim(), body, line, password)?;
            contents.check_count()?;
        }
        line += body.matches('\n').count();
        rest = after;
    }
    check_between(contents, rest, line + rest.matches('\n').count())?;
    match rest.trim() {
        tail if !tail.is_empty() && BEGIN.starts_with(tail) => {
            Err(contents.truncated("it ends inside a BEGIN line"))
        }
        _ => Ok(()),
    }
}

/// Refuses a stray END line between blocks. Otherwise a block whose BEGIN line is lost or mistyped
/// would be skipped silently.
fn check_between(contents: &Contents, text: &str, line: usize) -> Result<(), Problem> {
    if text.split(['\n', '\r']).any(|line| line.trim_start().starts_with(END)) {
        let message = format!("has an END line with no BEGIN line, at or before line {line}");
        return Err(contents.unreadable(
            message,
            "restore the missing line, with five plain hyphens on each side",
        ));
    }
    Ok(())
}

fn is_commented_out(before: &str, body: &str) -> bool {
    let is_comment = |line: &str| {
        line.trim_start().starts_with(['#', ';']) || line.trim_start().starts_with("//")
    };
    // The body must be commented out too, because a comment with no final newline may run into a
    // real block.
    before.rsplit(['\n', '\r']).next().is_some_and(is_comment)
        && body.lines().nth(1).is_none_or(is_comment)
}

fn read_block(
    contents: &mut Contents,
    label: &str,
    body: &str,
    line: usize,
    password: Option<&str>,
) -> Result<(), Problem> {
    let other = match label {
        "OPENSSH PRIVATE KEY" => Some(OtherContent::SshKey),
        _ if label.ends_with("PARAMETERS") => Some(OtherContent::Parameters),
        _ if label.ends_with("PUBLIC KEY") && !label.starts_with("PGP") => {
            Some(OtherContent::PublicKey)
        }
        _ if label.ends_with("REQUEST") => Some(OtherContent::Request),
        _ if label.ends_with("CERTIFICATE") || label.ends_with("PRIVATE KEY") => None,
        "X509 CRL" | "PKCS7" | "PKCS #7 SIGNED DATA" | "CMS" | "PKCS12" => None,
        _ => return Ok(()),
    };
    if let Some(other) = other {
        contents.other.get_or_insert(other);
        return Ok(());
    }

    let (dek_info, body) = match body.split_once("DEK-Info:").map(|(_, rest)| rest.trim_start()) {
        Some(rest) => rest
            .split_once(char::is_whitespace)
            .map_or((None, rest), |(info, body)| (Some(info), body)),
        None => (None, body),
    };
    let damaged = |contents: &Contents, what: &str| {
        contents.unreadable(
            format!("has a damaged block on line {line}: {what}"),
            "copy the file again from its source",
        )
    };
    let bytes = decode_body(body).ok_or_else(|| damaged(contents, "it is not valid base64"))?;
    if let Some(dek_info) = dek_info {
        return encrypted::read(
            contents,
            EncryptedPart::Traditional { dek_info, ciphertext: &bytes },
            password,
        );
    }
    if label == "DSA PRIVATE KEY" {
        return Err(contents.unreadable(
            "holds a DSA key, which TLS no longer supports",
            "make an RSA or P-256 key",
        ));
    }
    if label == "TRUSTED CERTIFICATE" && der::is_marked_rejected(&bytes) {
        contents.rejected.extend(Certificate::from_der(&bytes));
        return Ok(());
    }
    if !der::read_one(contents, &bytes, password)? {
        return Err(damaged(contents, "lines are missing or altered"));
    }
    Ok(())
}

/// Handles a text with no BEGIN line: reads the bare base64 of a DER structure, and otherwise
/// explains what is wrong.
fn read_without_markers(
    contents: &mut Contents,
    text: &str,
    password: Option<&str>,
) -> Result<(), Problem> {
    let trimmed = text.trim_matches(is_filler);
    if trimmed.is_empty() {
        return Err(contents.unreadable("is empty", "write the file again"));
    }
    if BEGIN.starts_with(trimmed) {
        return Err(contents.truncated("it ends inside a BEGIN line"));
    }
    if ["BEGIN CERTIFICATE", "END CERTIFICATE", "PRIVATE KEY"]
        .iter()
        .any(|marker| text.contains(marker))
    {
        let fix = "start it with a line such as -----BEGIN CERTIFICATE-----, with five plain hyphens on each side";
        return Err(contents.unreadable("has a missing or altered BEGIN line", fix));
    }
    match decode_body(trimmed) {
        Some(bytes) if der::looks_like_der(&bytes) => der::read_all(contents, &bytes, password),
        Some(bytes) if text::decode(&bytes).contains(BEGIN) => {
            let fix = format!("decode it: base64 -d {}", text::shell_word(&contents.source));
            Err(contents.unreadable("is PEM that was encoded as base64 a second time", fix))
        }
        _ => Err(contents
            .unreadable("is not PEM, DER, PKCS#7 or PKCS#12", "check that this is the right file")),
    }
}

pub(super) fn decode_body(body: &str) -> Option<Zeroizing<Vec<u8>>> {
    let mut digits = Zeroizing::new(Vec::with_capacity(body.len()));
    let mut chars = body.chars();
    while let Some(c) = chars.next() {
        match c {
            // Text that was pasted from JSON or an environment variable has its line ends escaped.
            '\\' => match chars.next()? {
                'n' | 'r' => {}
                '/' => digits.push(b'/'),
                _ => return None,
            },
            _ if c.is_ascii_graphic() => digits.push(c as u8),
            _ if is_filler(c) => {}
            _ => return None,
        }
    }
    let mut bytes = Zeroizing::new(Vec::with_capacity(digits.len()));
    BASE64.decode_vec(&*digits, &mut bytes).ok()?;
    Some(bytes)
}

fn is_filler(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\0' | '\u{1a}' | '\u{200b}' | '\u{feff}')
}
