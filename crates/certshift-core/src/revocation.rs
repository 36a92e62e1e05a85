//! Deciding which revocation lists apply to which CA.
//!
//! Several CAs may share a name, and a list need not name its issuer's key. Then only the signature
//! tells whose list it is. Signatures are the cost here, so each is checked as few times as possible.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use crate::{Certificate, Crl, Name, NewestCrls, Signature};

/// The most trusted CAs of one name. rustls checks no more signatures than this for one chain.
pub const MAX_NAMESAKES: usize = 100;

/// Revocation lists, with the trusted CAs that may have signed them.
#[derive(Debug)]
pub struct Revocations {
    crls: Vec<Crl>,
    by_name: HashMap<Name, Namesakes>,
}

/// The lists that have one issuer name, and the trusted CAs of that name.
#[derive(Debug, Default)]
struct Namesakes {
    crls: Vec<Crl>,
    roots: Vec<Root>,
}

#[derive(Debug)]
struct Root {
    certificate: Certificate,
    /// This is worked out when a listed certificate first leads to this CA.
    crls_in_force: OnceLock<Vec<Crl>>,
}

/// The status of a list, given the other lists and the trusted CAs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrlStatus {
    Current,
    Superseded,
    /// Trusted CAs have the name of its issuer, and none of them signed it.
    Foreign,
}

/// The trusted CA that signed a list.
enum Signer<'a> {
    Root(&'a Certificate, Signature),
    NoneOfThatName,
    /// The issuer is an intermediate, whose key is not at hand, or too many CAs have its name.
    Unknown,
}

impl Revocations {
    pub fn new(roots: &[Certificate], crls: impl IntoIterator<Item = Crl>) -> Self {
        let mut seen = HashSet::new();
        let crls: Vec<_> = crls.into_iter().filter(|crl| seen.insert(crl.clone())).collect();
        let mut by_name = HashMap::<_, Namesakes>::new();
        for crl in &crls {
            by_name.entry(crl.issuer().clone()).or_default().crls.push(crl.clone());
        }
        for root in roots {
            if let Some(namesakes) = by_name.get_mut(root.subject()) {
                let root = Root { certificate: root.clone(), crls_in_force: OnceLock::new() };
                namesakes.roots.push(root);
            }
        }
        Self { crls, by_name }
    }

    pub fn crls(&self) -> &[Crl] {
        &self.crls
    }

    /// Whether the issuer of `certificate`, a trusted CA or one among `presented`, has revoked it.
    pub(crate) fn revokes(&self, certificate: &Certificate, presented: &[Certificate]) -> bool {
        let is_listed = |crls: &[Crl]| crls.iter().any(|crl| crl.lists(certificate));
        let Some(Namesakes { crls, roots }) =
            self.by_name.get(certificate.issuer()).filter(|it| is_listed(&it.crls))
        else {
            return false;
        };
        let is_issuer = |issuer: &Certificate| {
            issuer.subject() == certificate.issuer()
                && certificate.signature_by_key_of(issuer) == Signature::Valid
        };
        let mut roots = roots.iter().filter(|root| is_issuer(&root.certificate));
        roots.any(|it| is_listed(it.crls_in_force.get_or_init(|| in_force(crls, &it.certificate))))
            || presented.iter().any(|it| is_issuer(it) && is_listed(&in_force(crls, it)))
    }

    /// The status of each list. No peer may be admitted on this: the key of an intermediate CA is
    /// not at hand here, so its lists are compared without their signatures.
    pub fn statuses(&self) -> HashMap<&Crl, CrlStatus> {
        self.by_name.values().flat_map(Namesakes::statuses).collect()
    }
}

impl Namesakes {
    fn statuses(&self) -> Vec<(&Crl, CrlStatus)> {
        let mut last_signer = 0;
        let signers: Vec<_> =
            self.crls.iter().map(|crl| (crl, self.signer(crl, &mut last_signer))).collect();
        let newest_of_all = NewestCrls::among(&self.crls);
        let mut newest_by_key = HashMap::<_, NewestCrls<'_>>::new();
        for (crl, signer) in &signers {
            if let Signer::Root(root, Signature::Valid) = signer {
                newest_by_key.entry(root.spki()).or_default().insert(crl);
            }
        }
        let status = |crl, signer| {
            let is_superseded = match signer {
                Signer::Root(root, Signature::Valid) => {
                    newest_by_key.get(root.spki()).is_some_and(|newest| newest.supersede(crl))
                }
                Signer::Root(..) => newest_of_all.supersede(crl),
                _ => crl.issuer_key_id().is_some() && newest_of_all.supersede(crl),
            };
            match signer {
                _ if is_superseded => CrlStatus::Superseded,
                Signer::NoneOfThatName => CrlStatus::Foreign,
                _ => CrlStatus::Current,
            }
        };
        signers.into_iter().map(|(crl, signer)| (crl, status(crl, signer))).collect()
    }

    /// Tries the CA whose key the list names, and then the others from `last_signer` on, since a
    /// file of lists is often in the order of its CAs.
    fn signer(&self, crl: &Crl, last_signer: &mut usize) -> Signer<'_> {
        if !(1..=MAX_NAMESAKES).contains(&self.roots.len()) {
            return Signer::Unknown;
        }
        let roots = self.roots.iter().map(|root| &root.certificate).enumerate();
        let key_id = crl.issuer_key_id();
        let named = roots.clone().find(|(_, root)| key_id.is_some() && root.key_id() == key_id);
        let others = roots.cycle().skip(*last_signer).take(self.roots.len());
        let mut signer = Signer::NoneOfThatName;
        for (position, root) in named.into_iter().chain(others) {
            match crl.signature_from(root) {
                Signature::Valid => {
                    *last_signer = position;
                    return Signer::Root(root, Signature::Valid);
                }
                Signature::Unverifiable => signer = Signer::Root(root, Signature::Unverifiable),
                Signature::Invalid => {}
            }
        }
        signer
    }
}

/// A list whose signature cannot be checked still applies, since it can only take trust away.
/// Replacing a list can restore trust, so only a list with a valid signature can do that.
fn in_force(crls: &[Crl], issuer: &Certificate) -> Vec<Crl> {
    let signed: Vec<_> = crls.iter().map(|crl| (crl, crl.signature_from(issuer))).collect();
    let valid = signed.iter().filter(|(_, signature)| *signature == Signature::Valid);
    let newest = NewestCrls::among(valid.map(|(crl, _)| *crl));
    signed
        .iter()
        .filter(|(crl, signature)| *signature != Signature::Invalid && !newest.supersede(crl))
        .map(|(crl, _)| Crl::clone(crl))
        .collect()
}
