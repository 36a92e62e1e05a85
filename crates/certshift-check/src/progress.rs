//! The counters behind the progress bar of a long scan.

use std::sync::atomic::AtomicU64;

/// How many files a scan has listed, and how many of them it has read.
#[derive(Debug, Default)]
pub struct ScanProgress {
    pub listed: AtomicU64,
    pub read: AtomicU64,
}
