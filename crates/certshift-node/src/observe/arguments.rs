//! A component's command line. Settings from its configuration files are added as flags, so that the
//! rest of the crate has one place to look.

use std::fmt::Display;

#[derive(Clone, Debug, Default)]
pub(crate) struct Arguments(Vec<String>);

impl Arguments {
    /// Each word is split at spaces too, in case a shell wraps the command.
    pub(crate) fn split<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self(words.into_iter().flat_map(str::split_whitespace).map(str::to_owned).collect())
    }

    /// Returns the last value of `--name`, which is the one that counts.
    pub(crate) fn flag(&self, name: &str) -> Option<&str> {
        self.all(name).last().filter(|value| !value.is_empty())
    }

    /// Returns each value of a flag that may be repeated.
    pub(super) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let words = self.0.iter().enumerate();
        let values =
            words.filter_map(move |(index, word)| flag_value(name, word, self.0.get(index + 1)));
        values.map(|value| value.trim_matches(['"', '\'']))
    }

    /// Returns the items of a flag whose value is separated by commas.
    pub(crate) fn list(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.flag(name).into_iter().flat_map(|value| value.split(','))
    }

    pub(crate) fn port(&self, name: &str) -> Option<u16> {
        self.flag(name)?.parse().ok()
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }

    pub(super) fn set(&mut self, name: &str, value: Option<impl Display>) {
        self.0.extend(value.map(|value| format!("--{name}={value}")));
    }

    /// Sets the flag unless it is given already, even with no value.
    pub(super) fn set_default(&mut self, name: &str, value: Option<impl Display>) {
        let is_given = self.0.iter().any(|word| {
            let rest = word.strip_prefix("--").and_then(|word| word.strip_prefix(name));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('='))
        });
        self.set(name, value.filter(|_| !is_given));
    }
}

/// Returns the value if `word` is `--name=VALUE`, or is `--name` with the value as `next`.
fn flag_value<'a>(name: &str, word: &'a str, next: Option<&'a String>) -> Option<&'a str> {
    match word.strip_prefix("--")?.strip_prefix(name)? {
        "" => next.map(String::as_str).filter(|next| !next.starts_with('-')),
        rest => rest.strip_prefix('='),
    }
}
