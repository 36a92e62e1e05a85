//! Decides what the key files of the CAs and of the tokens must hold.

use certshift_core::read::{certificate_in, replace_blocks, replace_key};
use certshift_core::{Certificate, Code, PrivateKey, Problem, PublicKey};
use zeroize::Zeroizing;

use crate::observe::rotation::files::KeyFile;
use crate::plan::file_write::{FileEdit, not_editable};
use crate::rotation::key_ring::KeyRing;
use crate::rotation::roles::longest_lived;
use crate::rotation::signer::Signer;
use crate::rotation::state::{Purpose, Rotation};
use crate::rotation::step::Step;

/// Gives the cluster CA's key file the certificate of the key that it has now.
pub(super) fn with_certificate(file: &KeyFile, rotation: &Rotation) -> Option<FileEdit> {
    let is_needed = file.signer == Signer::Cluster
        && rotation.purpose == Purpose::Rotate
        && rotation.step >= Step::Configure
        && file.certificates.is_empty();
    let ca = rotation.cluster_cas().find(|ca| is_needed && file.key.belongs_to(ca))?;
    let bytes = [file.location.bytes.trim_ascii_end(), b"\n", ca.to_pem().as_bytes()].concat();
    Some(edit(file, bytes.into(), "it gets its CA's certificate, for the controller-manager"))
}

/// Returns `None` if the file holds the key that signs at this step, or is no part of the rotation.
pub(super) fn switched(
    file: &KeyFile,
    rotation: &Rotation,
    keys: &KeyRing,
) -> Result<Option<FileEdit>, Problem> {
    let Some(Wanted { key, ca }) = wanted(file, rotation, keys)? else { return Ok(None) };
    let ca = ca
        .filter(|_| !file.certificates.is_empty())
        .map(|it| longest_lived(it, &file.certificates));
    if key == file.key && ca.is_none_or(|ca| file.certificates.iter().eq([ca])) {
        return Ok(None);
    }
    let mut bytes = replace_key(&file.location.bytes, &file.key, &key);
    if let Some(ca) = ca {
        let is_certificate = |block: &[u8]| certificate_in(block).is_some();
        bytes = bytes.and_then(|bytes| replace_blocks(&bytes, is_certificate, &ca.to_pem()));
    }
    let bytes = bytes.ok_or_else(|| not_editable(&file.location))?;
    Ok(Some(edit(file, bytes, &format!("it gets the {} that signs from now on", file.signer))))
}

pub(super) fn missing_key(signer: Signer) -> Problem {
    let fix =
        "wait for the coordinator to send it; after `finish`, reset this node and join it again";
    Problem::new(Code::ExternalCa, format!("the {signer}"), "has no key on this node", fix)
}

struct Wanted<'a> {
    key: PrivateKey,
    ca: Option<&'a Certificate>,
}

fn wanted<'a>(
    file: &KeyFile,
    rotation: &'a Rotation,
    keys: &KeyRing,
) -> Result<Option<Wanted<'a>>, Problem> {
    let (key, ca) = if file.signer == Signer::ServiceAccount {
        let public = PublicKey::of(&file.key)?;
        let change = rotation.token_key.as_ref().filter(|it| it.old == public || it.new == public);
        let Some(roles) = change.and(rotation.token_key_roles()) else { return Ok(None) };
        let own = Some(&file.key).filter(|_| public == *roles.signs);
        (own.or_else(|| keys.private_half(roles.signs)).cloned(), None)
    } else {
        let change = rotation.cas.get(&file.signer);
        let change =
            change.filter(|it| file.key.belongs_to(&it.old) || file.key.belongs_to(&it.new));
        let Some(roles) = change.and(rotation.ca_roles(file.signer)) else { return Ok(None) };
        let own = Some(file.key.clone()).filter(|key| key.belongs_to(roles.signs));
        (own.or_else(|| Some(keys.issuer(roles.signs)?.key)), Some(roles.signs))
    };
    Ok(Some(Wanted { key: key.ok_or_else(|| missing_key(file.signer))?, ca }))
}

fn edit(file: &KeyFile, bytes: Zeroizing<Vec<u8>>, reason: &str) -> FileEdit {
    FileEdit { saved_path: None, ..FileEdit::of(&file.location, bytes, reason.to_owned()) }
}
