//! Whether a file of CAs verifies a certificate, and whether a kubeconfig can verify its server.

use certshift_core::path::{IssuerIndex, Path, PathEnd, PathVerifier};
use certshift_core::text::shell_word;
use certshift_core::{Certificate, Code, Problem, Usage};
use jiff::Timestamp;

use crate::names::CertificateName;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::kubeconfig_server::KubeconfigServer;

pub(crate) fn verify(
    stored: &StoredCertificate,
    cas: &[Certificate],
    usage: Usage,
    now: Timestamp,
) -> Path {
    let issuers = [&IssuerIndex::new(stored.credential.identity.chain().skip(1))];
    let verifier = PathVerifier {
        anchors: Some(&IssuerIndex::new(cas)),
        usage: Some(usage),
        now: Some(now),
        ..PathVerifier::among(&issuers)
    };
    verifier.verify(stored.leaf())
}

/// Whether the path needs a CA that has the name of one of `cas`, but another key.
pub(crate) fn ends_at_namesake(path: &Path, cas: &[Certificate]) -> bool {
    path.end != PathEnd::Anchor && !IssuerIndex::new(cas).named(path.top().issuer()).is_empty()
}

/// Returns why a program with this kubeconfig cannot trust the API server. That is a warning where
/// the server's certificate is not known here.
pub(crate) fn distrust(
    inventory: &Inventory,
    server: &KubeconfigServer,
    now: Timestamp,
) -> Option<Problem> {
    let cas = match &server.cas {
        Ok(cas) => cas,
        Err(problem) => return Some(problem.clone()),
    };
    let fix = ca_fix(inventory, server);
    let latest = cas.iter().max_by_key(|ca| ca.validity().not_after);
    if let Some(expired) = latest.filter(|ca| ca.validity().is_expired(now)) {
        return Some(expired.date_problem(&server.ca_source, now)?.with_fix(fix));
    }

    let (served, usage) = stand_in(inventory, server)?;
    let issuer = inventory.issuer_of(served.leaf());
    // If the certificate is from none of the node's CAs, the fault is the certificate's own.
    if server.skips_verification
        || (issuer.is_none() && served.credential.identity.chain().count() == 1)
    {
        return None;
    }
    let is_certain = usage == Usage::Server && !inventory.has_sni_certificates();
    if cas.is_empty() {
        // Any other CA may be among those that the system trusts.
        let is_private = issuer.is_some_and(|it| it.certificate.is_self_issued());
        let message = "has no CA, so it does not verify the API server";
        let problem = Problem::new(Code::CaMismatch, &server.source, message, fix);
        return (is_private && is_certain).then_some(problem);
    }

    let path = verify(served, cas, usage, now);
    let name = path.top().issuer().short();
    let problem =
        |message: String| Problem::new(Code::CaMismatch, &server.ca_source, message, &fix);
    if ends_at_namesake(&path, cas) {
        let other =
            issuer.map_or(format!("the CA of {}", served.source), |it| it.authority.source.clone());
        Some(problem(format!(
            "has the name {name}, but another key than {other}, so it does not verify the API server"
        )))
    } else if path.end == PathEnd::Anchor {
        None
    } else if is_certain {
        Some(problem(format!("is not {name}, so it does not verify the API server")))
    } else {
        let message = format!("is not {name}, so it probably does not verify the API server");
        (usage == Usage::Client).then(|| problem(message).warning())
    }
}

/// Returns the certificate that the kubeconfig's CAs should verify. A worker has no API server, but
/// its own certificate is usually from the same CA.
pub(crate) fn stand_in<'a>(
    inventory: &'a Inventory,
    server: &KubeconfigServer,
) -> Option<(&'a StoredCertificate, Usage)> {
    match inventory.certificate(CertificateName::ApiServer) {
        Some(served) => Some((served, Usage::Server)),
        None => Some((inventory.client_of(server.kubeconfig)?, Usage::Client)),
    }
}

/// Returns the fix for a kubeconfig whose CA is wrong or too old.
pub(crate) fn ca_fix(inventory: &Inventory, server: &KubeconfigServer) -> String {
    let issuer =
        stand_in(inventory, server).and_then(|(served, _)| inventory.issuer_of(served.leaf()));
    let edit = match issuer.filter(|_| server.embeds_cas || server.trusted_cas().is_empty()) {
        Some(issuer) => format!(
            "set its certificate-authority-data to the output of: base64 -w0 {}",
            shell_word(&issuer.authority.source)
        ),
        None => "give the kubeconfig the current certificate of the API server's CA".to_owned(),
    };
    match server.kubeconfig {
        CertificateName::KubeletConf => format!("{edit}; then systemctl restart kubelet"),
        _ => edit,
    }
}
