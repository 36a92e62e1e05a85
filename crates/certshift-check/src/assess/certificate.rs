//! The problems of one certificate: its dates, its issuers' dates, its key and its defects.

use std::time::Duration;

use certshift_core::{Certificate, Code, Defect, Problem, duration};

use super::entry::Entry;
use crate::inventory::KeyStatus;

pub(super) fn own_problems(entry: &Entry<'_>) -> Vec<Problem> {
    let (source, certificate, criteria) = (entry.source, entry.certificate(), entry.scan.criteria);
    let window = criteria.warning_window(certificate.validity());
    let mut problems = Vec::new();
    problems.extend(certificate.expiry_problem(source, window, criteria.now));
    if let Some(issuer) = entry.found.path.issuers.first() {
        problems.extend(outlives_issuer_problem(source, certificate, issuer));
    }
    problems.extend(weak_key_problem(source, certificate));
    // Nobody checks a root's own signature, serial or version, so its defects are only listed.
    if !serves_as_root(entry) {
        let defects = certificate.defects().iter();
        problems.extend(defects.map(|defect| defect_problem(source, certificate, *defect)));
    }
    problems
}

/// Returns the issuer whose dates break the path first, unless the certificate expires before it.
pub(super) fn issuer_date_problem<'a>(entry: &Entry<'a>) -> Option<(&'a Certificate, Problem)> {
    let (path, criteria) = (&entry.found.path, entry.scan.criteria);
    let certificate = &path.subject;
    let not_yet_valid = path.issuers.iter().find(|ca| criteria.now < ca.validity().not_before);
    let issuer = not_yet_valid.or(Some(path.first_to_expire()).filter(|it| *it != certificate))?;
    let fault =
        issuer.validity().fault(criteria.warning_window(issuer.validity()), criteria.now)?;
    let subject = format!("has a certificate ({certificate}) whose CA ({issuer})");
    let problem = fault.problem(entry.source, &subject, criteria.now);
    Some(match not_yet_valid {
        Some(_) => (issuer, problem),
        None => (issuer, problem.with_fix("renew that CA, and issue the certificate again")),
    })
}

/// Whether the certificate is a root, and not a self-signed identity.
pub(super) fn serves_as_root(entry: &Entry<'_>) -> bool {
    let (group, certificate) = (entry.group, entry.certificate());
    let is_no_identity = group.key == KeyStatus::Absent && certificate.alt_names().is_empty();
    let is_ca = certificate.is_ca() || entry.scan.has_issued_any(certificate);
    certificate.is_self_issued()
        && !group.serves(certificate)
        && (is_ca || group.certificates.len() > 1 || is_no_identity)
}

fn weak_key_problem(source: &str, certificate: &Certificate) -> Option<Problem> {
    let weakness = certificate.key_algorithm().weakness()?;
    let message = format!("has a certificate ({certificate}) with {weakness}");
    let fix = "issue it again with a new key: RSA of 2048 bits or more, or P-256";
    Some(Problem::new(Code::WeakKey, source, message, fix))
}

fn outlives_issuer_problem(
    source: &str,
    certificate: &Certificate,
    issuer: &Certificate,
) -> Option<Problem> {
    let issuer_expiry = issuer.validity().not_after;
    // A script that makes a CA and then a leaf with the same lifetime leaves a gap of no consequence.
    let slack = (certificate.validity().lifetime() / 100).min(Duration::from_secs(3600));
    if duration::between(issuer_expiry, certificate.validity().not_after) <= slack {
        return None;
    }
    let message = format!(
        "has a certificate ({certificate}) that outlives its issuer ({issuer}), so it stops working at {issuer_expiry}"
    );
    let fix = "renew the issuer before then";
    Some(Problem::new(Code::OutlivesIssuer, source, message, fix).warning())
}

fn defect_problem(source: &str, certificate: &Certificate, defect: Defect) -> Problem {
    let problem = |code, who_objects: &str, fix: &str| {
        let message =
            format!("has a certificate ({certificate}) with {defect}, which {who_objects}");
        Problem::new(code, source, message, fix)
    };
    let new_serial = "issue it again with a random positive serial";
    match defect {
        Defect::WeakHash(_) => problem(
            Code::WeakSignature,
            "TLS clients refuse",
            "issue it again, signed with SHA-256",
        ),
        Defect::Version1 => {
            let fix = "issue it again with a subjectAltName extension";
            problem(
                Code::Nonconforming,
                "certshift's own TLS, other rustls programs and browsers refuse",
                fix,
            )
            .warning()
        }
        Defect::Critical(_) => {
            let who = "OpenSSL accepts, but certshift's own TLS and other rustls programs refuse";
            problem(Code::Nonconforming, who, "issue it again with that extension not critical")
                .warning()
        }
        Defect::NegativeSerial => problem(Code::Nonconforming, "Go refuses", new_serial).warning(),
        Defect::ZeroSerial => {
            problem(Code::Nonconforming, "RFC 5280 forbids", new_serial).warning()
        }
    }
}
