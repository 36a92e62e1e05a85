//! Certificate revocation lists.
//!
//! rustls has its own CRL support, but it refuses the version 1 lists that `openssl ca` writes by
//! default. It also confuses the lists of two CAs that share a name, as an old CA and its successor
//! often do.

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use jiff::Timestamp;
use x509_parser::asn1_rs::FromDer;
use x509_parser::extensions::ParsedExtension;
use x509_parser::num_bigint::BigUint;
use x509_parser::revocation_list::CertificateRevocationList;

use crate::asn1::without_leading_zeros;
use crate::certificate::timestamp;
use crate::{Certificate, Name, Signature, signature};

/// A parsed list, which is cheap to clone. Two lists are equal when their DER is.
#[derive(Clone, Debug)]
pub struct Crl(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    der: Vec<u8>,
    issuer: Name,
    /// The issuer's key identifier and the distribution point. A list replaces only lists of the
    /// same scope.
    scope: Vec<u8>,
    /// The issue time and the CRL number, which order the lists of one scope.
    version: (Timestamp, Option<BigUint>),
    next_update: Option<Timestamp>,
    is_delta: bool,
    issuer_key_id: Option<Vec<u8>>,
    revoked: HashSet<Box<[u8]>>,
}

impl Crl {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        const DELTA_INDICATOR: [u8; 3] = [0x55, 0x1d, 27];
        const REMOVE_FROM_CRL: u8 = 8;

        let (_, crl) = CertificateRevocationList::from_der(der).ok()?;
        let scope = crl.extensions().iter().filter(|extension| {
            use ParsedExtension::{AuthorityKeyIdentifier, IssuingDistributionPoint};
            matches!(
                extension.parsed_extension(),
                AuthorityKeyIdentifier(_) | IssuingDistributionPoint(_)
            )
        });
        let revoked = crl.iter_revoked_certificates().filter(|entry| {
            entry.reason_code().is_none_or(|(_, reason)| reason.0 != REMOVE_FROM_CRL)
        });
        Some(Self(Arc::new(Parsed {
            der: crl.as_raw().to_vec(),
            issuer: Name::from_x509(crl.issuer()),
            scope: scope.flat_map(|extension| extension.value).copied().collect(),
            version: (timestamp(crl.last_update()), crl.crl_number().cloned()),
            next_update: crl.next_update().map(timestamp),
            is_delta: crl
                .extensions()
                .iter()
                .any(|extension| extension.oid.as_bytes() == DELTA_INDICATOR),
            issuer_key_id: crl.extensions().iter().find_map(|it| match it.parsed_extension() {
                ParsedExtension::AuthorityKeyIdentifier(id) => {
                    Some(id.key_identifier.as_ref().map_or(it.value, |id| id.0).to_vec())
                }
                _ => None,
            }),
            revoked: revoked
                .map(|entry| without_leading_zeros(entry.raw_serial()).into())
                .collect(),
        })))
    }

    pub fn issuer(&self) -> &Name {
        &self.0.issuer
    }

    pub fn this_update(&self) -> Timestamp {
        self.0.version.0
    }

    /// The CRL number in decimal. A version 1 list has none.
    pub fn number(&self) -> Option<String> {
        self.0.version.1.as_ref().map(BigUint::to_string)
    }

    pub fn next_update(&self) -> Option<Timestamp> {
        self.0.next_update
    }

    /// Whether it revokes nothing.
    pub fn is_empty(&self) -> bool {
        self.0.revoked.is_empty()
    }

    /// Whether the list has the issuer name and the serial of `certificate`. That is a revocation
    /// only if the certificate's issuer also signed the list.
    pub fn lists(&self, certificate: &Certificate) -> bool {
        self.issuer() == certificate.issuer() && self.0.revoked.contains(certificate.serial_bytes())
    }

    /// Checks that the list names `issuer`, and that this CA's key signed it.
    pub fn signature_from(&self, issuer: &Certificate) -> Signature {
        if self.issuer() == issuer.subject() {
            signature::verify(&self.0.der, issuer.spki())
        } else {
            Signature::Invalid
        }
    }

    /// What identifies the issuer's key. A version 1 list has only the issuer's name.
    pub(crate) fn issuer_key_id(&self) -> Option<&[u8]> {
        self.0.issuer_key_id.as_deref()
    }

    /// Whether this list is a later, complete version of `other`. No signature is checked.
    pub fn supersedes(&self, other: &Self) -> bool {
        let (this, other) = (&self.0, &other.0);
        !this.is_delta
            && this.issuer == other.issuer
            && this.scope == other.scope
            && this.version > other.version
    }
}

impl PartialEq for Crl {
    fn eq(&self, other: &Self) -> bool {
        self.0.der == other.0.der
    }
}

impl Eq for Crl {}

impl Hash for Crl {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.der.hash(state);
    }
}

/// The newest complete list of each scope, among some lists. No signature is checked.
#[derive(Default)]
pub struct NewestCrls<'a>(HashMap<(&'a Name, &'a [u8]), &'a Crl>);

impl<'a> NewestCrls<'a> {
    pub fn among(crls: impl IntoIterator<Item = &'a Crl>) -> Self {
        let mut newest = Self::default();
        crls.into_iter().for_each(|crl| newest.insert(crl));
        newest
    }

    pub(crate) fn insert(&mut self, crl: &'a Crl) {
        if !crl.0.is_delta {
            let newest = self.0.entry((crl.issuer(), &crl.0.scope)).or_insert(crl);
            if crl.supersedes(newest) {
                *newest = crl;
            }
        }
    }

    /// Whether `crl` supersedes the newest of the lists in its scope.
    pub fn has_older_than(&self, crl: &'a Crl) -> bool {
        self.in_scope_of(crl).is_some_and(|newest| crl.supersedes(newest))
    }

    /// Whether any of the lists supersedes `crl`.
    pub fn supersede(&self, crl: &'a Crl) -> bool {
        self.in_scope_of(crl).is_some_and(|newest| newest.supersedes(crl))
    }

    fn in_scope_of(&self, crl: &'a Crl) -> Option<&'a Crl> {
        self.0.get(&(crl.issuer(), &*crl.0.scope)).copied()
    }
}
