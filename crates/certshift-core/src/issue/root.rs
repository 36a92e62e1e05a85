//! Extending or replacing a root CA that another tool made.

use std::time::Duration;

use jiff::Timestamp;

use super::template::Template;
use super::{Issued, MAX_COMMON_NAME, failed, key_like};
use crate::{Certificate, Problem, Validity};

/// The CA that replaces another.
pub struct Successor {
    pub authority: Issued,
    /// Its name and key, signed by the old CA. A server sends this so that clients that trust only
    /// the old CA accept its new certificate. It expires with the old CA.
    pub cross_signed: Certificate,
}

/// Signs a root again with the same name, key and extensions. It may have expired.
pub fn extend(root: &Issued, lifetime: Duration, now: Timestamp) -> Result<Certificate, Problem> {
    let mut template = Template::of(&root.certificate)?;
    // An authority key identifier may name the old serial.
    template.set_self_issued();
    let extended = template.sign(&root.key, Validity::starting(now, lifetime))?;
    verified(extended, &root.certificate)
}

/// Makes a root with the extensions of `old`, a new key of the same type, and a new name. With the
/// same name, several TLS libraries would pick the wrong one of the two.
pub fn successor(old: &Issued, lifetime: Duration, now: Timestamp) -> Result<Successor, Problem> {
    let (key, validity) = (key_like(&old.key)?, Validity::starting(now, lifetime));
    let mut template = Template::of(&old.certificate)?;
    template.set_key(&key)?;
    template.set_key_identifier();
    template.set_common_name(&successor_name(&old.certificate, now));
    template.set_self_issued();
    let certificate = template.sign(&key, validity)?;

    template.set_issuer(&old.certificate)?;
    let cross_signed = template.sign(&old.key, validity.within(old.certificate.validity()))?;
    Ok(Successor {
        cross_signed: verified(cross_signed, &old.certificate)?,
        authority: Issued { certificate: verified(certificate.clone(), &certificate)?, key },
    })
}

/// Whether a path from `root` may pass through a further CA.
pub fn can_cross_sign(root: &Certificate) -> bool {
    root.is_ca() && root.constraints().path_length != Some(0)
}

/// Returns a name such as `kubernetes@20270101T090000Z`.
fn successor_name(old: &Certificate, now: Timestamp) -> String {
    let time = now.strftime("@%Y%m%dT%H%M%SZ").to_string();
    let name = old.subject().values("CN").next().unwrap_or("ca");
    let stem = name.chars().take_while(|it| *it != '@').take(MAX_COMMON_NAME - time.len());
    stem.chain(time.chars()).collect()
}

fn verified(certificate: Certificate, issuer: &Certificate) -> Result<Certificate, Problem> {
    Some(certificate)
        .filter(|certificate| certificate.is_issued_by(issuer))
        .ok_or_else(|| failed("it does not verify against its CA"))
}
