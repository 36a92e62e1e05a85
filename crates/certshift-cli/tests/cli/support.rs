use std::os::unix::fs::MetadataExt;
use std::path::Path;

use certshift_core::Certificate;
use certshift_core::read::Contents;
use serde_json::Value;
use testkit::{Dir, Output, Process, certshift, net, output, wait};

#[track_caller]
pub(crate) fn call(dir: &Dir, arguments: &str) -> Output {
    output(&mut certshift(dir, arguments))
}

/// A long-running command that has become ready.
pub(crate) struct Daemon {
    pub(crate) process: Process,
    pub(crate) admin: String,
}

impl Daemon {
    #[track_caller]
    pub(crate) fn start(dir: &Dir, arguments: &str) -> Self {
        Self::start_with(dir, arguments, &[])
    }

    /// `last` are arguments that hold spaces.
    #[track_caller]
    pub(crate) fn start_with(dir: &Dir, arguments: &str, last: &[&str]) -> Self {
        let admin = net::free_address();
        let mut process =
            Process::start(certshift(dir, arguments).args(["--admin", &admin]).args(last));
        wait::until("it is ready", || {
            assert!(process.is_running(), "{}", process.log());
            net::http("GET", &admin, "/readyz").is_ok_and(|(status, _)| status == 200)
        });
        Self { process, admin }
    }

    pub(crate) fn status(&self) -> Value {
        net::status(&self.admin)
    }

    pub(crate) fn metric(&self, name: &str, label: &str) -> Option<i64> {
        net::metric(&self.admin, name, label)
    }

    #[track_caller]
    pub(crate) fn wait_for_problems(&self, codes: &[&str]) {
        wait::until(&format!("the problems are {codes:?}"), || {
            strings(&self.status()["problems"], "code") == codes
        });
    }
}

/// One field of each object in an array.
pub(crate) fn strings(array: &Value, field: &str) -> Vec<String> {
    array.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}

/// Every name below `path`, with what would show that it was written.
pub(crate) fn tree(path: &Path) -> Vec<String> {
    let metadata = path.symlink_metadata().unwrap();
    let mut lines = vec![format!(
        "{} {} {}.{}",
        path.display(),
        metadata.ino(),
        metadata.mtime(),
        metadata.mtime_nsec()
    )];
    if metadata.is_dir() {
        lines.extend(
            std::fs::read_dir(path).unwrap().flat_map(|entry| tree(&entry.unwrap().path())),
        );
    }
    lines.sort();
    lines
}

/// The certificates in a file; none if it is missing.
pub(crate) fn certificates(dir: &Dir, name: &str) -> Vec<Certificate> {
    Contents::parse(name, dir.read(name).as_bytes(), None)
        .map(|contents| contents.certificates)
        .unwrap_or_default()
}
