//! The public view of a certificate.

use std::net::IpAddr;
use std::time::SystemTime;

use certshift_core::{AltName, Certificate};

/// The names, dates and identifiers of a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateInfo(pub(crate) Certificate);

impl CertificateInfo {
    /// Reads a DER certificate, such as one from tonic's `peer_certs()`. This verifies nothing.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        Certificate::from_der(der).map(Self)
    }

    /// The subject, such as `O=Example, CN=web`, with control characters escaped.
    pub fn subject(&self) -> String {
        self.0.subject().to_string()
    }

    /// The issuer, in the same form as the subject.
    pub fn issuer(&self) -> String {
        self.0.issuer().to_string()
    }

    /// The subject's common name.
    pub fn common_name(&self) -> Option<&str> {
        self.0.subject().values("CN").last()
    }

    /// The subject's organisations, which Kubernetes takes for groups.
    pub fn organizations(&self) -> impl Iterator<Item = &str> {
        self.0.subject().values("O")
    }

    /// The DNS names, in lower case.
    pub fn dns_names(&self) -> impl Iterator<Item = &str> {
        self.0
            .alt_names()
            .iter()
            .filter_map(|name| if let AltName::Dns(name) = name { Some(&**name) } else { None })
    }

    /// The URI names, such as a SPIFFE ID.
    pub fn uri_names(&self) -> impl Iterator<Item = &str> {
        self.0
            .alt_names()
            .iter()
            .filter_map(|name| if let AltName::Uri(uri) = name { Some(&**uri) } else { None })
    }

    /// The IP addresses.
    pub fn ip_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.0
            .alt_names()
            .iter()
            .filter_map(|name| if let AltName::Ip(address) = name { Some(*address) } else { None })
    }

    /// The serial number in lower-case hexadecimal.
    pub fn serial(&self) -> String {
        self.0.serial()
    }

    /// The SHA-256 fingerprint in lower-case hexadecimal.
    pub fn sha256(&self) -> String {
        self.0.fingerprint().to_string()
    }

    /// When the certificate becomes valid.
    pub fn not_before(&self) -> SystemTime {
        self.0.validity().not_before.into()
    }

    /// When the certificate expires.
    pub fn not_after(&self) -> SystemTime {
        self.0.validity().not_after.into()
    }

    /// The certificate's DER encoding.
    pub fn der(&self) -> &[u8] {
        self.0.der()
    }
}
