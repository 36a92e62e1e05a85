//! Live secrets: passwords, tokens and folders of keys.

mod loader;
mod values;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use certshift_files::{Input, Live};

use self::loader::SecretFiles;
pub use self::values::{SecretBytes, SecretFolder, SecretText};
use crate::{Changes, Error, Status, WatchOptions};

/// A password, a token, a folder of keys or a type of your own, which reloads when its files
/// change. It is cheap to clone. The files are watched until the last clone is dropped.
///
/// An empty or unreadable replacement never displaces a good value. No error, log line, status or
/// `Debug` output holds the value.
pub struct Secret<T: Send + Sync + 'static>(Live<SecretFiles<T>>);

impl Secret<SecretText> {
    /// A password or token in a text file, without its byte order mark and its final line ends.
    ///
    /// ```
    /// # let _files = testkit::enter_example_folder();
    /// let password = certshift::Secret::text("secrets/password").watch()?;
    /// assert_eq!(password.get().expose(), "swordfish");
    /// # Ok::<(), certshift::Error>(())
    /// ```
    pub fn text(path: impl Into<PathBuf>) -> SecretBuilder<SecretText> {
        SecretBuilder::new(Input::File(path.into()), SecretText::read)
    }
}

impl Secret<SecretBytes> {
    /// A file's exact bytes.
    ///
    /// ```
    /// # let _files = testkit::enter_example_folder();
    /// let key = certshift::Secret::bytes("secrets/password").watch()?;
    /// assert_eq!(key.get().expose(), b"swordfish\n");
    /// # Ok::<(), certshift::Error>(())
    /// ```
    pub fn bytes(path: impl Into<PathBuf>) -> SecretBuilder<SecretBytes> {
        SecretBuilder::new(Input::File(path.into()), SecretBytes::read)
    }
}

impl Secret<SecretFolder> {
    /// The files of a folder, such as a mounted Kubernetes Secret, as one consistent set. In a
    /// folder whose files are written one by one, a change counts after the quiet time.
    ///
    /// ```
    /// # let _files = testkit::enter_example_folder();
    /// let login = certshift::Secret::folder("secrets").watch()?.get();
    /// assert_eq!((login.text("username"), login.text("password")), (Some("app"), Some("swordfish")));
    /// # Ok::<(), certshift::Error>(())
    /// ```
    pub fn folder(path: impl Into<PathBuf>) -> SecretBuilder<SecretFolder> {
        SecretBuilder::new(Input::Folder(path.into()), SecretFolder::read)
    }
}

impl<T: Send + Sync + 'static> Secret<T> {
    /// Returns the newest good value. Call this for each use. An old value is wiped when its last
    /// `Arc` is dropped.
    pub fn get(&self) -> Arc<T> {
        self.0.get().value.clone()
    }

    /// Subscribes to reloads.
    pub fn changes(&self) -> Changes {
        Changes::of(&[self.0.handle()])
    }

    /// Returns the status of the files, which never includes the value.
    pub fn status(&self) -> Status {
        Status::of(&self.0.handle())
    }

    /// Reads the files now, without waiting for the quiet time, and returns whether anything
    /// changed. This call blocks. On an error the previous value stays in use.
    pub fn reload(&self) -> Result<bool, Error> {
        self.0.handle().reload().map_err(Error::new)
    }
}

impl<T: Send + Sync + 'static> Clone for Secret<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(redacted)")
    }
}

/// Says how to read a [`Secret`].
#[must_use]
pub struct SecretBuilder<T> {
    files: SecretFiles<T>,
    options: WatchOptions,
}

impl<T: Send + Sync + 'static> SecretBuilder<T> {
    /// Turns each value into a type of your own. If `parser` fails, the previous value stays in
    /// use, and its error is reported with every word that also occurs in the files blanked out.
    /// What the parser decoded from the files cannot be recognised, so keep that out of its errors.
    ///
    /// `parser` runs on the thread that watches all files, so it should be quick. Wiping its
    /// result is up to that type.
    ///
    /// ```
    /// # let _files = testkit::enter_example_folder();
    /// struct Login { user: String, password: String }
    ///
    /// let login = certshift::Secret::folder("secrets")
    ///     .parse(|keys| {
    ///         let text = |key| keys.text(key).map(str::to_owned).ok_or(format!("{key} is missing"));
    ///         Ok::<_, String>(Login { user: text("username")?, password: text("password")? })
    ///     })
    ///     .watch()?;
    /// assert_eq!(login.get().user, "app");
    /// # Ok::<(), certshift::Error>(())
    /// ```
    pub fn parse<U, E: fmt::Display>(
        self,
        parser: impl Fn(&T) -> Result<U, E> + Send + Sync + 'static,
    ) -> SecretBuilder<U> {
        SecretBuilder { files: self.files.then(parser), options: self.options }
    }

    /// Changes how the files are watched.
    pub fn options(self, options: WatchOptions) -> Self {
        Self { options, ..self }
    }

    /// Loads the value and starts watching. A missing, empty or unreadable file is an error.
    pub fn watch(self) -> Result<Secret<T>, Error> {
        Live::start(self.files, self.options.0).map(Secret).map_err(Error::new)
    }

    /// Like [`watch`](Self::watch), but waits until the files are present and valid. They are
    /// read on another thread, so this never blocks the executor, and works on any async runtime.
    pub async fn watch_when_ready(self) -> Result<Secret<T>, Error> {
        let start = move || Live::start(self.files.clone(), self.options.0);
        certshift_files::when_ready(start).await.map(Secret).map_err(Error::new)
    }

    fn new(input: Input, read: loader::Read<T>) -> Self {
        Self { files: SecretFiles::new(input, read), options: WatchOptions::default() }
    }
}

impl<T> fmt::Debug for SecretBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretBuilder").field("options", &self.options).finish_non_exhaustive()
    }
}
