//! Whether the node's certificates verify against the CAs that are stored with them.

use certshift_core::path::{IssuerIndex, Path, PathEnd, PathVerifier};
use certshift_core::text::shell_word;
use certshift_core::{Certificate, Code, Problem};
use jiff::Timestamp;

use crate::names::CertificateName;
use crate::observe::inventory::{Inventory, StoredCertificate};

/// A certificate from a CA that the node does not have is left alone, as an external CA's is. It is
/// a fault only if one of the node's CAs bears that CA's name.
pub(super) fn chain_problem(
    inventory: &Inventory,
    stored: &StoredCertificate,
    now: Timestamp,
) -> Option<Problem> {
    let cas = inventory.authorities.iter().flat_map(|authority| &authority.certificates);
    let path = verify(stored, &IssuerIndex::new(cas), now);
    if let Some(fault) = path.fault.as_ref().filter(|fault| !fault.is_ignored_by_go()) {
        return Some(fault.problem(&stored.source, stored.leaf()));
    }
    let namesake = inventory
        .authorities
        .iter()
        .find(|authority| ends_at_namesake(&path, &IssuerIndex::new(&authority.certificates)))?;
    let message = format!(
        "has a certificate ({}) from another CA named {} than the one in {}",
        stored.leaf(),
        path.top().issuer().short(),
        namesake.source
    );
    let fix = "issue it again with kubeadm certs renew, or restore the CA that signed it";
    Some(Problem::new(Code::CaMismatch, &stored.source, message, fix))
}

/// Reports a kubeconfig whose CA has the name of the API server's CA, but another key.
pub(super) fn embedded_ca_problem(
    inventory: &Inventory,
    stored: &StoredCertificate,
    source: &str,
    now: Timestamp,
) -> Option<Problem> {
    let server = inventory.certificate(CertificateName::ApiServer).unwrap_or(stored);
    let authority = inventory.issuer_of(server.leaf())?.authority;
    let embedded = IssuerIndex::new(&stored.credential.embedded_cas);
    let path = verify(server, &embedded, now);
    let message = format!(
        "has the name {}, but another key than {}, so it does not verify the API server",
        path.top().issuer().short(),
        authority.source
    );
    ends_at_namesake(&path, &embedded)
        .then(|| Problem::new(Code::CaMismatch, source, message, embed_ca(&authority.source)))
}

/// The fix for a kubeconfig that should hold the CA in `ca_file`.
pub(super) fn embed_ca(ca_file: &str) -> String {
    format!(
        "set its certificate-authority-data to the output of: base64 -w0 {}",
        shell_word(ca_file)
    )
}

fn verify(stored: &StoredCertificate, anchors: &IssuerIndex, now: Timestamp) -> Path {
    let sent: Vec<&Certificate> = stored.credential.identity.chain().skip(1).collect();
    let issuers = [&IssuerIndex::new(sent)];
    let usage = Some(stored.name().usage());
    let verifier = PathVerifier {
        anchors: Some(anchors),
        usage,
        now: Some(now),
        ..PathVerifier::among(&issuers)
    };
    verifier.verify(stored.leaf())
}

fn ends_at_namesake(path: &Path, cas: &IssuerIndex) -> bool {
    path.end == PathEnd::MissingIssuer && !cas.named(path.top().issuer()).is_empty()
}
