//! Works out the new content of a certificate's files, and how to put it in place.

use std::path::PathBuf;

use certshift_core::read::{
    Contents, certificate_in, replace_blocks, replace_certificate, replace_key,
};
use certshift_core::{Certificate, Code, Identity, PrivateKey, Problem};
use certshift_runtime::durable::FileAttributes;
use zeroize::Zeroizing;

use super::expiry::Deadline;
use crate::names::CertificateName;
use crate::observe::combined_key::PairContent;
use crate::observe::credential::Credential;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::pem_file::Role;
use crate::observe::pem_location::PemLocation;

/// The change of one certificate. The new content has been parsed again and found to work.
pub(crate) struct FileWrite {
    pub(crate) name: CertificateName,
    /// The path of the certificate's file, for messages.
    pub(crate) source: String,
    /// The file that holds the certificate, as this machine knows it.
    pub(crate) target: PathBuf,
    pub(crate) leaf: Certificate,
    pub(crate) changes_key: bool,
    pub(crate) operation: WriteOperation,
    /// Why the file changes, as a clause for the progress line.
    pub(crate) reason: String,
    /// When the old certificate expires, if it is being renewed.
    pub(crate) deadline: Option<Deadline>,
}

pub(crate) enum WriteOperation {
    /// Each file is replaced by one rename.
    Replace(Vec<NewFile>),
    /// As the kubelet does, a new file is written and this link is pointed to it.
    Relink { link: PathBuf, file: NewFile },
    /// Two files change, and must fit each other at every instant.
    ChangeKey { files: KeyPairFiles, old: PairContent, new: PairContent },
}

pub(crate) struct NewFile {
    pub(crate) target: PathBuf,
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    /// The mode and owner for a file that is missing. A file that exists keeps its own.
    pub(crate) attributes: FileAttributes,
}

/// The change of a file that holds no leaf, such as a CA file or a manifest.
pub(crate) struct FileEdit {
    /// The path as the node knows it. This is `None` for a CA's key, which no backup may hold.
    pub(crate) saved_path: Option<PathBuf>,
    /// The path, for messages.
    pub(crate) source: String,
    pub(crate) file: NewFile,
    /// What changes, as a clause for the progress line.
    pub(crate) reason: String,
}

impl FileEdit {
    pub(super) fn of(location: &PemLocation, bytes: Zeroizing<Vec<u8>>, reason: String) -> Self {
        Self {
            saved_path: Some(location.path.clone()),
            source: location.source.clone(),
            file: NewFile {
                target: location.target.clone(),
                bytes,
                attributes: FileAttributes::PRIVATE,
            },
            reason,
        }
    }
}

/// What takes the place of a leaf.
#[derive(Clone, Copy)]
pub(super) struct Replacement<'a> {
    pub(super) leaf: &'a Certificate,
    pub(super) key: Option<&'a PrivateKey>,
    /// The certificates that follow the leaf afterwards.
    pub(super) appended: &'a [&'a Certificate],
    /// The certificates that leave the file, unless they are appended.
    pub(super) removed: &'a [Certificate],
}

/// A certificate file and a key file in one folder, as this machine knows them.
pub(crate) struct KeyPairFiles {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl KeyPairFiles {
    pub(super) fn of(credential: &Credential) -> (Self, PairContent) {
        let Credential { certificate, key, .. } = credential;
        (
            Self { certificate: certificate.target.clone(), key: key.target.clone() },
            PairContent { certificate: certificate.bytes.clone(), key: key.bytes.clone() },
        )
    }
}

impl FileWrite {
    /// Puts `leaf`, and `new_key` if there is one, in the places of the old ones. Every other byte of
    /// the files stays.
    pub(super) fn replacing(
        inventory: &Inventory,
        stored: &StoredCertificate,
        leaf: &Certificate,
        new_key: Option<&PrivateKey>,
        reason: String,
    ) -> Result<Self, Problem> {
        let replacement = Replacement { leaf, key: new_key, appended: &[], removed: &[] };
        Self::with_chain(inventory, stored, replacement, reason)
    }

    pub(super) fn with_chain(
        inventory: &Inventory,
        stored: &StoredCertificate,
        replacement: Replacement<'_>,
        reason: String,
    ) -> Result<Self, Problem> {
        let Credential { certificate, key, .. } = &stored.credential;
        let Replacement { leaf, key: new_key, .. } = replacement;
        let pems = new_pems(&stored.credential, replacement)?;
        let fill = |location: &PemLocation, file: &[u8], pem: &[u8]| {
            location.fill(file, pem).ok_or_else(|| not_editable(location))
        };
        let mut bytes = fill(certificate, &certificate.bytes, &pems.certificate)?;
        let has_key_elsewhere = new_key.is_some() && !key.is_same_as(certificate);
        if new_key.is_some() {
            check_key_can_change(inventory, stored)?;
        }
        let operation = if has_key_elsewhere && key.target != certificate.target {
            let (files, old) = KeyPairFiles::of(&stored.credential);
            WriteOperation::ChangeKey { files, old, new: pems }
        } else {
            if has_key_elsewhere {
                bytes = fill(key, &bytes, &pems.key)?;
            }
            let attributes = FileAttributes::PRIVATE;
            let file = NewFile { target: certificate.target.clone(), bytes, attributes };
            match &certificate.link {
                Some(link) if stored.name() == CertificateName::KubeletClient => {
                    WriteOperation::Relink { link: link.clone(), file }
                }
                _ => WriteOperation::Replace(vec![file]),
            }
        };
        Ok(Self {
            name: stored.name(),
            source: stored.source.clone(),
            target: certificate.target.clone(),
            leaf: leaf.clone(),
            changes_key: new_key.is_some(),
            operation,
            reason,
            deadline: None,
        })
    }

    /// Whether this write replaces `stored`, under any of its names.
    pub(super) fn replaces(&self, stored: &StoredCertificate) -> bool {
        self.target == stored.credential.certificate.target
    }
}

/// Either file may hold a copy of the other's content, and a reader takes the first that it finds.
/// So both replacements are made in both.
fn new_pems(
    old: &Credential,
    Replacement { leaf, key: new_key, appended, removed }: Replacement<'_>,
) -> Result<PairContent, Problem> {
    let with_leaf = |pem: &[u8]| replace_certificate(pem, old.leaf(), leaf);
    let with_key = |pem: &[u8]| replace_key(pem, old.identity.key(), new_key?);

    let is_replaced = |block: &[u8]| {
        certificate_in(block).is_some_and(|it| it == *old.leaf() || removed.contains(&it))
    };
    let chain: String = [leaf].iter().chain(appended).map(|it| it.to_pem()).collect();
    let certificate = replace_blocks(&old.certificate.pem()?, is_replaced, &chain)
        .ok_or_else(|| not_editable(&old.certificate))?;
    let certificate = with_key(&certificate).unwrap_or(certificate);
    let mut key = old.key.pem()?;
    if new_key.is_some() {
        key = with_key(&key).ok_or_else(|| not_editable(&old.key))?;
        key = with_leaf(&key).unwrap_or(key);
    }

    let parse = |location: &PemLocation, pem: &[u8]| Contents::parse(&location.source, pem, None);
    let read =
        Identity::assemble(&parse(&old.certificate, &certificate)?, &parse(&old.key, &key)?)?;
    // If a file holds two certificates for one key, the reader takes the one that expires last.
    if read.leaf() != leaf {
        let message = "holds a second certificate for its key";
        let fix = "remove the one that is not in use";
        return Err(Problem::new(Code::Unreadable, &old.certificate.source, message, fix));
    }
    Ok(PairContent { certificate, key })
}

pub(super) fn check_key_can_change(
    inventory: &Inventory,
    stored: &StoredCertificate,
) -> Result<(), Problem> {
    check_key_is_its_own(inventory, stored)?;
    check_side_by_side(stored)
}

/// A new key would break whatever else uses the key's file.
fn check_key_is_its_own(inventory: &Inventory, stored: &StoredCertificate) -> Result<(), Problem> {
    let Credential { certificate, key, .. } = &stored.credential;
    let others = inventory.certificates.iter().filter(|other| {
        other.credential.key.target == key.target
            && other.credential.certificate.target != certificate.target
    });
    let flags =
        inventory.pem_files.iter().filter(|file| file.target == key.target).filter(|file| {
            match file.role {
                Role::Key { certificate_flag } => {
                    let paired =
                        certificate_flag.and_then(|it| inventory.pem_file(&file.component, it));
                    // During a change of keys, the certificate's file is a link to the key's.
                    paired
                        .is_none_or(|it| it.target != certificate.target && it.target != key.target)
                }
                Role::PublicKeys => true,
                Role::Cas | Role::Certificate { .. } => false,
            }
        });
    let mut users =
        others.map(|it| it.name().to_string()).chain(flags.map(|it| format!("--{}", it.flag)));
    users.next().map_or(Ok(()), |user| {
        let message = format!("is also the key of {user}, and a new key would break that");
        Err(Problem::new(Code::KeysKept, &key.source, message, "give each a key file of its own"))
    })
}

/// While the key changes, the certificate is a link to the key file. Only a link within one folder
/// is sure to work in a container too.
fn check_side_by_side(stored: &StoredCertificate) -> Result<(), Problem> {
    let Credential { certificate, key, .. } = &stored.credential;
    let are_files = !certificate.is_embedded() && !key.is_embedded();
    if certificate.target == key.target
        || (are_files && certificate.target.parent() == key.target.parent())
    {
        return Ok(());
    }
    let message = "is kept apart from its certificate, and the two cannot change at one instant";
    let fix = "keep both as files in one folder, or both inside the kubeconfig";
    Err(Problem::new(Code::KeysKept, &key.source, message, fix))
}

pub(super) fn not_editable(location: &PemLocation) -> Problem {
    Problem::new(
        Code::Unreadable,
        &location.source,
        "holds its certificate or key in a form that cannot be edited in place",
        "save it as UTF-8, with each as PEM or as base64 on one line",
    )
}
