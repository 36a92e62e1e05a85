//! Signed messages, signing requests, and the ids of token keys.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use certshift_core::issue::{SigningRequest, is_message_signed_by, sign_message};
use certshift_core::{PublicKey, read, token_key_id};
use testkit::{Ca, KeyKind};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::roots::issued;

#[test]
fn a_signature_fits_only_its_own_message_and_key() {
    use KeyKind::*;
    for kind in [Rsa, P256, P384, P521, Ed25519, MlDsa65] {
        let [own, other] =
            [(); 2].map(|()| issued(&Ca::from_spec(&Ca::spec("ca").key(kind), None).own));
        // These lengths are on both sides of each change in the encoding of a length.
        for length in [0, 127, 128, 255, 256, 65_536] {
            let message = vec![b'a'; length];
            let signature = sign_message(&own.key, &message).unwrap();
            let (longer, mut flipped) = (vec![b'a'; length + 1], signature.clone());
            *flipped.last_mut().unwrap() ^= 1;
            let results = [
                is_message_signed_by(&own.certificate, &message, &signature),
                is_message_signed_by(&other.certificate, &message, &signature),
                is_message_signed_by(&own.certificate, &longer, &signature),
                is_message_signed_by(&own.certificate, &message, &flipped),
                is_message_signed_by(&own.certificate, &message, &signature[..signature.len() - 1]),
                is_message_signed_by(&own.certificate, &message, &[]),
            ];
            assert_eq!(results, [true, false, false, false, false, false], "{kind:?} {length}");
        }
    }
}

#[test]
fn the_signature_of_a_certificate_does_not_pass_for_that_of_a_message() {
    let ca = Ca::new("ca");
    let (leaf, ca) = (ca.leaf("node").der, issued(&ca.own).certificate);
    let parsed = X509Certificate::from_der(&leaf).unwrap().1;
    let body = parsed.tbs_certificate.as_ref();
    let signature = &leaf[read::position(&leaf, body).unwrap() + body.len()..];
    assert!(!is_message_signed_by(&ca, body, signature));
}

#[test]
fn a_signing_request_names_its_subject_and_a_new_key() {
    let [one, two] =
        [(); 2].map(|()| SigningRequest::new("system:nodes", "system:node:w1").unwrap());
    let pem = parse_x509_pem(one.pem.as_bytes()).unwrap().1;
    let info = X509CertificationRequest::from_der(&pem.contents).unwrap().1;
    let info = info.certification_request_info;
    assert_eq!(pem.label, "CERTIFICATE REQUEST");
    assert_eq!(info.subject.to_string(), "O=system:nodes, CN=system:node:w1");
    assert_eq!(info.subject_pki.raw, PublicKey::of(&one.key).unwrap().der());
    assert!(one.key != two.key && !one.pem.contains("PRIVATE"));
}

/// Kubernetes defines the id as the unpadded base64url SHA-256 of the key's DER. This one is from
/// `openssl pkey -pubin -outform der | openssl dgst -sha256 -binary | basenc --base64url`.
#[test]
fn a_public_key_has_the_id_that_kubernetes_gives_it() {
    let pem = "-----BEGIN PUBLIC KEY-----\n\
               MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAED0yBAI6qK8eGB6I01VYM942x/vMW\n\
               5XsLsRAPth/O1VV1xq4xvCU9hLbnKyrJnopETQS6cqT/5Vsee0MnmgyMgw==\n\
               -----END PUBLIC KEY-----\n";
    let key = PublicKey::all_in(pem.as_bytes()).remove(0);
    assert_eq!((&*key.id(), &*key.to_pem()), ("vJTXgGVvP9n58ffpxpxrMEJIM7SiPPjEf6j-wPoQinE", pem));
}

#[test]
fn a_public_key_is_the_same_from_a_private_key_a_certificate_and_a_file() {
    for kind in [KeyKind::Rsa, KeyKind::P256] {
        let ca = Ca::from_spec(&Ca::spec("ca").key(kind), None).own;
        let key = PublicKey::of(&issued(&ca).key).unwrap();
        assert_eq!(key, PublicKey::in_certificate(&issued(&ca).certificate));
        let file = [key.to_pem(), ca.combined(), key.to_pem()].concat();
        assert_eq!(PublicKey::all_in(file.as_bytes()), [key.clone(), key]);
    }
}

#[test]
fn a_token_names_its_key_only_in_its_header() {
    let token = |header: &str| {
        [header, r#"{"kid":"payload"}"#, "x"].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
    };
    for (token, expected) in [
        (token(r#"{"alg":"RS256","kid":"a-b_c"}"#), Some("a-b_c")),
        (token(r#"{"kid":"???>>>~"}"#), Some("???>>>~")),
        (token(r#"{"alg":"RS256"}"#), None),
        (token(r#"{"kid":1}"#), None),
        ("abcdef.0123456789abcdef".to_owned(), None),
        (String::new(), None),
    ] {
        assert_eq!(token_key_id(token.as_bytes()).as_deref(), expected, "{token}");
    }
}
