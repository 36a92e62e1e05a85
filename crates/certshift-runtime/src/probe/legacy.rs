//! Reading the certificate of a server whose TLS versions or ciphers rustls does not have.
//!
//! Up to TLS 1.2, a server sends its chain in plain text in reply to the ClientHello. The handshake
//! stops there, so no old cipher is ever used, and nothing proves that the server has the key.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use certshift_core::Certificate;
use rustls::{AlertDescription, Error};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::handshake::{KeyType, ServedChain};
use crate::explain;

const MAX_BYTES: u64 = 256 * 1024;
const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const CERTIFICATE: u8 = 11;

/// ECDHE, DHE and RSA key exchange, with AES, ChaCha20, Camellia, 3DES and RC4.
const RSA_SUITES: &[u16] = &[
    0xc02f, 0xc030, 0xcca8, 0xc027, 0xc028, 0xc013, 0xc014, 0xc012, 0xc011, 0x9e, 0x9f, 0xccaa,
    0x67, 0x6b, 0x33, 0x39, 0x16, 0x9c, 0x9d, 0xc09c, 0xc09d, 0x3c, 0x3d, 0x2f, 0x35, 0x41, 0x84,
    0x0a, 0x05, 0x04,
];
const ECDSA_SUITES: &[u16] =
    &[0xc02b, 0xc02c, 0xcca9, 0xc0ac, 0xc0ad, 0xc023, 0xc024, 0xc009, 0xc00a, 0xc008, 0xc007];
const RENEGOTIATION_SCSV: u16 = 0xff;
/// X25519, the NIST curves and the Brainpool curves.
const GROUPS: &[u16] = &[29, 23, 24, 25, 26, 27, 28];
/// RSA-PSS, and RSA and ECDSA with each hash from SHA-512 down to SHA-1.
const SIGNATURE_SCHEMES: &[u16] = &[
    0x0804, 0x0805, 0x0806, 0x0601, 0x0603, 0x0501, 0x0503, 0x0401, 0x0403, 0x0301, 0x0303, 0x0201,
    0x0203,
];

/// Whether a handshake may have failed for want of a version or a cipher in common. Some servers
/// just close the connection then.
pub(super) fn may_help_with(error: &io::Error) -> bool {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    let is_refusal = matches!(
        explain::as_tls_error(error),
        Some(
            Error::PeerIncompatible(_)
                | Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion)
        )
    );
    is_refusal || explain::is_hang_up(error)
}

pub(super) async fn read_chain(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    server_name: &str,
    key_type: Option<KeyType>,
) -> io::Result<ServedChain> {
    stream.write_all(&client_hello(server_name, key_type)).await?;
    let mut stream = stream.take(MAX_BYTES);
    let mut messages = Vec::new();
    loop {
        if stream.read_u8().await? != HANDSHAKE_RECORD {
            return Err(ErrorKind::InvalidData.into());
        }
        let _version = stream.read_u16().await?;
        let mut record = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut record).await?;
        messages.extend(record);

        let mut unread = messages.as_slice();
        while let Some((&kind, rest)) = unread.split_first()
            && let Some((body, rest)) = split_field(rest)
        {
            if kind == CERTIFICATE {
                return parse_chain(body).ok_or(ErrorKind::InvalidData.into());
            }
            unread = rest;
        }
        messages = unread.to_vec();
    }
}

fn parse_chain(message: &[u8]) -> Option<ServedChain> {
    let (mut list, _) = split_field(message)?;
    let mut chain = std::iter::from_fn(|| {
        let (der, rest) = split_field(list)?;
        list = rest;
        Some(Certificate::from_der(der))
    });
    let leaf = chain.next()??;
    Some(ServedChain {
        leaf,
        others: chain.flatten().collect(),
        wants_client_certificate: false,
        accepted_cas: [].into(),
    })
}

/// Splits off a field that follows its 24-bit length.
fn split_field(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[high, middle, low], rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes([0, high, middle, low]) as usize)
}

fn client_hello(server_name: &str, key_type: Option<KeyType>) -> Vec<u8> {
    let suites = match key_type {
        None => [ECDSA_SUITES, RSA_SUITES],
        Some(KeyType::Rsa) => [RSA_SUITES, &[]],
        Some(KeyType::Ecdsa | KeyType::Ed25519) => [ECDSA_SUITES, &[]],
    };
    let extension = |kind: u8, body: &[u8]| [&[0, kind], &field(body)[..]].concat();
    let mut extensions = Vec::new();
    if server_name.parse::<IpAddr>().is_err() {
        let host = [&[0], &field(server_name.trim_end_matches('.').as_bytes())[..]].concat();
        extensions.extend(extension(0, &field(&host)));
    }
    extensions.extend(extension(10, &list(GROUPS)));
    extensions.extend(extension(11, &[1, 0]));
    extensions.extend(extension(13, &list(SIGNATURE_SCHEMES)));

    // No key is ever derived, so the random field can be constant. There is no session id and no
    // compression.
    let suites = list(&[&suites.concat()[..], &[RENEGOTIATION_SCSV]].concat());
    let hello = [&[3, 3][..], &[1; 32], &[0], &suites, &[1, 0], &field(&extensions)].concat();
    let message = [&[CLIENT_HELLO, 0], &field(&hello)[..]].concat();
    [&[HANDSHAKE_RECORD, 3, 1], &field(&message)[..]].concat()
}

fn list(items: &[u16]) -> Vec<u8> {
    field(&items.iter().flat_map(|item| item.to_be_bytes()).collect::<Vec<_>>())
}

/// Puts a 16-bit length before `bytes`.
fn field(bytes: &[u8]) -> Vec<u8> {
    [&u16::try_from(bytes.len()).unwrap_or(u16::MAX).to_be_bytes(), bytes].concat()
}
