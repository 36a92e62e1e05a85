//! Renewing a certificate that another tool issued. Only its serial, dates and signature change.
//!
//! The rest is copied as encoded, because a library that parses and rebuilds it loses repeated
//! name attributes (Kubernetes' groups) and extensions that it does not know.

use std::time::Duration;

use jiff::Timestamp;
use rustls::SignatureScheme;
use rustls::pki_types::{AlgorithmIdentifier, alg_id};

use super::{Issued, failed, serial};
use crate::asn1::{BIT_STRING, CONTEXT_0, Element, GENERALIZED_TIME, INTEGER, SEQUENCE, UTC_TIME};
use crate::{Certificate, Code, Problem, Validity};

const ALGORITHMS: [(SignatureScheme, AlgorithmIdentifier); 5] = [
    (SignatureScheme::RSA_PKCS1_SHA256, alg_id::RSA_PKCS1_SHA256),
    (SignatureScheme::ECDSA_NISTP256_SHA256, alg_id::ECDSA_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, alg_id::ECDSA_SHA384),
    (SignatureScheme::ECDSA_NISTP521_SHA512, alg_id::ECDSA_SHA512),
    (SignatureScheme::ED25519, alg_id::ED25519),
];

/// Reissues `old` for the same key, to expire no later than `authority`, which must have issued
/// `old`.
pub fn renew(
    old: &Certificate,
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
    let Some((version, [_serial, _algorithm, issuer, _validity, rest @ ..])) =
        fields.split_at_checked(versioned)
    else {
        return Err(failed("the old one is malformed"));
    };
    let copy = |fields: &[Element<'_>]| {
        fields.iter().flat_map(|field| field.encoded).copied().collect::<Vec<_>>()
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
        copy(rest),
    ];
    let body = encode(SEQUENCE, &body.concat());

    let signature = encode(BIT_STRING, &[&[0], &*signer.sign(&body).map_err(failed)?].concat());
    let renewed = Certificate::from_der(&encode(SEQUENCE, &[body, algorithm, signature].concat()));
    renewed
        .filter(|renewed| renewed.is_issued_by(ca))
        .ok_or_else(|| failed("it does not verify against its CA"))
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
