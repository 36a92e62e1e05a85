//! Subscribing to reloads.

use std::fmt;
use std::future::poll_fn;
use std::task::Poll;

use certshift_files::Handle;
use tokio::sync::watch;

/// A subscription to reloads. It keeps the files watched for as long as it lives.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let _files = testkit::enter_example_folder();
/// let password = certshift::Secret::text("secrets/password").watch()?;
/// let mut changes = password.changes();
///
/// std::fs::write("secrets/password", "a longer one\n")?;
/// changes.changed().await;
/// assert_eq!(password.get().expose(), "a longer one");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Changes(Vec<(Handle, watch::Receiver<u64>)>);

impl Changes {
    /// Waits for a reload that this subscription has not yet reported. Several reloads in a row
    /// may be reported as one. It is cancel safe and works on any async runtime.
    pub async fn changed(&mut self) {
        {
            let mut waits: Vec<_> =
                self.0.iter_mut().map(|(_, generations)| Box::pin(generations.changed())).collect();
            poll_fn(|cx| {
                if waits.iter_mut().any(|wait| wait.as_mut().poll(cx).is_ready()) {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
        }
        self.0.iter_mut().for_each(|(_, generations)| generations.mark_unchanged());
    }

    pub(crate) fn of(handles: &[Handle]) -> Self {
        Self(handles.iter().map(|handle| (handle.clone(), handle.generations())).collect())
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}
