//! A certificate's fields, to be signed again with some of them changed.
//!
//! The fields are copied as encoded, because a library that parses and rebuilds them loses repeated
//! name attributes (Kubernetes' groups) and extensions that it does not know.

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;

use super::signed_data::{DataSigner, encode};
use super::{failed, serial};
use crate::asn1::{
    CONTEXT_0, Element, GENERALIZED_TIME, INTEGER, OCTET_STRING, OID, SEQUENCE, UTC_TIME,
};
use crate::{Certificate, PrivateKey, Problem, PublicKey, Validity};

/// The tag of a certificate's extensions.
const CONTEXT_3: u8 = 0xa3;
/// The tag of the key identifier within an authority key identifier.
const IMPLICIT_0: u8 = 0x80;
const SET: u8 = 0x31;
const UTF8_STRING: u8 = 0x0c;
/// The OIDs 2.5.29.14, 2.5.29.35 and 2.5.4.3, as encoded.
const SUBJECT_KEY_IDENTIFIER: [u8; 5] = [OID, 3, 0x55, 0x1d, 0x0e];
const AUTHORITY_KEY_IDENTIFIER: [u8; 5] = [OID, 3, 0x55, 0x1d, 0x23];
const COMMON_NAME: [u8; 5] = [OID, 3, 0x55, 0x04, 0x03];
const VERSION_3: [u8; 5] = [CONTEXT_0, 3, INTEGER, 1, 2];
const KEY_IDENTIFIER_BYTES: usize = 20;

#[derive(Clone)]
pub(super) struct Template {
    version: Vec<u8>,
    issuer: Vec<u8>,
    subject: Vec<u8>,
    public_key: Vec<u8>,
    unique_ids: Vec<u8>,
    extensions: Vec<Vec<u8>>,
}

impl Template {
    pub(super) fn of(certificate: &Certificate) -> Result<Self, Problem> {
        let signed = Element::first(certificate.der()).and_then(|whole| whole.child(0));
        let fields: Vec<_> = signed.into_iter().flat_map(Element::children).collect();
        let versioned = usize::from(fields.first().is_some_and(|first| first.tag == CONTEXT_0));
        let Some((version, [_serial, _algorithm, issuer, _dates, subject, public_key, rest @ ..])) =
            fields.split_at_checked(versioned)
        else {
            return Err(failed("the old one is malformed"));
        };
        let (extensions, unique_ids): (Vec<_>, Vec<_>) =
            rest.iter().copied().partition(|field| field.tag == CONTEXT_3);
        let extensions = extensions.first().and_then(|field| field.child(0));
        let copy =
            |fields: &[Element<'_>]| fields.iter().flat_map(|it| it.encoded).copied().collect();
        Ok(Self {
            version: copy(version),
            issuer: issuer.encoded.to_vec(),
            subject: subject.encoded.to_vec(),
            public_key: public_key.encoded.to_vec(),
            unique_ids: copy(&unique_ids),
            extensions: extensions
                .into_iter()
                .flat_map(Element::children)
                .map(|extension| extension.content.to_vec())
                .collect(),
        })
    }

    /// A subject key identifier follows the key, if there is one.
    pub(super) fn set_key(&mut self, key: &PrivateKey) -> Result<(), Problem> {
        self.public_key = PublicKey::of(key)?.der().to_vec();
        if self.extensions.iter().any(|it| it.starts_with(&SUBJECT_KEY_IDENTIFIER)) {
            self.set_key_identifier();
        }
        Ok(())
    }

    /// Derives the subject key identifier from the key, by method 1 of RFC 7093.
    pub(super) fn set_key_identifier(&mut self) {
        let bits = Element::first(&self.public_key).and_then(|key| key.child(1)?.bits());
        let hash = digest(&SHA256, bits.unwrap_or(&self.public_key));
        let identifier: Vec<_> = hash.as_ref().iter().copied().take(KEY_IDENTIFIER_BYTES).collect();
        self.set_extension(SUBJECT_KEY_IDENTIFIER, Some(encode(OCTET_STRING, &identifier)));
    }

    pub(super) fn set_issuer(&mut self, issuer: &Certificate) -> Result<(), Problem> {
        self.issuer = Self::of(issuer)?.subject;
        let identifier = issuer.key_id().map(|id| encode(SEQUENCE, &encode(IMPLICIT_0, id)));
        self.set_extension(AUTHORITY_KEY_IDENTIFIER, identifier);
        Ok(())
    }

    pub(super) fn set_self_issued(&mut self) {
        self.issuer.clone_from(&self.subject);
        self.set_extension(AUTHORITY_KEY_IDENTIFIER, None);
    }

    /// The subject's other attributes stay.
    pub(super) fn set_common_name(&mut self, name: &str) {
        let is_common_name = |part: &Element<'_>| {
            part.children().any(|attribute| attribute.content.starts_with(&COMMON_NAME))
        };
        let parts = Element::first(&self.subject).into_iter().flat_map(Element::children);
        let kept =
            parts.filter(|part| !is_common_name(part)).flat_map(|part| part.encoded).copied();
        let attribute = [&COMMON_NAME[..], &encode(UTF8_STRING, name.as_bytes())].concat();
        let parts: Vec<_> = kept.chain(encode(SET, &encode(SEQUENCE, &attribute))).collect();
        self.subject = encode(SEQUENCE, &parts);
    }

    /// Signs with a new serial.
    pub(super) fn sign(&self, key: &PrivateKey, dates: Validity) -> Result<Certificate, Problem> {
        let signer = DataSigner::new(key)?;
        let extensions: Vec<_> =
            self.extensions.iter().flat_map(|it| encode(SEQUENCE, it)).collect();
        let extensions =
            (!extensions.is_empty()).then(|| encode(CONTEXT_3, &encode(SEQUENCE, &extensions)));
        // A version 1 certificate may have gained a key identifier, and only version 3 has extensions.
        let version: &[u8] = if extensions.is_some() { &VERSION_3 } else { &self.version };
        let fields: [&[u8]; 9] = [
            version,
            &encode(INTEGER, &serial()?),
            &signer.algorithm,
            &self.issuer,
            &encode(SEQUENCE, &[time(dates.not_before), time(dates.not_after)].concat()),
            &self.subject,
            &self.public_key,
            &self.unique_ids,
            &extensions.unwrap_or_default(),
        ];
        let body = encode(SEQUENCE, &fields.concat());
        let signed = encode(SEQUENCE, &[&*body, &signer.trailer(&body)?].concat());
        Certificate::from_der(&signed).ok_or_else(|| failed("the result does not parse"))
    }

    /// Replaces, adds or removes an extension that is not critical.
    fn set_extension(&mut self, oid: [u8; 5], value: Option<Vec<u8>>) {
        let place = self.extensions.iter().position(|extension| extension.starts_with(&oid));
        self.extensions.retain(|extension| !extension.starts_with(&oid));
        if let Some(value) = value {
            let extension = [&oid[..], &encode(OCTET_STRING, &value)].concat();
            self.extensions.insert(place.unwrap_or(self.extensions.len()), extension);
        }
    }
}

/// Encodes a time. RFC 5280 requires two-digit years until 2049.
fn time(time: Timestamp) -> Vec<u8> {
    let long = time.strftime("%Y%m%d%H%M%SZ").to_string();
    match long.get(2..) {
        Some(short) if ("1950".."2050").contains(&long.as_str()) => {
            encode(UTC_TIME, short.as_bytes())
        }
        _ => encode(GENERALIZED_TIME, long.as_bytes()),
    }
}
