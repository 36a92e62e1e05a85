//! Making CAs and leaves. Each gets a new P-256 key and a random serial.

mod new_key;
mod renewal;
mod request;
mod root;
mod signed_data;
mod template;

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use time::OffsetDateTime;
use zeroize::Zeroizing;

pub use self::new_key::key_like;
pub use self::renewal::{Reissue, reissue, renew};
pub use self::request::SigningRequest;
pub use self::root::{Successor, can_cross_sign, extend, successor};
pub use self::signed_data::{is_message_signed_by, sign_message};
use crate::{AltName, Certificate, Code, PrivateKey, Problem, Usage, Validity, text};

/// RFC 5280's bound on a common name.
pub const MAX_COMMON_NAME: usize = 64;

/// A certificate with its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Issued {
    pub certificate: Certificate,
    pub key: PrivateKey,
}

/// The names, usages and lifetime that a leaf should have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeafSpec {
    pub names: Vec<AltName>,
    pub usages: Vec<Usage>,
    pub lifetime: Duration,
}

impl LeafSpec {
    /// Whether `leaf` has exactly these names and usages, in any order.
    pub fn describes(&self, leaf: &Certificate) -> bool {
        fn same<T: PartialEq>(left: &[T], right: &[T]) -> bool {
            left.iter().all(|item| right.contains(item))
                && right.iter().all(|item| left.contains(item))
        }
        same(&self.names, leaf.alt_names()) && same(&self.usages, leaf.usages())
    }
}

/// Issues a self-signed CA that may sign only leaves.
pub fn authority(lifetime: Duration, now: Timestamp) -> Result<Issued, Problem> {
    // Two CAs with one subject confuse OpenSSL's look-up while both are trusted.
    let name = format!("certshift CA {}", random_id::<4>()?);
    let mut params = params(&name, Validity::starting(now, lifetime))?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::KeyCertSign,
        KeyUsagePurpose::CrlSign,
    ];
    let key = new_key()?;
    issued(&params.self_signed(&*key).map_err(failed)?, &key)
}

/// Issues a leaf that expires no later than `authority`.
pub fn leaf(spec: &LeafSpec, authority: &Issued, now: Timestamp) -> Result<Issued, Problem> {
    let name =
        spec.names.iter().map(ToString::to_string).find(|name| name.len() <= MAX_COMMON_NAME);
    named_leaf(name.as_deref().unwrap_or("certshift leaf"), spec, authority, now)
}

/// The same, with a common name that need not be one of the leaf's names.
pub fn named_leaf(
    common_name: &str,
    spec: &LeafSpec,
    authority: &Issued,
    now: Timestamp,
) -> Result<Issued, Problem> {
    let ca = &authority.certificate;
    if let Some(problem) = ca.date_problem("the CA", now) {
        return Err(problem);
    }
    let validity = Validity::starting(now, spec.lifetime).within(ca.validity());
    let mut params = params(common_name, validity)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    for usage in &spec.usages {
        params.insert_extended_key_usage(match usage {
            Usage::Server => ExtendedKeyUsagePurpose::ServerAuth,
            Usage::Client => ExtendedKeyUsagePurpose::ClientAuth,
        });
    }
    for name in &spec.names {
        params.subject_alt_names.push(match name {
            AltName::Dns(name) => SanType::DnsName(name.as_str().try_into().map_err(failed)?),
            AltName::Uri(uri) => SanType::URI(uri.as_str().try_into().map_err(failed)?),
            AltName::Ip(address) => SanType::IpAddress(*address),
        });
    }
    let ca_key = Zeroizing::new(KeyPair::try_from(&authority.key.der()).map_err(failed)?);
    let issuer = Issuer::from_ca_cert_der(ca.der(), &*ca_key).map_err(failed)?;
    let key = new_key()?;
    issued(&params.signed_by(&*key, &issuer).map_err(failed)?, &key)
}

fn params(common_name: &str, validity: Validity) -> Result<CertificateParams, Problem> {
    let date =
        |time: Timestamp| OffsetDateTime::from_unix_timestamp(time.as_second()).map_err(failed);
    let mut params = CertificateParams::default();
    params.not_before = date(validity.not_before)?;
    params.not_after = date(validity.not_after)?;
    params.serial_number = Some(serial()?.to_vec().into());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}

/// Returns a serial of 126 random bits, which is positive and always 16 bytes long.
fn serial() -> Result<[u8; 16], Problem> {
    let mut serial = random::<16>()?;
    serial[0] = serial[0] & 0x3f | 0x40;
    Ok(serial)
}

pub fn random<const N: usize>() -> Result<[u8; N], Problem> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

/// Returns `BYTES` random bytes in hex, for a name that must be unique.
pub fn random_id<const BYTES: usize>() -> Result<String, Problem> {
    Ok(text::hex(&random::<BYTES>()?))
}

fn new_key() -> Result<Zeroizing<KeyPair>, Problem> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map(Zeroizing::new).map_err(failed)
}

fn issued(certificate: &rcgen::Certificate, key: &KeyPair) -> Result<Issued, Problem> {
    let pair =
        Certificate::from_der(certificate.der()).zip(PrivateKey::from_der(key.serialized_der()));
    pair.map(|(certificate, key)| Issued { certificate, key })
        .ok_or_else(|| failed("the result does not parse"))
}

fn failed(error: impl Display) -> Problem {
    let fix = "check this machine's clock and its source of randomness";
    Problem::new(Code::CannotIssue, "a certificate", format!("could not be issued: {error}"), fix)
}
