//! The rules that a path must keep, apart from its signatures and dates.

use super::{Path, PathFault, PathFaultKind, name_constraints};
use crate::asn1::without_leading_zeros;
use crate::{Certificate, Usage};

type Rule = fn(&Path, Option<Usage>) -> Option<PathFault>;

/// The rules that only OpenSSL applies come last, so that they hide no fault that Go sees.
const RULES: [Rule; 8] = [
    extensions_are_understood,
    issuers_may_issue,
    path_is_short_enough,
    names_are_permitted,
    purpose_is_permitted,
    purpose_is_named,
    key_serves_tls,
    issuers_are_identified,
];

pub(super) fn first_fault(path: &Path, usage: Option<Usage>) -> Option<PathFault> {
    RULES.iter().find_map(|rule| rule(path, usage))
}

fn extensions_are_understood(path: &Path, _: Option<Usage>) -> Option<PathFault> {
    path.certificates().find_map(|each| match &each.constraints().unknown_critical {
        Some(oid) => fault(each, PathFaultKind::UnknownCriticalExtension(oid.to_string())),
        None if each.constraints().is_malformed => fault(each, PathFaultKind::Malformed),
        None => None,
    })
}

fn issuers_may_issue(path: &Path, _: Option<Usage>) -> Option<PathFault> {
    path.issuers.iter().find_map(|issuer| {
        if !issuer.may_issue() {
            fault(issuer, PathFaultKind::NotCa)
        } else if issuer.constraints().key_usage.is_some_and(|usage| !usage.key_cert_sign()) {
            fault(issuer, PathFaultKind::MayNotSignCertificates)
        } else {
            None
        }
    })
}

fn path_is_short_enough(path: &Path, _: Option<Usage>) -> Option<PathFault> {
    let mut below = 0;
    for issuer in &path.issuers {
        if let Some(limit) = issuer.constraints().path_length.filter(|limit| below > *limit) {
            return fault(issuer, PathFaultKind::PathTooLong { limit });
        }
        // A CA's certificate for its own next key does not count.
        below += u32::from(!issuer.has_own_name_as_issuer());
    }
    None
}

fn names_are_permitted(path: &Path, _: Option<Usage>) -> Option<PathFault> {
    let limiting = path.issuers.iter().enumerate().filter(|(_, ca)| ca.constraints().limits_names);
    limiting.into_iter().find_map(|(position, ca)| {
        let intermediates = path.issuers.iter().take(position);
        let intermediates = intermediates.filter(|each| !each.has_own_name_as_issuer());
        fault(ca, name_constraints::violation(ca, &path.subject, intermediates)?)
    })
}

/// If the usage is not known, one of the TLS purposes that the subject names must be left to it.
fn purpose_is_permitted(path: &Path, usage: Option<Usage>) -> Option<PathFault> {
    let mut left = match usage {
        Some(usage) => vec![usage],
        None if path.subject.constraints().limits_purposes => path.subject.usages().to_vec(),
        None => return None,
    };
    let wanted = *left.first()?;
    let mut limiting = path.certificates().filter(|each| each.constraints().limits_purposes);
    let forbidding = limiting.find(|each| {
        left.retain(|usage| each.usages().contains(usage));
        left.is_empty()
    });
    fault(forbidding?, PathFaultKind::WrongPurpose(wanted))
}

/// OpenSSL does not take anyExtendedKeyUsage for a TLS purpose, and still obeys nsCertType.
fn purpose_is_named(path: &Path, usage: Option<Usage>) -> Option<PathFault> {
    let usage = usage?;
    let netscape_forbids =
        path.subject.constraints().netscape_type.is_some_and(|kind| match usage {
            Usage::Server => !kind.ssl_server(),
            Usage::Client => !kind.ssl_client(),
        });
    let unnamed = path.certificates().find(|each| !each.usages().contains(&usage));
    fault(
        unnamed.or(netscape_forbids.then_some(&path.subject))?,
        PathFaultKind::PurposeNotNamed(usage),
    )
}

fn key_serves_tls(path: &Path, usage: Option<Usage>) -> Option<PathFault> {
    let (subject, constraints) = (&path.subject, path.subject.constraints());
    let allowed = constraints.key_usage?;
    let named =
        subject.usages().first().filter(|_| constraints.limits_purposes && !subject.is_ca());
    let is_server = usage.or(named.copied())? == Usage::Server;
    let serves = allowed.digital_signature()
        || allowed.key_agreement()
        || (is_server && allowed.key_encipherment());
    if serves { None } else { fault(subject, PathFaultKind::KeyNotForTls) }
}

fn issuers_are_identified(path: &Path, _: Option<Usage>) -> Option<PathFault> {
    path.links().find_map(|(child, issuer)| {
        let serial = child.constraints().issuer_serial.as_deref().map(without_leading_zeros);
        let ids = child.issuer_key_id().zip(issuer.key_id());
        let differs = serial.is_some_and(|serial| serial != issuer.serial_bytes())
            || ids.is_some_and(|(wanted, id)| wanted != id);
        if differs { fault(child, PathFaultKind::OtherIssuerIdentifier) } else { None }
    })
}

fn fault(certificate: &Certificate, kind: PathFaultKind) -> Option<PathFault> {
    Some(PathFault { certificate: certificate.clone(), kind })
}
