//! Checks the files that the components' flags name, beyond the certificates that have rows.

use std::time::Duration;

use certshift_core::{Code, Problem};
use jiff::Timestamp;

use super::chains::{ca_warn_before, has_row};
use super::report::CheckReport;
use crate::names::CertificateName;
use crate::observe::inventory::Inventory;
use crate::observe::observation::Observation;
use crate::observe::pem_file::{PemFile, Role, SIGNER_FLAGS};
use crate::plan::expiry::{expiry_problem, usual_renew_before};
use crate::plan::preflight::{check_loadable, check_mounted};

pub(super) fn check(
    observation: &Observation,
    warn_before: Option<Duration>,
    report: &mut CheckReport,
) {
    let Observation { inventory, now, .. } = observation;
    for file in &inventory.pem_files {
        let is_leaf =
            inventory.layout.files.iter().any(|it| it.paths().any(|path| *path == file.path));
        let is_reported = report.problems.iter().any(|problem| problem.source == file.source);
        let of_content = || {
            let problem = check_loadable(inventory, file).err();
            let problem = problem.or_else(|| untrusted_signer(inventory, file, *now));
            problem.or_else(|| ending(inventory, file, warn_before, *now).filter(|_| !is_reported))
        };
        let problem = check_mounted(file).err().or_else(|| of_content().filter(|_| !is_leaf));
        if let Some(problem) = problem {
            problem.add_if_new(&mut report.problems);
        }
    }
}

/// A kubelet that rotates its certificate gets the next one from the controller-manager's signer.
fn untrusted_signer(inventory: &Inventory, file: &PemFile, now: Timestamp) -> Option<Problem> {
    let signs_clients = SIGNER_FLAGS.iter().any(|(flag, _)| *flag == file.flag)
        && !["serving", "legacy"].iter().any(|word| file.flag.contains(word));
    let signer = file.certificates().first().filter(|_| signs_clients)?;
    let trusted = inventory.authority(CertificateName::Ca)?;
    if let Some(problem) =
        signer.date_problem(&file.source, now).filter(|_| file.source != trusted.source)
    {
        return Some(problem.with_fix(format!("put the CA from {} in its place", trusted.source)));
    }
    // Nobody sends the signer's own certificate along, so the API server must have it already.
    (!trusted.certificates.iter().any(|ca| ca.is_same_ca(signer))).then(|| {
        let message = format!(
            "signs the kubelets' certificates, but its CA is not in {}, so the API server will refuse them",
            trusted.source
        );
        let fix = format!("give --{} the CA that the API server trusts", file.flag);
        Problem::new(Code::CaMismatch, &file.source, message, fix)
    })
}

/// Returns the expiry problem of the file's own certificate, or of the last of its CAs to expire.
fn ending(
    inventory: &Inventory,
    file: &PemFile,
    warn_before: Option<Duration>,
    now: Timestamp,
) -> Option<Problem> {
    let certificate = match file.role {
        Role::Cas => file.certificates().iter().max_by_key(|ca| ca.validity().not_after)?,
        Role::Certificate { .. } => file.certificates().first()?,
        Role::Key { .. } | Role::PublicKeys => return None,
    };
    let warn_before = match certificate.is_ca() {
        true => ca_warn_before(certificate, warn_before),
        false => warn_before.unwrap_or_else(|| usual_renew_before(certificate.validity())),
    };
    let fix = format!("replace it yourself; it is the --{} of {}", file.flag, file.component);
    expiry_problem(&file.source, certificate, warn_before, &fix, now)
        .filter(|_| !has_row(inventory, certificate))
}
