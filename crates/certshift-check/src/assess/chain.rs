//! The verdict on a subject's chain.

use certshift_core::path::{MAX_CANDIDATES, MAX_ISSUERS, Path, PathEnd};
use certshift_core::{Certificate, Code, Problem, Trust, Usage, duration};
use certshift_runtime::explain;
use jiff::Timestamp;
use rustls::pki_types::UnixTime;

use super::certificate::serves_as_root;
use super::entry::Entry;

/// The first of these that finds a problem gives the verdict.
const CHECKS: [fn(&Entry<'_>) -> Option<Problem>; 7] = [
    search_was_finished,
    reaches_given_ca,
    stored_ca_signed_it,
    has_its_intermediates,
    path_has_no_fault,
    signatures_were_checked,
    own_tls_accepts_it,
];

pub(super) fn chain_problem(entry: &Entry<'_>) -> Option<Problem> {
    let certificate = entry.certificate();
    let has_verdict =
        entry.roles.is_subject(certificate) || entry.roles.must_reach_anchor(certificate);
    CHECKS.iter().filter(|_| has_verdict).find_map(|check| check(entry))
}

fn search_was_finished(entry: &Entry<'_>) -> Option<Problem> {
    let path = &entry.found.path;
    (path.end == PathEnd::TooManyCandidates).then(|| {
        let message = format!(
            "has a chain ({}) that was not verified: it is stored with over {MAX_CANDIDATES} possible issuers, or is over {MAX_ISSUERS} issuers long",
            path.subject
        );
        let fix = "keep only its own chain with it, and name the roots with --ca";
        Problem::new(Code::Unverified, entry.source, message, fix).warning()
    })
}

fn reaches_given_ca(entry: &Entry<'_>) -> Option<Problem> {
    entry.scan.criteria.anchors.as_ref()?;
    let (subject, top) = (entry.certificate(), entry.found.top_of_own.as_ref()?);
    // A CA's own issuers may be in other files, since no peer has to be sent them from this one.
    let may_be_apart = has_chain_elsewhere(entry) || !entry.group.is_leaf(subject);
    if !entry.roles.must_reach_anchor(subject)
        || (may_be_apart && entry.found.path.end == PathEnd::Anchor)
    {
        return None;
    }
    let missing = top.issuer().short();
    let message =
        format!("has a chain ({subject}) that ends at {missing} and reaches none of the given CAs");
    let fix = "append the missing intermediate, or name the CA that it is from";
    Some(Problem::new(Code::ChainIncomplete, entry.source, message, fix))
}

fn stored_ca_signed_it(entry: &Entry<'_>) -> Option<Problem> {
    let leaf = entry.certificate();
    let namesake = entry.found.namesake.as_ref().filter(|_| entry.group.is_leaf(leaf))?;
    let message = format!(
        "has a certificate ({leaf}) that does not verify with the CA that comes with it ({namesake}), which has its issuer's name but another key or key identifier"
    );
    let fix = "issue it again from that CA, or add the CA that did sign it";
    Some(Problem::new(Code::CaMismatch, entry.source, message, fix))
}

/// With no CA named, a missing issuer may just be a private root. A chain then counts as incomplete
/// only if something shows that the missing issuer is an intermediate.
fn has_its_intermediates(entry: &Entry<'_>) -> Option<Problem> {
    let (group, leaf, path) = (entry.group, entry.certificate(), &entry.found.path);
    let top = entry.found.top_of_own.as_ref().filter(|top| !top.is_self_issued())?;
    if entry.scan.criteria.anchors.is_some()
        || !entry.group.is_leaf(leaf)
        || has_chain_elsewhere(entry)
    {
        return None;
    }
    // The group is this leaf's chain and includes a root, which the leaf does not reach.
    let has_unreached_root = || {
        let lacks_only_root =
            path.is_complete() && path.links().last().is_some_and(|(child, _)| child == top);
        !entry.roles.is_root_bundle
            && !lacks_only_root
            && group.certificates.iter().all(|other| other == leaf || other.is_ca())
            && group.certificates.iter().any(|other| other.is_ca() && other.is_self_issued())
    };
    // The endpoint sent no issuer, and the scan found an intermediate for it elsewhere.
    let is_served_alone = || {
        group.serves(leaf)
            && top == leaf
            && path.issuers.first().is_some_and(|issuer| !issuer.is_self_issued())
            && (path.issuers.len() > 1 || entry.scan.is_found_with_others(leaf))
    };
    // The leaf says where to download its issuer, and that issuer is no root of this system.
    let links_to_intermediate = || {
        path.issuers.is_empty() && leaf.links_to_issuer() && !entry.scan.is_from_system_root(leaf)
    };
    (has_unreached_root() || is_served_alone() || links_to_intermediate()).then(|| {
        let message =
            format!("lacks the intermediate {}, which issued {top}", top.issuer().short());
        let fix = "append that certificate to the chain";
        Problem::new(Code::ChainIncomplete, entry.source, message, fix)
    })
}

fn path_has_no_fault(entry: &Entry<'_>) -> Option<Problem> {
    let path = &entry.found.path;
    // A root's faults are reported with the certificates that it issued.
    let is_only_root = path.issuers.is_empty() && path.subject.may_issue() && serves_as_root(entry);
    Some(path.fault.as_ref().filter(|_| !is_only_root)?.problem(entry.source, &path.subject))
}

fn signatures_were_checked(entry: &Entry<'_>) -> Option<Problem> {
    let path = &entry.found.path;
    let link = path.unverifiable.as_ref().filter(|_| path.end == PathEnd::Anchor)?;
    let message = format!(
        "has a certificate ({link}) whose signature certshift cannot check, so nothing proves that it is from the given CAs"
    );
    let fix = "check it with openssl verify, or issue it again with SHA-256 and an RSA or P-256 CA";
    Some(Problem::new(Code::Unverified, entry.source, message, fix).warning())
}

/// Warns of a valid path that rustls refuses for a reason that no single certificate shows.
fn own_tls_accepts_it(entry: &Entry<'_>) -> Option<Problem> {
    let path = &entry.found.path;
    let (who, why, fix) = match path.respelled_issuer_name() {
        Some(child) => (
            "Go, certshift's own TLS",
            format!("{child} spells or encodes its issuer's name otherwise than the CA does"),
            "issue it again from the CA's current certificate",
        ),
        None => (
            "certshift's own TLS",
            name_constraint_refusal(path, entry.scan.criteria.now)?,
            "use a CA whose name constraints are only for DNS names and IP addresses",
        ),
    };
    let message = format!(
        "has a chain ({}) that OpenSSL accepts, but {who} and other rustls programs refuse: {why}",
        path.subject
    );
    Some(Problem::new(Code::Nonconforming, entry.source, message, fix).warning())
}

/// rustls applies only some forms of name constraints, so it is asked itself. Whatever else it may
/// refuse in such a path has a problem of its own.
fn name_constraint_refusal(path: &Path, now: Timestamp) -> Option<String> {
    let is_plain = |each: &Certificate| each == path.top() || each.defects().is_empty();
    if !path.has_name_constraints()
        || path.subject.is_ca()
        || !path.is_valid_at(now)
        || !path.certificates().all(is_plain)
    {
        return None;
    }
    let usage: Usage = *path.subject.usages().first()?;
    let sent: Vec<_> = path.issuers.iter().map(|issuer| issuer.der().clone()).collect();
    let now = UnixTime::since_unix_epoch(duration::between(Timestamp::UNIX_EPOCH, now));
    let verified =
        Trust::new([path.top().clone()], []).verify(usage, path.subject.der(), &sent, now);
    Some(explain::tls_error(&verified.err()?))
}

/// A leaf alone in a file is fine if another file has its chain, as with certbot's `cert.pem`.
fn has_chain_elsewhere(entry: &Entry<'_>) -> bool {
    entry.group.certificates.len() == 1
        && !entry.group.serves(entry.certificate())
        && entry.scan.is_found_with_others(entry.certificate())
}
