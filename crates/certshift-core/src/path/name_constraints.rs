//! Applying a CA's name constraints (RFC 5280, 4.2.1.10) to the certificates below it.

use std::mem::discriminant;

use x509_parser::asn1_rs::FromDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, GeneralSubtree};

use super::PathFaultKind;
use crate::{AltName, Certificate, Name};

/// The limit on names times constraints, which is the same in Go.
const MAX_COMPARISONS: usize = 250_000;

pub(super) fn violation<'a>(
    ca: &Certificate,
    leaf: &'a Certificate,
    intermediates: impl Iterator<Item = &'a Certificate>,
) -> Option<PathFaultKind> {
    let (_, ca) = X509Certificate::from_der(ca.der()).ok()?;
    let constraints = ca.name_constraints().ok()??.value;
    let [permitted, excluded] = [&constraints.permitted_subtrees, &constraints.excluded_subtrees]
        .map(|subtrees| subtrees.as_deref().unwrap_or_default());

    [leaf].into_iter().chain(intermediates).find_map(|certificate| {
        let (_, x509) = X509Certificate::from_der(certificate.der()).ok()?;
        let names = names_of(&x509, certificate == leaf);
        if names.len().saturating_mul(permitted.len() + excluded.len()) > MAX_COMPARISONS {
            return Some(PathFaultKind::TooManyNameComparisons);
        }
        let forbidden = names.iter().find(|name| !is_allowed(name, permitted, excluded))?;
        Some(PathFaultKind::NameNotPermitted(describe(forbidden)))
    })
}

fn names_of<'a>(x509: &'a X509Certificate<'a>, is_leaf: bool) -> Vec<GeneralName<'a>> {
    let alt_names = x509.subject_alternative_name().ok().flatten();
    let mut names = alt_names.map(|names| names.value.general_names.clone()).unwrap_or_default();
    let subject = x509.subject();
    // A client falls back on a common name that looks like a host, if there is no DNS name.
    if is_leaf && !names.iter().any(|name| matches!(name, GeneralName::DNSName(_))) {
        let common_names = subject.iter_common_name().filter_map(|name| name.as_str().ok());
        names.extend(common_names.filter(|name| is_domain(name)).map(GeneralName::DNSName));
    }
    let addresses = subject.iter_email().filter_map(|address| address.as_str().ok());
    names.extend(addresses.map(GeneralName::RFC822Name));
    if subject.iter_attributes().next().is_some() {
        names.push(GeneralName::DirectoryName(subject.clone()));
    }
    names
}

fn is_domain(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    name.contains('.') && name.split('.').all(is_label)
}

/// A name is limited only by constraints of its own form. One that cannot be compared is refused.
fn is_allowed(
    name: &GeneralName<'_>,
    permitted: &[GeneralSubtree<'_>],
    excluded: &[GeneralSubtree<'_>],
) -> bool {
    let results = |subtrees: &[GeneralSubtree<'_>]| -> Option<Vec<bool>> {
        let bases = subtrees.iter().map(|subtree| &subtree.base);
        bases.filter(|base| has_same_form(name, base)).map(|base| is_within(name, base)).collect()
    };
    let (Some(permitted), Some(excluded)) = (results(permitted), results(excluded)) else {
        return false;
    };
    (permitted.is_empty() || permitted.contains(&true)) && !excluded.contains(&true)
}

fn has_same_form<'a>(name: &GeneralName<'a>, base: &GeneralName<'a>) -> bool {
    match (name, base) {
        (GeneralName::OtherName(kind, _), GeneralName::OtherName(other, _)) => kind == other,
        _ => discriminant(name) == discriminant(base),
    }
}

/// Returns `None` if the name is malformed, or of a form for which no comparison is defined.
fn is_within(name: &GeneralName<'_>, base: &GeneralName<'_>) -> Option<bool> {
    use GeneralName::{DNSName, DirectoryName, IPAddress, RFC822Name, URI};
    Some(match (name, base) {
        (DNSName(name), DNSName(base)) => {
            base.is_empty() || matches_host(name, base) || matches_host(name, &format!(".{base}"))
        }
        (RFC822Name(address), RFC822Name(base)) => {
            let (user, host) = address.rsplit_once('@')?;
            let (base_user, base_host) = base.rsplit_once('@').unwrap_or(("", base));
            (base_user.is_empty() || base_user == user) && matches_host(host, base_host)
        }
        (URI(uri), URI(base)) => {
            let authority = uri.split_once("://")?.1.split(['/', '?', '#']).next()?;
            let host = authority.rsplit('@').next()?.split(':').next();
            matches_host(host.filter(|host| !host.is_empty())?, base)
        }
        (IPAddress(address), IPAddress(base)) => {
            let (network, mask) = base.split_at(base.len() / 2);
            let mut bytes = address.iter().zip(network).zip(mask);
            address.len() == mask.len() && bytes.all(|((a, b), mask)| a & mask == b & mask)
        }
        (DirectoryName(name), DirectoryName(base)) => {
            Name::from_x509(name).folded().starts_with(&Name::from_x509(base).folded())
        }
        _ => return None,
    })
}

/// A base that begins with a dot stands for the hosts below it, and any other for one host.
fn matches_host(host: &str, base: &str) -> bool {
    if base.starts_with('.') {
        host.to_ascii_lowercase().ends_with(&base.to_ascii_lowercase())
    } else {
        host.eq_ignore_ascii_case(base)
    }
}

fn describe(name: &GeneralName<'_>) -> String {
    match name {
        GeneralName::DirectoryName(name) => Name::from_x509(name).to_string(),
        GeneralName::RFC822Name(address) => (*address).to_owned(),
        _ => AltName::from_x509(name)
            .map_or("a name of an uncommon form".to_owned(), |name| name.to_string()),
    }
}
