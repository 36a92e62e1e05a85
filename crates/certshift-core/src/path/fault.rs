//! Why a client refuses a path, and the problem that says so.

use std::fmt;

use crate::text::printable;
use crate::{Certificate, Code, Problem, Usage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathFault {
    /// The certificate that sets the rule, or that breaks a rule of X.509 itself.
    pub certificate: Certificate,
    pub kind: PathFaultKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathFaultKind {
    /// The extension has this OID.
    UnknownCriticalExtension(String),
    Malformed,
    NotCa,
    MayNotSignCertificates,
    PathTooLong {
        limit: u32,
    },
    /// The CA's name constraints forbid this name.
    NameNotPermitted(String),
    TooManyNameComparisons,
    WrongPurpose(Usage),
    /// It allows the purpose only as anyExtendedKeyUsage, or its nsCertType lacks it.
    PurposeNotNamed(Usage),
    KeyNotForTls,
    /// The authority key identifier has another serial or key identifier than the issuer.
    OtherIssuerIdentifier,
}

impl PathFault {
    /// Whether Go, and so Kubernetes, accepts the path all the same.
    pub fn is_ignored_by_go(&self) -> bool {
        use PathFaultKind::*;
        matches!(self.kind, PurposeNotNamed(_) | KeyNotForTls | OtherIssuerIdentifier)
    }

    pub fn fix(&self) -> &'static str {
        use PathFaultKind::*;
        match self.kind {
            UnknownCriticalExtension(_) => "issue it again with that extension not critical",
            Malformed => "issue it again with a current tool",
            NotCa | MayNotSignCertificates => {
                "issue from a CA that has basicConstraints CA:TRUE and keyUsage keyCertSign"
            }
            PathTooLong { .. } => "issue from that CA directly, or give it a higher pathlen",
            NameNotPermitted(_) => "leave that name out, or issue from a CA that permits it",
            TooManyNameComparisons => "issue it again with fewer names",
            WrongPurpose(_) => "issue it again with that purpose in its extendedKeyUsage",
            PurposeNotNamed(_) => {
                "issue it again with that purpose in its extendedKeyUsage, and no nsCertType"
            }
            KeyNotForTls => "issue it again with digitalSignature in its keyUsage",
            OtherIssuerIdentifier => "issue it again from the CA's current certificate",
        }
    }

    /// The problem of `source`, which holds or serves `subject`.
    pub fn problem(&self, source: &str, subject: &Certificate) -> Problem {
        let who = if self.is_ignored_by_go() { "OpenSSL refuses" } else { "clients refuse" };
        let message = format!("has a chain ({subject}) that {who}: {self}");
        Problem::new(Code::ChainInvalid, source, message, self.fix())
    }
}

/// A clause that names the certificate and what is wrong.
impl fmt::Display for PathFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use PathFaultKind::*;
        match self.certificate.subject().short() {
            name if name.is_empty() => f.write_str("the certificate ")?,
            name => write!(f, "{name} ")?,
        }
        match &self.kind {
            UnknownCriticalExtension(oid) => write!(f, "has an unknown critical extension ({oid})"),
            Malformed => f.write_str("has a malformed or repeated extension or field"),
            NotCa => f.write_str("signs a certificate, but is not a CA"),
            MayNotSignCertificates => f.write_str("signs a certificate, but lacks keyCertSign"),
            PathTooLong { limit } => {
                write!(f, "has more intermediates below it than its pathlen of {limit} allows")
            }
            NameNotPermitted(name) => {
                write!(f, "has name constraints that forbid {}", printable(name))
            }
            TooManyNameComparisons => {
                f.write_str("has too many name constraints to compare with so many names")
            }
            WrongPurpose(Usage::Server) | PurposeNotNamed(Usage::Server) => {
                f.write_str("is not for servers (serverAuth)")
            }
            WrongPurpose(Usage::Client) | PurposeNotNamed(Usage::Client) => {
                f.write_str("is not for clients (clientAuth)")
            }
            KeyNotForTls => f.write_str("has a keyUsage that does not allow TLS"),
            OtherIssuerIdentifier => {
                f.write_str("names its issuer by a serial or key identifier that the CA lacks")
            }
        }
    }
}
