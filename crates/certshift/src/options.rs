//! The options of the file watcher.

use std::time::Duration;

use certshift_files::Timing;

/// The cap on every configured duration, so that adding one to a time cannot overflow.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(365 * 86_400);

/// How files are watched. The defaults suit nearly everyone.
///
/// ```
/// # let _files = testkit::enter_example_folder();
/// use std::time::Duration;
/// use certshift::{Secret, WatchOptions};
///
/// let on_nfs = WatchOptions::default().file_events(false).poll_interval(Duration::from_secs(10));
/// let password = Secret::text("secrets/password").options(on_nfs).watch()?;
/// # Ok::<(), certshift::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WatchOptions(pub(crate) Timing);

impl WatchOptions {
    /// How often the files are read even if no event came. The default is 2 s, and the minimum is
    /// 10 ms.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.0.poll = interval.min(MAX_DURATION);
        self
    }

    /// How long files must stay unchanged before a change that may be incomplete is loaded. That
    /// applies to a change that the poll found, to a shorter chain or secret, and to less trust.
    /// The default is 500 ms.
    #[must_use]
    pub fn quiet_time(mut self, time: Duration) -> Self {
        self.0.quiet = time.min(MAX_DURATION);
        self
    }

    /// Whether to use the system's file events (inotify) as well as the poll. The default is yes.
    #[must_use]
    pub fn file_events(mut self, enabled: bool) -> Self {
        self.0.events = enabled;
        self
    }
}
