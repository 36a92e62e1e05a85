//! Judging what was found. Nothing here reads a file, but for the system's CAs when they matter.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::time::Duration;

use certshift_core::{Certificate, Code, Defect, Problem, Signature, duration};
use jiff::Timestamp;

use super::issuers::{Issuers, is_likely_issuer};
use super::{Findings, Found, Key, ListedCertificate, Origin, Report};

const LONGEST_CHAIN: usize = 8;

pub(crate) struct Criteria {
    /// The CAs that every chain must reach, if the user named some.
    pub anchors: Option<Vec<Certificate>>,
    pub warn: Option<Duration>,
    pub now: Timestamp,
}

pub(crate) fn assess(findings: Findings, criteria: &Criteria) -> Report {
    let Findings { found, problems } = findings;
    let system = LazyCell::new(|| {
        super::read_anchors(&certshift_files::system_roots().unwrap_or_default(), None)
            .unwrap_or_default()
    });
    let judge = Judge {
        criteria,
        anchors: Issuers::new(criteria.anchors.iter().flatten()),
        scanned: Issuers::new(found.iter().flat_map(|found| &found.certificates)),
        is_publicly_issued: &|child| system.iter().any(|root| is_likely_issuer(root, child)),
        chained: found
            .iter()
            .filter(|found| found.certificates.len() > 1)
            .flat_map(|found| &found.certificates)
            .map(Certificate::fingerprint)
            .collect(),
    };
    let mut report =
        Report { certificates: Vec::with_capacity(found.len()), problems, now: criteria.now };
    for found in &found {
        let own = Issuers::new(&found.certificates);
        let mut seen = HashSet::new();
        for certificate in
            found.certificates.iter().filter(|certificate| seen.insert(certificate.fingerprint()))
        {
            let (entry, problems) = judge.judge(found, &own, certificate);
            report.certificates.push(entry);
            report.problems.extend(problems);
        }
    }
    report.sort();
    report
}

struct Judge<'a> {
    criteria: &'a Criteria,
    anchors: Issuers<'a>,
    scanned: Issuers<'a>,
    is_publicly_issued: &'a dyn Fn(&Certificate) -> bool,
    /// Certificates that some file holds together with others, as certbot's `fullchain.pem` does.
    chained: HashSet<certshift_core::Fingerprint>,
}

/// The way from a certificate up to a root.
struct Path<'a> {
    issuers: Vec<&'a Certificate>,
    /// How many of them, from the first on, came with the certificate.
    own: usize,
    reaches_anchor: bool,
    /// The first certificate on the way whose signature could not be checked.
    unverifiable: Option<&'a Certificate>,
}

impl<'a> Judge<'a> {
    fn judge(
        &self,
        found: &Found,
        own: &Issuers<'a>,
        certificate: &'a Certificate,
    ) -> (ListedCertificate, Vec<Problem>) {
        let source = found.origin.to_string();
        let path = self.path(own, certificate);
        let first_to_end = path.issuers.iter().copied().fold(certificate, |first, issuer| {
            if issuer.validity().not_after < first.validity().not_after { issuer } else { first }
        });

        let mut problems: Vec<_> = self.dates(&source, certificate).into_iter().collect();
        let through_issuer = (first_to_end != certificate)
            .then(|| self.issuers_dates(&source, certificate, first_to_end))
            .flatten();
        let inherited = through_issuer.as_ref().map(|problem| problem.code);
        // An issuer in the same file has an entry of its own, which says this already.
        if !found.certificates.contains(first_to_end) {
            problems.extend(through_issuer);
        }
        problems.extend(
            self.incomplete(found, certificate, &path)
                .map(|(message, fix)| Problem::new(Code::ChainIncomplete, &source, message, fix)),
        );
        problems.extend(
            path.unverifiable
                .filter(|_| path.reaches_anchor)
                .map(|link| unverifiable(&source, link)),
        );
        problems
            .extend(path.issuers.first().and_then(|issuer| outlives(&source, certificate, issuer)));
        problems.extend(certificate.key_algorithm().weakness().map(|weakness| {
            let fix = "issue it again with a new key: RSA of 2048 bits or more, or P-256";
            Problem::new(
                Code::WeakKey,
                &source,
                format!("has a certificate ({certificate}) with {weakness}"),
                fix,
            )
        }));
        // Nobody checks a root's own signature, serial or version, so there these are only noted.
        let is_root = certificate.is_self_issued()
            && (found.certificates.len() > 1
                || (found.key == Key::Absent && certificate.alt_names().is_empty()));
        problems.extend(
            certificate
                .defects()
                .iter()
                .filter(|_| !is_root)
                .map(|defect| refused(&source, certificate, *defect)),
        );

        let of_key = match found.key {
            Key::Faulty(code) if !certificate.is_ca() || found.certificates.len() == 1 => {
                Some(code)
            }
            _ => None,
        };
        let entry = ListedCertificate {
            origin: found.origin.clone(),
            certificate: certificate.clone(),
            expires: first_to_end.validity().not_after,
            status: problems
                .iter()
                .map(|problem| problem.code)
                .chain(inherited)
                .chain(of_key)
                .min(),
        };
        (entry, problems)
    }

    fn path(&self, own: &Issuers<'a>, certificate: &'a Certificate) -> Path<'a> {
        let strict = self.criteria.anchors.is_some();
        let is_anchor = |certificate: &Certificate| {
            self.criteria.anchors.iter().flatten().any(|anchor| anchor == certificate)
        };
        let mut path = Path {
            issuers: Vec::new(),
            own: 0,
            reaches_anchor: is_anchor(certificate),
            unverifiable: None,
        };
        let mut child = certificate;
        while !path.reaches_anchor && !child.is_self_issued() && path.issuers.len() < LONGEST_CHAIN
        {
            let is_unbroken = path.own == path.issuers.len();
            let mut issuer_among = |issuers: &Issuers<'a>| {
                if !strict {
                    return issuers.likely_issuer(child);
                }
                let (issuer, signature) = issuers.checked_issuer(child)?;
                if signature == Signature::Unverifiable {
                    path.unverifiable.get_or_insert(child);
                }
                Some(issuer)
            };
            child = if let Some(anchor) = issuer_among(&self.anchors) {
                path.reaches_anchor = is_unbroken;
                path.issuers.push(anchor);
                break;
            } else if let Some(issuer) = issuer_among(own) {
                path.own += usize::from(is_unbroken);
                issuer
            } else if let Some(issuer) = self.scanned.likely_issuer(child) {
                issuer
            } else {
                break;
            };
            path.issuers.push(child);
        }
        path
    }

    fn dates(&self, source: &str, certificate: &Certificate) -> Option<Problem> {
        certificate.expiry_problem(source, self.window(certificate), self.criteria.now)
    }

    fn issuers_dates(
        &self,
        source: &str,
        certificate: &Certificate,
        issuer: &Certificate,
    ) -> Option<Problem> {
        let now = self.criteria.now;
        let subject = format!("has a certificate ({certificate}) whose CA ({issuer})");
        let problem =
            issuer.validity().fault(self.window(issuer), now)?.problem(source, &subject, now);
        Some(problem.with_fix("renew that CA, and issue the certificate again"))
    }

    fn window(&self, certificate: &Certificate) -> Duration {
        self.criteria.warn.unwrap_or_else(|| certificate.validity().overdue_window())
    }

    /// With no CA named, a missing issuer may just be a private root. So a chain is then called
    /// incomplete only on evidence that an intermediate is missing.
    fn incomplete(
        &self,
        found: &Found,
        leaf: &Certificate,
        path: &Path<'_>,
    ) -> Option<(String, &'static str)> {
        let is_lone_file =
            found.certificates.len() == 1 && !matches!(*found.origin, Origin::Endpoint(_));
        if leaf.is_ca()
            || path.reaches_anchor
            || (is_lone_file && self.chained.contains(&leaf.fingerprint()))
        {
            return None;
        }
        let top = path.issuers.iter().take(path.own).next_back().copied().unwrap_or(leaf);
        let missing = top.issuer().short();
        let lacking = (
            format!("lacks the intermediate {missing}, which issued {top}"),
            "append that certificate to the chain",
        );
        if self.criteria.anchors.is_some() {
            let message = format!(
                "has a chain ({leaf}) that ends at {missing} and reaches none of the given CAs"
            );
            return Some((
                message,
                "append the missing intermediate, or name the CA that it is from",
            ));
        }
        if top.is_self_issued() {
            return None;
        }
        let has_stray_root = found.certificates.iter().all(|other| other == leaf || other.is_ca())
            && found.certificates.iter().any(|other| other.is_ca() && other.is_self_issued());
        let is_served_alone = matches!(*found.origin, Origin::Endpoint(_))
            && path.own == 0
            && path.issuers.first().is_some_and(|issuer| !issuer.is_self_issued())
            && (path.issuers.len() > 1 || self.chained.contains(&leaf.fingerprint()));
        let is_public_leaf =
            path.issuers.is_empty() && leaf.links_to_issuer() && !(self.is_publicly_issued)(leaf);
        (has_stray_root || is_served_alone || is_public_leaf).then_some(lacking)
    }
}

fn unverifiable(source: &str, link: &Certificate) -> Problem {
    let message = format!(
        "has a certificate ({link}) whose signature certshift cannot check, so nothing proves that it is from the given CAs"
    );
    let fix = "check it with openssl verify, or issue it again with SHA-256 and an RSA or P-256 CA";
    Problem::new(Code::Unverified, source, message, fix).warning()
}

fn outlives(source: &str, certificate: &Certificate, issuer: &Certificate) -> Option<Problem> {
    let end = issuer.validity().not_after;
    // A CA and a leaf that a script made moments apart, with one lifetime, end together in effect.
    let slack = (certificate.validity().lifetime() / 100).min(Duration::from_secs(3600));
    (duration::between(end, certificate.validity().not_after) > slack).then(|| {
        let message = format!("has a certificate ({certificate}) that outlives its issuer ({issuer}), so it stops working at {end}");
        Problem::new(Code::OutlivesIssuer, source, message, "renew the issuer before then").warning()
    })
}

fn refused(source: &str, certificate: &Certificate, defect: Defect) -> Problem {
    let (code, who, fix) = match defect {
        Defect::WeakHash(_) => {
            (Code::WeakSignature, "TLS clients refuse", "issue it again, signed with SHA-256")
        }
        Defect::Version1 => (
            Code::Nonconforming,
            "rustls and browsers refuse",
            "issue it again with a subjectAltName extension",
        ),
        Defect::NegativeSerial => {
            (Code::Nonconforming, "Go refuses", "issue it again with a random positive serial")
        }
        Defect::ZeroSerial => (
            Code::Nonconforming,
            "RFC 5280 forbids",
            "issue it again with a random positive serial",
        ),
    };
    let problem = Problem::new(
        code,
        source,
        format!("has a certificate ({certificate}) with {defect}, which {who}"),
        fix,
    );
    if code == Code::Nonconforming { problem.warning() } else { problem }
}
