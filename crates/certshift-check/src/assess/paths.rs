//! Choosing where the verifier looks for a certificate's issuers: in its own group, in what is
//! stored with it, in the rest of the scan, and among the system's roots.

use std::collections::HashSet;
use std::sync::LazyLock;

use certshift_core::path::{IssuerIndex, MAX_CANDIDATES, Path, PathEnd, PathVerifier};
use certshift_core::{Certificate, Fingerprint, Name, Usage};
use jiff::Timestamp;

use super::Criteria;
use super::stored::StoredCas;
use crate::inventory::CertificateGroup;

/// A scan may hold thousands of unrelated CAs of one name, so only so many of them are tried.
const MAX_SCAN_CANDIDATES: usize = 32;

/// The CAs of a whole scan.
pub(super) struct ScanIndex<'a> {
    pub(super) criteria: &'a Criteria,
    all: IssuerIndex,
    pub(super) stored: StoredCas<'a>,
    system_roots: LazyLock<IssuerIndex>,
    /// The certificates that some group holds together with others, as `fullchain.pem` does.
    found_with_others: HashSet<Fingerprint>,
    /// The names of the issuers of all certificates that are not self-issued.
    issuer_names: HashSet<&'a Name>,
}

/// The certificates of one group.
pub(super) struct OwnIndex {
    pub(super) all: IssuerIndex,
    /// The same without its root CAs, if it has any.
    without_roots: Option<IssuerIndex>,
}

impl OwnIndex {
    pub(super) fn new(group: &CertificateGroup) -> Self {
        let is_root = |it: &&Certificate| it.may_issue() && it.is_self_issued();
        let without_roots = (group.certificates.iter().any(|it| is_root(&it)))
            .then(|| IssuerIndex::new(group.certificates.iter().filter(|it| !is_root(it))));
        Self { all: IssuerIndex::new(&group.certificates), without_roots }
    }

    /// What a peer can use. It takes its roots from its own CA file.
    fn sent(&self) -> &IssuerIndex {
        self.without_roots.as_ref().unwrap_or(&self.all)
    }
}

/// The best path of one certificate, and what the search showed besides.
pub(super) struct FoundPath<'a> {
    pub(super) path: Path,
    pub(super) own_index: &'a IssuerIndex,
    /// The certificate at which the path ends if only the group is used, unless it is an anchor.
    pub(super) top_of_own: Option<Certificate>,
    /// A CA that is stored with the certificate and has the name of an issuer, but not its key.
    pub(super) namesake: Option<Certificate>,
}

impl FoundPath<'_> {
    /// Whether the path is good, and needs nothing from outside the group but its root.
    pub(super) fn is_sound(&self, now: Timestamp) -> bool {
        let path = &self.path;
        let is_at_hand =
            |ca| self.own_index.contains(ca) || (path.is_complete() && ca == path.top());
        path.fault.is_none()
            && path.issuers.iter().all(|ca| is_at_hand(ca) && ca.validity().contains(now))
    }
}

impl<'a> ScanIndex<'a> {
    pub(super) fn new(groups: &'a [CertificateGroup], criteria: &'a Criteria) -> Self {
        let cas =
            |group: &'a CertificateGroup| group.certificates.iter().filter(|it| it.may_issue());
        let chains = groups.iter().filter(|group| group.certificates.len() > 1);
        let issued = groups.iter().flat_map(|group| &group.certificates);
        Self {
            criteria,
            all: IssuerIndex::new(groups.iter().flat_map(cas)),
            stored: StoredCas::new(groups),
            system_roots: LazyLock::new(criteria.system_roots),
            found_with_others: (chains.flat_map(|group| &group.certificates))
                .map(Certificate::fingerprint)
                .collect(),
            issuer_names: issued
                .filter(|it| !it.is_self_issued())
                .map(Certificate::issuer)
                .collect(),
        }
    }

    pub(super) fn is_found_with_others(&self, certificate: &Certificate) -> bool {
        self.found_with_others.contains(&certificate.fingerprint())
    }

    pub(super) fn has_issued_any(&self, ca: &Certificate) -> bool {
        self.issuer_names.contains(ca.subject())
    }

    pub(super) fn is_from_system_root(&self, certificate: &Certificate) -> bool {
        !PathVerifier::among(&[&self.system_roots]).verify(certificate).issuers.is_empty()
    }

    pub(super) fn find_path<'g>(
        &'a self,
        group: &'a CertificateGroup,
        own: &'g OwnIndex,
        certificate: &Certificate,
    ) -> FoundPath<'g> {
        let search =
            Search { certificate, usage: group.usage_of(certificate), now: self.criteria.now };
        let anchors = self.criteria.anchors.as_ref();
        let own_path = search.among(anchors, &[&own.all], MAX_CANDIDATES);
        let top_of_own = (own_path.end != PathEnd::Anchor).then(|| own_path.top().clone());

        let nearby = [group.beside.as_deref(), self.stored.all_at(&group.origin)];
        let nearby: Vec<_> = nearby.into_iter().flatten().collect();
        // The CAs that the user named take the place of those that only happen to be nearby.
        let trusted = [&self.stored.paired_with(group), &nearby];
        let trusted = trusted.into_iter().take(if anchors.is_some() { 1 } else { 2 });
        let is_leaf = group.is_leaf(certificate);
        let mut to_stored = trusted.filter(|cas| is_leaf && !cas.is_empty()).map(|cas| {
            let path = search.among(None, &[&[own.sent()], &cas[..]].concat(), MAX_CANDIDATES);
            (namesake_of_issuer(&path, cas).cloned(), path)
        });
        let decided = to_stored.find(|(namesake, path)| namesake.is_some() || path.is_complete());
        let (namesake, stored_path) = decided.unzip();
        let stored_path = stored_path.filter(Path::is_complete);
        // A root in the leaf's own file matters only if no stored CA completes the path.
        let in_own_file = if stored_path.is_some() { own.sent() } else { &own.all };
        let own_namesake = namesake_of_issuer(&own_path, &[in_own_file]).cloned();
        let namesake = namesake.flatten().or(own_namesake);

        let indexes = [&[&own.all], &nearby[..]].concat();
        let path = match (anchors, stored_path) {
            (Some(anchors), _) if own_path.end == PathEnd::Anchor => {
                search.up_to_root(own_path, &own.all, anchors)
            }
            (None, Some(path)) => path,
            (None, None) if nearby.is_empty() => own_path,
            _ => search.among(anchors, &indexes, MAX_CANDIDATES),
        };
        // The CA file beside a certificate is what its peers trust, so nothing else can replace it.
        let is_beside = group.beside.as_ref().is_some_and(|cas| cas.contains(path.top()));
        let is_settled = path.end == PathEnd::Anchor
            || path.fault.is_some()
            || (path.is_complete() && is_beside);
        let path = if is_settled { path } else { self.widen(&search, path, indexes) };
        FoundPath { path, own_index: &own.all, top_of_own, namesake }
    }

    /// Looks for a better path in the whole scan, and then among the system's roots.
    fn widen<'i>(
        &'i self,
        search: &Search<'_>,
        mut path: Path,
        mut indexes: Vec<&'i IssuerIndex>,
    ) -> Path {
        let anchors = self.criteria.anchors.as_ref();
        if anchors.is_some() || !path.is_complete() || self.is_ending(&path) {
            indexes.push(&self.all);
            // This search gives up sooner, so it may find less than the one before.
            let wider = search.among(anchors, &indexes, MAX_SCAN_CANDIDATES);
            if wider.is_complete() {
                path = wider;
            } else if !path.is_complete() && wider.issuers.len() > path.issuers.len() {
                path = Path { end: path.end, ..wider };
            }
        }
        if anchors.is_none() && path.fault.is_none() && self.is_ending(&path) {
            indexes.push(&self.system_roots);
            let public = search.among(None, &indexes, MAX_SCAN_CANDIDATES);
            if public.is_complete() && public.fault.is_none() && !self.is_ending(&public) {
                path = public;
            }
        }
        path
    }

    /// Whether an issuer on the path has expired or soon will, so that another path is worth seeking.
    fn is_ending(&self, path: &Path) -> bool {
        let mut validities = path.issuers.iter().map(Certificate::validity);
        validities.any(|it| it.fault(self.criteria.warning_window(it), self.criteria.now).is_some())
    }
}

fn namesake_of_issuer<'a>(path: &Path, stored: &[&'a IssuerIndex]) -> Option<&'a Certificate> {
    if path.end != PathEnd::MissingIssuer {
        return None;
    }
    let mut namesakes = stored.iter().flat_map(|index| index.named(path.top().issuer()));
    namesakes.find(|ca| ca.may_issue() && path.certificates().all(|used| used != *ca))
}

/// The searches for the path of one certificate.
struct Search<'a> {
    certificate: &'a Certificate,
    usage: Option<Usage>,
    now: Timestamp,
}

impl Search<'_> {
    fn among(&self, anchors: Option<&IssuerIndex>, issuers: &[&IssuerIndex], limit: usize) -> Path {
        let (usage, now) = (self.usage, Some(self.now));
        PathVerifier { anchors, issuers, usage, now, max_candidates: limit }
            .verify(self.certificate)
    }

    /// OpenSSL does not stop at a trusted intermediate if its root is trusted too, so that root's
    /// dates and constraints count.
    fn up_to_root(&self, path: Path, own: &IssuerIndex, anchors: &IssuerIndex) -> Path {
        if path.top().is_self_issued() || anchors.named(path.top().issuer()).is_empty() {
            return path;
        }
        let whole = self.among(None, &[anchors, own], MAX_CANDIDATES);
        let is_trusted = whole.is_complete() && anchors.contains(whole.top());
        if is_trusted { Path { end: PathEnd::Anchor, ..whole } } else { path }
    }
}
