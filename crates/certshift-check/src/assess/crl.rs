//! The problems of revocation lists. A server such as nginx refuses every client once its list is
//! overdue, or if its CA did not sign it.

use std::collections::HashMap;

use certshift_core::path::MAX_CANDIDATES;
use certshift_core::{Certificate, Code, Crl, DateFault, Problem, Signature, Validity};

use super::Criteria;
use super::paths::ScanIndex;
use crate::inventory::StoredCrls;
use crate::report::{CheckReport, ListedCrl};

pub(super) fn add_crls<'a>(stored: &'a StoredCrls, scan: &ScanIndex<'a>, report: &mut CheckReport) {
    let source = stored.origin.to_string();
    let cas = [
        stored.beside.as_deref(),
        scan.stored.all_at(&stored.origin),
        scan.criteria.anchors.as_ref(),
    ];
    let namesakes =
        |crl: &'a Crl| cas.into_iter().flatten().flat_map(|cas| cas.named(crl.issuer()));
    let signer = |crl: &'a Crl| -> Option<&Certificate> {
        namesakes(crl).take(MAX_CANDIDATES).find(|ca| crl.signature_from(ca) != Signature::Invalid)
    };
    let signed: Vec<_> = stored.crls.iter().map(|crl| (crl, signer(crl))).collect();
    let scope = |crl: &'a Crl, signer: Option<&Certificate>| {
        (crl.issuer(), signer.map(Certificate::fingerprint))
    };
    let mut newest = HashMap::new();
    for &(crl, signer) in &signed {
        let known = newest.entry(scope(crl, signer)).or_insert(crl);
        if crl.supersedes(known) {
            *known = crl;
        }
    }

    for &(crl, signer) in &signed {
        let namesake = namesakes(crl).next().filter(|_| signer.is_none());
        let problem = date_problem(&source, crl, scan.criteria)
            .or_else(|| Some(mismatch_problem(&source, namesake?)));
        let status = problem.as_ref().map(|problem| problem.code);
        // A program reads the whole file, and takes the newest list of each CA.
        if !newest.get(&scope(crl, signer)).is_some_and(|newest| newest.supersedes(crl)) {
            report.problems.extend(problem);
        }
        report.crls.push(ListedCrl { origin: stored.origin.clone(), crl: crl.clone(), status });
    }
}

fn date_problem(source: &str, crl: &Crl, criteria: &Criteria) -> Option<Problem> {
    let validity = Validity { not_before: crl.this_update(), not_after: crl.next_update()? };
    // Lists are commonly replaced late in a short life, so the window is narrower than for a
    // certificate.
    let window = criteria.warning_window(validity).min(validity.lifetime() / 10);
    let fault = validity.fault(window, criteria.now)?;
    let subject = format!("has a CRL (from {}) that", crl.issuer().short());
    let problem = fault.problem(source, &subject, criteria.now);
    Some(match fault {
        DateFault::NotYetValid(_) => problem,
        DateFault::Expired(_) | DateFault::Expiring(_) => {
            problem.with_fix("fetch or issue the current CRL, and have what uses it reload")
        }
    })
}

fn mismatch_problem(source: &str, ca: &Certificate) -> Problem {
    let message = format!("has a CRL that bears the name of a CA ({ca}) whose key did not sign it");
    Problem::new(Code::CaMismatch, source, message, "replace it with that CA's own CRL")
}
