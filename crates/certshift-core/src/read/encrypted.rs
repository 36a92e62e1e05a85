//! Reading the encrypted parts of a file. A part that cannot be decrypted does not fail the rest.

use super::contents::{Contents, EncryptedPart, OtherContent};
#[cfg(feature = "encrypted")]
use super::decrypt::open;
use crate::Problem;

/// Decrypting one key can take most of a second.
const MAX_ENCRYPTED_KEYS: usize = 4;

/// Adds what `part` holds to `contents`, or records why it cannot be decrypted.
pub(super) fn read(
    contents: &mut Contents,
    part: EncryptedPart<'_>,
    password: Option<&str>,
) -> Result<(), Problem> {
    contents.encrypted_keys += 1;
    if contents.encrypted_keys > MAX_ENCRYPTED_KEYS {
        let message = format!("holds more than the limit of {MAX_ENCRYPTED_KEYS} encrypted keys");
        return Err(contents.unreadable(message, "keep one key in a file"));
    }
    let opened = if contents.skips_decryption {
        let message = "is encrypted, and is stored with too many other encrypted values to try";
        Err(contents.unreadable(message, "keep it apart from them"))
    } else {
        open(contents, part, password)
    };
    if let Err(problem) = opened {
        contents.locked = Some(problem);
        if matches!(part, EncryptedPart::Pkcs12(_)) {
            contents.other = Some(OtherContent::Archive);
        }
    }
    Ok(())
}

#[cfg(not(feature = "encrypted"))]
fn open(contents: &mut Contents, _: EncryptedPart<'_>, _: Option<&str>) -> Result<(), Problem> {
    Err(contents
        .unreadable("is encrypted", "enable the `encrypted` feature of the certshift crate"))
}
