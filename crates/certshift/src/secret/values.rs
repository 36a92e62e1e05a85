//! The values of secrets: wiped when dropped, and redacted in `Debug`.

use std::collections::BTreeMap;
use std::fmt;

use certshift_core::{Code, Problem, text};
use certshift_files::{File, Source};
use zeroize::Zeroizing;

/// A password or a token. It is wiped when dropped.
pub struct SecretText(Zeroizing<String>);

impl SecretText {
    /// The text.
    pub fn expose(&self) -> &str {
        &self.0
    }

    pub(super) fn read(source: &Source) -> Result<Self, Problem> {
        let file = only_file(source)?;
        let text = Self::decode(file.bytes()?).ok_or_else(|| {
            Problem::new(
                Code::Unreadable,
                file.path.display(),
                "is not UTF-8 or UTF-16 text",
                "save it as UTF-8",
            )
        })?;
        if text.expose().trim().is_empty() { Err(empty(file)) } else { Ok(text) }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut text = text::decode(bytes);
        let length = text.trim_end_matches(['\r', '\n']).len();
        text.truncate(length);
        (!text.contains(char::REPLACEMENT_CHARACTER)).then_some(Self(text))
    }
}

/// The bytes of a secret file. They are wiped when dropped.
pub struct SecretBytes(Zeroizing<Vec<u8>>);

impl SecretBytes {
    /// The bytes.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn read(source: &Source) -> Result<Self, Problem> {
        let file = only_file(source)?;
        let bytes = file.bytes.clone()?;
        if bytes.is_empty() { Err(empty(file)) } else { Ok(Self(bytes)) }
    }
}

/// The files of a folder at one moment, by name. They are wiped when dropped.
pub struct SecretFolder(BTreeMap<String, FolderEntry>);

struct FolderEntry {
    bytes: SecretBytes,
    /// `None` if the file is not text.
    text: Option<SecretText>,
}

impl SecretFolder {
    /// A file as text, without its byte order mark and its final line ends. `None` if it is absent
    /// or not text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.text.as_ref().map(SecretText::expose)
    }

    /// A file's exact bytes.
    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        Some(self.0.get(name)?.bytes.expose())
    }

    /// The names of the files, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn read(source: &Source) -> Result<Self, Problem> {
        let entry = |file: &File| {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let bytes = SecretBytes(file.bytes.clone()?);
            Ok((name, FolderEntry { bytes, text: SecretText::decode(file.bytes()?) }))
        };
        source.files().iter().map(entry).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretText(redacted)")
    }
}

impl fmt::Debug for SecretBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretBytes(redacted)")
    }
}

impl fmt::Debug for SecretFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.names().map(|name| (name, format_args!("redacted")))).finish()
    }
}

fn only_file(source: &Source) -> Result<&File, Problem> {
    source
        .files()
        .first()
        .ok_or_else(|| Problem::new(Code::Unreadable, "the secret", "is not a file", "name a file"))
}

pub(super) fn empty(file: &File) -> Problem {
    Problem::new(Code::Unreadable, file.path.display(), "is empty", "write the secret to it")
}
