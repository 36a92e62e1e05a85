//! Loading a secret: detecting truncated files, and keeping the value out of a parser's errors.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use certshift_core::{Code, Problem, text};
use certshift_files::{Change, FileSetKind, Input, Loader, Snapshot, Source, Update};
use jiff::Timestamp;
use zeroize::Zeroizing;

use super::values::empty;

pub(super) type Read<T> = fn(&Source) -> Result<T, Problem>;
type Convert<T> = Arc<dyn Fn(&Source) -> Result<T, Problem> + Send + Sync>;

pub(super) struct SecretFiles<T> {
    input: Input,
    convert: Convert<T>,
}

pub(super) struct Loaded<T> {
    pub(super) value: Arc<T>,
    sizes: BTreeMap<PathBuf, usize>,
}

impl<T: 'static> SecretFiles<T> {
    pub(super) fn new(input: Input, read: Read<T>) -> Self {
        Self { input, convert: Arc::new(read) }
    }

    pub(super) fn then<U, E: Display>(
        self,
        parser: impl Fn(&T) -> Result<U, E> + Send + Sync + 'static,
    ) -> SecretFiles<U> {
        let Self { input, convert } = self;
        let name = input.path().display().to_string();
        let convert = move |source: &Source| {
            parser(&convert(source)?).map_err(|error| {
                let message = format!(
                    "was refused by its parser: {}",
                    redact(&Zeroizing::new(error.to_string()), source)
                );
                Problem::new(Code::Unreadable, &name, message, "correct its content")
            })
        };
        SecretFiles { input, convert: Arc::new(convert) }
    }
}

impl<T> Clone for SecretFiles<T> {
    fn clone(&self) -> Self {
        Self { input: self.input.clone(), convert: self.convert.clone() }
    }
}

impl<T: Send + Sync + 'static> Loader for SecretFiles<T> {
    type Value = Loaded<T>;
    const KIND: FileSetKind = FileSetKind::Secret;

    fn inputs(&self) -> Vec<Input> {
        vec![self.input.clone()]
    }

    fn load(
        &self,
        files: &Snapshot,
        previous: Option<&Loaded<T>>,
        _now: Timestamp,
    ) -> Result<Update<Loaded<T>>, Problem> {
        let no_files = || {
            Problem::new(
                Code::Unreadable,
                self.input.path().display(),
                "is empty",
                "write the secret's files to it",
            )
        };
        let source = files
            .sources
            .first()
            .filter(|source| !source.files().is_empty())
            .ok_or_else(no_files)?;
        let is_atomic = matches!(source, Source::Folder { atomic: true, .. });
        let mut change = if matches!(source, Source::Folder { atomic: false, .. }) {
            Change::MaybeTruncated
        } else {
            Change::Plain
        };

        let mut sizes = BTreeMap::new();
        for file in source.files() {
            let size = file.bytes()?.len();
            // A shorter value may be a truncated one, unless the whole folder was swapped
            // atomically.
            if !is_atomic
                && previous
                    .and_then(|previous| previous.sizes.get(&file.path))
                    .is_some_and(|before| size < *before)
            {
                if size == 0 {
                    return Err(empty(file));
                }
                change = Change::MaybeTruncated;
            }
            sizes.insert(file.path.clone(), size);
        }
        Ok(Update {
            value: Loaded { value: Arc::new((self.convert)(source)?), sizes },
            change,
            skipped: Vec::new(),
        })
    }
}

/// Blanks every word of `message` that the files hold, because parsers often quote their input.
fn redact(message: &str, source: &Source) -> String {
    const MAX_TOKENS: usize = 50;
    let contents: Vec<_> =
        source.files().iter().filter_map(|file| file.bytes().ok()).map(text::decode).collect();
    let is_in_files = |part: &str| {
        // A short word is in most files by chance, so it counts only where it stands alone.
        let holds = |content: &str| {
            if part.len() < 4 {
                words(content).any(|own| own == part)
            } else {
                content.contains(part)
            }
        };
        !part.is_empty() && contents.iter().any(|content| holds(content))
    };
    let is_secret = |token: &str| {
        is_in_files(token.trim_matches(['"', '\'', '`', ',', ':'])) || words(token).any(is_in_files)
    };
    let tokens = message.split_whitespace().take(MAX_TOKENS);
    tokens.map(|token| if is_secret(token) { "…" } else { token }).collect::<Vec<_>>().join(" ")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
}
