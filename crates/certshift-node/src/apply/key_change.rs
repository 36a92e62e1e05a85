//! Replaces a certificate and its key, which are two files, so that they fit each other at every
//! instant. Two renames would leave a moment in which a restarted component finds a wrong pair.
//!
//! 1. The key file gets the old certificate too.
//! 2. The certificate file becomes a link to the key file.
//! 3. The key file gets the new key and the new certificate, by one rename.
//! 4. The certificate file becomes a plain file again.
//! 5. The key file gets the new key alone.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use certshift_core::Problem;
use certshift_runtime::durable::{self, FileAttributes};

use crate::observe::combined_key::PairContent;
use crate::plan::file_write::KeyPairFiles;

/// Makes steps 1 and 2.
pub(crate) fn combine(files: &KeyPairFiles, old: &PairContent) -> Result<(), Problem> {
    let KeyPairFiles { certificate, key } = files;
    replace_combined(files, old)?;
    durable::replace_like(&attributes_file(files), &[], attributes_of(certificate)?, certificate)?;
    durable::replace_link(certificate, Path::new(key.file_name().unwrap_or_default()))
}

/// Makes step 3.
pub(crate) fn replace_combined(files: &KeyPairFiles, content: &PairContent) -> Result<(), Problem> {
    durable::replace(&files.key, &content.combined(), attributes_of(&files.key)?)
}

/// Makes steps 4 and 5. They end the change from any earlier step, with the pair that works then.
pub(crate) fn separate(files: &KeyPairFiles, content: &PairContent) -> Result<(), Problem> {
    let (KeyPairFiles { certificate, key }, saved) = (files, attributes_file(files));
    let model = if saved.exists() { &saved } else { certificate };
    durable::replace_like(certificate, &content.certificate, attributes_of(model)?, model)?;
    durable::remove(&saved)?;
    durable::replace(key, &content.key, attributes_of(key)?)
}

/// A link has no mode, owner or ACL, so this empty file keeps the certificate's meanwhile.
fn attributes_file(files: &KeyPairFiles) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([files.certificate.file_name().unwrap_or_default(), ".certshift-mode".as_ref()]);
    files.certificate.with_file_name(name)
}

fn attributes_of(path: &Path) -> Result<FileAttributes, Problem> {
    let metadata = path.metadata().map_err(|error| durable::failed(path, &error))?;
    Ok(FileAttributes::of(&metadata))
}
