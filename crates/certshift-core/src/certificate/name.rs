//! The names in a certificate: distinguished names and subject alternative names.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::net::IpAddr;
use std::str::FromStr;

use rustls::pki_types::DnsName;
use x509_parser::asn1_rs::{FromDer, Tag};
use x509_parser::extensions::GeneralName;
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use super::fingerprint::Fingerprint;
use crate::text;

/// A distinguished name. Names that differ only in their ASN.1 string types are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(Box<[(Cow<'static, str>, Box<str>)]>);

/// A small stand-in for a [`Name`]. Names that match have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameId(Fingerprint);

impl Name {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        Some(Self::from_x509(&X509Name::from_der(der).ok()?.1))
    }

    pub fn id(&self) -> NameId {
        NameId(Fingerprint::of(self.folded().as_bytes()))
    }

    pub(crate) fn from_x509(name: &X509Name<'_>) -> Self {
        Self(
            name.iter_attributes()
                .map(|attribute| (label(attribute), value(attribute).into()))
                .collect(),
        )
    }

    /// The values of one attribute, such as `O`, unescaped.
    pub fn values(&self, label: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == label).map(|(_, value)| &**value)
    }

    /// The name as RFC 5280 compares it: without regard to ASCII case or to runs of spaces. A name
    /// lies below another if its folded form begins with the other's.
    pub(crate) fn folded(&self) -> String {
        let mut folded = String::with_capacity(64);
        for (label, value) in &self.0 {
            folded.extend([label, "="]);
            value.split_ascii_whitespace().for_each(|word| folded.extend([word, " "]));
            // No value holds a line end any more, so it can separate them.
            folded.push('\n');
        }
        folded.make_ascii_lowercase();
        folded
    }

    pub(crate) fn matches(&self, other: &Self) -> bool {
        self == other || self.folded() == other.folded()
    }

    /// The common name where there is one, or else the whole name.
    pub fn short(&self) -> String {
        match self.values("CN").last() {
            Some(name) => format!("CN={}", text::printable(name)),
            None => self.to_string(),
        }
    }
}

/// Shows the attributes in the certificate's own order, in a form that is safe to print.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (label, value)) in self.0.iter().enumerate() {
            write!(f, "{}{label}=", if index == 0 { "" } else { ", " })?;
            for c in text::printable(value).chars() {
                // Commas are escaped, or a common name could pose as several attributes.
                if c == ',' {
                    f.write_char('\\')?;
                }
                f.write_char(c)?;
            }
        }
        Ok(())
    }
}

fn label(attribute: &AttributeTypeAndValue<'_>) -> Cow<'static, str> {
    Cow::Borrowed(match attribute.attr_type().as_bytes() {
        [0x55, 4, 3] => "CN",
        [0x55, 4, 5] => "serialNumber",
        [0x55, 4, 6] => "C",
        [0x55, 4, 7] => "L",
        [0x55, 4, 8] => "ST",
        [0x55, 4, 9] => "street",
        [0x55, 4, 10] => "O",
        [0x55, 4, 11] => "OU",
        [0x55, 4, 97] => "organizationIdentifier",
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 1] => "emailAddress",
        [0x09, 0x92, 0x26, 0x89, 0x93, 0xf2, 0x2c, 0x64, 1, 1] => "UID",
        [0x09, 0x92, 0x26, 0x89, 0x93, 0xf2, 0x2c, 0x64, 1, 25] => "DC",
        _ => return Cow::Owned(attribute.attr_type().to_id_string()),
    })
}

fn value(attribute: &AttributeTypeAndValue<'_>) -> String {
    let bytes = attribute.attr_value().data;
    if attribute.attr_value().tag() == Tag::BmpString {
        return text::utf16(bytes, u16::from_be_bytes);
    }
    // A value that is not UTF-8 is a T61String, which in practice holds Latin-1.
    String::from_utf8(bytes.to_vec())
        .unwrap_or_else(|_| bytes.iter().copied().map(char::from).collect())
}

/// A subject alternative name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AltName {
    /// A DNS name in lower case.
    Dns(String),
    Ip(IpAddr),
    Uri(String),
}

impl AltName {
    pub(crate) fn from_x509(name: &GeneralName<'_>) -> Option<Self> {
        match *name {
            GeneralName::DNSName(name) => Some(Self::Dns(name.to_ascii_lowercase())),
            GeneralName::URI(uri) => Some(Self::Uri(uri.to_owned())),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(Self::Ip)
            }
            _ => None,
        }
    }
}

impl FromStr for AltName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let host = name.strip_suffix('.').unwrap_or(name);
        if let Ok(address) = name.parse() {
            Ok(Self::Ip(address))
        } else if is_uri(name) {
            Ok(Self::Uri(name.to_owned()))
        } else if DnsName::try_from(host.strip_prefix("*.").unwrap_or(host)).is_ok() {
            Ok(Self::Dns(host.to_ascii_lowercase()))
        } else {
            Err(format!("{name:?} is not a DNS name (ASCII, with no port), an IP address or a URI"))
        }
    }
}

fn is_uri(name: &str) -> bool {
    let Some((scheme, rest)) = name.split_once(':') else { return false };
    (rest.strip_prefix("//").is_some_and(|rest| !rest.is_empty()) || scheme == "urn")
        && scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_graphic())
}

impl fmt::Display for AltName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) | Self::Uri(name) => f.write_str(name),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for AltName {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
