//! The password-based ciphers that protect keys and the parts of PKCS#12 files.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, InnerIvInit, KeyInit};
use pkcs8::der::Decode;
use pkcs8::pkcs5::pbes2::{self, Kdf};
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use sha1::Sha1;
use zeroize::Zeroizing;

use crate::asn1::Element;

// A file sets its own cost of decryption, so without bounds it could stall the reader.
const MAX_ITERATIONS: u32 = 1_000_000;
const MAX_SCRYPT_BLOCKS: u64 = 1 << 19;

pub(super) type Plaintext = Zeroizing<Vec<u8>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DecryptError {
    Password,
    Scheme,
    Cost,
}

/// A password in the two encodings that the schemes use.
pub(super) struct Password<'a> {
    utf8: &'a str,
    pub(super) utf16: Zeroizing<Vec<u8>>,
}

impl<'a> Password<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut utf16 = Zeroizing::new(Vec::with_capacity(text.len() * 2 + 2));
        utf16.extend(text.encode_utf16().chain([0]).flat_map(u16::to_be_bytes));
        Self { utf8: text, utf16 }
    }

    /// Some writers encode the empty password without its terminator.
    pub(super) fn absent() -> Self {
        Self { utf8: "", utf16: Zeroizing::default() }
    }
}

/// Decrypts with the scheme in `algorithm`, which is an AlgorithmIdentifier.
pub(super) fn decrypt(
    algorithm: Element<'_>,
    ciphertext: &[u8],
    password: &Password<'_>,
) -> Result<Plaintext, DecryptError> {
    let (oid, parameters) =
        algorithm.child(0).zip(algorithm.child(1)).ok_or(DecryptError::Scheme)?;
    match oid.content {
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 5, 13] => pbes2(parameters, ciphertext, password),
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 12, 1, scheme] => {
            pkcs12_scheme(*scheme, parameters, ciphertext, password)
        }
        _ => Err(DecryptError::Scheme),
    }
}

/// Reads an iteration count, which must be within the limit.
pub(super) fn iterations(count: Element<'_>) -> Result<i32, DecryptError> {
    match u32::from_der(count.encoded).map_err(|_| DecryptError::Scheme)? {
        count @ ..=MAX_ITERATIONS => Ok(count.cast_signed()),
        _ => Err(DecryptError::Cost),
    }
}

pub(super) fn keyed<C: KeyInit>(key: &[u8]) -> Result<C, DecryptError> {
    let key = key.get(..C::key_size()).ok_or(DecryptError::Scheme)?;
    C::new_from_slice(key).map_err(|_| DecryptError::Scheme)
}

pub(super) fn cbc(
    cipher: impl BlockCipherDecrypt,
    iv: &[u8],
    ciphertext: &[u8],
) -> Result<Plaintext, DecryptError> {
    let mode = cbc::Decryptor::inner_iv_slice_init(cipher, iv).map_err(|_| DecryptError::Scheme)?;
    let mut buffer = Zeroizing::new(ciphertext.to_vec());
    let plain = mode.decrypt_padded::<Pkcs7>(&mut buffer).map_err(|_| DecryptError::Password)?;
    let length = plain.len();
    buffer.truncate(length);
    Ok(buffer)
}

fn pbes2(
    parameters: Element<'_>,
    ciphertext: &[u8],
    password: &Password<'_>,
) -> Result<Plaintext, DecryptError> {
    let parameters =
        pbes2::Parameters::from_der(parameters.encoded).map_err(|_| DecryptError::Scheme)?;
    let affordable = match &parameters.kdf {
        Kdf::Pbkdf2(kdf) => kdf.iteration_count <= MAX_ITERATIONS,
        Kdf::Scrypt(kdf) => {
            let width = u64::from(kdf.block_size) * u64::from(kdf.parallelization);
            (1..=MAX_SCRYPT_BLOCKS).contains(&width.saturating_mul(kdf.cost_parameter))
        }
        _ => return Err(DecryptError::Scheme),
    };
    if !affordable {
        return Err(DecryptError::Cost);
    }
    let plain = parameters.decrypt(password.utf8, ciphertext);
    plain.map(Zeroizing::new).map_err(|_| DecryptError::Password)
}

/// The schemes of RFC 7292, appendix C, by the last number of their OID.
fn pkcs12_scheme(
    scheme: u8,
    parameters: Element<'_>,
    ciphertext: &[u8],
    password: &Password<'_>,
) -> Result<Plaintext, DecryptError> {
    let (salt, count) = parameters.child(0).zip(parameters.child(1)).ok_or(DecryptError::Scheme)?;
    let rounds = iterations(count)?;
    let derive = |purpose, length| {
        let derived = derive_key::<Sha1>(&password.utf16, salt.content, purpose, rounds, length);
        derived.map(Zeroizing::new).map_err(|_| DecryptError::Scheme)
    };
    let key = |length| derive(Pkcs12KeyType::EncryptionKey, length);
    let iv = || derive(Pkcs12KeyType::Iv, 8);
    match scheme {
        3 => cbc(keyed::<des::TdesEde3>(&key(24)?)?, &iv()?, ciphertext),
        5 => cbc(rc2::Rc2::new_with_eff_key_len(&key(16)?, 128), &iv()?, ciphertext),
        6 => cbc(rc2::Rc2::new_with_eff_key_len(&key(5)?, 40), &iv()?, ciphertext),
        _ => Err(DecryptError::Scheme),
    }
}
