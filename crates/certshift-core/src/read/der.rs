//! Reading DER structures, which are told apart by the tags of their fields.

use super::contents::{Contents, EncryptedPart, MAX_OBJECTS, OtherContent};
use super::encrypted;
use crate::asn1::{
    BIT_STRING, CONTEXT_0, CONTEXT_1, Element, GENERALIZED_TIME, INTEGER, OCTET_STRING, OID,
    SEQUENCE, UTC_TIME,
};
use crate::{Certificate, Crl, PrivateKey, Problem};

/// Checks more than the first byte, because text can begin with `0`, which is also the tag of a
/// sequence.
pub(super) fn looks_like_der(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [SEQUENCE, 0x80..=0x84, ..]
            | [SEQUENCE, _, INTEGER, 1, ..]
            | [SEQUENCE, _, SEQUENCE, _, OID, ..]
    )
}

/// Reads concatenated structures, as `cat` produces them.
pub(super) fn read_all(
    contents: &mut Contents,
    mut bytes: &[u8],
    password: Option<&str>,
) -> Result<(), Problem> {
    while !bytes.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0) {
        let (element, rest) =
            Element::split(bytes).ok_or_else(|| contents.truncated("its DER ends too early"))?;
        if !read_one(contents, element.encoded, password)? {
            let message = "is DER, but not a readable certificate, key, CRL, PKCS#7 or PKCS#12";
            return Err(
                contents.unreadable(message, "copy the file again from its source, in binary mode")
            );
        }
        contents.check_count()?;
        bytes = rest;
    }
    Ok(())
}

/// Adds the structure at the start of `bytes`, and says whether it was understood.
pub(super) fn read_one(
    contents: &mut Contents,
    bytes: &[u8],
    password: Option<&str>,
) -> Result<bool, Problem> {
    let Some(element) = Element::first(bytes).filter(|element| element.tag == SEQUENCE) else {
        return Ok(false);
    };
    let der = element.encoded;
    let first_shape = element.child(0).map(Element::shape).unwrap_or_default();
    match (element.shape().as_slice(), first_shape.as_slice()) {
        (
            [SEQUENCE, SEQUENCE, BIT_STRING],
            [INTEGER, SEQUENCE, SEQUENCE] | [INTEGER, SEQUENCE, SEQUENCE, CONTEXT_0],
        ) => {
            contents.other.get_or_insert(OtherContent::Request);
        }
        ([SEQUENCE, SEQUENCE, BIT_STRING], signed)
            if signed.contains(&UTC_TIME) || signed.contains(&GENERALIZED_TIME) =>
        {
            return Ok(Crl::from_der(der).map(|crl| contents.crls.push(crl)).is_some());
        }
        ([SEQUENCE, SEQUENCE, BIT_STRING], _) => {
            return Ok(Certificate::from_der(der)
                .map(|certificate| contents.certificates.push(certificate))
                .is_some());
        }
        ([SEQUENCE, BIT_STRING] | [INTEGER, INTEGER], _) => {
            contents.other.get_or_insert(OtherContent::PublicKey);
        }
        ([SEQUENCE, OCTET_STRING], _) => {
            encrypted::read(contents, EncryptedPart::Pkcs8(der), password)?
        }
        ([INTEGER, SEQUENCE] | [INTEGER, SEQUENCE, SEQUENCE], _) => {
            encrypted::read(contents, EncryptedPart::Pkcs12(der), password)?
        }
        ([OID, CONTEXT_0], _) => return Ok(read_pkcs7(contents, element).is_some()),
        _ => return Ok(PrivateKey::from_der(der).map(|key| contents.keys.push(key)).is_some()),
    }
    Ok(true)
}

fn read_pkcs7(contents: &mut Contents, content_info: Element<'_>) -> Option<()> {
    for field in content_info.child(1)?.child(0)?.children() {
        for item in field.children().take(MAX_OBJECTS + 1) {
            match field.tag {
                CONTEXT_0 => contents.certificates.push(Certificate::from_der(item.encoded)?),
                CONTEXT_1 => contents.crls.push(Crl::from_der(item.encoded)?),
                _ => {}
            }
        }
    }
    Some(())
}

/// OpenSSL's `TRUSTED CERTIFICATE` appends trust settings, which may say that it is not trusted.
pub(super) fn is_marked_rejected(bytes: &[u8]) -> bool {
    let settings = Element::split(bytes).and_then(|(_, rest)| Element::first(rest));
    settings.is_some_and(|settings| settings.shape().contains(&CONTEXT_0))
}
