//! Renewing a certificate that another tool issued. Only its serial, dates and signature change,
//! and its key if a new one is given.
//!
//! The rest is copied as encoded, because a library that parses and rebuilds it loses repeated
//! name attributes (Kubernetes' groups) and extensions that it does not know.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use rustls::SignatureScheme;
use rustls::pki_types::{AlgorithmIdentifier, alg_id};

use super::{Issued, failed, serial};
use crate::asn1::{
    BIT_STRING, CONTEXT_0, Element, GENERALIZED_TIME, INTEGER, OCTET_STRING, OID, SEQUENCE,
    UTC_TIME,
};
use crate::{Certificate, Code, PrivateKey, Problem, Validity};

const ALGORITHMS: [(SignatureScheme, AlgorithmIdentifier); 8] = [
    (SignatureScheme::RSA_PKCS1_SHA256, alg_id::RSA_PKCS1_SHA256),
    (SignatureScheme::ECDSA_NISTP256_SHA256, alg_id::ECDSA_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, alg_id::ECDSA_SHA384),
    (SignatureScheme::ECDSA_NISTP521_SHA512, alg_id::ECDSA_SHA512),
    (SignatureScheme::ED25519, alg_id::ED25519),
    (SignatureScheme::ML_DSA_44, alg_id::ML_DSA_44),
    (SignatureScheme::ML_DSA_65, alg_id::ML_DSA_65),
    (SignatureScheme::ML_DSA_87, alg_id::ML_DSA_87),
];
/// The tag of a certificate's extensions.
const CONTEXT_3: u8 = 0xa3;
/// The OID 2.5.29.14, as encoded.
const SUBJECT_KEY_IDENTIFIER: [u8; 5] = [OID, 3, 0x55, 0x1d, 0x0e];
const KEY_IDENTIFIER_BYTES: usize = 20;

/// Reissues `old` for `new_key` or else for the same key. It expires no later than `authority`, which
/// must have issued `old`.
pub fn renew(
    old: &Certificate,
    new_key: Option<&PrivateKey>,
    authority: &Issued,
    lifetime: Duration,
    now: Timestamp,
) -> Result<Certificate, Problem> {
    let ca = &authority.certificate;
    if let Some(problem) = ca.date_problem("the CA", now) {
        return Err(problem);
    }
    // Signing whatever the caller holds would turn a stranger's certificate into a trusted one.
    if !old.is_issued_by(ca) {
        let message = format!("({old}) has no valid signature from {}", ca.subject().short());
        return Err(Problem::new(
            Code::ExternalCa,
            "a certificate",
            message,
            "renew it through its own CA",
        ));
    }
    let signer =
        authority.key.signer("the CA's key")?.choose_scheme(&ALGORITHMS.map(|(scheme, _)| scheme));
    let signer = signer.ok_or_else(|| failed("the CA's key has no usable algorithm"))?;
    let algorithm = ALGORITHMS
        .iter()
        .find(|(scheme, _)| *scheme == signer.scheme())
        .map(|(_, id)| encode(SEQUENCE, id));
    let algorithm = algorithm.unwrap_or_default();

    let fields: Vec<_> = Element::first(old.der())
        .and_then(|whole| whole.child(0))
        .into_iter()
        .flat_map(Element::children)
        .collect();
    let versioned = usize::from(fields.first().is_some_and(|first| first.tag == CONTEXT_0));
    let Some((version, [_serial, _algorithm, issuer, _validity, subject, public_key, rest @ ..])) =
        fields.split_at_checked(versioned)
    else {
        return Err(failed("the old one is malformed"));
    };
    let copy = |fields: &[Element<'_>]| {
        fields.iter().flat_map(|field| field.encoded).copied().collect::<Vec<_>>()
    };
    let (public_key, rest) = match new_key {
        None => (public_key.encoded.to_vec(), copy(rest)),
        Some(key) => {
            let key = key.signer("the new key")?;
            let public_key = key.public_key().ok_or_else(|| failed("its key is malformed"))?;
            let rest = rest.iter().flat_map(|field| with_key_identifier(*field, &public_key));
            (public_key.to_vec(), rest.collect())
        }
    };
    let Validity { not_before, not_after } =
        Validity::starting(now, lifetime).within(ca.validity());
    let validity = encode(SEQUENCE, &[time(not_before), time(not_after)].concat());
    let body = [
        copy(version),
        encode(INTEGER, &serial()?),
        algorithm.clone(),
        issuer.encoded.to_vec(),
        validity,
        subject.encoded.to_vec(),
        public_key,
        rest,
    ];
    let body = encode(SEQUENCE, &body.concat());

    let signature = encode(BIT_STRING, &[&[0], &*signer.sign(&body).map_err(failed)?].concat());
    let renewed = Certificate::from_der(&encode(SEQUENCE, &[body, algorithm, signature].concat()));
    renewed
        .filter(|renewed| renewed.is_issued_by(ca))
        .ok_or_else(|| failed("it does not verify against its CA"))
}

/// Returns `field` unchanged, unless it is the extensions and they have a subject key identifier.
/// That one is derived from `public_key`, by method 1 of RFC 7093.
fn with_key_identifier(field: Element<'_>, public_key: &[u8]) -> Vec<u8> {
    let Some(extensions) = field.child(0).filter(|_| field.tag == CONTEXT_3) else {
        return field.encoded.to_vec();
    };
    let bits = Element::first(public_key).and_then(|key| key.child(1)?.bits());
    let hash = digest(&SHA256, bits.unwrap_or(public_key));
    let identifier: Vec<_> = hash.as_ref().iter().copied().take(KEY_IDENTIFIER_BYTES).collect();
    let rewritten = extensions.children().flat_map(|extension| {
        if extension.content.starts_with(&SUBJECT_KEY_IDENTIFIER) {
            let value = encode(OCTET_STRING, &encode(OCTET_STRING, &identifier));
            encode(SEQUENCE, &[&SUBJECT_KEY_IDENTIFIER[..], &value].concat())
        } else {
            extension.encoded.to_vec()
        }
    });
    encode(CONTEXT_3, &encode(SEQUENCE, &rewritten.collect::<Vec<_>>()))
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

fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    let length: Vec<_> =
        content.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
    match u8::try_from(content.len()) {
        Ok(short @ ..0x80) => [&[tag, short], content].concat(),
        _ => [&[tag, 0x80 | length.len() as u8], &*length, content].concat(),
    }
}
