//! The checks that need only the node's files.

use std::time::Duration;

use certshift_core::{Code, Problem, Severity, duration};
use certshift_runtime::listing::Origin;

use super::chains::{ca_warn_before, chain_problems, was_reissued};
use super::hosts::name_problem;
use super::kubeconfigs::{ca_problem, outdated_admin_copy};
use super::report::{CertificateRow, CheckReport, RenewedBy};
use super::verifiers::{Certainty, verifier_of};
use super::{pem_files, rotation};
use crate::names::CertificateName;
use crate::observe::authority::Authority;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::observation::Observation;
use crate::plan::expiry::{default_renew_before, expiry_problem};
use crate::plan::repair_hint::with_repair_hint;
use crate::plan::signer::signer_for;
use crate::problems::{
    BOOTSTRAP_THE_KUBELET, REGENERATE_KUBELET_SERVER, REPLACE_THE_CA, renew_command,
};

const REMOVE_THE_CA: &str =
    "it signed nothing on this node: remove it from the file, if nothing else needs it";

pub(super) fn check_files(observation: &Observation, warn_before: Option<Duration>) -> CheckReport {
    let Observation { inventory, live, now, .. } = observation;
    let mut report = CheckReport {
        certificates: Vec::new(),
        problems: inventory.problems.clone(),
        not_checked: Vec::new(),
        cluster_phase: observation
            .rotation
            .as_ref()
            .filter(|it| it.is_active())
            .map(|it| it.step.phase()),
        live: live.is_some(),
        now: *now,
    };
    report.problems.extend(inventory.unreadable.iter().map(|it| with_repair_hint(observation, it)));
    for authority in &inventory.authorities {
        add_authority(inventory, authority, warn_before, &mut report);
    }
    for stored in &inventory.certificates {
        add_certificate(observation, stored, warn_before, &mut report);
    }
    pem_files::check(observation, warn_before, &mut report);
    let of_keys =
        inventory.authorities.iter().filter_map(|it| Some(it.key_problem()?.clone().warning()));
    let of_servers =
        inventory.servers.iter().filter_map(|it| ca_problem(observation, it, warn_before));
    let of_copies =
        inventory.home_kubeconfigs.iter().filter_map(|it| outdated_admin_copy(inventory, it));
    let of_rotation = rotation::missing_cross_signatures(observation);
    for problem in of_keys.chain(of_servers).chain(of_copies).chain(of_rotation) {
        problem.add_if_new(&mut report.problems);
    }
    report
}

fn add_authority(
    inventory: &Inventory,
    authority: &Authority,
    warn_before: Option<Duration>,
    report: &mut CheckReport,
) {
    for ca in &authority.certificates {
        let warn_before = ca_warn_before(ca, warn_before);
        let leaves = inventory.certificates.iter().flat_map(|it| it.credential.identity.chain());
        let is_unused = authority.certificates.len() > 1
            && !leaves.chain(inventory.cas()).any(|it| it != ca && it.is_issued_by(ca));
        let fix = if is_unused && report.cluster_phase.is_none() {
            REMOVE_THE_CA
        } else {
            REPLACE_THE_CA
        };
        let problem = expiry_problem(&authority.source, ca, warn_before, fix, report.now)
            .filter(|_| !was_reissued(authority, ca));
        let origin = Origin::File(authority.source.clone().into());
        report.add(CertificateRow::new(authority.name, RenewedBy::External, origin, ca), problem);
    }
}

fn add_certificate(
    observation: &Observation,
    stored: &StoredCertificate,
    warn_before: Option<Duration>,
    report: &mut CheckReport,
) {
    let (inventory, now) = (&observation.inventory, observation.now);
    let (renewed_by, fix) = renewer(observation, stored, warn_before);
    let due_before = warn_before.unwrap_or_else(|| default_renew_before(stored));
    let expiry = expiry_problem(&stored.source, stored.leaf(), due_before, &fix, now);
    let mut problems = Vec::new();
    for purpose in inventory.layout.uses.iter().filter(|it| it.path == stored.file.path) {
        let names = name_problem(observation, stored, purpose.name);
        for problem in
            chain_problems(observation, stored, purpose.name, warn_before).into_iter().chain(names)
        {
            problem.add_if_new(&mut problems);
        }
    }
    // A renewal does not help a certificate that is refused, so that it is due does not matter.
    let is_refused = problems.iter().any(|it| it.severity == Severity::Error);
    problems.splice(..0, expiry.filter(|it| it.code != Code::Expiring || !is_refused));
    // By default nothing verifies the kubelet's serving certificate.
    let is_unverified = stored.name() == CertificateName::KubeletServer
        && verifier_of(inventory, stored.name())
            .is_none_or(|it| it.certainty == Certainty::Unknown);
    let mut problems = problems.into_iter().map(|it| if is_unverified { it.warning() } else { it });

    let origin = Origin::File(stored.source.clone().into());
    let mut row = CertificateRow::new(stored.name(), renewed_by, origin, stored.leaf());
    if let Some(issuers_expiry) = inventory.issuers_expiry(stored) {
        row.listing.expires = row.listing.expires.min(issuers_expiry);
    }
    report.add(row, problems.next());
    problems.for_each(|problem| problem.add_if_new(&mut report.problems));
    if stored.credential.is_changing_key {
        let message =
            "also holds its certificate, because a run was killed while it replaced the key";
        let fix = format!(
            "run it again before kubeadm writes here, as in: {} --all --new-keys",
            renew_command(&observation.root)
        );
        report.problems.push(
            Problem::new(Code::Nonconforming, &stored.credential.key.source, message, fix)
                .warning(),
        );
    }
}

/// Returns what renews `stored`, and the fix for its expiry.
fn renewer(
    observation: &Observation,
    stored: &StoredCertificate,
    warn_before: Option<Duration>,
) -> (RenewedBy, String) {
    use CertificateName::{KubeletClient, KubeletServer};
    let command = renew_command(&observation.root);
    match (stored.name(), signer_for(&observation.inventory, stored, observation.now)) {
        (KubeletServer, _) => (RenewedBy::Kubelet, REGENERATE_KUBELET_SERVER.to_owned()),
        (KubeletClient, Err(_)) => (RenewedBy::Kubelet, BOOTSTRAP_THE_KUBELET.to_owned()),
        (KubeletClient, Ok(_)) => (RenewedBy::Kubelet, command),
        (_, Err(problem)) => (RenewedBy::External, problem.fix),
        (_, Ok(_)) => match warn_before.filter(|time| *time > default_renew_before(stored)) {
            Some(time) => {
                let time = duration::format(time).replace(' ', "");
                (RenewedBy::Certshift, format!("{command} --renew-before {time}"))
            }
            None => (RenewedBy::Certshift, command),
        },
    }
}
