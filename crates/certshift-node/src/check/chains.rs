//! Whether each certificate verifies against the CAs that its peers trust.

use std::time::Duration;

use certshift_core::path::{Path, PathEnd};
use certshift_core::{Certificate, Code, Defect, Problem, duration};

use super::verifiers::{Certainty, Verifier, verifier_of};
use crate::names::CertificateName;
use crate::observe::authority::Authority;
use crate::observe::inventory::{Inventory, StoredCertificate};
use crate::observe::observation::Observation;
use crate::plan::expiry::expiry_problem;
use crate::plan::repair_hint::reissue_hint;
use crate::plan::trust::{ends_at_namesake, verify};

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

pub(super) fn ca_warn_before(ca: &Certificate, chosen: Option<Duration>) -> Duration {
    chosen.unwrap_or(CA_WARN_BEFORE.min(ca.validity().lifetime() / 3))
}

/// Returns the first CA of the path to expire, among those whose expiry no row reports.
pub(super) fn first_unlisted_ca<'a>(
    inventory: &Inventory,
    path: &'a Path,
) -> Option<&'a Certificate> {
    path.issuers
        .iter()
        .filter(|ca| !has_row(inventory, ca))
        .min_by_key(|ca| ca.validity().not_after)
}

/// Whether the expiry of `ca` is reported as that of one of the node's CAs.
pub(super) fn has_row(inventory: &Inventory, ca: &Certificate) -> bool {
    inventory.authorities.iter().any(|it| it.certificates.contains(ca) && !was_reissued(it, ca))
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
        let rest =
            |refuses| format!("from {issuer}, which is not in {ca_file}, so {peer} {refuses} it");
        return match verifier.certainty {
            Certainty::Known => problem(Code::ChainIncomplete, rest("refuses")),
            Certainty::Likely => {
                problem(Code::ChainIncomplete, rest("probably refuses")).map(Problem::warning)
            }
            Certainty::Unknown => None,
        };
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
