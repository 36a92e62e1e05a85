//! Renewing a certificate that another tool issued. Only its serial, dates and signature change,
//! and its key and its issuer if new ones are given.

use std::time::Duration;

use jiff::Timestamp;

use super::template::Template;
use super::{Issued, failed};
use crate::{Certificate, Code, PrivateKey, Problem, Validity};

/// Reissues `old` for `new_key` or else for the same key. It expires no later than `authority`, which
/// must have issued `old`.
pub fn renew(
    old: &Certificate,
    new_key: Option<&PrivateKey>,
    authority: &Issued,
    lifetime: Duration,
    now: Timestamp,
) -> Result<Certificate, Problem> {
    let issuer = &authority.certificate;
    reissue(Reissue { old, issuer, new_key }, authority, lifetime, now)
}

/// A certificate to issue again.
#[derive(Clone, Copy)]
pub struct Reissue<'a> {
    pub old: &'a Certificate,
    /// The trusted CA that must have issued it.
    pub issuer: &'a Certificate,
    pub new_key: Option<&'a PrivateKey>,
}

/// Like [`renew`], but `authority` may be another CA than the one that issued the certificate.
pub fn reissue(
    Reissue { old, issuer, new_key }: Reissue<'_>,
    authority: &Issued,
    lifetime: Duration,
    now: Timestamp,
) -> Result<Certificate, Problem> {
    let ca = &authority.certificate;
    if let Some(problem) = ca.date_problem("the CA", now) {
        return Err(problem);
    }
    // Signing whatever the caller holds would turn a stranger's certificate into a trusted one.
    if !old.is_issued_by(issuer) {
        let message = format!("({old}) has no valid signature from {}", issuer.subject().short());
        let fix = "renew it through its own CA";
        return Err(Problem::new(Code::ExternalCa, "a certificate", message, fix));
    }
    let mut template = Template::of(old)?;
    if let Some(key) = new_key {
        template.set_key(key)?;
    }
    if !ca.is_same_ca(issuer) {
        // A CA that is signed by its successor would stay trusted, and nothing could revoke that.
        if old.is_ca() {
            return Err(failed("a CA cannot move to another CA"));
        }
        template.set_issuer(ca)?;
    }
    let validity = Validity::starting(now, lifetime).within(ca.validity());
    Some(template.sign(&authority.key, validity)?)
        .filter(|renewed| renewed.is_issued_by(ca))
        .ok_or_else(|| failed("it does not verify against its CA"))
}
