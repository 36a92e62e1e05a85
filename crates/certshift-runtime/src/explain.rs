//! Explaining failed connections and TLS handshakes in plain words.

use std::io::{self, ErrorKind};

use rustls::{AlertDescription, CertificateError, Error};

/// Returns a clause that says what went wrong with the peer.
pub fn connection_error(error: &io::Error) -> String {
    if let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        return tls_error(tls);
    }
    match error.kind() {
        ErrorKind::ConnectionRefused => "the connection was refused".to_owned(),
        _ if is_hang_up(error) => "it closed the connection".to_owned(),
        _ => error.to_string(),
    }
}

/// Whether the peer simply closed the connection, as health checks and probes do.
pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

pub fn tls_error(error: &Error) -> String {
    use CertificateError as Certificate;
    let plain = match error {
        Error::NoCertificatesPresented => "it sent no certificate",
        Error::NoApplicationProtocol => "it offers none of the ALPN protocols",
        Error::InvalidMessage(_) => "it does not speak TLS",
        Error::PeerIncompatible(_) => {
            "it has no TLS version or cipher in common (TLS 1.2 with ECDHE is the least)"
        }
        Error::InvalidCertificate(Certificate::UnknownIssuer) => {
            "its certificate is not from a trusted CA, or lacks an intermediate"
        }
        Error::InvalidCertificate(Certificate::BadSignature) => {
            "its signature is wrong: another CA has the same name, or its key does not match"
        }
        Error::InvalidCertificate(Certificate::Revoked) => "its certificate is revoked",
        Error::InvalidCertificate(Certificate::Expired | Certificate::ExpiredContext { .. }) => {
            "its certificate has expired"
        }
        Error::InvalidCertificate(Certificate::ApplicationVerificationFailure) => {
            "its certificate has none of the allowed names"
        }
        Error::InvalidCertificate(Certificate::Other(other))
            if other.to_string().contains("CaUsedAsEndEntity") =>
        {
            "its certificate is marked as a CA, and is not itself among the trusted ones"
        }
        Error::InvalidCertificate(Certificate::Other(other))
            if other.to_string().contains("UnsupportedCertVersion") =>
        {
            "its certificate is X.509 version 1"
        }
        Error::AlertReceived(AlertDescription::UnknownCA) => "it does not trust our CA",
        Error::AlertReceived(AlertDescription::CertificateRequired) => {
            "it wants a client certificate"
        }
        Error::AlertReceived(
            AlertDescription::BadCertificate | AlertDescription::CertificateUnknown,
        ) => "it refused our certificate",
        Error::AlertReceived(AlertDescription::ProtocolVersion) => {
            "it has no TLS version in common (TLS 1.2 is the least)"
        }
        // The text may hold names from the peer's certificate.
        other => return certshift_core::text::printable(&other.to_string()).into_owned(),
    };
    plain.to_owned()
}
