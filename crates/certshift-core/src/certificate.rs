//! X.509 certificates, read leniently: one that TLS would refuse is kept, and its defects are
//! named.

mod constraints;
mod fingerprint;
mod name;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use x509_parser::asn1_rs::{FromDer, Oid};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS;
use x509_parser::time::ASN1Time;
use x509_parser::x509::X509Version;

use self::constraints::{Constraints, critical_beyond_rustls};
pub use self::fingerprint::Fingerprint;
pub use self::name::{AltName, Name, NameId};
use crate::asn1::{CONTEXT_0, Element, without_leading_zeros};
use crate::{KeyAlgorithm, Problem, Signature, Validity, signature, text};

/// A parsed certificate, which is cheap to clone. Two certificates are equal when their DER is.
#[derive(Clone)]
pub struct Certificate(Arc<Parsed>);

struct Parsed {
    der: CertificateDer<'static>,
    fingerprint: Fingerprint,
    subject: Name,
    issuer: Name,
    serial: Vec<u8>,
    validity: Validity,
    spki: Arc<[u8]>,
    key_id: Option<Vec<u8>>,
    issuer_key_id: Option<Vec<u8>>,
    alt_names: Vec<AltName>,
    usages: Vec<Usage>,
    is_ca: bool,
    links_to_issuer: bool,
    defects: Vec<Defect>,
    constraints: Constraints,
    /// The public key that was found to have signed it. Thousands of paths may share one CA.
    signed_by: OnceLock<Arc<[u8]>>,
}

impl Certificate {
    /// Reads the certificate at the start of `der`.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, x509) = X509Certificate::from_der(der).ok()?;
        let mut parsed = Parsed {
            der: x509.as_raw().to_vec().into(),
            fingerprint: Fingerprint::of(x509.as_raw()),
            subject: Name::from_x509(x509.subject()),
            issuer: Name::from_x509(x509.issuer()),
            serial: x509.raw_serial().to_vec(),
            validity: Validity {
                not_before: timestamp(x509.validity().not_before),
                not_after: timestamp(x509.validity().not_after),
            },
            spki: x509.public_key().raw.into(),
            key_id: None,
            issuer_key_id: None,
            alt_names: Vec::new(),
            usages: vec![Usage::Server, Usage::Client],
            is_ca: false,
            links_to_issuer: false,
            defects: defects(&x509),
            constraints: Constraints::of(&x509),
            signed_by: OnceLock::new(),
        };
        for extension in x509.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::BasicConstraints(constraints) => parsed.is_ca = constraints.ca,
                ParsedExtension::SubjectKeyIdentifier(id) => parsed.key_id = Some(id.0.to_vec()),
                ParsedExtension::AuthorityKeyIdentifier(id) => {
                    parsed.issuer_key_id = id.key_identifier.as_ref().map(|id| id.0.to_vec());
                }
                ParsedExtension::SubjectAlternativeName(names) => {
                    parsed.alt_names =
                        names.general_names.iter().filter_map(AltName::from_x509).collect();
                }
                ParsedExtension::ExtendedKeyUsage(allowed) => {
                    parsed.usages.retain(|usage| match usage {
                        Usage::Server => allowed.server_auth,
                        Usage::Client => allowed.client_auth,
                    })
                }
                ParsedExtension::AuthorityInfoAccess(access) => {
                    parsed.links_to_issuer = access
                        .iter()
                        .any(|entry| entry.access_method == OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS);
                }
                _ => {}
            }
        }
        Some(Self(Arc::new(parsed)))
    }

    /// Reads only the expiry, which is many times quicker than reading the whole certificate.
    pub(crate) fn expiry_of(der: &[u8]) -> Option<Timestamp> {
        const VALIDITY: usize = 3;
        let not_after = signed_field(der, VALIDITY)?.child(1)?;
        Some(timestamp(ASN1Time::from_der(not_after.encoded).ok()?.1))
    }

    pub fn der(&self) -> &CertificateDer<'static> {
        &self.0.der
    }

    pub fn to_pem(&self) -> String {
        text::to_pem("CERTIFICATE", self.der()).to_string()
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.0.fingerprint
    }

    pub fn subject(&self) -> &Name {
        &self.0.subject
    }

    pub fn issuer(&self) -> &Name {
        &self.0.issuer
    }

    /// The serial as OpenSSL prints it, but in lower case: whole bytes in hexadecimal, with a minus
    /// sign if it is negative.
    pub fn serial(&self) -> String {
        let (sign, magnitude) = self.serial_parts();
        format!("{sign}{}", text::hex(&magnitude))
    }

    pub fn serial_decimal(&self) -> String {
        let (sign, magnitude) = self.serial_parts();
        format!("{sign}{}", x509_parser::num_bigint::BigUint::from_bytes_be(&magnitude))
    }

    pub(crate) fn serial_bytes(&self) -> &[u8] {
        without_leading_zeros(&self.0.serial)
    }

    fn serial_parts(&self) -> (&'static str, Vec<u8>) {
        let serial = x509_parser::num_bigint::BigInt::from_signed_bytes_be(&self.0.serial);
        (if self.has(Defect::NegativeSerial) { "-" } else { "" }, serial.to_bytes_be().1)
    }

    pub fn validity(&self) -> Validity {
        self.0.validity
    }

    pub fn alt_names(&self) -> &[AltName] {
        &self.0.alt_names
    }

    /// Whether a client that calls `host` accepts its names. Unlike rustls, this also answers for a
    /// certificate that rustls refuses for another reason.
    pub fn is_for_host(&self, host: &str) -> bool {
        let Ok(wanted) = host.parse::<AltName>() else { return false };
        let wildcard = match &wanted {
            AltName::Dns(name) => {
                name.split_once('.').map(|(_, rest)| AltName::Dns(format!("*.{rest}")))
            }
            AltName::Ip(_) | AltName::Uri(_) => None,
        };
        self.alt_names().iter().any(|name| *name == wanted || Some(name) == wildcard.as_ref())
    }

    /// Whether the two have the same subject, or an alternative name in common.
    pub fn shares_a_name_with(&self, other: &Self) -> bool {
        self.subject() == other.subject()
            || self.alt_names().iter().any(|name| other.alt_names().contains(name))
    }

    pub fn usages(&self) -> &[Usage] {
        &self.0.usages
    }

    pub fn is_ca(&self) -> bool {
        self.0.is_ca
    }

    /// Whether it may issue others. A version 1 root may, since it has no way to say that it is a CA.
    pub fn may_issue(&self) -> bool {
        self.is_ca() || (self.has(Defect::Version1) && self.is_self_issued())
    }

    pub(crate) fn constraints(&self) -> &Constraints {
        &self.0.constraints
    }

    pub fn key_algorithm(&self) -> KeyAlgorithm {
        KeyAlgorithm::of_public_key(&self.0.spki)
    }

    pub(crate) fn spki(&self) -> &[u8] {
        &self.0.spki
    }

    pub fn key_id(&self) -> Option<&[u8]> {
        self.0.key_id.as_deref()
    }

    pub fn issuer_key_id(&self) -> Option<&[u8]> {
        self.0.issuer_key_id.as_deref()
    }

    /// Whether the certificate says where to download its issuer (AIA), as one from an intermediate
    /// CA does.
    pub fn links_to_issuer(&self) -> bool {
        self.0.links_to_issuer
    }

    pub fn defects(&self) -> &[Defect] {
        &self.0.defects
    }

    pub fn has(&self, defect: Defect) -> bool {
        self.0.defects.contains(&defect)
    }

    /// Whether the certificate names itself as its issuer, as a root does.
    pub fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    /// Whether the certificate signed itself. Without key identifiers, only the signature tells a
    /// root from a CA that an earlier one of the same name has signed.
    pub fn is_root(&self) -> bool {
        let has_ids = self.key_id().is_some() && self.issuer_key_id().is_some();
        self.is_self_issued() && (has_ids || self.signature_by_key_of(self) != Signature::Invalid)
    }

    pub(crate) fn has_own_name_as_issuer(&self) -> bool {
        self.issuer().matches(self.subject())
    }

    /// Whether the issuer's name is encoded exactly as the subject of `issuer` is.
    pub(crate) fn has_exact_name_of(&self, issuer: &Self) -> bool {
        const ISSUER: usize = 2;
        const SUBJECT: usize = 4;
        let encoded = |der, index| signed_field(der, index).map(|field| field.encoded);
        encoded(self.der(), ISSUER) == encoded(issuer.der(), SUBJECT)
    }

    /// Whether this is the same CA as `other`, as after a reissue with a later expiry. OpenSSL finds
    /// an issuer by its key identifier, so that must not have changed either.
    pub fn is_same_ca(&self, other: &Self) -> bool {
        self.subject() == other.subject()
            && self.spki() == other.spki()
            && self.is_ca() == other.is_ca()
            && self.key_id().zip(other.key_id()).is_none_or(|(own, others)| own == others)
    }

    /// Whether the certificate names `issuer` and has a valid signature from that key. This is the
    /// only test on which anything may be signed or trusted.
    pub fn is_issued_by(&self, issuer: &Self) -> bool {
        self.signature_from(issuer) == Signature::Valid
    }

    /// Like [`Self::is_issued_by`], but tells an unverifiable signature from an invalid one, so
    /// that a report can say what was not checked.
    pub fn signature_from(&self, issuer: &Self) -> Signature {
        if self.names_as_issuer(issuer) {
            self.signature_by_key_of(issuer)
        } else {
            Signature::Invalid
        }
    }

    /// Checks the signature alone, and ignores names and key identifiers. webpki also ignores key
    /// identifiers when it builds a path.
    pub(crate) fn signature_by_key_of(&self, issuer: &Self) -> Signature {
        if self.0.signed_by.get() == Some(&issuer.0.spki) {
            return Signature::Valid;
        }
        let signature = signature::verify(self.der(), issuer.spki());
        if signature == Signature::Valid {
            self.0.signed_by.get_or_init(|| issuer.0.spki.clone());
        }
        signature
    }

    fn names_as_issuer(&self, issuer: &Self) -> bool {
        let ids_differ = matches!((&self.0.issuer_key_id, &issuer.0.key_id), (Some(wanted), Some(id)) if wanted != id);
        !ids_differ && self.issuer().matches(issuer.subject())
    }

    /// Says why the certificate cannot be used at `now`, or warns if it expires within `window`.
    pub fn expiry_problem(
        &self,
        source: &str,
        window: Duration,
        now: Timestamp,
    ) -> Option<Problem> {
        let fault = self.validity().fault(window, now)?;
        Some(fault.problem(source, &format!("has a certificate ({self}) that"), now))
    }

    /// Says why the certificate cannot be used at `now`, if it is expired or not yet valid.
    pub fn date_problem(&self, source: &str, now: Timestamp) -> Option<Problem> {
        self.expiry_problem(source, Duration::ZERO, now)
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for Certificate {}

/// Shows enough to recognise the certificate in a message: `CN=web, serial 6e78…768f`.
impl fmt::Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.subject().short(), self.alt_names().first()) {
            (name, Some(alt_name)) if name.is_empty() => {
                write!(f, "{}", text::printable(&alt_name.to_string()))?
            }
            (name, _) => f.write_str(&name)?,
        }
        write!(f, ", serial {}", text::abbreviate(&self.serial()))
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Certificate({self})")
    }
}

/// The side of a connection that a certificate may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "lowercase")
)]
pub enum Usage {
    Server,
    Client,
}

/// Something that makes some or all TLS libraries refuse a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    Version1,
    /// The signature uses this broken hash.
    WeakHash(&'static str),
    ZeroSerial,
    NegativeSerial,
    /// This extension is marked critical, and rustls does not know it.
    Critical(&'static str),
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version1 => f.write_str("X.509 version 1"),
            Self::WeakHash(hash) => write!(f, "a {hash} signature"),
            Self::ZeroSerial => f.write_str("serial 0"),
            Self::NegativeSerial => f.write_str("a negative serial"),
            Self::Critical(extension) => write!(f, "a critical {extension} extension"),
        }
    }
}

/// A field of a certificate's signed part, counted from the serial.
fn signed_field(der: &[u8], index: usize) -> Option<Element<'_>> {
    let fields = Element::first(der)?.child(0)?.children();
    fields.skip_while(|field| field.tag == CONTEXT_0).nth(index)
}

fn defects(x509: &X509Certificate<'_>) -> Vec<Defect> {
    let serial = x509.raw_serial();
    [
        (x509.version() != X509Version::V3).then_some(Defect::Version1),
        weak_hash(&x509.signature_algorithm.algorithm).map(Defect::WeakHash),
        serial.iter().all(|byte| *byte == 0).then_some(Defect::ZeroSerial),
        serial.first().is_some_and(|byte| byte & 0x80 != 0).then_some(Defect::NegativeSerial),
        critical_beyond_rustls(x509).map(Defect::Critical),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn weak_hash(algorithm: &Oid<'_>) -> Option<&'static str> {
    match algorithm.to_id_string().as_str() {
        "1.2.840.113549.1.1.2" => Some("MD2"),
        "1.2.840.113549.1.1.3" => Some("MD4"),
        "1.2.840.113549.1.1.4" => Some("MD5"),
        "1.2.840.113549.1.1.5" | "1.3.14.3.2.29" | "1.2.840.10045.4.1" | "1.2.840.10040.4.3" => {
            Some("SHA-1")
        }
        _ => None,
    }
}

/// Clamps the time, because RFC 5280's "no expiry" (the last second of 9999) is a day past what
/// `Timestamp` holds.
pub(crate) fn timestamp(time: ASN1Time) -> Timestamp {
    let seconds = time.timestamp().clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX)
}
