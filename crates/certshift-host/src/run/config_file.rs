//! The TOML of `run`'s configuration as it is written, with its defaults.

use std::path::{Path, PathBuf};
use std::time::Duration;

use certshift_core::gate::UnverifiedPolicy;
use certshift_core::{AltName, Problem, Usage, duration};
use certshift_runtime::Endpoint;
use certshift_runtime::probe::ProbeTarget;
use serde::Deserialize;

use crate::proxy::ProxySettings;
use crate::validation::invalid_config;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct ConfigFile {
    pub(super) state_dir: Option<PathBuf>,
    pub(super) admin: Option<Endpoint>,
    #[serde(default)]
    pub(super) authority: AuthorityTable,
    #[serde(default)]
    pub(super) certificate: Vec<CertificateTable>,
    #[serde(default)]
    pub(super) proxy: Vec<ProxySettings>,
}

impl ConfigFile {
    /// Parses the TOML. An error names its line, and the fix for the common mistakes.
    pub(super) fn parse(path: &Path, text: &str) -> Result<Self, Problem> {
        toml::from_str(text).map_err(|error| {
            let before_error =
                error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let number = before_error.matches('\n').count() + 1;
            let line = text.lines().nth(number - 1).unwrap_or_default();
            let fix = match error.message() {
                _ if line.contains(['“', '”', '‘', '’']) => {
                    "replace the curly quotes with straight ones"
                }
                _ if line.contains('\u{a0}') => "replace the non-breaking spaces with plain ones",
                message if message.contains("escape") => "write paths with forward slashes",
                message if message.contains("expected a sequence") => {
                    "write a list in brackets, such as [\"a\", \"b\"], and a section as [[certificate]] or [[proxy]]"
                }
                _ => "correct that line",
            };
            invalid_config(
                path.display(),
                format!("is wrong on line {number}: {}", error.message().trim()),
                fix,
            )
        })
    }
}

/// The `[authority]` table.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AuthorityTable {
    #[serde(deserialize_with = "duration::deserialize")]
    pub(super) lifetime: Duration,
    #[serde(deserialize_with = "duration::deserialize")]
    pub(super) soak: Duration,
    pub(super) unverified: UnverifiedPolicy,
}

impl Default for AuthorityTable {
    fn default() -> Self {
        Self {
            lifetime: duration::days(5 * 365),
            soak: Duration::from_secs(600),
            unverified: UnverifiedPolicy::Soak,
        }
    }
}

/// One `[[certificate]]` table.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct CertificateTable {
    pub(super) dir: PathBuf,
    pub(super) names: Vec<AltName>,
    pub(super) usages: Option<Vec<Usage>>,
    #[serde(default = "default_leaf_lifetime", deserialize_with = "duration::deserialize")]
    pub(super) lifetime: Duration,
    pub(super) key_owner: Option<String>,
    pub(super) on_change: Option<Vec<String>>,
    #[serde(default)]
    pub(super) verify: Vec<ProbeTarget>,
}

fn default_leaf_lifetime() -> Duration {
    duration::days(30)
}
