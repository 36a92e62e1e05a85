//! Finding the problems of everything in an inventory.
//!
//! A *group* is the certificates of one file, key or handshake. Its *subjects* are those that it is
//! there for: its leaves, and the CAs that issued nothing else in it. Only subjects get a verdict on
//! their chain, so that one fault is reported once.

mod certificate;
mod chain;
mod criteria;
mod crl;
mod entry;
mod paths;
mod roles;
mod stored;

use std::collections::HashSet;

use certshift_core::{Problem, text};
use certshift_runtime::listing::ListedCertificate;

pub(crate) use self::criteria::Criteria;
use self::entry::Entry;
use self::paths::{OwnIndex, ScanIndex};
use self::roles::GroupRoles;
use crate::inventory::{CertificateGroup, Inventory};
use crate::parallel::visit_all;
use crate::report::CheckReport;

pub(crate) fn assess(inventory: Inventory, criteria: &Criteria) -> CheckReport {
    let Inventory { groups, crls, problems, mut not_checked } = inventory;
    let scan = ScanIndex::new(&groups, criteria);
    let findings = visit_all(&groups, Findings::default, |findings, group| {
        findings.add_group(group, &scan);
    });

    let unlisted: usize = findings.iter().map(|each| each.unlisted_bundles).sum();
    if unlisted > 0 {
        not_checked.push(format!("the roots in {}", text::count(unlisted, "public root bundle")));
    }
    let mut report = CheckReport {
        certificates: Vec::new(),
        crls: Vec::new(),
        problems,
        not_checked,
        checked_at: criteria.now,
    };
    for Findings { rows, problems, .. } in findings {
        report.certificates.extend(rows);
        report.problems.extend(problems);
    }
    for stored in &crls {
        crl::add_crls(stored, &scan, &mut report);
    }
    report.finish();
    report
}

#[derive(Default)]
struct Findings {
    rows: Vec<ListedCertificate>,
    problems: Vec<Problem>,
    unlisted_bundles: usize,
}

impl Findings {
    fn add_group(&mut self, group: &CertificateGroup, scan: &ScanIndex<'_>) {
        let roles = GroupRoles::of(group);
        let own_index = OwnIndex::new(group);
        let is_unlisted = roles.is_root_bundle && !group.lists_public_roots;
        self.unlisted_bundles += usize::from(is_unlisted);

        let mut seen = HashSet::new();
        let paths: Vec<_> = (group.certificates.iter())
            .filter(|each| {
                seen.insert(each.fingerprint()) && !(is_unlisted && each.is_self_issued())
            })
            .map(|each| scan.find_path(group, &own_index, each))
            .collect();
        let exemptions = roles.exemptions(&own_index.all, &paths, scan.criteria.now);
        let source = group.origin.to_string();
        for found in &paths {
            let entry = Entry { group, roles: &roles, source: &source, found, scan };
            match exemptions.get(&found.path.subject.fingerprint()) {
                Some(exemption) => self.rows.push(entry.exempt_row(*exemption)),
                None => self.add_entry(&entry),
            }
        }
    }

    fn add_entry(&mut self, entry: &Entry<'_>) {
        let first_to_expire = entry.found.path.first_to_expire();
        let mut problems = certificate::own_problems(entry);
        problems.extend(chain::chain_problem(entry));
        let issuer_dates = certificate::issuer_date_problem(entry);
        let codes = problems.iter().chain(issuer_dates.as_ref().map(|(_, problem)| problem));
        let codes = codes.map(|problem| problem.code).chain(entry.group_fault());
        let status = codes.min();
        // An issuer in the same group has its own row, which reports its dates already.
        if let Some((issuer, problem)) = issuer_dates
            && !entry.found.own_index.contains(issuer)
        {
            problems.push(problem);
        }
        self.problems.extend(problems);
        self.rows.push(ListedCertificate {
            origin: entry.group.origin.clone(),
            certificate: entry.certificate().clone(),
            expires: first_to_expire.validity().not_after,
            status,
            note: None,
        });
    }
}
