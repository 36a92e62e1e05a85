//! Finding the problems of each certificate in an inventory. The only files that this reads are
//! the system's CAs, and only if they are needed.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::time::Duration;

use certshift_core::{Certificate, Code, Defect, Fingerprint, Problem, duration};
use certshift_runtime::listing::ListedCertificate;
use jiff::Timestamp;

use crate::anchors::system_anchors;
use crate::chain::{Chain, ChainBuilder};
use crate::inventory::{CertificateGroup, Inventory, KeyStatus};
use crate::issuers::{IssuerIndex, is_likely_issuer};
use crate::report::CheckReport;

/// What the certificates are assessed against.
pub(crate) struct Criteria {
    /// The CAs that every chain must reach, if the user named some.
    pub(crate) anchors: Option<Vec<Certificate>>,
    /// How long before an expiry to warn, if the user chose a time.
    pub(crate) warn: Option<Duration>,
    pub(crate) now: Timestamp,
}

pub(crate) fn assess(inventory: Inventory, criteria: &Criteria) -> CheckReport {
    let Inventory { groups, problems } = inventory;
    let scanned = groups.iter().flat_map(|group| &group.certificates);
    let chain_builder = ChainBuilder::new(criteria.anchors.as_deref(), scanned);
    let checks = CertificateChecks::new(criteria, &groups);

    let certificates = Vec::with_capacity(groups.len());
    let mut report = CheckReport { certificates, problems, checked_at: criteria.now };
    for group in &groups {
        let group_index = IssuerIndex::new(&group.certificates);
        let mut seen = HashSet::new();
        for certificate in group.certificates.iter().filter(|each| seen.insert(each.fingerprint()))
        {
            let chain = chain_builder.build(certificate, &group_index);
            let (listed, problems) = checks.run(group, certificate, &chain);
            report.certificates.push(listed);
            report.problems.extend(problems);
        }
    }
    report.finish();
    report
}

/// The checks of one certificate, with what they need to know of the whole scan.
struct CertificateChecks<'a> {
    criteria: &'a Criteria,
    system_anchors: LazyCell<Vec<Certificate>>,
    /// The certificates that some group holds together with others, as `fullchain.pem` does.
    found_with_others: HashSet<Fingerprint>,
}

impl<'a> CertificateChecks<'a> {
    fn new(criteria: &'a Criteria, groups: &[CertificateGroup]) -> Self {
        let found_with_others = groups
            .iter()
            .filter(|group| group.certificates.len() > 1)
            .flat_map(|group| &group.certificates)
            .map(Certificate::fingerprint)
            .collect();
        Self { criteria, system_anchors: LazyCell::new(system_anchors), found_with_others }
    }

    /// Returns the row of `certificate` in the report, and its problems.
    fn run(
        &self,
        group: &CertificateGroup,
        certificate: &Certificate,
        chain: &Chain<'_>,
    ) -> (ListedCertificate, Vec<Problem>) {
        let source = group.origin.to_string();
        let first_to_expire = first_to_expire(certificate, chain);
        let issuer_expiry = if first_to_expire == certificate {
            None
        } else {
            self.issuer_expiry_problem(&source, certificate, first_to_expire)
        };
        let issuer_expiry_code = issuer_expiry.as_ref().map(|problem| problem.code);

        let mut problems = Vec::new();
        problems.extend(self.expiry_problem(&source, certificate));
        // An issuer in the same group has its own row, which reports its expiry already.
        if !group.certificates.contains(first_to_expire) {
            problems.extend(issuer_expiry);
        }
        problems.extend(self.incomplete_chain_problem(&source, group, certificate, chain));
        if chain.reaches_anchor
            && let Some(link) = chain.unverifiable
        {
            problems.push(unverifiable_problem(&source, link));
        }
        if let Some(issuer) = chain.issuers.first() {
            problems.extend(outlives_issuer_problem(&source, certificate, issuer));
        }
        problems.extend(weak_key_problem(&source, certificate));
        // Nobody checks a root's own signature, serial or version, so its defects are only listed.
        if !is_root(group, certificate) {
            let defects = certificate.defects().iter();
            problems.extend(defects.map(|defect| defect_problem(&source, certificate, *defect)));
        }

        let own_codes = problems.iter().map(|problem| problem.code);
        let listed = ListedCertificate {
            origin: group.origin.clone(),
            certificate: certificate.clone(),
            expires: first_to_expire.validity().not_after,
            status: own_codes.chain(issuer_expiry_code).chain(key_fault(group, certificate)).min(),
        };
        (listed, problems)
    }

    fn expiry_problem(&self, source: &str, certificate: &Certificate) -> Option<Problem> {
        certificate.expiry_problem(source, self.warning_window(certificate), self.criteria.now)
    }

    fn issuer_expiry_problem(
        &self,
        source: &str,
        certificate: &Certificate,
        issuer: &Certificate,
    ) -> Option<Problem> {
        let now = self.criteria.now;
        let fault = issuer.validity().fault(self.warning_window(issuer), now)?;
        let subject = format!("has a certificate ({certificate}) whose CA ({issuer})");
        let problem = fault.problem(source, &subject, now);
        Some(problem.with_fix("renew that CA, and issue the certificate again"))
    }

    fn warning_window(&self, certificate: &Certificate) -> Duration {
        self.criteria.warn.unwrap_or_else(|| certificate.validity().overdue_window())
    }

    fn incomplete_chain_problem(
        &self,
        source: &str,
        group: &CertificateGroup,
        leaf: &Certificate,
        chain: &Chain<'_>,
    ) -> Option<Problem> {
        // A leaf alone in a file is fine if another file has its chain, as with certbot's `cert.pem`.
        let has_chain_elsewhere = group.certificates.len() == 1
            && !group.is_from_endpoint()
            && self.found_with_others.contains(&leaf.fingerprint());
        if !is_end_entity(group, leaf) || chain.reaches_anchor || has_chain_elsewhere {
            return None;
        }

        let top = chain.last_supplied().unwrap_or(leaf);
        let missing = top.issuer().short();
        if self.criteria.anchors.is_some() {
            let message = format!(
                "has a chain ({leaf}) that ends at {missing} and reaches none of the given CAs"
            );
            let fix = "append the missing intermediate, or name the CA that it is from";
            return Some(Problem::new(Code::ChainIncomplete, source, message, fix));
        }
        if top.is_self_issued() || !self.lacks_intermediate(group, leaf, chain) {
            return None;
        }
        let message = format!("lacks the intermediate {missing}, which issued {top}");
        let fix = "append that certificate to the chain";
        Some(Problem::new(Code::ChainIncomplete, source, message, fix))
    }

    /// With no CA named, a missing issuer may just be a private root. A chain then counts as
    /// incomplete only if something shows that the missing issuer is an intermediate.
    fn lacks_intermediate(
        &self,
        group: &CertificateGroup,
        leaf: &Certificate,
        chain: &Chain<'_>,
    ) -> bool {
        // The group is this leaf's chain and includes a root, which the leaf does not reach.
        let has_unreached_root =
            group.certificates.iter().all(|other| other == leaf || other.is_ca())
                && group.certificates.iter().any(|other| other.is_ca() && other.is_self_issued());
        // The endpoint sent no issuer, and the scan found an intermediate for it elsewhere.
        let is_served_alone = group.is_from_endpoint()
            && chain.supplied == 0
            && chain.issuers.first().is_some_and(|issuer| !issuer.is_self_issued())
            && (chain.issuers.len() > 1 || self.found_with_others.contains(&leaf.fingerprint()));
        // The leaf says where to download its issuer, and that issuer is no root of this system.
        let links_to_intermediate = chain.issuers.is_empty()
            && leaf.links_to_issuer()
            && !self.system_anchors.iter().any(|root| is_likely_issuer(root, leaf));
        has_unreached_root || is_served_alone || links_to_intermediate
    }
}

/// Returns the certificate of the chain that expires first, and the lowest one if several tie.
fn first_to_expire<'a>(certificate: &'a Certificate, chain: &Chain<'a>) -> &'a Certificate {
    let whole_chain = std::iter::once(certificate).chain(chain.issuers.iter().copied());
    whole_chain.min_by_key(|each| each.validity().not_after).unwrap_or(certificate)
}

/// Whether a peer would verify `certificate` as a leaf. An endpoint's first certificate is one even
/// if it is marked as a CA, which `openssl req -x509` does by default.
fn is_end_entity(group: &CertificateGroup, certificate: &Certificate) -> bool {
    let is_served = group.is_from_endpoint() && group.certificates.first() == Some(certificate);
    is_served || !certificate.is_ca()
}

/// Whether `certificate` serves as a root, and not as a self-signed identity.
fn is_root(group: &CertificateGroup, certificate: &Certificate) -> bool {
    let is_no_identity = group.key == KeyStatus::Absent && certificate.alt_names().is_empty();
    certificate.is_self_issued() && (group.certificates.len() > 1 || is_no_identity)
}

/// The fault of the group's key, unless `certificate` is only one of the CAs in its chain.
fn key_fault(group: &CertificateGroup, certificate: &Certificate) -> Option<Code> {
    match group.key {
        KeyStatus::Faulty(code) if !certificate.is_ca() || group.certificates.len() == 1 => {
            Some(code)
        }
        _ => None,
    }
}

fn weak_key_problem(source: &str, certificate: &Certificate) -> Option<Problem> {
    let weakness = certificate.key_algorithm().weakness()?;
    let message = format!("has a certificate ({certificate}) with {weakness}");
    let fix = "issue it again with a new key: RSA of 2048 bits or more, or P-256";
    Some(Problem::new(Code::WeakKey, source, message, fix))
}

fn unverifiable_problem(source: &str, link: &Certificate) -> Problem {
    let message = format!(
        "has a certificate ({link}) whose signature certshift cannot check, so nothing proves that it is from the given CAs"
    );
    let fix = "check it with openssl verify, or issue it again with SHA-256 and an RSA or P-256 CA";
    Problem::new(Code::Unverified, source, message, fix).warning()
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
            problem(Code::Nonconforming, "rustls and browsers refuse", fix).warning()
        }
        Defect::NegativeSerial => problem(Code::Nonconforming, "Go refuses", new_serial).warning(),
        Defect::ZeroSerial => {
            problem(Code::Nonconforming, "RFC 5280 forbids", new_serial).warning()
        }
    }
}
