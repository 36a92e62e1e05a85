//! Whether each kubeconfig's CAs verify the API server, and whether copies of admin.conf are current.

use std::time::Duration;

use certshift_core::path::PathEnd;
use certshift_core::text::shell_word;
use certshift_core::{Certificate, Code, Problem, Usage};

use super::chains::{ca_warn_before, ends_at_namesake, first_unlisted_ca, verify};
use crate::names::{CertificateName, Component};
use crate::observe::admin_copies::HomeKubeconfig;
use crate::observe::inventory::Inventory;
use crate::observe::kubeconfig_server::KubeconfigServer;
use crate::observe::observation::Observation;
use crate::plan::expiry::expiry_problem;

pub(super) fn ca_problem(
    observation: &Observation,
    server: &KubeconfigServer,
    warn_before: Option<Duration>,
) -> Option<Problem> {
    let Observation { inventory, now, .. } = observation;
    let (source, cas) = match &server.cas {
        Ok(cas) if cas.is_empty() => return None,
        Ok(cas) => (&server.ca_source, cas),
        Err(problem) => return Some(problem.clone()),
    };
    // A worker has no API server, but its own certificate is usually from the same CA.
    let api_server = inventory.certificate(CertificateName::ApiServer);
    let (served, usage) = match api_server {
        Some(served) => (served, Usage::Server),
        None => (inventory.client_of(server.kubeconfig)?, Usage::Client),
    };
    let path = verify(served, cas, usage, *now);
    let authority = inventory.issuer_of(served.leaf()).map(|issuer| &issuer.authority.source);
    let fix = match authority {
        Some(file) if server.embeds_cas => format!(
            "set its certificate-authority-data to the output of: base64 -w0 {}",
            shell_word(file)
        ),
        _ => format!(
            "give the kubeconfig the current certificate of the CA that signed {}",
            served.source
        ),
    };

    let issuer = path.top().issuer().short();
    let has_other_certificates = inventory
        .layout
        .container(&Component::ApiServer)
        .is_some_and(|container| container.flag("tls-sni-cert-key").is_some());
    let is_namesake = ends_at_namesake(&path, cas);
    let mismatch = if is_namesake {
        let other = authority.cloned().unwrap_or_else(|| format!("the CA of {}", served.source));
        Some(format!("has the name {issuer}, but another key than {other}"))
    } else {
        let is_certain = api_server.is_some() && !has_other_certificates;
        (is_certain && path.end != PathEnd::Anchor).then(|| format!("is not {issuer}"))
    };
    // If the certificate is from none of the node's CAs, the fault is the certificate's own.
    let mismatch =
        mismatch.filter(|_| authority.is_some() || served.credential.identity.chain().count() > 1);
    let mismatch = mismatch.map(|how| {
        let message = format!("{how}, so it does not verify the API server");
        Problem::new(Code::CaMismatch, source, message, &fix)
    });

    // A kubeconfig keeps the CA certificate that it was made with, even after that CA is reissued.
    let namesakes = cas.iter().filter(|ca| is_namesake && ca.subject() == path.top().issuer());
    let on_path = first_unlisted_ca(inventory, &path).filter(|ca| cas.contains(ca));
    let ending = on_path
        .or_else(|| {
            namesakes.max_by_key(|ca| ca.validity().not_after).filter(|_| mismatch.is_some())
        })
        .and_then(|ca| expiry_problem(source, ca, ca_warn_before(ca, warn_before), &fix, *now));
    ending.into_iter().chain(mismatch).min_by_key(|problem| problem.code)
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
