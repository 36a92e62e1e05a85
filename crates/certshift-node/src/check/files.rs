//! The checks that need only the node's files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use certshift_core::text::shell_word;
use certshift_core::{Certificate, Code, Problem, duration};
use certshift_runtime::listing::Origin;
use jiff::Timestamp;

use super::chains::{chain_problem, embed_ca, embedded_ca_problem};
use super::report::{CertificateRow, CheckReport, RenewedBy};
use crate::names::CertificateName;
use crate::node::KubeadmNode;
use crate::observe::authority::Authority;
use crate::observe::certificate_file::CertificateFile;
use crate::observe::credential::Credential;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::plan::expiry::{default_renew_before, expiry_problem};
use crate::plan::repair_hint::with_repair_hint;
use crate::plan::signer::signer_for;
use crate::problems::{
    BOOTSTRAP_THE_KUBELET, REGENERATE_KUBELET_SERVER, REPLACE_THE_CA, renew_command,
};
use crate::root::NodeRoot;

/// Replacing a CA takes planning, so its expiry is announced this far ahead.
const CA_WARN_BEFORE: Duration = duration::days(365);

pub(crate) fn check_files(
    node: &KubeadmNode,
    inventory: &Inventory,
    warn_before: Option<Duration>,
) -> CheckReport {
    let (root, now) = (&node.root, Timestamp::now());
    let mut problems = inventory.problems.clone();
    for unreadable in &inventory.unreadable {
        problems.push(with_repair_hint(node, inventory, unreadable, now));
    }
    let mut report = CheckReport { certificates: Vec::new(), problems, live: node.is_live, now };
    for authority in &inventory.authorities {
        add_authority(authority, warn_before, &mut report);
    }
    for stored in &inventory.certificates {
        add_certificate(root, inventory, stored, warn_before, &mut report);
    }
    for stored in &inventory.certificates {
        let source = format!("the CA inside {}", root.display(&stored.file.path));
        let outdated = outdated_embedded_ca(inventory, stored, &source, warn_before, now);
        let mismatch = embedded_ca_problem(inventory, stored, &source, now);
        report.problems.extend(outdated.into_iter().chain(mismatch).min_by_key(|it| it.code));
    }
    for home in home_folders(root) {
        report.problems.extend(outdated_admin_copy(root, inventory, &home));
    }
    report
}

fn add_authority(authority: &Authority, warn_before: Option<Duration>, report: &mut CheckReport) {
    for ca in &authority.certificates {
        let was_reissued = authority.certificates.iter().any(|other| {
            other.is_same_ca(ca) && other.validity().not_after > ca.validity().not_after
        });
        let warn_before = ca_warn_before(ca, warn_before);
        let problem =
            expiry_problem(&authority.source, ca, warn_before, REPLACE_THE_CA, report.now)
                .filter(|_| !was_reissued);
        let origin = Origin::File(authority.source.clone().into());
        report.add(CertificateRow::new(authority.name, RenewedBy::External, origin, ca), problem);
    }
}

fn add_certificate(
    root: &NodeRoot,
    inventory: &Inventory,
    stored: &StoredCertificate,
    warn_before: Option<Duration>,
    report: &mut CheckReport,
) {
    use CertificateName::{KubeletClient, KubeletServer};
    let (renewed_by, fix) = match (stored.name(), signer_for(inventory, stored, report.now)) {
        (KubeletServer, _) => (RenewedBy::Kubelet, REGENERATE_KUBELET_SERVER.to_owned()),
        (KubeletClient, Err(_)) => (RenewedBy::Kubelet, BOOTSTRAP_THE_KUBELET.to_owned()),
        (KubeletClient, Ok(_)) => (RenewedBy::Kubelet, renew_command(root)),
        (_, Ok(_)) => (RenewedBy::Certshift, renew_command(root)),
        (_, Err(problem)) => (RenewedBy::External, problem.fix),
    };
    let warn_before = warn_before.unwrap_or_else(|| default_renew_before(stored));
    let mut problem = expiry_problem(&stored.source, stored.leaf(), warn_before, &fix, report.now);
    if problem.as_ref().is_none_or(|problem| problem.code == Code::Expiring) {
        problem = chain_problem(inventory, stored, report.now).or(problem);
    }
    // By default nothing verifies the kubelet's serving certificate.
    if stored.name() == KubeletServer {
        problem = problem.map(Problem::warning);
    }

    let origin = Origin::File(stored.source.clone().into());
    let mut row = CertificateRow::new(stored.name(), renewed_by, origin, stored.leaf());
    if let Some(issuers_expiry) = inventory.issuers_expiry(stored) {
        row.listing.expires = row.listing.expires.min(issuers_expiry);
    }
    report.add(row, problem);
}

fn ca_warn_before(ca: &Certificate, chosen: Option<Duration>) -> Duration {
    chosen.unwrap_or(CA_WARN_BEFORE.min(ca.validity().lifetime() / 3))
}

/// A kubeconfig keeps the CA certificate that it was made with, even after that CA is reissued
/// with a later expiry.
fn outdated_embedded_ca(
    inventory: &Inventory,
    stored: &StoredCertificate,
    source: &str,
    warn_before: Option<Duration>,
    now: Timestamp,
) -> Option<Problem> {
    let issuer = inventory.issuer_of(stored.leaf())?;
    let current = issuer.certificate;
    let embedded = stored
        .credential
        .embedded_cas
        .iter()
        .filter(|ca| ca.subject() == current.subject())
        .max_by_key(|ca| (ca.is_same_ca(current), ca.validity().not_after))
        .filter(|ca| ca.validity().not_after < current.validity().not_after)?;
    let fix = embed_ca(&issuer.authority.source);
    expiry_problem(source, embedded, ca_warn_before(embedded, warn_before), &fix, now)
}

fn home_folders(root: &NodeRoot) -> Vec<PathBuf> {
    let mut homes = root.list(Path::new("/home"));
    homes.push("/root".into());
    if root.is_system_root() {
        homes.extend(std::env::var_os("HOME").map(PathBuf::from));
    }
    homes.sort();
    homes.dedup();
    homes
}

/// People copy admin.conf to their home folders, and no renewal reaches those copies.
fn outdated_admin_copy(root: &NodeRoot, inventory: &Inventory, home: &Path) -> Option<Problem> {
    let file = CertificateFile::kubeconfig(CertificateName::AdminConf, home.join(".kube/config"));
    let copy = Credential::read(root, &file).ok()?;
    let original = [CertificateName::AdminConf, CertificateName::SuperAdminConf]
        .into_iter()
        .filter_map(|name| inventory.certificate(name))
        .find(|original| is_predecessor(inventory, copy.leaf(), original.leaf()))?;
    let (path, expires) = (root.display(&file.path), copy.leaf().validity().not_after);
    let message = format!("is an outdated copy of {}, good only until {expires}", original.name());
    let fix = format!(
        "if it has no other cluster in it: cp {} {}",
        shell_word(&original.source),
        shell_word(&path)
    );
    Some(Problem::new(Code::Stale, path, message, fix).warning())
}

/// Whether `old` is an earlier certificate for the same subject as `new`, from the same CA.
fn is_predecessor(inventory: &Inventory, old: &Certificate, new: &Certificate) -> bool {
    let ca_of = |leaf| inventory.issuer_of(leaf).map(|issuer| issuer.certificate);
    old != new
        && old.subject() == new.subject()
        && ca_of(old) == ca_of(new)
        && old.validity().not_before <= new.validity().not_before
}
