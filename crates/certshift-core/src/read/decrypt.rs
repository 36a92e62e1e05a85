//! Decrypting private keys and PKCS#12 files.

mod archive;
mod cipher;

use md5::{Digest, Md5};
use zeroize::Zeroizing;

use self::archive::Archive;
use self::cipher::{DecryptError, Password, cbc, keyed};
use super::contents::{Contents, EncryptedPart};
use crate::asn1::Element;
use crate::{PrivateKey, Problem, text};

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
        EncryptedPart::Pkcs12(der) => archive(der, secret).map(|archive| {
            contents.certificates.extend(archive.certificates);
            contents.keys.extend(archive.keys);
        }),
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
    let fields = Element::first(der).and_then(|info| info.child(0).zip(info.child(1)));
    let (algorithm, ciphertext) = fields.ok_or(DecryptError::Scheme)?;
    let plain = cipher::decrypt(algorithm, ciphertext.content, &Password::new(password))?;
    PrivateKey::from_der(&plain).ok_or(DecryptError::Password)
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
    let plain = match cipher {
        "AES-128-CBC" => cbc(keyed::<aes::Aes128>(&key)?, &iv, ciphertext),
        "AES-192-CBC" => cbc(keyed::<aes::Aes192>(&key)?, &iv, ciphertext),
        "AES-256-CBC" => cbc(keyed::<aes::Aes256>(&key)?, &iv, ciphertext),
        "DES-EDE3-CBC" => cbc(keyed::<des::TdesEde3>(&key)?, &iv, ciphertext),
        _ => Err(DecryptError::Scheme),
    };
    PrivateKey::from_der(&plain?).ok_or(DecryptError::Password)
}

/// Many PKCS#12 files have an empty password, even when the password file is for others that have a
/// real one.
fn archive(bytes: &[u8], password: &str) -> Result<Archive, DecryptError> {
    let given = (!password.is_empty()).then(|| Password::new(password));
    let passwords = given.into_iter().chain([Password::new(""), Password::absent()]);
    let mut attempts = passwords.map(|password| Archive::open(bytes, &password));
    let decided = attempts.find(|attempt| !matches!(attempt, Err(DecryptError::Password)));
    decided.unwrap_or(Err(DecryptError::Password))
}
