//! Decides what the node's bundles and its token keys must hold, and when trust may be removed.

use certshift_core::read::replace_blocks;
use certshift_core::{Problem, PublicKey};
use zeroize::Zeroizing;

use crate::names::Component;
use crate::observe::rotation::files::RotationFiles;
use crate::observe::rotation::probes::Probes;
use crate::observe::rotation::servers::ServerInUse;
use crate::plan::file_write::{FileEdit, FileWrite, WriteOperation, not_editable};
use crate::rotation::roles::{Removal, Roles};
use crate::rotation::signer::Signer;
use crate::rotation::state::Rotation;

/// Returns the edits of the files that `writes` do not replace. A kubeconfig that one of `writes`
/// replaces gets its new CAs in that same write.
pub(super) fn edits(
    files: &RotationFiles,
    rotation: &Rotation,
    removal: Removal,
    writes: &mut [FileWrite],
) -> Result<Vec<FileEdit>, Problem> {
    let mut edits = Vec::new();
    for bundle in &files.bundles {
        let Some(pem) = rotation.updated_bundle(&bundle.pem()?, removal) else { continue };
        let filled = |file: &[u8]| bundle.fill(file, &pem).ok_or_else(|| not_editable(bundle));
        let mut new_files = writes.iter_mut().flat_map(|write| match &mut write.operation {
            WriteOperation::Replace(files) if bundle.is_embedded() => files.as_mut_slice(),
            _ => &mut [],
        });
        match new_files.find(|file| file.target == bundle.target) {
            Some(file) => file.bytes = filled(&file.bytes)?,
            None => {
                edits.push(FileEdit::of(bundle, filled(&bundle.bytes)?, "its CAs change".into()))
            }
        }
    }
    if let Some((file, roles)) = files.token_public_keys.as_ref().zip(rotation.token_key_roles()) {
        let bytes = with_token_keys(&file.bytes, &roles, removal);
        edits.extend(bytes.map(|it| FileEdit::of(file, it, "its public keys change".to_owned())));
    }
    Ok(edits)
}

/// Returns why the node may not remove trust yet. The state says that nothing needs the retired
/// signers, but a node checks that for itself.
pub(super) fn reason_to_keep(rotation: &Rotation, probes: &Probes) -> Option<String> {
    if let Some(fault) = probes.faults.first() {
        return Some(fault.clone());
    }
    if !probes.servers.iter().any(|server| server.component == Component::ApiServer) {
        return Some("no API server answers".to_owned());
    }
    let retired_key = rotation.token_key_roles().and_then(|roles| roles.retired).map(PublicKey::id);
    probes.servers.iter().find_map(|ServerInUse { component, endpoint, leaf, token_signer }| {
        let has_issued = |signer: &Signer| {
            let retired = rotation.ca_roles(*signer).and_then(|roles| roles.retired);
            retired.is_some_and(|ca| leaf.is_issued_by(ca))
        };
        let of_tokens = (retired_key.is_some() && *token_signer == retired_key)
            .then_some(Signer::ServiceAccount);
        let signer = Signer::CAS.into_iter().find(has_issued).or(of_tokens)?;
        Some(format!("{component} at {endpoint} still uses the retired {signer}"))
    })
}

/// The order of the keys does not matter, so a change of signer leaves the file alone.
fn with_token_keys(
    file: &[u8],
    roles: &Roles<'_, PublicKey>,
    removal: Removal,
) -> Option<Zeroizing<Vec<u8>>> {
    let ours: Vec<_> =
        [roles.signs].into_iter().chain(roles.also_trusted).chain(roles.retired).collect();
    let mut present = PublicKey::all_in(file);
    present.retain(|key| ours.contains(&key));
    let kept = roles.retired.filter(|key| removal == Removal::Deferred && present.contains(key));
    let wanted: Vec<_> = [roles.signs].into_iter().chain(roles.also_trusted).chain(kept).collect();
    if wanted.len() == present.len() && wanted.iter().all(|key| present.contains(key)) {
        return None;
    }
    let is_ours = |block: &[u8]| PublicKey::all_in(block).iter().any(|key| ours.contains(&key));
    replace_blocks(file, is_ours, &wanted.iter().map(|key| key.to_pem()).collect::<String>())
}
