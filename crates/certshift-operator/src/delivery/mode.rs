//! The values of `certshift.dev/on-change`.

use super::ReloaderRules;

/// What is done after a change, as `certshift.dev/on-change` or Reloader's annotations say.
pub(crate) enum OnChangeMode {
    Restart,
    Reload,
    Auto,
    ReloadOrRestart,
    Evict,
    Ignore,
    Reloader(Box<ReloaderRules>),
}

impl OnChangeMode {
    /// The error is the fix.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        [Self::Restart, Self::Reload, Self::Auto, Self::ReloadOrRestart, Self::Evict, Self::Ignore]
            .into_iter()
            .find(|mode| mode.name() == text.trim())
            .ok_or(
                "write restart, reload, auto, evict or ignore; for a certificate, also reload-or-restart",
            )
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Restart => "restart",
            Self::Reload => "reload",
            Self::Auto => "auto",
            Self::ReloadOrRestart => "reload-or-restart",
            Self::Evict => "evict",
            Self::Ignore => "ignore",
            Self::Reloader(_) => "reloader",
        }
    }

    pub(crate) fn is_ignore(&self) -> bool {
        matches!(self, Self::Ignore)
    }
}
