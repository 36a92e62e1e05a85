//! One check from start to end: scan the files, probe the endpoints, and assess what was found.

use certshift_core::Problem;
use certshift_core::path::IssuerIndex;
use jiff::Timestamp;
use tokio::task::block_in_place;

use crate::anchors::{read_anchors, system_roots};
use crate::assess::{Criteria, assess};
use crate::inventory::Inventory;
use crate::options::CheckOptions;
use crate::progress::ScanProgress;
use crate::report::CheckReport;
use crate::{endpoints, files};

/// Checks what `options` names, together with what was found `in_cluster`. This fails only if the
/// CAs or the password file in `options` cannot be read. All other problems are in the report.
pub async fn check(
    options: &CheckOptions,
    in_cluster: Inventory,
    progress: &ScanProgress,
) -> Result<CheckReport, Problem> {
    let password =
        options.password_file.as_deref().map(certshift_files::read_password).transpose()?;
    let password = password.as_deref().map(String::as_str);
    let anchors = if options.ca.is_empty() {
        None
    } else {
        Some(IssuerIndex::new(&read_anchors(&options.ca, password)?))
    };

    let mut inventory = block_in_place(|| files::scan(options, password, progress));
    inventory.append(in_cluster);
    let served = endpoints::probe_all(options, &inventory.groups).await;
    inventory.append(served);

    let criteria = Criteria { anchors, system_roots, warn: options.warn, now: Timestamp::now() };
    Ok(block_in_place(|| assess(inventory, &criteria)))
}
