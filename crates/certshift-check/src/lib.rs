//! `certshift check`: finds certificates in files, endpoints and clusters, and says what is wrong
//! with them or will be soon.
//!
//! This crate is internal and may change in any release. Programs depend on `certshift`.

mod anchors;
mod assess;
mod check;
pub mod cluster;
mod collector;
mod endpoints;
mod exporter;
mod file_names;
mod file_reader;
mod files;
mod history;
mod inventory;
mod json_store;
mod metrics;
mod object_reader;
mod options;
mod parallel;
mod progress;
mod report;
mod stale;
mod walk;

pub use self::check::check;
pub use self::exporter::export;
pub use self::inventory::Inventory;
pub use self::metrics::add_metrics;
pub use self::options::CheckOptions;
pub use self::progress::ScanProgress;
pub use self::report::{CheckReport, ListedCrl};
