//! Decides whether a CA on this node may sign a certificate's successor.

use certshift_core::issue::Issued;
use certshift_core::{Code, Problem, Signature};
use jiff::Timestamp;

use crate::observe::inventory::{Inventory, Issuer, StoredCertificate};
use crate::problems::REPLACE_THE_CA;

/// Returns the CA certificate and key that would renew `stored`, or why nothing on this node can.
pub(crate) fn signer_for(
    inventory: &Inventory,
    stored: &StoredCertificate,
    now: Timestamp,
) -> Result<Issued, Problem> {
    // Signing whatever lies in a file would turn a stranger's certificate into a trusted one.
    let issuer =
        inventory.issuer_of(stored.leaf()).ok_or_else(|| unknown_issuer(inventory, stored))?;
    match chain_date_problem(&issuer, now) {
        Some(problem) if problem.code == Code::Expired => Err(problem.with_fix(REPLACE_THE_CA)),
        Some(problem) => Err(problem),
        None => issuer.authority.signer(issuer.certificate),
    }
}

/// Returns the problem of the first CA, from the issuer up, that is not valid now.
fn chain_date_problem(issuer: &Issuer<'_>, now: Timestamp) -> Option<Problem> {
    issuer.path(now).certificates().find_map(|ca| ca.date_problem(&issuer.authority.source, now))
}

fn unknown_issuer(inventory: &Inventory, stored: &StoredCertificate) -> Problem {
    let leaf = stored.leaf();
    let issuer = leaf.issuer().short();
    let mut cas = inventory.cas();
    let (origin, fix) = if cas.any(|ca| leaf.signature_from(ca) == Signature::Unverifiable) {
        (
            format!("that names {issuer}, but whose signature certshift cannot check"),
            "if it is this node's own, issue it again with kubeadm certs renew",
        )
    } else {
        (format!("from {issuer}, which is none of this node's CAs"), "renew it through that CA")
    };
    let message = format!("has a certificate ({leaf}) {origin}");
    Problem::new(Code::ExternalCa, &stored.source, message, fix)
}
