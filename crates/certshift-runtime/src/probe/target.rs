//! What is probed: an endpoint, and the protocol that must be spoken before TLS begins.

use std::fmt;
use std::str::FromStr;

use super::starttls::Starttls;
use crate::Endpoint;

/// Each URL scheme, with its protocol and its default port.
const SCHEMES: [(&str, Option<Starttls>, u16); 11] = [
    ("https", None, 443),
    ("smtps", None, 465),
    ("imaps", None, 993),
    ("ldaps", None, 636),
    ("postgres", Some(Starttls::Postgres), 5432),
    ("postgresql", Some(Starttls::Postgres), 5432),
    ("mysql", Some(Starttls::Mysql), 3306),
    ("mariadb", Some(Starttls::Mysql), 3306),
    ("smtp", Some(Starttls::Smtp), 25),
    ("imap", Some(Starttls::Imap), 143),
    ("ldap", Some(Starttls::Ldap), 389),
];

/// A target that is written as `HOST:PORT`, or as a URL such as `postgres://db`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeTarget {
    pub endpoint: Endpoint,
    pub starttls: Option<Starttls>,
}

impl Starttls {
    /// The protocol with this name, which is its URL scheme.
    pub fn named(name: &str) -> Option<Self> {
        SCHEMES.iter().find(|(scheme, ..)| name.eq_ignore_ascii_case(scheme))?.1
    }

    /// The protocol whose default port this is.
    pub fn usual_on(port: u16) -> Option<Self> {
        SCHEMES.iter().find(|(.., default)| *default == port)?.1
    }

    fn scheme(self) -> &'static str {
        SCHEMES.iter().find(|(_, each, _)| *each == Some(self)).map_or("", |(scheme, ..)| scheme)
    }
}

impl From<Endpoint> for ProbeTarget {
    fn from(endpoint: Endpoint) -> Self {
        Self { endpoint, starttls: None }
    }
}

impl FromStr for ProbeTarget {
    type Err = String;

    /// A URL may hold a password, so only its host and port are kept, and no error quotes it.
    fn from_str(text: &str) -> Result<Self, String> {
        let Some((name, rest)) = text.trim().split_once("://") else {
            return text.parse::<Endpoint>().map(Self::from);
        };
        let known = SCHEMES.iter().find(|(scheme, ..)| name.eq_ignore_ascii_case(scheme));
        let Some(&(_, starttls, default_port)) = known else {
            let schemes = SCHEMES.map(|(scheme, ..)| scheme).join(", ");
            return Err(format!("use HOST:PORT, or a URL with one of the schemes {schemes}"));
        };
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let host = authority.rsplit('@').next().unwrap_or_default();
        match host.parse().or_else(|_| format!("{host}:{default_port}").parse()) {
            Ok(endpoint) if !host.is_empty() => Ok(Self { endpoint, starttls }),
            _ => Err("give the URL one host, and a port from 1 to 65535 or none".to_owned()),
        }
    }
}

impl fmt::Display for ProbeTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.starttls {
            Some(protocol) => write!(f, "{}://{}", protocol.scheme(), self.endpoint),
            None => self.endpoint.fmt(f),
        }
    }
}

impl<'de> serde::Deserialize<'de> for ProbeTarget {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_only_its_protocol_host_and_port() {
        for (text, expected) in [
            ("db:5432", Some("db:5432")),
            ("https://example.com/a@b?c", Some("example.com:443")),
            ("LDAPS://dc", Some("dc:636")),
            ("postgresql://app:p%40ss@db/shop?sslmode=require", Some("postgres://db:5432")),
            ("mysql://[::1]", Some("mysql://[::1]:3306")),
            ("smtp://mail:587", Some("smtp://mail:587")),
            ("postgres://app:hunter2@a,b/shop", None),
            ("postgres://app:hunter2/x@db", None),
            ("postgres:///shop", None),
            ("imap://mail:99999", None),
            ("ftp://app:hunter2@files", None),
        ] {
            let parsed = text.parse::<ProbeTarget>().map(|target| target.to_string());
            assert_eq!(parsed.as_deref().ok(), expected, "{text}");
            assert!(!format!("{parsed:?}").contains("hunter2"));
        }
    }
}
