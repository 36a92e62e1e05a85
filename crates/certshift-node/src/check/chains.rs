//! Whether each certificate verifies against the CAs that its peers trust.

use std::time::Duration;

use certshift_core::path::{IssuerIndex, Path, PathEnd, PathVerifier};
use certshift_core::{Certificate, Code, Defect, Problem, Usage, duration};
use jiff::Timestamp;

use super::verifiers::{Verifier, verifier_of};
use crate::names::CertificateName;
use crate::observe::authority::Authority;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::observation::Observation;
use crate::observe::pem_file::{PemFile, SIGNER_FLAGS};
use crate::plan::expiry::expiry_problem;
use crate::plan::repair_hint::reissue_hint;

/// Replacing a CA takes planning, so its expiry is announced this far ahead.
const CA_WARN_BEFORE: Duration = duration::days(365);

pub(super) fn chain_problems(
    observation: &Observation,
    stored: &StoredCertificate,
    purpose: CertificateName,
    warn_before: Option<Duration>,
) -> Vec<Problem> {
    let Observation { inventory, now, .. } = observation;
    let Some(verifier) = verifier_of(inventory, purpose) else { return Vec::new() };
    let paths = purpose.usages().iter().map(|usage| verify(stored, verifier.cas, *usage, *now));
    let paths: Vec<_> = paths.collect();
    let fix = reissue_hint(observation, stored);
    let refusal = paths.iter().find_map(|path| refusal(path, &verifier, &stored.source, &fix));

    let ending = paths.first().and_then(|path| {
        let ca = first_unlisted_ca(inventory, path)?;
        let source = if verifier.cas.contains(ca) { verifier.source } else { &stored.source };
        let fix = "put a later certificate of that CA in its place";
        expiry_problem(source, ca, ca_warn_before(ca, warn_before), fix, *now)
    });
    refusal.into_iter().chain(ending).collect()
}

/// A kubelet that rotates its certificate gets the next one from the controller-manager's signer.
pub(super) fn untrusted_signer(
    inventory: &Inventory,
    file: &PemFile,
    now: Timestamp,
) -> Option<Problem> {
    let signs_clients = SIGNER_FLAGS.iter().any(|(flag, _)| *flag == file.flag)
        && !["serving", "legacy"].iter().any(|word| file.flag.contains(word));
    let signer = file.certificates().first().filter(|_| signs_clients)?;
    let trusted = inventory.authority(CertificateName::Ca)?;
    if let Some(problem) =
        signer.date_problem(&file.source, now).filter(|_| file.source != trusted.source)
    {
        return Some(problem.with_fix(format!("put the CA from {} in its place", trusted.source)));
    }
    // Nobody sends the signer's own certificate along, so the API server must have it already.
    (!trusted.certificates.iter().any(|ca| ca.is_same_ca(signer))).then(|| {
        let message = format!(
            "signs the kubelets' certificates, but its CA is not in {}, so the API server will refuse them",
            trusted.source
        );
        let fix = format!("give --{} the CA that the API server trusts", file.flag);
        Problem::new(Code::CaMismatch, &file.source, message, fix)
    })
}

pub(super) fn ca_warn_before(ca: &Certificate, chosen: Option<Duration>) -> Duration {
    chosen.unwrap_or(CA_WARN_BEFORE.min(ca.validity().lifetime() / 3))
}

pub(super) fn verify(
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
pub(super) fn ends_at_namesake(path: &Path, cas: &[Certificate]) -> bool {
    path.end != PathEnd::Anchor && !IssuerIndex::new(cas).named(path.top().issuer()).is_empty()
}

/// Returns the first CA of the path to expire, among those whose expiry no row reports.
pub(super) fn first_unlisted_ca<'a>(
    inventory: &Inventory,
    path: &'a Path,
) -> Option<&'a Certificate> {
    let is_listed = |ca: &Certificate| {
        let mut authorities = inventory.authorities.iter();
        authorities.any(|it| it.certificates.contains(ca) && !was_reissued(it, ca))
    };
    path.issuers.iter().filter(|ca| !is_listed(ca)).min_by_key(|ca| ca.validity().not_after)
}

/// Whether the file of `authority` has a later certificate for the same CA.
pub(super) fn was_reissued(authority: &Authority, ca: &Certificate) -> bool {
    let mut others = authority.certificates.iter();
    others.any(|other| other.is_same_ca(ca) && other.validity().not_after > ca.validity().not_after)
}

/// Returns why the verifier, which is written in Go, would refuse `path`, apart from its dates.
fn refusal(path: &Path, verifier: &Verifier<'_>, source: &str, fix: &str) -> Option<Problem> {
    let Verifier { peer, source: ca_file, .. } = verifier;
    let (leaf, issuer) = (&path.subject, path.top().issuer().short());
    let problem = |code, rest: String| {
        Some(Problem::new(code, source, format!("has a certificate ({leaf}) {rest}"), fix))
    };
    if let Some(fault) = path.fault.as_ref().filter(|fault| !fault.is_ignored_by_go()) {
        return Some(fault.problem(source, leaf));
    }
    if ends_at_namesake(path, verifier.cas) {
        let rest = format!("from another CA named {issuer} than the one in {ca_file}");
        let problem = problem(Code::CaMismatch, rest)?;
        return Some(problem.with_fix(format!("restore the CA that signed it, or {fix}")));
    }
    if path.end != PathEnd::Anchor {
        let rest = format!("from {issuer}, which is not in {ca_file}, so {peer} refuses it");
        return problem(Code::ChainIncomplete, rest).filter(|_| verifier.is_known);
    }
    let mut defects = path.links().flat_map(|(child, _)| child.defects());
    if let Some(defect) = defects.find(|defect| matches!(defect, Defect::WeakHash(_))) {
        return problem(
            Code::WeakSignature,
            format!("whose chain has {defect}, so {peer} refuses it"),
        );
    }
    if let Some(child) = path.respelled_issuer_name() {
        let rest = format!(
            "in whose chain {child} spells its issuer's name in another way, so {peer} refuses it"
        );
        return problem(Code::ChainInvalid, rest);
    }
    let unverifiable = path.unverifiable.as_ref()?;
    let rest = format!("in whose chain certshift cannot check the signature of {unverifiable}");
    problem(Code::Unverified, rest).map(Problem::warning)
}
