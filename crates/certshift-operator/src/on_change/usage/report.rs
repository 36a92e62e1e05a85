//! The result of `certshift status secret/NAME`, in the form of its JSON.

use certshift_core::Problem;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct UsageReport {
    /// The Secret or ConfigMap.
    pub source: String,
    pub users: Vec<ConsumerUsage>,
    pub problems: Vec<Problem>,
}

/// How one workload, KEDA object or Pod uses the source.
#[derive(Debug, Serialize)]
pub struct ConsumerUsage {
    pub name: String,
    pub on_change: OnChangeSetting,
    pub state: Freshness,
    /// Why it has that state, as the rest of a sentence that begins with its name.
    pub detail: &'static str,
    /// Each key that it uses, with the path to it.
    pub through: Vec<String>,
}

/// Whether a consumer has the latest content of the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Freshness {
    Current,
    Stale,
    Unknown,
}

/// The on-change mode that a consumer has for the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum OnChangeSetting {
    Restart,
    Reload,
    Auto,
    ReloadOrRestart,
    Evict,
    Reloader,
    Ignore,
}

impl From<Freshness> for &'static str {
    fn from(freshness: Freshness) -> Self {
        match freshness {
            Freshness::Current => "current",
            Freshness::Stale => "stale",
            Freshness::Unknown => "unknown",
        }
    }
}

impl From<OnChangeSetting> for &'static str {
    fn from(setting: OnChangeSetting) -> Self {
        match setting {
            OnChangeSetting::Restart => "restart",
            OnChangeSetting::Reload => "reload",
            OnChangeSetting::Auto => "auto",
            OnChangeSetting::ReloadOrRestart => "reload-or-restart",
            OnChangeSetting::Evict => "evict",
            OnChangeSetting::Reloader => "reloader",
            OnChangeSetting::Ignore => "ignore",
        }
    }
}
