//! The caBundle, and whether the API server would accept what an endpoint shows.

use certshift_core::{Certificate, Code, Trust, Usage, text};
use certshift_runtime::explain;
use certshift_runtime::probe::ServedChain;
use jiff::Timestamp;
use rustls::pki_types::{ServerName, UnixTime};
use rustls::{CertificateError, Error};

use crate::observe::route::Route;
use crate::report::{Check, Fault};
use crate::webhook::Patient;

pub(crate) fn check_bundle(patient: &Patient, route: &Route) -> Check {
    let (authorities, now) = (patient.site.authorities(), Timestamp::now());
    let Some(latest) = authorities.iter().max_by_key(|ca| ca.validity().not_after) else {
        return match (patient.site.bundle_bytes().is_empty(), patient.site.service()) {
            _ if patient.site.skips_verification => {
                Check::NotChecked("it has none, and verifies nothing".to_owned())
            }
            (true, None) => {
                Check::NotChecked("it has none, so the API server's own roots decide".to_owned())
            }
            (true, Some(_)) => {
                Fault::new(Code::CaBundleMissing, "has no caBundle", inject(patient, route)).into()
            }
            (false, _) => Fault::new(
                Code::CaBundleInvalid,
                "has a caBundle with no PEM certificate in it",
                inject(patient, route),
            )
            .into(),
        };
    };
    match dates(latest, "trusts a CA that", now) {
        Some(fault) => fault.into(),
        None => Check::Passed(format!(
            "{}, good until {:.0}",
            text::count(authorities.len(), "CA"),
            latest.validity().not_after
        )),
    }
}

/// In the order in which Go checks: dates, name, chain.
pub(crate) fn check_served(
    patient: &Patient,
    route: &Route,
    ServedChain { leaf, others, .. }: &ServedChain,
) -> Check {
    if patient.site.skips_verification {
        return Check::NotChecked(
            "it serves TLS, which the API server is told not to verify".to_owned(),
        );
    }
    let (name, now) = (patient.site.server_name(), Timestamp::now());
    let dated = dates(leaf, "serves a certificate that", now);
    if let Some(fault) = dated.clone().filter(|fault| fault.code != Code::Expiring) {
        return fault.into();
    }
    if !ServerName::try_from(name.as_str())
        .is_ok_and(|name| Trust::verify_name(leaf.der(), &name).is_ok())
    {
        let names: Vec<_> = leaf.alt_names().iter().map(ToString::to_string).collect();
        let fix = format!("issue one for {name}: {}", route.managed_fix(patient));
        return match names.join(", ") {
            names if names.is_empty() => {
                Fault::new(Code::NameMismatch, "serves a certificate with no DNS name", fix)
                    .seen_as(format!(
                        "x509: certificate is not valid for any names, but wanted to match {name}"
                    ))
            }
            names => {
                Fault::new(Code::NameMismatch, format!("serves a certificate for {names}"), fix)
                    .seen_as(format!("x509: certificate is valid for {names}, not {name}"))
            }
        }
        .into();
    }
    let authorities = patient.site.authorities();
    if authorities.is_empty() {
        return Check::NotChecked(
            "its name and dates fit, and there is no caBundle to verify it with".to_owned(),
        );
    }
    let intermediates: Vec<_> = others.iter().map(|each| each.der().clone()).collect();
    let issuer = leaf.issuer();
    let signer =
        authorities.iter().filter(|ca| others.iter().chain([leaf]).any(|it| it.is_issued_by(ca)));
    let of_signer = signer
        .max_by_key(|ca| ca.validity().not_after)
        .and_then(|ca| dates(ca, "serves a certificate whose CA", now));
    if let Some(fault) = of_signer.clone().filter(|fault| fault.code != Code::Expiring) {
        return fault.into();
    }
    match Trust::new(authorities.clone(), []).verify(
        Usage::Server,
        leaf.der(),
        &intermediates,
        UnixTime::now(),
    ) {
        Ok(()) => dated.or(of_signer).map_or_else(
            || {
                Check::Passed(format!(
                    "serves {name} from {issuer}, good until {:.0}",
                    leaf.validity().not_after
                ))
            },
            Check::from,
        ),
        Err(Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        )) => {
            let message =
                format!("serves a certificate from {issuer}, and no CA in the caBundle signed it");
            let fix = format!(
                "if it has not reloaded, restart it; if the caBundle is stale: {}",
                inject(patient, route)
            );
            Fault::new(Code::CaMismatch, message, fix).into()
        }
        Err(Error::InvalidCertificate(
            CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. },
        )) => Fault::new(
            Code::Nonconforming,
            "serves a certificate that is not for servers",
            route.managed_fix(patient),
        )
        .into(),
        // Go accepts some certificates that rustls does not, so the API server's own call decides.
        Err(error) => {
            Check::NotChecked(format!("cannot be verified here: {}", explain::tls_error(&error)))
        }
    }
}

fn dates(certificate: &Certificate, subject: &str, now: Timestamp) -> Option<Fault> {
    let validity = certificate.validity();
    let fix =
        "renew it, and restart the Pods that do not reload; a ServiceCertificate does both in time";
    if !validity.contains(now) {
        let (start, end) = (validity.not_before, validity.not_after);
        return Some(Fault::new(
            Code::Expired,
            format!("{subject} is valid only from {start:.0} to {end:.0}"),
            fix,
        ));
    }
    let problem = certificate.expiry_problem("", validity.overdue_window(), now)?;
    Some(
        Fault::new(Code::Expiring, format!("{subject} {}", problem.message), fix)
            .warning()
            .seen_as("none yet; then x509: certificate has expired or is not yet valid"),
    )
}

/// A command that copies the CA from the Secret that the Pods mount.
fn inject(patient: &Patient, route: &Route) -> String {
    let read = match route.mounted_secret() {
        Some(secret) => format!(
            r"kubectl -n {} get secret {} -o 'jsonpath={{.data.ca\.crt}}'",
            secret.namespace,
            text::shell_word(&secret.name)
        ),
        None => r"base64 <ca.crt | tr -d '\n'".to_owned(),
    };
    let patch = patient.patch(&format!("{}/caBundle", patient.site.pointer()), r#""'"$CA"'""#);
    format!(r#"CA=$({read}) && test -n "$CA" && {patch}"#)
}
