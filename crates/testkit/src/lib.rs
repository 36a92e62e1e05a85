//! Certificates, file writers and servers for certshift's tests. None of it uses certshift, so a
//! fault there cannot hide itself.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]

pub mod chains;
pub mod forms;
pub mod kube;
pub mod net;
pub mod node;
mod pki;
mod process;
pub mod property;
pub mod released;
pub mod wait;
mod writers;

use std::path::{Path, PathBuf};

pub use pki::{Ca, KeyKind, Leaf, Spec};
pub use process::{Output, Process, certshift, output};
pub use writers::{Writer, replace};

/// A folder that is removed when dropped.
pub struct Dir(tempfile::TempDir);

impl Dir {
    #[expect(clippy::new_without_default, reason = "making a folder is no default value")]
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("certshift-test-").tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Writes by rename, making folders as needed.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        replace(&self.join(name), bytes.as_ref());
        self.join(name)
    }

    /// Empty if the file is missing.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.join(name)).unwrap_or_default()
    }

    /// Writes `tls.crt`, `tls.key` and `ca.crt` to the folder `name`, as the kubelet would.
    pub fn mount(&self, name: &str, leaf: &Leaf, trusted: &[&Ca]) {
        let bundle: String = trusted.iter().map(|ca| ca.pem()).collect();
        Writer::Kubelet.write(
            &self.join(name),
            &[("tls.crt", &leaf.chain), ("tls.key", &leaf.key), ("ca.crt", &bundle)],
        );
    }
}

/// Makes a folder with the files that the documentation's examples name, and changes into it.
pub fn enter_example_folder() -> Dir {
    let (dir, ca) = (Dir::new(), Ca::new("example"));
    dir.mount("certs", &ca.leaf("localhost"), &[&ca]);
    dir.write("extra-cas/partner.crt", Ca::new("partner").pem());
    dir.write("secrets/username", "app");
    dir.write("secrets/password", "swordfish\n");
    std::env::set_current_dir(dir.path()).unwrap();
    dir
}
