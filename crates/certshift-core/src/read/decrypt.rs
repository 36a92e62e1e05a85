//! Decrypting private keys and PKCS#12 files.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use md5::{Digest, Md5};
use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error as ArchiveError;
use pkcs8::EncryptedPrivateKeyInfoRef;
use pkcs8::pkcs5::EncryptionScheme;
use pkcs8::pkcs5::pbes2::Kdf;
use zeroize::Zeroizing;

use super::contents::{Contents, EncryptedPart};
use crate::{Certificate, PrivateKey, Problem, text};

// A file sets its own cost of decryption, so without bounds it could stall the reader.
const MAX_ITERATIONS: u32 = 1_000_000;
const MAX_SCRYPT_BLOCKS: u64 = 1 << 19;
const MAX_ARCHIVE_BYTES: usize = 1024 * 1024;
const MAX_ARCHIVE_PARTS: usize = 16;

enum DecryptError {
    Password,
    Scheme,
    Cost,
}

pub(super) fn open(
    contents: &mut Contents,
    part: EncryptedPart<'_>,
    password: Option<&str>,
) -> Result<(), Problem> {
    let secret = password.unwrap_or_default();
    let opened = match part {
        EncryptedPart::Pkcs8(der) => pkcs8(der, secret).map(|key| contents.keys.push(key)),
        EncryptedPart::Traditional { dek_info, ciphertext } => {
            traditional(dek_info, ciphertext, secret).map(|key| contents.keys.push(key))
        }
        // Many PKCS#12 files have an empty password, even when the password file is for others that
        // have a real one.
        EncryptedPart::Pkcs12(der) => {
            archive(contents, der, secret).or_else(|failure| match failure {
                DecryptError::Password if !secret.is_empty() => archive(contents, der, ""),
                _ => Err(failure),
            })
        }
    };
    let file = text::shell_word(&contents.source);
    let convert = match part {
        EncryptedPart::Pkcs12(_) => {
            format!("convert it: openssl pkcs12 -legacy -noenc -in {file} -out converted.pem")
        }
        _ => format!("convert it: openssl pkey -aes256 -in {file} -out converted.key"),
    };
    opened.map_err(|failure| match failure {
        DecryptError::Password if password.is_none() => contents.unreadable(
            "is encrypted, and no password was given",
            "name a file that has its password (--password-file)",
        ),
        DecryptError::Password => contents
            .unreadable("is encrypted, and the password is wrong", "correct the password file"),
        DecryptError::Scheme => {
            contents.unreadable("is damaged, or encrypted or packed in an unsupported way", convert)
        }
        DecryptError::Cost => {
            contents.unreadable("is encrypted at a size or cost over the limit", convert)
        }
    })
}

fn pkcs8(der: &[u8], password: &str) -> Result<PrivateKey, DecryptError> {
    let info = EncryptedPrivateKeyInfoRef::try_from(der).map_err(|_| DecryptError::Scheme)?;
    let EncryptionScheme::Pbes2(parameters) = &info.encryption_algorithm else {
        return Err(DecryptError::Scheme);
    };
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
    let plain = info.decrypt(password).map_err(|_| DecryptError::Password)?;
    PrivateKey::from_der(plain.as_bytes()).ok_or(DecryptError::Password)
}

fn traditional(
    dek_info: &str,
    ciphertext: &[u8],
    password: &str,
) -> Result<PrivateKey, DecryptError> {
    let (cipher, iv) = dek_info.split_once(',').ok_or(DecryptError::Scheme)?;
    let iv = text::unhex(iv).ok_or(DecryptError::Scheme)?;
    let salt = iv.get(..8).ok_or(DecryptError::Scheme)?;

    // OpenSSL's EVP_BytesToKey: two rounds of MD5 give enough for the longest key.
    let mut key = Zeroizing::new(Vec::with_capacity(32));
    for _ in 0..2 {
        let block =
            Md5::new().chain_update(&*key).chain_update(password).chain_update(salt).finalize();
        key.extend_from_slice(&block);
    }
    match cipher {
        "AES-128-CBC" => cbc::<aes::Aes128>(&key, &iv, ciphertext),
        "AES-192-CBC" => cbc::<aes::Aes192>(&key, &iv, ciphertext),
        "AES-256-CBC" => cbc::<aes::Aes256>(&key, &iv, ciphertext),
        "DES-EDE3-CBC" => cbc::<des::TdesEde3>(&key, &iv, ciphertext),
        _ => Err(DecryptError::Scheme),
    }
}

fn cbc<C: BlockCipherDecrypt + KeyInit>(
    key: &[u8],
    iv: &[u8],
    ciphertext: &[u8],
) -> Result<PrivateKey, DecryptError> {
    let key = key.get(..C::key_size()).ok_or(DecryptError::Scheme)?;
    let cipher = cbc::Decryptor::<C>::new_from_slices(key, iv).map_err(|_| DecryptError::Scheme)?;
    let mut buffer = Zeroizing::new(ciphertext.to_vec());
    cipher
        .decrypt_padded::<Pkcs7>(&mut buffer)
        .ok()
        .and_then(PrivateKey::from_der)
        .ok_or(DecryptError::Password)
}

fn archive(contents: &mut Contents, der: &[u8], password: &str) -> Result<(), DecryptError> {
    const PBES2: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 5, 13];
    const PKCS12_PBE: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 12, 1];
    let encrypted_parts =
        || der.windows(PBES2.len()).filter(|oid| [PBES2, PKCS12_PBE].contains(oid)).count();
    if der.len() > MAX_ARCHIVE_BYTES || encrypted_parts() > MAX_ARCHIVE_PARTS {
        return Err(DecryptError::Cost);
    }
    let archive = Pkcs12Archive::from_pkcs12(der, password).map_err(|error| match error {
        ArchiveError::MacError(_) | ArchiveError::UnpadError | ArchiveError::Pkcs5Error(_) => {
            DecryptError::Password
        }
        _ => DecryptError::Scheme,
    })?;
    contents
        .certificates
        .extend(archive.certs.iter().filter_map(|bag| Certificate::from_der(bag.cert.as_der())));
    contents
        .keys
        .extend(archive.keys.iter().filter_map(|bag| PrivateKey::from_der(bag.key.as_der())));
    Ok(())
}
