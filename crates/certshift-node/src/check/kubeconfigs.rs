//! Whether each kubeconfig's CAs verify the API server, and whether copies of admin.conf are current.

use std::time::Duration;

use certshift_core::text::shell_word;
use certshift_core::{Certificate, Code, Problem};

use super::chains::{ca_warn_before, first_unlisted_ca, has_row};
use crate::names::CertificateName;
use crate::observe::admin_copies::HomeKubeconfig;
use crate::observe::inventory::Inventory;
use crate::observe::kubeconfig_server::KubeconfigServer;
use crate::observe::observation::Observation;
use crate::plan::expiry::expiry_problem;
use crate::plan::trust::{ca_fix, distrust, stand_in, verify};

pub(super) fn ca_problem(
    observation: &Observation,
    server: &KubeconfigServer,
    warn_before: Option<Duration>,
) -> Option<Problem> {
    let Observation { inventory, now, .. } = observation;
    let cas = server.trusted_cas();
    // The node's own CA has a row that says when it expires.
    let is_listed = |problem: &Problem| {
        problem.code == Code::Expired && cas.iter().all(|ca| has_row(inventory, ca))
    };
    if let Some(problem) = distrust(inventory, server, *now) {
        return Some(problem).filter(|problem| !is_listed(problem));
    }
    // A kubeconfig keeps the CA certificate that it was made with, even after that CA is reissued.
    let (served, usage) = stand_in(inventory, server)?;
    let path = verify(served, cas, usage, *now);
    let ca = first_unlisted_ca(inventory, &path).filter(|ca| cas.contains(ca))?;
    let (warn_before, fix) = (ca_warn_before(ca, warn_before), ca_fix(inventory, server));
    expiry_problem(&server.ca_source, ca, warn_before, &fix, *now)
}

pub(super) fn outdated_admin_copy(inventory: &Inventory, copy: &HomeKubeconfig) -> Option<Problem> {
    let original = [CertificateName::AdminConf, CertificateName::SuperAdminConf]
        .into_iter()
        .filter_map(|name| inventory.certificate(name))
        .find(|original| is_predecessor(inventory, &copy.leaf, original.leaf()))?;
    let expires = copy.leaf.validity().not_after;
    let message = format!("is an outdated copy of {}, good only until {expires}", original.name());
    let fix = format!(
        "if it has no other cluster in it: cp {} {}",
        shell_word(&original.source),
        shell_word(&copy.source)
    );
    Some(Problem::new(Code::Stale, &copy.source, message, fix).warning())
}

/// Whether `old` is an earlier certificate for the same subject as `new`, from the same CA.
fn is_predecessor(inventory: &Inventory, old: &Certificate, new: &Certificate) -> bool {
    let ca_of = |leaf| inventory.issuer_of(leaf).map(|issuer| issuer.certificate);
    old != new
        && old.subject() == new.subject()
        && ca_of(old) == ca_of(new)
        && old.validity().not_before <= new.validity().not_before
}
