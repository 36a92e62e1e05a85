//! Explaining failed connections and TLS handshakes in plain words.

use std::io::{self, ErrorKind};

use certshift_core::text::printable;
use rustls::{AlertDescription, CertificateError, Error, PeerIncompatible};

/// Returns a clause that says what went wrong with the peer.
pub fn connection_error(error: &io::Error) -> String {
    if let Some(tls) = as_tls_error(error) {
        return tls_error(tls);
    }
    match error.kind() {
        ErrorKind::ConnectionRefused => "the connection was refused".to_owned(),
        _ if is_hang_up(error) => "it closed the connection".to_owned(),
        _ => printable(&error.to_string()).into_owned(),
    }
}

pub fn as_tls_error(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

/// Whether the peer simply closed the connection, as health checks and probes do.
pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

/// Returns a clause about the peer. rustls's own text is never passed on, since it shows Rust types.
pub fn tls_error(error: &Error) -> String {
    let plain = match error {
        Error::InvalidCertificate(error) => return certificate_error(error),
        Error::AlertReceived(alert) => return alert_received(*alert),
        Error::NoCertificatesPresented => "it sent no certificate",
        Error::NoApplicationProtocol => "it offers none of the ALPN protocols",
        Error::InvalidMessage(_) => "it does not speak TLS",
        Error::PeerIncompatible(PeerIncompatible::NoSignatureSchemesInCommon) => {
            "it does not accept the type of our key"
        }
        Error::PeerIncompatible(
            PeerIncompatible::SupportedVersionsExtensionRequired
            | PeerIncompatible::Tls12NotOfferedOrEnabled
            | PeerIncompatible::ServerTlsVersionIsDisabledByOurConfig,
        ) => "its TLS version is below the minimum",
        Error::PeerIncompatible(_) => {
            "it has no TLS version or cipher in common (TLS 1.2 with ECDHE is the least)"
        }
        Error::DecryptError => "it sent data that cannot be decrypted",
        Error::InappropriateMessage { .. }
        | Error::InappropriateHandshakeMessage { .. }
        | Error::PeerMisbehaved(_)
        | Error::PeerSentOversizedRecord => "it broke the rules of the TLS protocol",
        Error::InconsistentKeys(_) => "our key does not belong to our certificate",
        Error::General(text) => return printable(text).into_owned(),
        _ => "the TLS handshake failed",
    };
    plain.to_owned()
}

fn certificate_error(error: &CertificateError) -> String {
    use CertificateError::*;
    let plain = match error {
        UnknownIssuer => "its certificate is not from a trusted CA, or lacks an intermediate",
        BadSignature => {
            "its signature is wrong: another CA has the same name, or its key does not match"
        }
        Revoked => "its certificate is revoked",
        Expired | ExpiredContext { .. } => "its certificate has expired",
        NotValidYet | NotValidYetContext { .. } => "its certificate is not valid yet",
        NotValidForNameContext { expected, .. } => {
            return format!("its certificate is not valid for name {}", expected.to_str());
        }
        NotValidForName => "its certificate is not valid for the name that was asked for",
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "its certificate's extendedKeyUsage does not allow this side of a connection"
        }
        ApplicationVerificationFailure => "its certificate has none of the allowed names",
        BadEncoding => "its certificate is malformed",
        UnhandledCriticalExtension => CRITICAL_EXTENSION,
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "its chain has a signature that is too weak or of an unsupported type"
        }
        Other(other) => {
            let name = other.to_string();
            let known = VERIFIER_ERRORS.iter().find(|(variant, _)| name.contains(variant));
            known.map_or(REFUSED_CHAIN, |(_, plain)| plain)
        }
        _ => REFUSED_CHAIN,
    };
    plain.to_owned()
}

const REFUSED_CHAIN: &str = "its chain cannot be verified; certshift check --ca says why";
const CRITICAL_EXTENSION: &str =
    "its chain has a critical extension that rustls does not know, such as certificatePolicies";

/// The errors of webpki that rustls passes on without a variant of its own.
const VERIFIER_ERRORS: [(&str, &str); 9] = [
    (
        "CaUsedAsEndEntity",
        "its certificate is marked as a CA, and is not itself among the trusted ones",
    ),
    ("EndEntityUsedAsCa", "its chain has an issuer that is not a CA"),
    ("UnsupportedCertVersion", "its certificate is X.509 version 1"),
    ("UnsupportedCriticalExtension", CRITICAL_EXTENSION),
    ("NameConstraint", "its CA has name constraints that it breaks, or that rustls cannot apply"),
    ("PathLenConstraint", "its chain is longer than a CA's pathlen allows"),
    ("Maximum", "its chain is too long or has too many alternatives"),
    ("ExtensionValueInvalid", "its chain has a malformed or repeated extension"),
    ("EmptyEkuExtension", "its chain has an empty extendedKeyUsage"),
];

fn alert_received(alert: AlertDescription) -> String {
    use AlertDescription::*;
    let plain = match alert {
        UnknownCA => "it does not trust our CA",
        CertificateRequired => "it wants a client certificate",
        BadCertificate | CertificateUnknown | UnsupportedCertificate | AccessDenied => {
            "it refused our certificate"
        }
        CertificateExpired => "it says that our certificate has expired",
        CertificateRevoked => "it says that our certificate is revoked",
        DecryptError => {
            "it says that our signature is wrong; it may trust another CA of the same name"
        }
        ProtocolVersion => {
            "it has no TLS version in common (TLS 1.2 is the least, unless more was set)"
        }
        HandshakeFailure | InsufficientSecurity => {
            "it refused the handshake: it has no cipher in common, or wants a client certificate"
        }
        UnrecognisedName => "it has no certificate for this server name (SNI)",
        NoApplicationProtocol => "it accepts none of our ALPN protocols",
        InternalError => {
            "it reported an internal error; it may have no certificate for this server name"
        }
        other => return format!("it ended the handshake with TLS alert {}", u8::from(other)),
    };
    plain.to_owned()
}
