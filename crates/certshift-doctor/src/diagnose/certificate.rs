//! The `ca-bundle` and `tls` hops: whether the API server would trust what a backend serves.

use certshift_core::path::{IssuerIndex, Path, PathEnd, PathFaultKind, PathVerifier};
use certshift_core::{Certificate, Code, DateFault, Defect, Usage, text};
use certshift_runtime::probe::ServedChain;
use jiff::Timestamp;

use super::fix;
use super::outcome::{HopFailure, HopOutcome};
use crate::observe::WebhookEndpoints;
use crate::webhook::Webhook;

/// Where a certificate was found. A message about its dates begins with this.
#[derive(Clone, Copy)]
enum CertificateRole {
    BundleCa,
    Leaf,
    IssuerOfLeaf,
}

pub(super) fn check_bundle(
    webhook: &Webhook,
    endpoints: &WebhookEndpoints,
    now: Timestamp,
) -> HopOutcome {
    let authorities = webhook.target.authorities();
    let Some(last_to_expire) = authorities.iter().max_by_key(|ca| ca.validity().not_after) else {
        return check_bundle_without_cas(webhook, endpoints);
    };
    match date_failure(last_to_expire, CertificateRole::BundleCa, now) {
        Some(failure) => failure.into(),
        None => HopOutcome::Passed(format!(
            "{}, good until {:.0}",
            text::count(authorities.len(), "CA"),
            last_to_expire.validity().not_after
        )),
    }
}

/// Checks in Go's order, so that the failure is the one that the API server reports: the dates, the
/// name, and then the chain. A near expiry is reported only if nothing else is wrong.
pub(super) fn check_served(
    webhook: &Webhook,
    endpoints: &WebhookEndpoints,
    served: &ServedChain,
    now: Timestamp,
) -> HopOutcome {
    if webhook.target.skips_verification {
        return HopOutcome::not_checked(
            "it serves TLS, which the API server is told not to verify",
        );
    }
    let leaf = &served.leaf;
    let is_out_of_date = |failure: &HopFailure| failure.code != Code::Expiring;
    let leaf_dates = date_failure(leaf, CertificateRole::Leaf, now);
    if let Some(failure) = leaf_dates.clone().filter(is_out_of_date) {
        return failure.into();
    }
    if let Some(failure) = name_mismatch(webhook, endpoints, leaf) {
        return failure.into();
    }
    let authorities = webhook.target.authorities();
    if authorities.is_empty() {
        let reason = "its name and dates fit, and there is no caBundle to verify it with";
        return HopOutcome::not_checked(reason);
    }
    let path = best_path(&authorities, served, now);
    let issuer_dates =
        path.issuers.iter().filter_map(|ca| date_failure(ca, CertificateRole::IssuerOfLeaf, now));
    let issuer_dates = issuer_dates.min_by_key(|failure| failure.code);
    if let Some(failure) = issuer_dates.clone().filter(is_out_of_date) {
        return failure.into();
    }
    if let Some(outcome) = chain_outcome(webhook, endpoints, &path) {
        return outcome;
    }
    match leaf_dates.or(issuer_dates) {
        Some(expiring) => expiring.into(),
        None => HopOutcome::Passed(format!(
            "serves {} from {}, good until {:.0}",
            webhook.target.server_name(),
            leaf.issuer(),
            leaf.validity().not_after
        )),
    }
}

fn check_bundle_without_cas(webhook: &Webhook, endpoints: &WebhookEndpoints) -> HopOutcome {
    let target = &webhook.target;
    let failure =
        |code, message| HopFailure::new(code, message, fix::inject_ca(webhook, endpoints));
    if target.skips_verification {
        HopOutcome::not_checked("it has none, and verifies nothing")
    } else if !target.bundle_bytes().is_empty() {
        failure(Code::CaBundleInvalid, "has a caBundle with no PEM certificate in it").into()
    } else if target.service().is_some() {
        failure(Code::CaBundleMissing, "has no caBundle").into()
    } else {
        HopOutcome::not_checked("it has none, so the API server's own roots decide")
    }
}

fn name_mismatch(
    webhook: &Webhook,
    endpoints: &WebhookEndpoints,
    leaf: &Certificate,
) -> Option<HopFailure> {
    let name = webhook.target.server_name();
    if leaf.is_for_host(&name) {
        return None;
    }
    let names = leaf.alt_names().iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let (message, error) = match names.as_str() {
        "" => (
            "serves a certificate with no DNS name".to_owned(),
            format!("x509: certificate is not valid for any names, but wanted to match {name}"),
        ),
        names => (
            format!("serves a certificate for {names}"),
            format!("x509: certificate is valid for {names}, not {name}"),
        ),
    };
    let fix =
        format!("issue one for {name}: {}", fix::apply_service_certificate(webhook, endpoints));
    Some(HopFailure::new(Code::NameMismatch, message, fix).with_api_server_error(error))
}

fn best_path(authorities: &[Certificate], served: &ServedChain, now: Timestamp) -> Path {
    let (anchors, sent) = (IssuerIndex::new(authorities), IssuerIndex::new(&served.others));
    PathVerifier {
        anchors: Some(&anchors),
        usage: Some(Usage::Server),
        now: Some(now),
        ..PathVerifier::among(&[&sent])
    }
    .verify(&served.leaf)
}

/// Returns `None` if Go accepts the path, apart from its dates.
fn chain_outcome(
    webhook: &Webhook,
    endpoints: &WebhookEndpoints,
    path: &Path,
) -> Option<HopOutcome> {
    let refused = |code, why: String| {
        let message = format!("serves a chain that the API server refuses: {why}");
        Some(
            HopFailure::new(code, message, fix::apply_service_certificate(webhook, endpoints))
                .into(),
        )
    };
    if path.end != PathEnd::Anchor {
        let issuer = Some(path.subject.issuer().to_string()).filter(|name| !name.is_empty());
        let issuer = issuer.as_deref().unwrap_or("an issuer with no name");
        let message =
            format!("serves a certificate from {issuer}, and no CA in the caBundle signed it");
        let fix = format!(
            "if it has not reloaded, restart it; if the caBundle is stale: {}",
            fix::inject_ca(webhook, endpoints)
        );
        return Some(HopFailure::new(Code::CaMismatch, message, fix).into());
    }
    if let Some(fault) = path.fault.as_ref().filter(|fault| !fault.is_ignored_by_go()) {
        let is_purpose = matches!(fault.kind, PathFaultKind::WrongPurpose(_));
        let code = if is_purpose { Code::Nonconforming } else { Code::ChainInvalid };
        return refused(code, fault.to_string());
    }
    if let Some(child) = path.respelled_issuer_name() {
        let why =
            format!("{} spells its issuer's name otherwise than the CA", child.subject().short());
        return refused(Code::ChainInvalid, why);
    }
    let mut defects = path.links().flat_map(|(child, _)| child.defects());
    if let Some(weak) = defects.find(|defect| matches!(defect, Defect::WeakHash(_))) {
        return refused(Code::WeakSignature, format!("it has {weak}"));
    }
    // The live call decides.
    let unverifiable = path.unverifiable.as_ref()?;
    Some(HopOutcome::NotChecked(format!("the signature on {unverifiable} cannot be checked here")))
}

/// Returns an error for a certificate that is not valid at `now`, and a warning for one whose
/// renewal is overdue.
fn date_failure(
    certificate: &Certificate,
    role: CertificateRole,
    now: Timestamp,
) -> Option<HopFailure> {
    let validity = certificate.validity();
    let fix =
        "renew it, and restart the Pods that do not reload; a ServiceCertificate does both in time";
    Some(match validity.fault(validity.overdue_window(), now)? {
        // Go reports both with one error, so they share a code.
        DateFault::Expired(_) | DateFault::NotYetValid(_) => {
            let (start, end) = (validity.not_before, validity.not_after);
            let message =
                format!("{} is valid only from {start:.0} to {end:.0}", role.subject(None));
            HopFailure::new(Code::Expired, message, fix)
        }
        expiring @ DateFault::Expiring(_) => {
            let message = expiring.problem("", &role.subject(Some(certificate)), now).message;
            let error = "none yet; then x509: certificate has expired or is not yet valid";
            HopFailure::new(Code::Expiring, message, fix).warning().with_api_server_error(error)
        }
    })
}

impl CertificateRole {
    /// The start of a message, which identifies `certificate` if one is given.
    fn subject(self, certificate: Option<&Certificate>) -> String {
        let which = certificate.map(|it| format!(" ({it})")).unwrap_or_default();
        match self {
            Self::BundleCa => format!("trusts a CA{which} that"),
            Self::Leaf => format!("serves a certificate{which} that"),
            Self::IssuerOfLeaf => format!("serves a certificate whose CA{which}"),
        }
    }
}
