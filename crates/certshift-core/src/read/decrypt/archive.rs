//! Opening a PKCS#12 file (RFC 7292).
//!
//! NSS, Bouncy Castle and EJBCA write BER at every level, also inside the encrypted parts. The
//! PKCS#12 crates parse only DER, so the structure is walked here and they do the cryptography.

use hmac::digest::block_api::BlockSizeUser;
use hmac::digest::{Digest, FixedOutputReset};
use hmac::{KeyInit, Mac, SimpleHmac};
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use zeroize::Zeroizing;

use super::cipher::{self, DecryptError, Password, Plaintext};
use crate::asn1::{Element, SEQUENCE};
use crate::{Certificate, PrivateKey};

const MAX_BYTES: usize = 1024 * 1024;
const MAX_ENCRYPTED_PARTS: usize = 16;

#[derive(Default)]
pub(super) struct Archive {
    pub(super) certificates: Vec<Certificate>,
    pub(super) keys: Vec<PrivateKey>,
    encrypted_parts: usize,
}

impl Archive {
    pub(super) fn open(bytes: &[u8], password: &Password<'_>) -> Result<Self, DecryptError> {
        if bytes.len() > MAX_BYTES {
            return Err(DecryptError::Cost);
        }
        let file = sequence(bytes)?;
        let parts = octets(at(file, &[1, 1, 0])?)?;
        if let Some(mac) = file.child(2) {
            verify_mac(mac, &parts, password)?;
        }
        let mut archive = Self::default();
        for part in children(sequence(&parts)?)? {
            let bags = archive.open_part(part, password)?;
            for bag in children(sequence(&bags)?)? {
                archive.add_bag(bag, password)?;
            }
        }
        Ok(archive)
    }

    fn open_part(
        &mut self,
        part: Element<'_>,
        password: &Password<'_>,
    ) -> Result<Plaintext, DecryptError> {
        match at(part, &[0])?.content {
            // This is PKCS#7's "data", and the next is its "encryptedData".
            [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 7, 1] => octets(at(part, &[1, 0])?),
            [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 7, 6] => {
                let info = at(part, &[1, 0, 1])?;
                match info.child(2) {
                    Some(ciphertext) => self.decrypt(at(info, &[1])?, ciphertext, password),
                    None => Ok(vec![SEQUENCE, 0].into()),
                }
            }
            _ => Err(DecryptError::Scheme),
        }
    }

    /// Bags of other kinds, such as Java's secret keys, are left out.
    fn add_bag(&mut self, bag: Element<'_>, password: &Password<'_>) -> Result<(), DecryptError> {
        const KEY: u8 = 1;
        const ENCRYPTED_KEY: u8 = 2;
        const CERTIFICATE: u8 = 3;
        let [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 12, 10, 1, kind] = at(bag, &[0])?.content
        else {
            return Ok(());
        };
        let value = at(bag, &[1, 0])?;
        match *kind {
            KEY => self.keys.extend(PrivateKey::from_der(value.encoded)),
            ENCRYPTED_KEY => {
                let key = self.decrypt(at(value, &[0])?, at(value, &[1])?, password)?;
                self.keys.extend(PrivateKey::from_der(&key));
            }
            CERTIFICATE => {
                let certificate = Certificate::from_der(&octets(at(value, &[1, 0])?)?);
                self.certificates.push(certificate.ok_or(DecryptError::Scheme)?);
            }
            _ => {}
        }
        Ok(())
    }

    fn decrypt(
        &mut self,
        algorithm: Element<'_>,
        ciphertext: Element<'_>,
        password: &Password<'_>,
    ) -> Result<Plaintext, DecryptError> {
        self.encrypted_parts += 1;
        if self.encrypted_parts > MAX_ENCRYPTED_PARTS {
            return Err(DecryptError::Cost);
        }
        let plain = cipher::decrypt(algorithm, &octets(ciphertext)?, password)?;
        // A wrong password gives valid padding now and then, but no structure.
        sequence(&plain).map_err(|_| DecryptError::Password)?;
        Ok(plain)
    }
}

fn verify_mac(mac: Element<'_>, data: &[u8], password: &Password<'_>) -> Result<(), DecryptError> {
    let check = match at(mac, &[0, 0, 0])?.content {
        [0x2b, 14, 3, 2, 26] => verify_hmac::<sha1::Sha1>,
        [0x60, 0x86, 0x48, 1, 101, 3, 4, 2, hash] => match hash {
            1 => verify_hmac::<sha2::Sha256>,
            2 => verify_hmac::<sha2::Sha384>,
            3 => verify_hmac::<sha2::Sha512>,
            4 => verify_hmac::<sha2::Sha224>,
            5 => verify_hmac::<sha2::Sha512_224>,
            6 => verify_hmac::<sha2::Sha512_256>,
            _ => return Err(DecryptError::Scheme),
        },
        _ => return Err(DecryptError::Scheme),
    };
    check(mac, data, password)
}

fn verify_hmac<D: Digest + FixedOutputReset + BlockSizeUser>(
    mac: Element<'_>,
    data: &[u8],
    password: &Password<'_>,
) -> Result<(), DecryptError> {
    let (expected, salt) = (at(mac, &[0, 1])?.content, at(mac, &[1])?.content);
    let rounds = mac.child(2).map_or(Ok(1), cipher::iterations)?;
    let length = <D as Digest>::output_size();
    let key = derive_key::<D>(&password.utf16, salt, Pkcs12KeyType::Mac, rounds, length);
    let key = Zeroizing::new(key.map_err(|_| DecryptError::Scheme)?);
    let hmac = SimpleHmac::<D>::new_from_slice(&key).map_err(|_| DecryptError::Scheme)?;
    hmac.chain_update(data).verify_slice(expected).map_err(|_| DecryptError::Password)
}

fn sequence(bytes: &[u8]) -> Result<Element<'_>, DecryptError> {
    Element::first(bytes).filter(|element| element.tag == SEQUENCE).ok_or(DecryptError::Scheme)
}

/// Fails unless the children fill their parent, so that a damaged one cannot hide those after it.
fn children(parent: Element<'_>) -> Result<Vec<Element<'_>>, DecryptError> {
    let children: Vec<_> = parent.children().collect();
    let length: usize = children.iter().map(|child| child.encoded.len()).sum();
    if length == parent.content.len() { Ok(children) } else { Err(DecryptError::Scheme) }
}

/// The element that `path` leads to, each step being the index of a child.
fn at<'a>(element: Element<'a>, path: &[usize]) -> Result<Element<'a>, DecryptError> {
    path.iter().try_fold(element, |parent, index| parent.child(*index)).ok_or(DecryptError::Scheme)
}

/// The bytes of an octet string, which BER may cut into pieces.
fn octets(string: Element<'_>) -> Result<Plaintext, DecryptError> {
    const CONSTRUCTED: u8 = 0x20;
    const MAX_DEPTH: usize = 4;
    let mut bytes = Zeroizing::new(Vec::with_capacity(string.content.len()));
    let mut pending = vec![(string, 0)];
    while let Some((piece, depth)) = pending.pop() {
        match piece.tag & CONSTRUCTED {
            0 => bytes.extend_from_slice(piece.content),
            _ if depth == MAX_DEPTH => return Err(DecryptError::Scheme),
            _ => pending.extend(children(piece)?.into_iter().rev().map(|each| (each, depth + 1))),
        }
    }
    Ok(bytes)
}
