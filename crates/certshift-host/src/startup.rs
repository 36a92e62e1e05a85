//! The choice that `--wait` makes for `proxy` and `watch`.

/// What to do if the files are missing or invalid at start-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnUnusableFiles {
    Fail,
    /// Retry until the files are usable.
    Wait,
}
