//! What a certificate's extensions allow it to do in a path.

use std::collections::HashSet;

use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{KeyUsage, NSCertType, ParsedExtension, X509Extension};

#[derive(Debug, Default)]
pub(crate) struct Constraints {
    /// How many intermediates may follow this CA.
    pub(crate) path_length: Option<u32>,
    pub(crate) key_usage: Option<KeyUsage>,
    /// Whether an extended key usage limits the certificate to the purposes that it names.
    pub(crate) limits_purposes: bool,
    pub(crate) netscape_type: Option<NSCertType>,
    pub(crate) limits_names: bool,
    /// The serial by which the authority key identifier names the issuer, if it does.
    pub(crate) issuer_serial: Option<Box<[u8]>>,
    /// The OID of a critical extension that no common client knows.
    pub(crate) unknown_critical: Option<Box<str>>,
    /// Whether a field that verifiers depend on cannot be parsed, is repeated or contradicts itself.
    pub(crate) is_malformed: bool,
}

impl Constraints {
    pub(super) fn of(x509: &X509Certificate<'_>) -> Self {
        let mut seen = HashSet::new();
        let has_repeats = !x509.extensions().iter().all(|each| seen.insert(each.oid.as_bytes()));
        let mut found = Self {
            is_malformed: has_repeats
                || x509.signature.algorithm != x509.signature_algorithm.algorithm,
            ..Self::default()
        };
        for extension in x509.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::BasicConstraints(basic) => {
                    found.path_length = basic.path_len_constraint;
                }
                ParsedExtension::KeyUsage(usage) => found.key_usage = Some(*usage),
                ParsedExtension::ExtendedKeyUsage(purposes) => {
                    found.limits_purposes = !purposes.any;
                }
                ParsedExtension::NSCertType(kind) => found.netscape_type = Some(*kind),
                ParsedExtension::NameConstraints(_) => found.limits_names = true,
                ParsedExtension::AuthorityKeyIdentifier(id) => {
                    found.issuer_serial = id.authority_cert_serial.map(Box::from);
                }
                ParsedExtension::ParseError { .. }
                    if CriticalSupport::of(extension) == CriticalSupport::All =>
                {
                    found.is_malformed = true;
                }
                _ => {}
            }
            if extension.critical && CriticalSupport::of(extension) == CriticalSupport::None {
                found.unknown_critical = Some(extension.oid.to_id_string().into());
            }
        }
        found
    }
}

/// Names a critical extension that OpenSSL accepts and rustls does not.
pub(super) fn critical_beyond_rustls(x509: &X509Certificate<'_>) -> Option<&'static str> {
    let mut critical = x509.extensions().iter().filter(|extension| extension.critical);
    critical.find_map(|extension| match CriticalSupport::of(extension) {
        CriticalSupport::NotRustls(name) => Some(name),
        CriticalSupport::All | CriticalSupport::Ignored | CriticalSupport::None => None,
    })
}

/// Which TLS libraries accept an extension that is marked critical.
#[derive(PartialEq, Eq)]
enum CriticalSupport {
    All,
    /// All accept it, and none needs its content to verify a path.
    Ignored,
    NotRustls(&'static str),
    None,
}

impl CriticalSupport {
    fn of(extension: &X509Extension<'_>) -> Self {
        match extension.oid.as_bytes() {
            // These are keyUsage, subjectAltName, basicConstraints, nameConstraints and extKeyUsage.
            [0x55, 0x1d, 15 | 17 | 19 | 30 | 37] => Self::All,
            // This is cRLDistributionPoints.
            [0x55, 0x1d, 31] => Self::Ignored,
            [0x55, 0x1d, 32] => Self::NotRustls("certificatePolicies"),
            [0x55, 0x1d, 33] => Self::NotRustls("policyMappings"),
            [0x55, 0x1d, 36] => Self::NotRustls("policyConstraints"),
            [0x55, 0x1d, 54] => Self::NotRustls("inhibitAnyPolicy"),
            [0x60, 0x86, 0x48, 1, 0x86, 0xf8, 0x42, 1, 1] => Self::NotRustls("nsCertType"),
            _ => Self::None,
        }
    }
}
